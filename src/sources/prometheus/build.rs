//! Turns the series of two windows into sides.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_analysis::breakdown::{Layer, is_request_or_start_up};
use inferometer_analysis::report::FedGpu;
use inferometer_model::{Clock, Gpu, Phase};

use super::api::Series;
use super::feeds::{Feeds, gpu};
use super::level::level_noise;
use super::measure::{Measured, Timed};
use super::pods;
use super::slices::Slices;
use inferometer_analysis::comparison::side::{
    Calls, GpuTime, Op, OpId, Requests, Sensors, Side, Steps, Unit,
};

const WHOLE_REQUEST: f64 = 0.98;
/// A reason that held a card back for less of the time is not worth naming.
const MIN_THROTTLED: f64 = 0.05;

/// How to read the series. It is settled for both sides at once, or they could not be compared.
#[derive(Clone, Copy)]
struct Reading {
    unit: Unit,
    only_stages: bool,
    /// Whether the steps of a process are the sum of those of each of its GPUs.
    steps_per_gpu: bool,
    between_tokens: bool,
}

pub(super) fn sides(both: [Measured; 2]) -> Result<[Side; 2], String> {
    let all = |has: fn(&Measured) -> bool| both.iter().all(has);
    let has_steps = all(|side| !side.steps.counts.is_empty());
    if !has_steps && !all(|side| !side.requests.counts.is_empty()) {
        let [base, current] = both.map(|side| side.label);
        return Err(format!(
            "{base} and {current} do not both have steps or finished requests to divide time by; \
             widen --window, or have the service record them"
        ));
    }
    let reading = Reading {
        unit: if has_steps { Unit::Step } else { Unit::Request },
        only_stages: !has_steps && both.iter().any(has_only_request_spans),
        steps_per_gpu: has_steps && both.iter().any(|side| Feeds::of(side).has_steps_per_gpu()),
        between_tokens: all(|side| !side.between_tokens.counts.is_empty()),
    };
    let straggler = pods::straggler(both.each_ref().map(|side| &side.steps));
    let mut sides = both.map(|measured| side(measured, reading));
    level_noise(&mut sides);

    let current = &mut sides[1];
    current.notes.extend(straggler);
    let is_partly_fed =
        |steps: &Steps| (steps.gpus.values()).any(|gpu| gpu.steps < 0.9 * steps.time.count);
    if reading.steps_per_gpu {
        let note = "A pod's steps overlap, so each of its GPUs is taken to mark its own.";
        current.notes.push(note.into());
    } else if current.phases.values().any(is_partly_fed) {
        let note =
            "Workers differ in their GPUs. An op's time is per step of those that use its GPU.";
        current.notes.push(note.into());
    }
    Ok(sides)
}

fn side(measured: Measured, reading: Reading) -> Side {
    let whole = |timed: &Timed| calls(&Slices::sum(&timed.counts), &Slices::sum(&timed.seconds));
    let tokens = |kind| total_of(&measured.tokens, |series| series.label("type") == kind);
    let requests = Requests {
        duration: whole(&measured.requests),
        time_to_first_token: whole(&measured.first_tokens),
        token_latency: whole(match reading.between_tokens {
            true => &measured.between_tokens,
            false => &measured.per_output_token,
        }),
        input_tokens: tokens("input"),
        output_tokens: tokens("output"),
    };
    let stages = (measured.stages.counts.iter())
        .filter_map(|counts| {
            let seconds = (measured.stages.seconds.iter()).filter(|it| it.labels == counts.labels);
            let calls = calls(&Slices::sum([counts]), &Slices::sum(seconds))?;
            Some((counts.label("stage").into(), calls))
        })
        .collect();
    let feeds = Feeds::of(&measured);
    let phases: BTreeMap<_, _> = (Phase::ALL.iter().filter(|_| !reading.only_stages))
        .filter_map(|&phase| Some((phase, steps(&measured, &feeds, reading, phase)?)))
        .collect();

    let sensors = sensors(&measured);
    let without_steps = FedGpu::note_on_those_without_steps(&feeds.without_steps());
    let mut notes = measured.notes;
    notes.extend(without_steps);
    let knows_noise = (phases.values().map(|steps| steps.time))
        .chain(requests.duration)
        .any(|calls| calls.noise.is_some());
    if !knows_noise {
        notes.push(format!(
            "{} has under three samples, too few to measure noise; widen --window.",
            measured.label
        ));
    }
    let mut side = Side {
        label: measured.label,
        phases,
        requests,
        stages,
        sensors,
        host_cpu: measured.host_cpu,
        notes,
    };
    let ops = measured.ops.counts.iter().filter(|op| is_part(op));
    side.notes
        .extend(side.note_on_missing_phases(ops.map(phase)));
    side
}

