//! Compares the model's modules. They lie within the parts of a step, so they are never added to
//! those, and their time is divided by the steps on which they were timed.

use std::collections::BTreeSet;

use inferometer_model::window::{OpId, Steps, Window};

use super::noise::RunNoise;
use super::pair::Pair;
use super::part::{Kind, Part};
use super::{largest_first, ops};
use crate::breakdown::{self, Layer};

/// The compared steps of one side with the modules as their ops, if any were timed.
pub(super) fn sampled(window: &Window, pair: &Pair, side: usize) -> Option<Steps> {
    let phase = (!pair.is_stages).then_some(pair.phases[side])?;
    let mut steps = breakdown::in_layer(window, phase, Layer::Model);
    // What a recording tells of its GPUs and calls covers all steps, and not only the sample.
    steps.gpus.clear();
    steps.recorded_calls.clear();
    (!steps.ops.is_empty()).then_some(steps)
}

/// A part for each module, largest change first, if both sides have a sample.
pub(super) fn parts(sampled: &[Option<Steps>; 2]) -> Vec<Part> {
    let [Some(base), Some(current)] = sampled else {
        return Vec::new();
    };
    let sides = [base, current];
    let part = |id: &OpId| {
        let run_noise = RunNoise::of(sides, id.clock).unwrap_or(RunNoise::UNKNOWN);
        ops::compare(id, Kind::Op(id.event_type, id.clock), sides, run_noise)
    };
    let ids = BTreeSet::from_iter(base.ops.keys().chain(current.ops.keys()));
    largest_first(Vec::from_iter(ids.into_iter().map(part)).iter())
}

pub(super) fn note(sampled: &[Option<Steps>; 2]) -> Option<String> {
    match (sampled.each_ref()).map(|steps| Some(steps.as_ref()?.sampled)) {
        [Some(base), Some(current)] => Some(format!(
            "Modules were timed on {base:.0} and {current:.0} of the steps. Their time lies within \
             the parts of a step."
        )),
        [None, None] => None,
        _ => Some(
            "Only one side has a sample of the model's modules, so they are not compared.".into(),
        ),
    }
}
