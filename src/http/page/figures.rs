//! One interval of one service, as the figures that the page shows.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_model::report::Summary;
use inferometer_model::{
    BatchClass, Clock, Counter, EventType, Gpu, Histogram, Latency, Phase, TokenType,
};
use serde::Serialize;

use super::interval::{Amount, Interval, ratio};
use crate::store::has_own_workers;

const MAX_ROWS: usize = 12;

#[derive(Serialize)]
pub(super) struct Figures<'a> {
    seconds: Option<f64>,
    is_quiet: bool,
    first_token: Option<Summary>,
    inter_token: Option<Summary>,
    per_output_token: Option<Summary>,
    output_tokens: Option<Amount>,
    input_tokens: Option<Amount>,
    requests: Option<Amount>,
    h2d: Option<Copies>,
    d2h: Option<Copies>,
    /// The phase with the most time in steps comes first.
    phases: Vec<PhaseTime<'a>>,
    stages: Vec<Stage<'a>>,
}

#[derive(Serialize)]
struct Copies {
    #[serde(flatten)]
    bytes: Amount,
    while_copying: Option<f64>,
}

#[derive(Serialize)]
struct PhaseTime<'a> {
    phase: Phase,
    steps: Option<Summary>,
    mean_batch: Option<f64>,
    /// The device's comes first.
    clocks: Vec<Breakdown<'a>>,
}

/// Times and calls are for each step, or for the whole interval in a phase without steps.
#[derive(Serialize)]
struct Breakdown<'a> {
    clock: Clock,
    gpus: usize,
    /// Whether the GPUs work for different workers' steps, which makes the times a mean over them.
    is_mean: bool,
    ops: Vec<Op<'a>>,
    rest: Option<Rest>,
}

#[derive(Serialize)]
struct Op<'a> {
    op: &'a str,
    event_type: EventType,
    seconds: f64,
    calls: f64,
    share: Option<f64>,
}

#[derive(Serialize)]
struct Rest {
    ops: usize,
    seconds: f64,
    share: Option<f64>,
}

#[derive(Serialize)]
struct Stage<'a> {
    stage: &'a str,
    #[serde(flatten)]
    duration: Summary,
}

impl<'a> Figures<'a> {
    pub(super) fn of(interval: &Interval<'a>) -> Self {
        let summary = |chosen: fn(&Latency) -> bool| Summary::of(&interval.merged(chosen)?);
        let tokens = |kind| Some(interval.amount(interval.counter(&Counter::Tokens(kind))?));
        let requests = interval.merged(|key| matches!(key, Latency::Request(..)));
        Self {
            seconds: interval.length.map(|length| length.as_secs_f64()),
            is_quiet: interval.is_quiet(),
            first_token: summary(|key| matches!(key, Latency::FirstToken(_))),
            inter_token: summary(|key| matches!(key, Latency::InterToken)),
            per_output_token: summary(|key| matches!(key, Latency::PerOutputToken(_))),
            output_tokens: tokens(TokenType::Output),
            input_tokens: tokens(TokenType::Input),
            requests: requests.map(|requests| interval.amount(requests.count() as f64)),
            h2d: copies(interval, EventType::H2d),
            d2h: copies(interval, EventType::D2h),
            phases: phases(interval),
            stages: stages(interval),
        }
    }
}

/// As in a report, a GPU's copies count by the device's clock where that has ever timed any.
fn copies(interval: &Interval, direction: EventType) -> Option<Copies> {
    let ops = (interval.ops())
        .filter(|(key, op, _)| key.event_type == direction && !op.transfers().is_empty());
    let mut ops = Vec::from_iter(ops.map(|(key, _, sums)| (key, sums)));
    let on_device: BTreeSet<Gpu> = (ops.iter())
        .filter(|(key, _)| key.clock == Clock::Device)
        .flat_map(|(key, _)| [key.device.gpu, Gpu::None])
        .collect();
    ops.retain(|(key, _)| key.clock == Clock::Device || !on_device.contains(&key.device.gpu));
    let bytes = ops.iter().map(|(_, sums)| sums.bytes).sum();
    let seconds = ops.iter().map(|(_, sums)| sums.copy_seconds).sum();
    (!ops.is_empty()).then(|| Copies {
        bytes: interval.amount(bytes),
        while_copying: ratio(bytes, seconds),
    })
}