fn steps(measured: &Measured, feeds: &Feeds, reading: Reading, wanted: Phase) -> Option<Steps> {
    let is_in = |series: &&Series| match reading.unit {
        Unit::Step => phase(series) == wanted,
        _ => wanted == Phase::None,
    };
    let units = match reading.unit {
        Unit::Step => &measured.steps,
        _ => &measured.requests,
    };
    let [counts, seconds] =
        [&units.counts, &units.seconds].map(|all| Slices::sum(all.iter().filter(is_in)));
    let time = calls(&counts, &seconds)?;

    let mut ops = BTreeMap::<OpId, [Slices; 3]>::new();
    let parts = [
        &measured.ops.counts,
        &measured.ops.seconds,
        &measured.own_seconds,
    ];
    for (part, all) in parts.into_iter().enumerate() {
        for series in all.iter().filter(is_in).filter(|op| is_part(op)) {
            ops.entry(id(series)).or_default()[part].add(series, 1.0);
        }
    }
    let (modules, mut ops): (BTreeMap<_, _>, BTreeMap<_, _>) =
        (ops.into_iter()).partition(|(id, _)| Layer::of(id.event_type) == Layer::Model);
    if reading.unit == Unit::Step && wanted == Phase::None {
        ops.retain(|id, [its_calls, whole, _]| {
            let is_request = |op| spans_requests(measured, op, time.mean);
            id.clock == Clock::Device || !calls(its_calls, whole).is_some_and(is_request)
        });
    }

    let mut fed = BTreeMap::new();
    let used = ops.keys().map(|id| id.gpu).filter(|&gpu| gpu != Gpu::None);
    for gpu in BTreeSet::from_iter(used) {
        let its_own = match reading.unit {
            Unit::Step => feeds.steps(gpu, is_in, reading.steps_per_gpu),
            _ => feeds.requests(gpu),
        };
        if its_own[0].total() > 0.0 {
            fed.insert(gpu, its_own);
        } else if reading.unit == Unit::Step && feeds.without_steps().contains(&gpu) {
            ops.retain(|id, _| id.gpu != gpu);
        } else {
            // A front end counts the requests, and other processes hold the GPUs.
            fed.insert(gpu, [counts.clone(), seconds.clone()]);
        }
    }

    let mut gpus = BTreeMap::new();
    let is_timed = |gpu| (ops.keys()).any(|id| id.gpu == gpu && id.clock == Clock::Device);
    for (&gpu, [its_counts, its_seconds]) in fed.iter().filter(|&(&gpu, _)| is_timed(gpu)) {
        let mut idle = its_seconds.clone();
        let work = (measured.own_seconds.iter())
            .filter(|op| op.label("clock") == "device" && self::gpu(op) == Some(gpu))
            .filter(|op| Layer::of(id(op).event_type) == Layer::Step);
        // Busy time has no phase, so each phase is taken to overlap as much as the whole does.
        let busy = total_of(&measured.busy, |series| self::gpu(series) == Some(gpu));
        let share = busy.map_or(1.0, |busy| {
            (busy / Slices::sum(work.clone()).total()).min(1.0)
        });
        work.clone()
            .filter(is_in)
            .for_each(|op| idle.add(op, -share));

        let steps = its_counts.total();
        let time = GpuTime {
            steps,
            busy: share * Slices::sum(work.filter(is_in)).total() / steps,
            idle: (idle.total() / steps).max(0.0),
            idle_noise: idle.noise_per(its_counts),
            ..GpuTime::default()
        };
        gpus.insert(gpu, time);
    }

    let mut ops: BTreeMap<_, _> = (ops.into_iter())
        .filter_map(|(id, sums)| {
            let steps = fed.get(&id.gpu).map_or(&counts, |[counts, _]| counts);
            Some((id, op(&sums, steps)?))
        })
        .collect();
    for series in measured.bytes.iter().filter(is_in) {
        if let (Some(op), Ok(memory)) = (ops.get_mut(&id(series)), series.label("memory").parse()) {
            *op.bytes.entry(memory).or_default() += series.total();
        }
    }

    let [sequences, sized] = [&measured.sequences, &measured.sized_steps]
        .map(|all| total_of(all, |series| is_in(&series)).filter(|_| reading.unit == Unit::Step));
    let mut steps = Steps {
        unit: reading.unit,
        time,
        mean_batch: sequences
            .zip(sized)
            .map(|(sequences, sized)| sequences / sized),
        ops,
        gpus,
        fed: (fed.iter())
            .filter_map(|(&gpu, [counts, seconds])| Some((gpu, calls(counts, seconds)?)))
            .collect(),
        ..Steps::default()
    };
    if reading.unit == Unit::Step {
        let sampled = Slices::sum(measured.sampled_steps.iter().filter(is_in));
        let modules = modules.into_iter();
        let modules = modules.filter_map(|(id, sums)| Some((id, op(&sums, &sampled)?)));
        steps.set_sampled(sampled.total(), modules.collect());
    }
    Some(steps)
}

