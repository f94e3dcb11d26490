//! Tells a slowdown from a machine whose speed drifts.
//!
//! Minutes or even hours of history may not show how far a shared machine drifts. Its changes from
//! one slice to the next do, since there are many of them. So a rise counts only if it came too
//! suddenly, or went too far, to be the sum of such changes.

use std::f64::consts::FRAC_PI_2;

use super::noise::{Limits, Noise, Z};
use super::slices::{Rise, Slices};
use crate::quotient;

/// The slices on each side of a change that show how sudden it was.
const SIDE: usize = 3;
/// Changes that last are taken to add up over this many slices.
const HORIZON: f64 = 9.0;
/// Slices this far apart differ more than neighbours do only if changes last.
const LAG: usize = 6;
/// With this many slices or fewer, all changes are taken to last. With more, that caution fades.
const FEW_SLICES: f64 = 14.0;

/// Whether a `rise` of the last `slices` is one that the machine makes by itself.
pub(super) fn could_be_drift(rise: Rise, slices: &Slices, noise: &Noise, limits: &Limits) -> bool {
    let levels = Vec::from_iter(slices.levels(limits));
    let (before, slow) = levels.split_at(slices.start_of(rise, limits));
    // The first slice is only partly slow.
    let slow = slow.get(1..).unwrap_or_default();

    let mean = |levels: &[f64; SIDE]| levels.iter().sum::<f64>() / SIDE as f64;
    // After a restart or a rest, there is only the baseline to have come from.
    let from = (before.last_chunk().map(mean)).or((!slices.is_full()).then_some(0.0));
    let jump = (from.zip(slow.first_chunk())).map_or(0.0, |(from, to)| mean(to) - from);

    let drift = Drift::of(noise, slow);
    rise.certain <= drift.most(drift.lasting * HORIZON) && jump <= drift.most_jump()
}

/// The level that a sudden slowdown must pass not to be taken for drift.
pub(super) fn most_jump(noise: &Noise) -> f64 {
    Drift::of(noise, &[]).most_jump()
}

/// How a machine's speed changes from one slice to the next.
struct Drift {
    deviation: f64,
    /// The share of the changes' variance that lasts: 0 for white noise, and 1 for a random walk.
    lasting: f64,
}

impl Drift {
    fn of(noise: &Noise, slow: &[f64]) -> Self {
        let usual = noise.levels_without_pauses();
        let [near, far] = [1, LAG].map(|lag| mean_change(&[&usual, slow], lag));
        let measured = (quotient(far, near).powi(2) - 1.0) / (LAG - 1) as f64;
        let assumed = (FEW_SLICES / (usual.len() + slow.len()) as f64).powi(2);
        Self {
            // A slowdown that is in some steps varies with their share, which is no noise.
            deviation: FRAC_PI_2.sqrt() * mean_change(&[&usual], 1),
            lasting: (measured + assumed).clamp(0.0, 1.0),
        }
    }

    /// How far a sum with the variance of this many changes can go.
    fn most(&self, changes: f64) -> f64 {
        Z * self.deviation * changes.sqrt()
    }

    /// How far the mean of [`SIDE`] slices can be from that of those before.
    fn most_jump(&self) -> f64 {
        self.most(self.lasting * SIDE as f64 + (1.0 - self.lasting) / SIDE as f64)
    }
}

/// The mean distance of levels that are `lag` apart. A few large ones move it less than their squares would.
fn mean_change(stretches: &[&[f64]], lag: usize) -> f64 {
    let pairs = stretches.iter().flat_map(|levels| levels.windows(lag + 1));
    let add = |(sum, count), pair: &[f64]| (sum + (pair[lag] - pair[0]).abs(), count + 1.0);
    let (sum, count) = pairs.fold((0.0, 0.0), add);
    quotient(sum, count)
}
