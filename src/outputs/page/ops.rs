//! The page's tables of ops: the breakdown of a step, or totals where there are no steps.

use std::collections::BTreeSet;

use inferometer_analysis::breakdown::{self, Layer, Part, StepTotal, Steps, Work};
use inferometer_analysis::report::Summary;
use inferometer_model::{Clock, Counter, EventType, Gpu, Phase};
use serde::Serialize;

use super::figures::MAX_ROWS;
use super::interval::Interval;

/// Times and calls are for each step, or for the whole interval in a phase without steps.
#[derive(Serialize)]
pub(super) struct OpTable {
    layer: Layer,
    clock: Clock,
    /// The GPUs whose time per step this is the mean of, or whose total it is the sum of.
    gpus: usize,
    sampled_steps: Option<u64>,
    ops: Vec<Part>,
    /// The ops for which there was no room.
    others: Option<Others>,
    /// A step has one of these two: time that is in no op, or ops that exceed it.
    unattributed: Option<Time>,
    overlap: Option<Time>,
}

#[derive(Serialize)]
struct Others {
    ops: usize,
    seconds: f64,
    share: Option<f64>,
}

#[derive(Serialize)]
struct Time {
    seconds: f64,
    share: Option<f64>,
}

impl OpTable {
    fn new(layer: Layer, clock: Clock, gpus: usize, mut ops: Vec<Part>) -> Self {
        let others = ops.split_off(ops.len().min(MAX_ROWS));
        Self {
            layer,
            clock,
            gpus,
            sampled_steps: None,
            ops,
            others: (!others.is_empty()).then(|| Others {
                ops: others.len(),
                seconds: others.iter().map(|op| op.seconds).sum(),
                share: others.iter().map(|op| op.share).sum(),
            }),
            unattributed: None,
            overlap: None,
        }
    }
}

pub(super) fn per_step(interval: &Interval, phase: Phase, steps: &Summary) -> Vec<OpTable> {
    let sampled = interval.counter(&Counter::SampledSteps(EventType::Module, phase));
    let steps = Steps {
        phase,
        all: StepTotal {
            count: steps.count as f64,
            seconds: steps.total_seconds,
        },
        longest_seconds: Some(steps.max_seconds),
        sampled: sampled.unwrap_or_default(),
        by_gpu: steps_by_gpu(interval, phase),
    };
    let table = |of: breakdown::Breakdown| {
        let time = |seconds| Time {
            seconds,
            share: of.rest.share(seconds),
        };
        let has_overlap = of.rest.overlap_seconds > 0.0;
        OpTable {
            sampled_steps: (of.layer == Layer::Model).then_some(of.steps),
            unattributed: (!has_overlap).then(|| time(of.rest.unattributed_seconds)),
            overlap: has_overlap.then(|| time(of.rest.overlap_seconds)),
            ..OpTable::new(of.layer, of.clock, of.gpus.unwrap_or_default(), of.parts)
        }
    };
    let breakdowns = steps.break_down(work(interval, phase));
    breakdowns.into_iter().map(table).collect()
}

/// Without a step to divide by, an op's share is of all the ops in its table.
pub(super) fn totals(interval: &Interval, phase: Phase) -> Vec<OpTable> {
    let table = |(layer, clock)| {
        let is_in = |work: &Work| (Layer::of(work.event_type), work.clock) == (layer, clock);
        let work = Vec::from_iter(work(interval, phase).filter(is_in));
        let mut gpus = BTreeSet::from_iter(work.iter().map(|work| work.gpu));
        gpus.remove(&Gpu::None);
        let whole = work.iter().map(|work| work.seconds).sum();
        let ops = breakdown::rank(work, 1.0, whole);
        (!ops.is_empty()).then(|| OpTable::new(layer, clock, gpus.len(), ops))
    };
    let layers = [Layer::Step, Layer::Model].into_iter();
    layers
        .flat_map(|layer| [(layer, Clock::Device), (layer, Clock::Host)])
        .filter_map(table)
        .collect()
}

fn work<'a>(interval: &Interval<'a>, phase: Phase) -> impl Iterator<Item = Work<'a>> {
    (interval.ops())
        .filter(move |(key, _, sums)| key.phase == phase && sums.calls > 0.0)
        .map(|(key, op, sums)| Work {
            op: &key.name,
            event_type: key.event_type,
            gpu: key.device.gpu,
            clock: key.clock,
            phase: key.phase,
            calls: sums.calls,
            seconds: op.self_time.map_or(sums.seconds, |_| sums.self_seconds),
            has_self_time: op.self_time.is_some(),
        })
}

/// A GPU whose steps are counted only in other phases had none of this one.
fn steps_by_gpu(interval: &Interval, phase: Phase) -> Vec<(Gpu, StepTotal)> {
    let fed = |(key, amount): (&Counter, f64)| {
        let (device, of, count, seconds) = match key {
            Counter::GpuSteps(device, of) => (device, of, amount, 0.0),
            Counter::GpuStepNanos(device, of) => (device, of, 0.0, amount / 1e9),
            _ => return None,
        };
        let total = (*of == phase).then_some(StepTotal { count, seconds });
        (device.gpu != Gpu::None).then(|| (device.gpu, total.unwrap_or_default()))
    };
    interval.counters().filter_map(fed).collect()
}
