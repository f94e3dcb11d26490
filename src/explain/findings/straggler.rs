//! One GPU whose work grew while that of the others did not.

use inferometer_model::report::table::seconds;

use super::{Evidence, Finding};
use crate::explain::part::{Judged, total};
use crate::explain::split::Lane;

pub(super) const KIND: &str = "straggler";
/// The least growth, as a share of the GPU's work, and the most of it that another GPU may have.
const LEAST: f64 = 0.02;
const OTHERS: f64 = 1.0 / 3.0;

pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let on_both = |gpu| (evidence.pair.steps.iter()).all(|steps| steps.gpus.contains_key(gpu));
    let mut lanes = Vec::from_iter(evidence.split.lanes.iter().filter(|(gpu, _)| on_both(*gpu)));
    lanes.sort_by(|(_, a), (_, b)| b.work_change().total_cmp(&a.work_change()));
    let [(gpu, lane), (_, next), ..] = lanes[..] else {
        return Vec::new();
    };
    let work = lane.parts.iter().filter(|part| part.is_work());
    let before: f64 = work.map(|part| part.before).sum();
    if lane.work_change() <= LEAST * before || next.work_change() > OTHERS * lane.work_change() {
        return Vec::new();
    }
    let growth = growth(lane);
    let mut parts = lanes[1..].iter().flat_map(|(_, lane)| &lane.parts);
    let waiting = match parts.any(|part| part.judged == Judged::Waiting) {
        true => " and the others wait for it",
        false => " and the others' does not",
    };
    let more = seconds(growth);
    let text = format!("GPU {gpu} straggles: its work takes {more} more{waiting}");
    vec![Finding {
        change: Some(growth),
        ..Finding::new(KIND, *gpu, text)
    }]
}

/// Its collectives count only if they grew: those of a GPU that comes last wait less than before.
fn growth(lane: &Lane) -> f64 {
    let collectives = total(lane.significant().filter(|part| part.is_collective()));
    total(lane.parts.iter().filter(|part| part.is_work())) + collectives.max(0.0)
}
