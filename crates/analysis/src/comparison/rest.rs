//! The time of a step that is in none of its parts, on each side.

use crate::breakdown::{Rest, gpus::steps_on};
use inferometer_model::{Clock, Gpu};
use serde::Serialize;

use super::pair::Pair;
use super::part::{Kind, Part};

#[derive(Debug, Serialize)]
pub(super) struct Rests {
    pub(super) base: Rest,
    pub(super) current: Rest,
}

impl Rests {
    /// `parts` are those of `gpu`, and `between` is what they hold of the time between steps.
    pub(super) fn new(pair: &Pair, gpu: Gpu, parts: &[Part], between: [f64; 2]) -> Self {
        let [base, current] = [0, 1].map(|side| {
            let time = |part: &Part| [part.before, part.after][side];
            let step = steps_on(&pair.steps[side], gpu).mean() + between[side];
            // Where a GPU's work outlasts the step on the host, the step counts until it is done.
            let step = match pair.clock() {
                Clock::Device => step.max(parts.iter().map(time).sum()),
                _ => step,
            };
            let own = parts.iter().filter(|part| part.kind != Kind::Overlap);
            Rest::new(step, own.map(time).sum())
        });
        Self { base, current }
    }

    pub(super) fn both(&self, of: fn(&Rest) -> f64) -> [f64; 2] {
        [of(&self.base), of(&self.current)]
    }
}