fn phases<'a>(interval: &Interval<'a>) -> Vec<PhaseTime<'a>> {
    let each = Phase::ALL.iter();
    let mut phases = Vec::from_iter(each.filter_map(|&phase| phase_time(interval, phase)));
    let time = |phase: &PhaseTime| phase.steps.map_or(0.0, |steps| steps.total_seconds);
    phases.sort_by(|a, b| time(b).total_cmp(&time(a)));
    phases
}

fn phase_time<'a>(interval: &Interval<'a>, phase: Phase) -> Option<PhaseTime<'a>> {
    let of_phase = |key: &Latency| matches!(key, Latency::Step(other, _) if *other == phase);
    let steps = interval.merged(of_phase);
    // The ops of a step that is still running have nothing to be divided by.
    let count = steps.as_ref().map_or(1, Histogram::count);
    if count == 0 {
        return None;
    }
    let without_size = Latency::Step(phase, BatchClass::Unknown);
    let sized = interval.merged(|key| of_phase(key) && *key != without_size);
    let sequences = interval.counter(&Counter::Sequences(phase));
    let clocks = [Clock::Device, Clock::Host].into_iter();
    let clocks = clocks.filter_map(|clock| breakdown(interval, phase, clock, count as f64));
    let time = PhaseTime {
        phase,
        steps: steps.as_ref().and_then(Summary::of),
        mean_batch: (sequences.zip(sized))
            .and_then(|(sum, sized)| ratio(sum, sized.count() as f64)),
        clocks: clocks.collect(),
    };
    (time.steps.is_some() || !time.clocks.is_empty()).then_some(time)
}

fn breakdown<'a>(
    interval: &Interval<'a>,
    phase: Phase,
    clock: Clock,
    steps: f64,
) -> Option<Breakdown<'a>> {
    let mut by_name = BTreeMap::<_, (f64, f64)>::new();
    let mut gpus = BTreeSet::new();
    for (key, op, sums) in interval.ops() {
        if key.phase != phase || key.clock != clock || sums.calls == 0.0 {
            continue;
        }
        let (seconds, calls) = by_name.entry((&*key.name, key.event_type)).or_default();
        *seconds += op.self_time.map_or(sums.seconds, |_| sums.self_seconds) / steps;
        *calls += sums.calls / steps;
        gpus.insert(key.device.gpu);
    }
    gpus.remove(&Gpu::None);
    let is_mean = interval.counters().any(|(key, fed)| {
        matches!(key, Counter::GpuSteps(_, of) if *of == phase)
            && fed > 0.0
            && has_own_workers(fed, steps)
    });

    let whole = by_name.values().map(|(seconds, _)| seconds).sum();
    let mut ops: Vec<Op> = (by_name.into_iter())
        .map(|((op, event_type), (seconds, calls))| Op {
            op,
            event_type,
            seconds,
            calls,
            share: ratio(seconds, whole),
        })
        .collect();
    ops.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let rest = ops.split_off(ops.len().min(MAX_ROWS));
    let seconds = rest.iter().map(|op| op.seconds).sum();
    (!ops.is_empty()).then(|| Breakdown {
        clock,
        gpus: gpus.len(),
        is_mean,
        ops,
        rest: (!rest.is_empty()).then(|| Rest {
            ops: rest.len(),
            seconds,
            share: ratio(seconds, whole),
        }),
    })
}

fn stages<'a>(interval: &Interval<'a>) -> Vec<Stage<'a>> {
    let mut stages: Vec<Stage> = (interval.latencies(|key| matches!(key, Latency::Stage(_))))
        .filter_map(|(key, histogram)| match key {
            Latency::Stage(stage) => Some(Stage {
                stage,
                duration: Summary::of(&histogram)?,
            }),
            _ => None,
        })
        .collect();
    stages.sort_by(|a, b| (b.duration.total_seconds).total_cmp(&a.duration.total_seconds));
    stages.truncate(MAX_ROWS);
    stages
}
