//! Compares one GPU's idle time, and finds the host op that kept it waiting.

use inferometer_model::{Clock, EventType, Gpu};

use super::noise::{self, Background, Z};
use super::pair::Pair;
use super::part::{Judged, Kind, Part};
use super::side::GpuTime;

pub(super) const NAME: &str = "idle";
/// Less than this share of a step is noise, however steady the gaps are.
const LEAST: f64 = 0.002;

/// `host` holds the parts of the host's ops.
pub(super) fn part(pair: &Pair, gpu: Gpu, host: &[Part]) -> Part {
    let times = pair.sides().map(|steps| steps.gpus.get(&gpu));
    let idle = times.map(|time| time.map_or(0.0, |time| time.idle));
    let mut part = Part::new(NAME, Kind::Idle, gpu, idle);
    let [Some(base), Some(current)] = times else {
        return part;
    };
    let sign = part.change.signum();
    let work = (current.busy - base.busy) * sign;
    // A GPU that is done sooner waits longer, and the step is none the slower for it.
    let net = part.change.abs() + work.min(0.0);
    let behind = host_op(host, part.change, work);
    let is_sizeable = net > LEAST * pair.steps[0].time.mean.min(pair.steps[1].time.mean);
    let accounts_for_it = |op: &Part| {
        let beyond_work = op.change.abs() - work.max(0.0);
        op.is_significant() && beyond_work > net / 2.0 && net > op.change.abs() / 2.0
    };
    let is_named = is_sizeable && behind.is_some_and(accounts_for_it);
    part.judged = Judged::of(is_named || exceeds_noise(pair, [base, current], net, sign));
    if let Some(op) = behind.filter(|_| part.is_significant()) {
        part.op.clone_from(&op.op);
    }
    part
}

fn exceeds_noise(pair: &Pair, [base, current]: [&GpuTime; 2], net: f64, sign: f64) -> bool {
    let least = base.idle.min(current.idle);
    let steps = pair.sides().map(|steps| &steps.time);
    let step = steps[0].mean.min(steps[1].mean);
    if let Some(error) = noise::measured([base.idle_noise, current.idle_noise]) {
        return net > Z * error + noise::drift(Clock::Host) * least + 0.01 * step;
    }
    let of_step = noise::of_mean(steps, Clock::Device);
    let Some(gaps) = base.gaps.zip(current.gaps) else {
        return net > of_step + noise::drift(Clock::Host) * least;
    };
    let backgrounds = Clock::ALL.iter();
    let (jitter, shift) = (backgrounds.filter_map(|&clock| Background::of(pair.sides(), clock)))
        .map(|of| (of.jitter, of.shift))
        .reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
        .unwrap_or((Background::UNKNOWN.jitter, Background::UNKNOWN.shift));
    // A stall is itself a long gap, so the side with less idle time shows what is usual.
    let (usual, counts) = match sign > 0.0 {
        true => (gaps.0, base.steps / current.steps),
        false => (gaps.1, current.steps / base.steps),
    };
    let noise = |idle: f64, root_sum_square: f64| {
        let error = jitter.clamp(0.01, 0.1) * (1.0 + counts).sqrt() * root_sum_square;
        Z * error + (0.025 + shift.min(0.05)) * idle + LEAST * step
    };
    let in_steps = noise(least, usual.root_sum_square);
    let between = noise(usual.between_work, usual.between_work_root_sum_square);
    // Idle time before a step's first work or after its last moves with the mark's own ends, so
    // the time between work must agree, unless the step has clearly changed.
    let for_less_work = (current.idle - base.idle).abs() - net;
    let between_work = (gaps.1.between_work - gaps.0.between_work) * sign - for_less_work;
    net > in_steps && (between_work > in_steps / 2.0 || net > of_step)
        || base.steps == current.steps && net.min(between_work) > between
}

/// The host op whose own time changed by about `change`. `work` is how much the GPU's own work
/// changed in the same direction.
fn host_op(host: &[Part], change: f64, work: f64) -> Option<&Part> {
    let only_waited = |part: &Part| match part.kind {
        Kind::Op(EventType::Sync, _) => true,
        Kind::Op(EventType::Op, _) => false,
        // Copies, frees and launches into a full queue all block until the GPU has caught up.
        _ => work > part.change.abs() / 2.0,
    };
    let distance = |part: &Part| (part.change / change).ln().abs();
    // The GPU works off its queue during a stall, so the host may lose far more than it does.
    let fits = |part: &&Part| match part.change / change {
        ratio if part.is_significant() => (0.5..10.0).contains(&ratio),
        ratio => (0.75..1.5).contains(&ratio),
    };
    (host.iter().filter(|part| !only_waited(part)).filter(fits))
        .min_by(|a, b| distance(a).total_cmp(&distance(b)))
}
