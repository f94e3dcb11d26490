//! The factors of a latency, and their words.

use serde::{Deserialize, Serialize};

use super::Contribution;
use crate::report::table::seconds;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Factor {
    /// Steps take longer at equal load.
    Speed,
    BatchSize,
    ContextLength,
    /// New prompts are read in the steps that tokens wait for.
    Prefills,
    Preemption,
    CacheMisses,
    AcceptedDrafts,
    OutsideSteps,
    Queue,
    PromptLength,
    Rest,
}

impl Factor {
    pub(super) fn adds(self, seconds: f64, measure: Option<[f64; 2]>) -> Contribution {
        Contribution {
            factor: self,
            seconds,
            measure,
        }
    }

    /// Whether it is more or longer work.
    pub fn is_load(self) -> bool {
        use Factor::*;
        matches!(
            self,
            BatchSize | ContextLength | Prefills | Queue | PromptLength
        )
    }

    /// Whether it is work that the same requests need not cause.
    pub fn is_waste(self) -> bool {
        use Factor::*;
        matches!(self, Preemption | CacheMisses | AcceptedDrafts)
    }

    /// Its name in JSON and in labels.
    pub fn label(self) -> String {
        std::fmt::from_fn(|f| self.serialize(f)).to_string()
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Speed => "speed at equal load",
            Self::BatchSize => "batch size",
            Self::ContextLength => "context length",
            Self::Prefills => "prefill tokens per step",
            Self::Preemption => "preemptions per 1,000 steps",
            Self::CacheMisses => "prefix cache hits",
            Self::AcceptedDrafts => "tokens per step with accepted drafts",
            Self::OutsideSteps => "time outside steps",
            Self::Queue => "time in the queue",
            Self::PromptLength => "prompt length",
            Self::Rest => "the rest",
        }
    }

    pub fn measure(self, value: f64) -> String {
        match self {
            Self::CacheMisses => format!("{:.0}%", value * 100.0),
            Self::OutsideSteps | Self::Queue => seconds(value.max(0.0)),
            Self::AcceptedDrafts => format!("{value:.2}"),
            _ if value < 20.0 => format!("{}", (value * 10.0).round() / 10.0),
            _ => format!("{value:.0}"),
        }
    }
}

impl Contribution {
    /// A clause for a verdict, such as "batch size went from 1 to 16".
    pub fn clause(&self) -> String {
        let noun = self.factor.noun();
        match self.measure.map(|of| of.map(|of| self.factor.measure(of))) {
            Some([before, after]) => format!("{noun} went from {before} to {after}"),
            None => format!("{noun} adds {}", seconds(self.seconds)),
        }
    }
}
