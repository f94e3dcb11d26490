//! Why tokens take longer than they did. A change in token latency, or in the time to the first
//! token, is split into factors that sum to it, so that none of them passes for mere load.

mod factor;
mod first_token;
mod token;
mod traffic;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::report::table::{Table, or_blank, percent, seconds};
pub use factor::Factor;
pub use traffic::Traffic;

/// A latency in two periods, and what makes up the difference. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waterfall {
    pub before: f64,
    pub after: f64,
    /// They sum to the difference. A factor that was not measured is absent.
    pub parts: Vec<Contribution>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contribution {
    pub factor: Factor,
    pub seconds: f64,
    /// The factor's own measure in both periods, such as the batch size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measure: Option<[f64; 2]>,
}

impl Waterfall {
    /// Adds the rest to `parts`.
    fn new([before, after]: [f64; 2], mut parts: Vec<Contribution>) -> Self {
        let rest = after - before - parts.iter().map(|part| part.seconds).sum::<f64>();
        parts.push(Factor::Rest.adds(rest, None));
        Self {
            before,
            after,
            parts,
        }
    }

    /// The relative change, where 0.12 is 12% longer.
    pub fn change(&self) -> f64 {
        self.after / self.before - 1.0
    }

    /// The seconds that the chosen factors add.
    pub fn seconds_of(&self, is_chosen: impl Fn(Factor) -> bool) -> f64 {
        let chosen = self.parts.iter().filter(|part| is_chosen(part.factor));
        chosen.map(|part| part.seconds).sum()
    }

    /// The seconds that waste adds. Other prompts can hit the cache less and still be less work, so
    /// its misses count only as far as the latency has risen.
    pub fn waste(&self) -> f64 {
        let of_cache = self.seconds_of(|factor| factor == Factor::CacheMisses);
        let others = self.seconds_of(Factor::is_waste) - of_cache;
        others + of_cache.min((self.after - self.before - others).max(0.0))
    }

    /// The one of the chosen factors that adds most.
    pub fn largest(&self, is_chosen: impl Fn(Factor) -> bool) -> Option<&Contribution> {
        let chosen = self.parts.iter().filter(|part| is_chosen(part.factor));
        chosen.max_by(|a, b| a.seconds.total_cmp(&b.seconds))
    }

    /// A table of the parts, largest first.
    pub fn table(&self, title: &str) -> impl fmt::Display + use<> {
        let change = self.after - self.before;
        let mut parts = self.parts.clone();
        parts.retain(|part| part.seconds.abs() >= 1e-4 * self.before);
        parts.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let rows = parts.iter().map(|part| {
            let measure = |side: usize| or_blank(part.measure, |of| part.factor.measure(of[side]));
            let [time, share] = signed(part.seconds, self.before);
            vec![
                part.factor.noun().into(),
                measure(0),
                measure(1),
                time,
                share,
            ]
        });
        let [time, share] = signed(change, self.before);
        let [before, after] = [self.before, self.after].map(seconds);
        Table::new(&[title], &["before", "after", "change", "of before"], rows)
            .with_footer(vec![vec!["all".into(), before, after, time, share]])
    }
}

/// A change as a time, and as a share of `whole`.
pub(crate) fn signed(change: f64, whole: f64) -> [String; 2] {
    let sign = if change < 0.0 { '-' } else { '+' };
    let share = (whole > 0.0).then(|| format!("{sign}{}", percent(change.abs() / whole)));
    [
        format!("{sign}{}", seconds(change.abs())),
        share.unwrap_or_default(),
    ]
}
