//! Stages: the coarse parts of serving a request.

use std::time::Duration;

use inferometer_model::Latency;

use crate::api::dispatch;
use crate::core::cell::Sample;
use crate::core::clock::{self, Ticks};
use crate::core::registry::{self, Id, Series};
use crate::is_enabled;

/// A part of serving, such as sampling. Reports give each stage's share of all stages' time, so
/// stages should not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stage(Id);

impl Stage {
    /// Turning a prompt into tokens.
    pub const TOKENIZATION: Self = Self(Id::standard_stage(0));
    /// Running the model.
    pub const FORWARD: Self = Self(Id::standard_stage(1));
    /// Choosing a token from the logits.
    pub const SAMPLING: Self = Self(Id::standard_stage(2));
    /// Applying a grammar or other limits on the output.
    pub const CONSTRAINTS: Self = Self(Id::standard_stage(3));
    /// Turning tokens into text.
    pub const DETOKENIZATION: Self = Self(Id::standard_stage(4));

    /// Finds or registers a stage of your own. This takes a lock, so keep the result.
    pub fn new(name: &str) -> Self {
        Self(registry::lock().resolve(Series::Latency(Latency::Stage(name.into()))))
    }

    /// Starts a span that records when it is dropped. It may cross threads and `.await`.
    pub fn start(self) -> StageSpan {
        StageSpan(is_enabled().then(|| (self, Ticks::now())))
    }

    /// Runs `work` in a span.
    pub fn time<T>(self, work: impl FnOnce() -> T) -> T {
        let _span = self.start();
        work()
    }

    /// Counts a pass through the stage that was timed elsewhere.
    pub fn record(self, duration: Duration) {
        if is_enabled() {
            dispatch::record(self.0, Sample::of(clock::nanos(duration)), Ticks::now());
        }
    }
}

/// Times a [`Stage`] until it is dropped.
#[derive(Debug)]
#[must_use = "a stage ends when its span is dropped"]
pub struct StageSpan(Option<(Stage, Ticks)>);

impl Drop for StageSpan {
    fn drop(&mut self) {
        if let Some((stage, start)) = self.0 {
            let end = Ticks::now();
            dispatch::record(stage.0, Sample::of(end.nanos_since(start)), end);
        }
    }
}
