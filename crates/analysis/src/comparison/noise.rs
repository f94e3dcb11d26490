//! How large a change may be and still be noise. Every rule treats the two sides alike.

use inferometer_model::Clock;

use super::sizes::{StepSizes, relative_spread};
use inferometer_model::window::{Durations, Op, Steps};

/// The standard errors that a change must exceed. One comparison in 16,000 does so by chance, which
/// is rare enough for a trace with hundreds of ops.
pub(super) const Z: f64 = 4.0;
/// The relative standard deviation that is assumed for a call when it cannot be estimated.
const JITTER: f64 = 0.055;
/// With fewer ops than this, [`RunNoise`] cannot be estimated.
const MIN_OPS: usize = 8;
/// A change of less than this share of a step is minor.
const MINOR: f64 = 0.02;
/// What a call's time gains or loses in a file that keeps whole microseconds.
const ROUNDING: f64 = 0.2e-6;

/// The size of two independent errors together.
///
/// `f64::hypot` would make the binary need glibc 2.35, which RHEL 9 lacks.
pub fn in_quadrature(a: f64, b: f64) -> f64 {
    (a * a + b * b).sqrt()
}

/// How much everything may drift from one run to the next, with clocks, caches and neighbours.
pub(super) fn drift(clock: Clock) -> f64 {
    match clock {
        Clock::Device => 0.045,
        _ => 0.1,
    }
}

/// The same for a change that no one op shows, and that must therefore be clearer.
pub(super) fn drift_of_all(clock: Clock) -> f64 {
    match clock {
        Clock::Device => 0.065,
        _ => 0.25,
    }
}

/// The noise between two runs, estimated from all the ops that they have in common.
#[derive(Clone, Copy)]
pub(super) struct RunNoise {
    /// The relative spread of one call.
    pub jitter: f64,
    /// The relative change that is common to all.
    pub shift: f64,
    /// How far an op's change lies from that, however many calls it has.
    scatter: f64,
}

impl RunNoise {
    pub const UNKNOWN: Self = Self {
        jitter: JITTER,
        shift: 0.02,
        scatter: 0.05,
    };

    /// The drift of an op whose change is `share` of a step. On a host, what else is in the caches
    /// can double a short op for a whole run.
    pub fn drift(self, clock: Clock, share: f64) -> f64 {
        match clock {
            Clock::Device => drift(clock),
            _ if share < MINOR => drift(clock) + (self.shift + 3.0 * self.scatter).exp_m1(),
            _ => drift(clock) + self.shift.min(0.25),
        }
    }

    pub fn of([base, current]: [&Steps; 2], clock: Clock) -> Option<Self> {
        let pairs = (base.ops.iter().filter(|(id, _)| id.clock == clock))
            .filter_map(|(id, op)| Some([&op.calls, &current.ops.get(id)?.calls]))
            .filter(|[a, b]| a.mean() > 0.0 && b.mean() > 0.0);
        let changes =
            Vec::from_iter(pairs.map(|[a, b]| ((b.mean() / a.mean()).ln(), error([a, b]))));
        if changes.len() < MIN_OPS {
            return None;
        }
        let shift = quantile(changes.iter().map(|&(change, _)| change), 0.5);
        let scores = (changes.iter()).map(|(change, error)| (change - shift).abs() / error);
        // Three quarters of a normal variable lie within 1.15 deviations. The rest is a margin,
        // since noise is seldom on both sides alike and an op's calls even each other out.
        Some(Self {
            jitter: quantile(scores, 0.75) * 1.2,
            shift: shift.abs(),
            scatter: quantile(
                changes.iter().map(|(change, _)| (change - shift).abs()),
                0.75,
            ),
        })
    }
}

pub(super) fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let at = values.len().saturating_sub(1) as f64 * share;
    let value = |at: f64| values.get(at as usize).copied().unwrap_or_default();
    value(at.floor()).midpoint(value(at.ceil()))
}

/// The relative error of a difference of means, if each call had a relative spread of 1. A few long
/// calls among short ones count as few.
pub(super) fn error(calls: [&Durations; 2]) -> f64 {
    let variance =
        |of: &Durations| (1.0 + relative_spread(of).unwrap_or_default().powi(2)) / of.count;
    calls.map(variance).iter().sum::<f64>().sqrt()
}

/// The error of a difference, from the run-to-run noise that either side has measured.
pub(super) fn measured([a, b]: [Option<f64>; 2]) -> Option<f64> {
    Some(in_quadrature(a.or(b)?, b.or(a)?))
}

/// The greatest change of the mean that is noise, in seconds.
pub(super) fn of_mean(calls: [&Durations; 2], clock: Clock) -> f64 {
    let error =
        measured(calls.map(|of| of.noise)).unwrap_or_else(|| error_of_mean(calls, JITTER, 0.0));
    Z * error + drift(clock) * calls[0].mean().min(calls[1].mean())
}

