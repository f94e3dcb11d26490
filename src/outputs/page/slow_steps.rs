//! One service's slow steps, and the timeline of one of them.

use std::cmp::Reverse;

use inferometer_model::slow_step::SlowStep;
use inferometer_model::{Counter, DropReason};
use serde_json::{Value, json};

use super::answer::Scene;
use crate::outputs::slow_steps::summary;

const FEW_STEPS: usize = 6;
/// More bars than this are too thin to see.
const MAX_BARS: usize = 400;

pub(super) fn list(scene: &Scene) -> Value {
    let mut kept = scene.store.slow_steps.newest_first();
    kept.retain(|kept| kept.labels == scene.shown.identity);
    let received = kept
        .iter()
        .map(|kept| kept.received)
        .max()
        .unwrap_or_default();
    let dropped = |reason| {
        scene
            .shown
            .service?
            .totals
            .counters
            .get(&Counter::Dropped(reason))
    };
    let untraced = [DropReason::SlowStepRateLimit, DropReason::SlowStepUnsent].map(dropped);
    let listed = if scene.question.all_rows {
        kept.len()
    } else {
        kept.len().min(FEW_STEPS)
    };
    json!({
        "steps": Vec::from_iter(kept[..listed].iter().map(summary)),
        "unlisted": kept.len() - listed,
        "not_kept": received - kept.len() as u64 + untraced.into_iter().flatten().sum::<u64>(),
    })
}

/// Times are in seconds from the step's start. Events that overlap get different lanes, and an
/// event's lane lies below that of the one around it.
pub(super) fn timeline(step: &SlowStep) -> Value {
    let mut events = Vec::from_iter(&step.events);
    events.sort_by_key(|event| Reverse(event.duration_nanos));
    events.truncate(MAX_BARS);
    events.sort_by_key(|event| {
        (
            event.thread != step.thread,
            event.thread,
            event.start_unix_nanos(),
        )
    });

    let (mut bars, mut lanes_above) = (Vec::new(), 0);
    for of_thread in events.chunk_by(|a, b| a.thread == b.thread) {
        let mut lane_ends = Vec::<u64>::new();
        for event in of_thread {
            let start = event.start_unix_nanos();
            let free = lane_ends.iter().position(|&end| end <= start);
            let lane = free.unwrap_or(lane_ends.len());
            lane_ends.resize(lane_ends.len().max(lane + 1), 0);
            lane_ends[lane] = event.end_unix_nanos;
            bars.push(json!({
                "name": event.name,
                "is_stage": event.op.is_none(),
                "lane": lanes_above + lane,
                "start": (i128::from(start) - i128::from(step.start_unix_nanos())) as f64 / 1e9,
                "seconds": event.duration_nanos as f64 / 1e9,
            }));
        }
        lanes_above += lane_ends.len();
    }
    json!({
        "start": step.start_unix_nanos() as f64 / 1e9,
        "seconds": step.duration_nanos as f64 / 1e9,
        "usual_seconds": step.usual_nanos as f64 / 1e9,
        "phase": step.phase,
        "batch_size": step.batch_size,
        "shape": step.shape,
        "top_op": step.top_op(),
        "left_out": step.left_out.saturating_add((step.events.len() - bars.len()) as u64),
        "lacks_start": step.lacks_start,
        "bars": bars,
    })
}
