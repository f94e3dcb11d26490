//! Compares the model's modules. They lie within the parts of a step, so they are never added to
//! those, and their time is divided by the steps on which they were timed.

use std::collections::BTreeSet;

use super::noise::Background;
use super::ops;
use super::pair::Pair;
use super::part::{Kind, Part};
use super::side::{OpId, Steps};

fn sampled(pair: &Pair) -> [Option<&Steps>; 2] {
    pair.sides().map(|steps| steps.sampled.as_deref())
}

/// A part for each module, largest change first, if both sides have a sample.
pub(super) fn parts(pair: &Pair) -> Vec<Part> {
    let [Some(base), Some(current)] = sampled(pair) else {
        return Vec::new();
    };
    let sides = [base, current];
    let part = |id: &OpId| {
        let background = Background::of(sides, id.clock).unwrap_or(Background::UNKNOWN);
        ops::compare(id, Kind::Op(id.event_type, id.clock), sides, background)
    };
    let ids = BTreeSet::from_iter(base.ops.keys().chain(current.ops.keys()));
    let mut parts = Vec::from_iter(ids.into_iter().map(part));
    parts.sort_by(|a, b| b.change.abs().total_cmp(&a.change.abs()));
    parts
}

pub(super) fn note(pair: &Pair) -> Option<String> {
    match sampled(pair).map(|steps| Some(steps?.time.count)) {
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