/// The greatest change in one call's own time that is noise, not counting drift. `of_sizes` is the
/// relative error that `StepSizes` gives.
pub(super) fn of_call(ops: [&Op; 2], clock: Clock, run_noise: RunNoise, of_sizes: f64) -> f64 {
    let calls = ops.map(|op| &op.calls);
    let least = |of: fn(&Op) -> f64| of(ops[0]).min(of(ops[1]));
    let whole = least(|op| op.calls.mean());
    let own = least(|op| op.own_seconds / op.calls.count).min(whole);
    let own_share = if whole > 0.0 { own / whole } else { 1.0 };
    // A host is shared, so its calls may be far less steady than a GPU's.
    let most = if clock == Clock::Device { 0.07 } else { 0.5 };
    let jitter = run_noise.jitter.clamp(0.04, most);
    let of_own = error_of_mean(calls, jitter, of_sizes) * own_share;
    let of_nested = run_noise.jitter.min(most) * (whole - own) * error(calls);
    let whole_micros = |of: &Durations| {
        let is_whole = |seconds: f64| (seconds * 1e9).round() % 1e3 == 0.0;
        of.quantiles
            .is_some_and(|of| is_whole(of.min) && is_whole(of.max))
    };
    let rounding = match calls.map(whole_micros) {
        [false, false] => ROUNDING / 20.0,
        _ => ROUNDING,
    };
    // Durations of one length all round the same way, so this error shrinks only so far.
    let of_rounding = rounding * error(calls).clamp(0.7, 1.5);
    Z * in_quadrature(in_quadrature(of_own, of_nested), of_rounding)
}

fn error_of_mean(calls: [&Durations; 2], jitter: f64, of_sizes: f64) -> f64 {
    let [fast, slow] = match calls[0].mean() <= calls[1].mean() {
        true => calls,
        false => [calls[1], calls[0]],
    };
    let assumed = jitter * fast.mean() * error([&fast.scaled(slow.count / fast.count), fast]);
    let (Some(fast_spread), Some(slow_spread)) = (fast.stddev, slow.stddev) else {
        return assumed;
    };
    // A stall widens the slower side's spread and would pass for noise, so the faster side's is used.
    let (spread, count) = match fast.count < slow.count.min(3.0) {
        true => (slow_spread, slow.count),
        false => (
            fast_spread.max(slow_spread.min(jitter * fast.mean())),
            fast.count,
        ),
    };
    let small_sample_factor = 1.0 + 4.0 / (count - 1.0).max(1.0);
    let sampled = spread * (small_sample_factor * (1.0 / fast.count + 1.0 / slow.count)).sqrt();
    let sampled = sampled.max(of_sizes * fast.mean());
    if count < 2.0 {
        return assumed;
    }
    let error =
        error_from_quantiles(fast, slow).map_or(sampled, |error| sampled.min(error.max(assumed)));
    if count < 5.0 {
        error.max(assumed)
    } else {
        error
    }
}

/// Durations of many shapes under one name spread widely, and that is no noise. If the shortest, the
/// middle and the longest all changed by the same factor, the error is only what they disagree by.
fn error_from_quantiles(fast: &Durations, slow: &Durations) -> Option<f64> {
    let factor = (slow.mean() / fast.mean()).ln();
    let points = |of: &Durations| of.quantiles.map(|of| [of.min, of.p50, of.p95, of.max]);
    let pairs = points(fast)?.into_iter().zip(points(slow)?);
    let squares = pairs.filter(|&(a, b)| a > 0.0 && b > 0.0);
    let squares = Vec::from_iter(squares.map(|(a, b)| ((b / a).ln() - factor).powi(2)));
    let disagreement = (squares.iter().sum::<f64>() / squares.len() as f64).sqrt();
    let error = 0.65 * disagreement * (slow.mean() - fast.mean()) / factor;
    error.is_finite().then_some(error)
}

/// Whether the calls of some geometries clearly changed, by enough to account for the op's change,
/// while those of all others stayed as they were.
pub(super) fn some_shapes_changed([base, current]: [&Op; 2]) -> bool {
    let clear = 1.0 + Z * JITTER * 2f64.sqrt() + drift(Clock::Device);
    let (mut changed, mut steady) = (0.0, 0);
    for (launch, &(old, old_share)) in &base.geometries {
        let Some(&(new, new_share)) = current.geometries.get(launch) else {
            continue;
        };
        let beyond = |factor: f64| old.max(new) > old.min(new) * factor + 5.0 * ROUNDING;
        if beyond(clear) {
            changed += (new - old) * old_share.midpoint(new_share);
        } else if beyond(clear.sqrt()) {
            return false;
        } else {
            steady += 1;
        }
    }
    steady > 0 && (0.7..1.5).contains(&(changed / (current.calls.mean() - base.calls.mean())))
}

/// Whether an op is called more or less often in a step. Each pair is of calls and steps.
pub(super) fn calls_differ(sides: [(f64, f64); 2], is_recording: bool, sizes: StepSizes) -> bool {
    let [a, b] = sides.map(|(calls, steps)| calls / steps);
    let [a_steps, b_steps] = sides.map(|(_, steps)| steps);
    let is_regular = |rate: f64| (rate - rate.round()).abs() < 1e-9;
    let rate = a.midpoint(b);
    let of_kinds = sizes.variance_of_calls(sides.map(|(calls, _)| calls), rate);
    let is_same_work = is_recording && a_steps == b_steps && of_kinds == 0.0;
    if is_regular(a) && is_regular(b) || is_same_work {
        return (a - b).abs() > 1e-9;
    }
    let variance = rate.min(1.0 + (0.1 * rate).powi(2)).max(of_kinds);
    (a - b).abs() > Z * (variance / a_steps + variance / b_steps).sqrt() + 0.03 * rate
}