/// An op from its calls, their whole time and their own, which are shared among `steps`.
fn op([its_calls, whole, own]: &[Slices; 3], steps: &Slices) -> Option<Op> {
    Some(Op {
        calls: calls(its_calls, whole)?,
        own_seconds: own.total(),
        noise: own.noise_per(steps),
        ..Op::default()
    })
}

/// Whether `op` is a span around each request: it is called as often, and lasts as long, which is
/// several steps. The series do not tell the longest step, by which a report would know.
fn spans_requests(measured: &Measured, op: Calls, step_seconds: f64) -> bool {
    let [count, seconds] =
        [&measured.requests.counts, &measured.requests.seconds].map(|all| Slices::sum(all).total());
    count > 0.0
        && op.count > WHOLE_REQUEST * count
        && op.mean > (WHOLE_REQUEST * seconds / count).max(2.0 * step_seconds)
}

/// Whether there are no ops, or one lasts as long as its request. An engine's spans nest and have no
/// self time, so their sum means nothing, while its stages say what they can.
fn has_only_request_spans(measured: &Measured) -> bool {
    let requests = Slices::sum(&measured.requests.seconds).total();
    // vLLM's span of a request has no spans within it, so other ops beside it do add up.
    let is_whole_request = |op: &Series| {
        id(op).clock == Clock::Host
            && op.label("op") != "llm_request"
            && op.total() > WHOLE_REQUEST * requests
    };
    let (ops, has_stages) = (&measured.own_seconds, !measured.stages.counts.is_empty());
    !ops.iter().any(is_part) || has_stages && ops.iter().any(is_whole_request)
}

fn sensors(measured: &Measured) -> BTreeMap<Gpu, Sensors> {
    let mut all = BTreeMap::<_, Sensors>::new();
    for series in &measured.throttled {
        let Some(gpu) = gpu(series) else { continue };
        let (sensors, share) = (all.entry(gpu).or_default(), series.total());
        sensors.throttled = Some(share.max(sensors.throttled.unwrap_or(0.0)));
        if share >= MIN_THROTTLED {
            sensors
                .throttle_reasons
                .insert(series.label("reason").into());
        }
    }
    for series in &measured.clocks {
        if let Some(gpu) = gpu(series).filter(|_| series.label("clock_domain") == "compute") {
            all.entry(gpu).or_default().clock_hertz = Some(series.total());
        }
    }
    all
}

fn calls(counts: &Slices, seconds: &Slices) -> Option<Calls> {
    let count = counts.total();
    (count > 0.0).then(|| Calls {
        count,
        mean: seconds.total() / count,
        noise: seconds.noise_per(counts),
        ..Calls::default()
    })
}

fn total_of(all: &[Series], is_wanted: impl Fn(&Series) -> bool) -> Option<f64> {
    let wanted = all.iter().filter(|series| is_wanted(series));
    wanted.map(Series::total).reduce(|a, b| a + b)
}

fn id(series: &Series) -> OpId {
    OpId {
        name: series.label("op").into(),
        event_type: series.label("event_type").parse().unwrap_or_default(),
        gpu: gpu(series).unwrap_or_default(),
        clock: series.label("clock").parse().unwrap_or_default(),
    }
}

/// Whether an op can be part of a step, or of a request that stands for one.
fn is_part(op: &Series) -> bool {
    phase(op) != Phase::None || !is_request_or_start_up(op.label("op"))
}

fn phase(series: &Series) -> Phase {
    series.label("phase").parse().unwrap_or_default()
}
