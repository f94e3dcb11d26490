//! Tells a slowdown from a machine whose speed drifts.
//!
//! Minutes or even hours of history may not show how far a shared machine drifts. Its changes from
//! one slice to the next do, since there are many of them. So a rise counts only if it came too
//! suddenly, or went too far, to be the sum of such changes.

use std::f64::consts::FRAC_PI_2;

use super::noise::{Limits, Noise, Z};
use super::slices::Slices;
use crate::quotient;

/// The slices on each side of a change that show how sudden it was.
const SIDE: usize = 3;
/// Changes that last are taken to add up over this many slices.
const HORIZON: f64 = 9.0;
/// Slices this far apart differ more than neighbours do only if changes last.
const LAG: usize = 6;
/// This many slices cannot show that changes pass, so all are then taken to last.
const FEW_SLICES: f64 = 14.0;

/// Whether the rise of the last `slices` to `level` is one that the machine makes by itself.
pub(super) fn could_be_drift(level: f64, slices: &Slices, noise: &Noise, limits: &Limits) -> bool {
    let levels = Vec::from_iter(slices.levels(limits));
    let (before, slow) = levels.split_at(slices.change_point(level / 2.0, true, limits));
    // The first slice is only partly slow.
    let slow = slow.get(1..).unwrap_or_default();

    let mean = |levels: &[f64; SIDE]| levels.iter().sum::<f64>() / SIDE as f64;
    // A new process follows on the baseline itself.
    let from = (before.last_chunk().map(mean)).or((slices.dropped() == 0).then_some(0.0));
    let jump = (from.zip(slow.first_chunk())).map_or(0.0, |(from, to)| mean(to) - from);

    // A slowdown that is in some steps varies with their share, so it says nothing of the changes' size.
    let usual = noise.levels_without_pauses();
    let deviation = FRAC_PI_2.sqrt() * mean_change(&[&usual], 1);
    let (lasting, side) = (lasting_share(&[&usual, slow]), SIDE as f64);
    let most = |variance: f64| Z * deviation * variance.sqrt();
    level <= most(lasting * HORIZON) && jump <= most(lasting * side + (1.0 - lasting) / side)
}

/// The share of the variance between neighbours that lasts: 0 for white noise, and 1 for a random walk.
fn lasting_share(stretches: &[&[f64]]) -> f64 {
    let growth = quotient(mean_change(stretches, LAG), mean_change(stretches, 1)).powi(2);
    let measured = (growth - 1.0) / (LAG - 1) as f64;
    let slices: usize = stretches.iter().map(|levels| levels.len()).sum();
    (measured + (FEW_SLICES / slices as f64).powi(2)).clamp(0.0, 1.0)
}

/// The mean distance of levels that are `lag` apart. A few large ones move it less than their squares would.
fn mean_change(stretches: &[&[f64]], lag: usize) -> f64 {
    let pairs = stretches.iter().flat_map(|levels| levels.windows(lag + 1));
    let add = |(sum, count), pair: &[f64]| (sum + (pair[lag] - pair[0]).abs(), count + 1.0);
    let (sum, count) = pairs.fold((0.0, 0.0), add);
    quotient(sum, count)
}
