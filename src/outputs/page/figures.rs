//! One interval of one service, as the figures that the page shows.

use std::collections::BTreeSet;

use inferometer_analysis::report::Summary;
use inferometer_model::{BatchClass, Clock, Counter, EventType, Gpu, Latency, Phase, TokenType};
use serde::Serialize;

use super::interval::{Amount, Interval, ratio};
use super::ops::{self, OpTable};

pub(super) const MAX_ROWS: usize = 12;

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
    phases: Vec<PhaseTime>,
    stages: Vec<Stage<'a>>,
}

#[derive(Serialize)]
struct Copies {
    #[serde(flatten)]
    bytes: Amount,
    while_copying: Option<f64>,
}

#[derive(Serialize)]
struct PhaseTime {
    phase: Phase,
    steps: Option<Summary>,
    mean_batch: Option<f64>,
    tables: Vec<OpTable>,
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

fn phases(interval: &Interval) -> Vec<PhaseTime> {
    let each = Phase::ALL.iter();
    let mut phases = Vec::from_iter(each.filter_map(|&phase| phase_time(interval, phase)));
    let time = |phase: &PhaseTime| phase.steps.map_or(0.0, |steps| steps.total_seconds);
    phases.sort_by(|a, b| time(b).total_cmp(&time(a)));
    phases
}

fn phase_time(interval: &Interval, phase: Phase) -> Option<PhaseTime> {
    let of_phase = |key: &Latency| matches!(key, Latency::Step(other, _) if *other == phase);
    let steps = match interval.merged(of_phase) {
        // The ops of a step that is still running have nothing to be divided by.
        Some(steps) => Some(Summary::of(&steps)?),
        None => None,
    };
    let without_size = Latency::Step(phase, BatchClass::Unknown);
    let sized = interval.merged(|key| of_phase(key) && *key != without_size);
    let sequences = interval.counter(&Counter::Sequences(phase));
    let time = PhaseTime {
        phase,
        steps,
        mean_batch: (sequences.zip(sized))
            .and_then(|(sum, sized)| ratio(sum, sized.count() as f64)),
        tables: match &steps {
            Some(steps) => ops::per_step(interval, phase, steps),
            None => ops::totals(interval, phase),
        },
    };
    (time.steps.is_some() || !time.tables.is_empty()).then_some(time)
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
