//! Copies that now go through pageable memory, which the driver has to stage.

use std::collections::BTreeMap;

use inferometer_model::{EventType, Gpu, Memory};

use super::{Evidence, Finding};
use crate::{breakdown::divisor, comparison::verdict};
use inferometer_model::window::{Op, OpId, Steps};

/// The least change in the pageable share of the bytes.
const LEAST: f64 = 0.1;

pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let finding = |((gpu, event_type), [before, after]): (_, [f64; 2])| {
        let place = verdict::on(gpu);
        let [old, new] = [before, after].map(|share| share * 100.0);
        let text = format!(
            "{event_type} copies{place} became pageable ({new:.0}% of their bytes, up from {old:.0}%)"
        );
        let finding = Finding::new("pageable", gpu, text);
        (finding.with("event_type", EventType::as_str(event_type)))
            .with("before", before)
            .with("after", after)
    };
    let moved = moved(evidence.pair.sides()).into_iter();
    let moved = moved.filter(|(_, [before, after])| after > before);
    moved.map(finding).collect()
}

/// The pageable share on each side, of the copies where bytes left one kind of memory for the other.
fn moved(sides: [&Steps; 2]) -> BTreeMap<(Gpu, EventType), [f64; 2]> {
    let mut bytes = BTreeMap::<_, [[f64; 2]; 2]>::new();
    for (side, steps) in sides.iter().enumerate() {
        for (id, op) in &steps.ops {
            for (&memory, more) in op.bytes.iter().filter(|(memory, _)| memory.is_some()) {
                let sums = bytes.entry((id.gpu, id.event_type)).or_default();
                let is_pageable = memory == Some(Memory::Pageable);
                sums[side][usize::from(is_pageable)] += more / divisor(steps, id);
            }
        }
    }
    let shares = |(key, sums): (_, [[f64; 2]; 2])| {
        let shares = sums.map(|[other, pageable]| pageable / (other + pageable));
        let [other, pageable] = [0, 1].map(|kind| sums[1][kind] - sums[0][kind]);
        let has_moved = other * pageable < 0.0 && other.abs() >= LEAST * pageable.abs();
        (has_moved && (shares[1] - shares[0]).abs() >= LEAST).then_some((key, shares))
    };
    bytes.into_iter().filter_map(shares).collect()
}

/// PyTorch has the memory in a copy's name. Where that changed, the copies all take the pageable
/// name, so that they show as slower and not as one op that is new and one that vanished.
pub(crate) fn match_names(sides: &mut [Steps; 2]) {
    let stem = |id: &OpId| id.name.split_once(" (").map(|(stem, _)| stem.to_owned());
    let is_pageable = |(_, op): &(&OpId, &Op)| op.bytes.contains_key(&Some(Memory::Pageable));
    for key in moved(sides.each_ref()).into_keys() {
        let is_alike = |id: &OpId| (id.gpu, id.event_type) == key && stem(id).is_some();
        let ops = sides.iter().flat_map(|steps| &steps.ops);
        let names = ops.filter(is_pageable).map(|(id, _)| id);
        let Some(name) = names.filter(|id| is_alike(id)).min().cloned() else {
            continue;
        };
        for steps in &mut *sides {
            let is_same =
                |id: &OpId| is_alike(id) && id.clock == name.clock && stem(id) == stem(&name);
            let mut sum = Op::default();
            (steps.ops.extract_if(.., |id, _| is_same(id))).for_each(|(_, op)| sum.add(&op));
            steps.ops.insert(name.clone(), sum);
        }
    }
}
