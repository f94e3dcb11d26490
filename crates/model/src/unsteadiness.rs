//! How much a step's time differs from that of the step before it, at the same load. Unlike a
//! standard deviation, this is not widened by a few pauses on a machine that is otherwise steady.

use serde::{Deserialize, Serialize};

use crate::StepShape;
use crate::costs::{LoadClass, Work};

/// A larger relative difference counts as this much.
const MOST: f64 = 0.25;
/// Two steps have the same load if none of their work differs by more than this share.
const SAME_WORK: f64 = 0.05;
/// Fewer pairs than this do not give a mean.
const LEAST_PAIRS: f64 = 20.0;

/// Sums over the pairs of successive steps that have the same load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unsteadiness {
    pairs: f64,
    differences: f64,
}

impl Unsteadiness {
    /// Counts two successive steps, each a shape and its seconds, if they have the same load.
    #[inline]
    pub fn add(&mut self, last: (&StepShape, f64), next: (&StepShape, f64)) {
        let mean = 0.5 * (last.1 + next.1);
        if mean > 0.0 && is_same_load(last.0, next.0) {
            self.pairs += 1.0;
            self.differences += ((next.1 - last.1).abs() / mean).min(MOST);
        }
    }

    /// The pairs that came after these sums were `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            pairs: self.pairs - earlier.pairs,
            differences: self.differences - earlier.differences,
        }
    }

    /// The mean relative difference, if there are enough pairs.
    pub fn mean(self) -> Option<f64> {
        (self.pairs >= LEAST_PAIRS).then(|| self.differences / self.pairs)
    }

    /// Whether there is no pair.
    pub fn is_empty(&self) -> bool {
        self.pairs == 0.0
    }
}

#[inline]
fn is_same_load(last: &StepShape, next: &StepShape) -> bool {
    let is_close = |(a, b): (f64, f64)| (a - b).abs() <= SAME_WORK * b;
    if last.has_batch_of(next) {
        return is_close((last.decode_context.into(), next.decode_context.into()));
    }
    LoadClass::of(last) == LoadClass::of(next)
        && (Work::of(last).0.into_iter().zip(Work::of(next).0)).all(is_close)
}
