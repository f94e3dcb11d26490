//! How much a healthy service's speed wanders, and so how large a slowdown must be to count.
//!
//! Speed is judged in blocks of slices, at three scales.
//! Levels are logarithms of the ratio of observed to expected time.

use std::array;
use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// The slices in a block, and the least level that counts as slower however steady the machine is.
/// Small changes must last longer, since a GPU's clocks alone move it by a few percent.
pub(super) const SCALES: [(usize, f64); 3] = [(3, 0.06), (9, 0.05), (18, 0.035)];
/// A slowdown is this many blocks on end.
pub(super) const BLOCKS: usize = 4;
/// Each of them must be slower by this many standard deviations of their mean. That asks little of
/// noise that averages out, and much of a machine whose speed wanders for minutes.
pub(super) const Z: f64 = 4.3;
/// Until it can be measured, this share of a block's noise is taken to last for all the blocks.
const LASTING: f64 = 0.8;
/// A GPU's blocks deviate by a percent or so. From this deviation on, a machine is shared or unsteady.
const WANDERING: f64 = 0.03;
/// With this many independent blocks or fewer, such a machine's threshold is doubled.
const FEW_BLOCKS: f64 = 5.0;
/// Two hours of slices.
const MAX_LEVELS: usize = 720;
const LEAST_LEVELS: usize = 12;
/// With fewer blocks than this, a scale is taken to be as noisy as the one before.
const LEAST_BLOCKS: usize = 8;

/// The level of one slice, pauses included, and the part of it that they make up.
pub(super) type Level = [f32; 2];

/// The levels of the last slices that were no incident.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Noise(VecDeque<Level>);

pub(super) type Limits = [Limit; SCALES.len()];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limit {
    /// The standard deviation of a block's level, or zero before it is measured.
    pub(super) deviation: f64,
    /// The level that noise does not reach.
    pub(super) beyond_noise: f64,
    /// The level that counts as slower.
    pub(super) threshold: f64,
    /// The share of time that a healthy block loses to pauses.
    pub(super) usual_pauses: f64,
}

impl Noise {
    pub(super) fn add(&mut self, levels: &[Level]) {
        for &level in levels {
            if self.0.len() >= MAX_LEVELS {
                self.0.pop_front();
            }
            self.0.push_back(level);
        }
    }

    /// Takes it as normal that `share` of the time is lost to pauses.
    pub(super) fn expect_pauses(&mut self, share: f64) {
        let usual = share.ln_1p() as f32;
        for [level, pauses] in &mut self.0 {
            (*level, *pauses) = (*level - *pauses + usual, usual);
        }
    }

    pub(super) fn levels_without_pauses(&self) -> Vec<f64> {
        Vec::from_iter(
            self.0
                .iter()
                .map(|[level, pauses]| f64::from(level - pauses)),
        )
    }

    pub(super) fn is_measured(&self) -> bool {
        self.0.len() >= LEAST_LEVELS
    }

    /// Whether `new` levels are enough to change the limits.
    pub(super) fn is_worth_measuring(&self, new: usize) -> bool {
        new > self.0.len() / 24
    }

    pub(super) fn limits(&self) -> Limits {
        let levels = Vec::from_iter(self.0.iter().copied());
        let measured = |slices: usize| deviation(&block_means(&levels, slices, 0)).max(1e-6);
        let mut limit = Limit::default();
        array::from_fn(|scale| {
            let (slices, least) = SCALES[scale];
            let blocks = levels.len() / slices;
            if self.is_measured() && (scale == 0 || blocks >= LEAST_BLOCKS) {
                limit.deviation = measured(slices);
                let lasting = match blocks >= BLOCKS * LEAST_BLOCKS {
                    true => measured(BLOCKS * slices).max(limit.deviation / 2.0),
                    false => LASTING * limit.deviation,
                };
                // A short history of a wandering machine has not seen how far it goes.
                let independent = independent_blocks(&levels, slices);
                let wandering = (limit.deviation / WANDERING).min(1.0);
                let caution = (FEW_BLOCKS / independent).min(1.0) * wandering;
                limit.beyond_noise = Z * lasting * (1.0 + caution);
            }
            if blocks > 0 {
                limit.usual_pauses = quantile(&block_means(&levels, slices, 1), 0.5).exp_m1();
            }
            limit.threshold = limit.beyond_noise.max(least);
            limit
        })
    }
}

/// The sorted means of one part of `levels`, over blocks that overlap by two thirds.
fn block_means(levels: &[Level], slices: usize, part: usize) -> Vec<f64> {
    let sum = |block: &[Level]| block.iter().map(|of| f64::from(of[part])).sum::<f64>();
    let blocks = levels.windows(slices).step_by(slices / 3);
    let mut means = Vec::from_iter(blocks.map(|block| sum(block) / slices as f64));
    means.sort_unstable_by(f64::total_cmp);
    means
}

/// How many independent blocks `levels` are worth, going by how alike neighbours are.
fn independent_blocks(levels: &[Level], slices: usize) -> f64 {
    let sum = |block: &[Level]| {
        block
            .iter()
            .map(|[level, _]| f64::from(*level))
            .sum::<f64>()
    };
    let blocks = Vec::from_iter(levels.chunks_exact(slices).map(sum));
    let count = blocks.len() as f64;
    let mean = blocks.iter().sum::<f64>() / count;
    let squares: f64 = blocks.iter().map(|block| (block - mean).powi(2)).sum();
    let products: f64 = blocks
        .windows(2)
        .map(|pair| (pair[0] - mean) * (pair[1] - mean))
        .sum();
    let correlation = crate::quotient(products, squares).max(0.0);
    count * (1.0 - correlation) / (1.0 + correlation)
}

/// The standard deviation of a normal distribution with the same quantiles. The outer pair lets a
/// machine that is slow now and then count as noisy, while a single stall does not.
fn deviation(sorted: &[f64]) -> f64 {
    let between = |share: f64| quantile(sorted, 1.0 - share) - quantile(sorted, share);
    let outer = if sorted.len() >= 200 { 0.025 } else { 0.5 };
    f64::max(between(0.1) / 2.563, between(outer) / 3.92)
}

fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}
