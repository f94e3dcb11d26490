//! The few longest steps, kept one by one, so that a warm-up can be taken out of their sums again.

use serde::{Deserialize, Serialize};

use crate::{StepShape, costs::StepGroup};

const KEPT: usize = 8;

/// Single steps, longest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LongestSteps(Vec<StepGroup>);

impl LongestSteps {
    /// A shorter step is never taken for a warm-up, and is not kept.
    pub const LEAST_SECONDS: f64 = 0.25;

    /// Keeps a step if it is among the longest.
    #[inline]
    pub fn offer(&mut self, shape: &StepShape, seconds: f64) {
        if seconds >= Self::LEAST_SECONDS {
            let at = self.0.partition_point(|kept| kept.seconds >= seconds);
            self.0.insert(at, StepGroup::of(shape, seconds));
            self.0.truncate(KEPT);
        }
    }

    /// Those that came after the `earlier` ones were listed.
    pub fn since(&self, earlier: &Self) -> Self {
        // JSON may have changed a number's last digit.
        let is_same = |a: &StepGroup, b: &StepGroup| {
            a.class == b.class && (a.seconds - b.seconds).abs() < 1e-10
        };
        let is_new = |step: &&StepGroup| !earlier.0.iter().any(|old| is_same(old, step));
        Self(self.0.iter().filter(is_new).copied().collect())
    }

    /// The steps.
    pub fn steps(&self) -> &[StepGroup] {
        &self.0
    }

    /// Whether no step was long enough.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
