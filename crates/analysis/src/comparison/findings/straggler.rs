//! One GPU whose work grew while that of the others did not.

use crate::report::table::seconds;

use super::{Evidence, Finding};
use crate::comparison::part::{Judged, total};
use crate::comparison::split::GpuSplit;

pub(super) const KIND: &str = "straggler";

pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let by_gpu = &evidence.split.by_gpu;
    let Some(gpu) = (evidence.split.outlier).filter(|gpu| by_gpu[gpu].work_change() > 0.0) else {
        return Vec::new();
    };
    let growth = growth(&by_gpu[&gpu]);
    let others = by_gpu.iter().filter(|(other, _)| **other != gpu);
    let mut parts = others.flat_map(|(_, split)| &split.parts);
    let waiting = match parts.any(|part| part.judged == Judged::Waiting) {
        true => " and the others wait for it",
        false => " and the others' does not",
    };
    let more = seconds(growth);
    let text = format!("GPU {gpu} straggles: its work takes {more} more{waiting}");
    vec![Finding {
        change: Some(growth),
        ..Finding::new(KIND, gpu, text)
    }]
}

/// Its collectives count only if they grew: those of a GPU that comes last wait less than before.
fn growth(split: &GpuSplit) -> f64 {
    let collectives = total(split.significant().filter(|part| part.is_collective()));
    total(split.parts.iter().filter(|part| part.is_work())) + collectives.max(0.0)
}
