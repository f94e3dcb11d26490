//! A service's recent speed, in slices of a tick or more, and in blocks of those.
//!
//! A block counts all its time, so pauses that recur are seen, and one long pause is only one block.

use std::collections::VecDeque;
use std::ops::Range;

use super::baseline::{Basis, Period};
use super::noise::{BLOCKS, Level, Limits, SCALES};
use crate::cost::Speed;

/// The blocks of the longest scale, and one more for what came before them.
const MAX_SLICES: usize = (BLOCKS + 1) * SCALES[SCALES.len() - 1].0;
/// Up to this level, what is in doubt is too often real noise to be left out of it.
const SMALL_DOUBT: f64 = 0.02;

sums! {
    /// Judged steps, in seconds.
    pub(super) struct Times {
        /// Their time without pauses, and the pauses.
        observed,
        paused,
        expected,
        doubt,
    }
}

impl Times {
    /// Only pauses beyond the usual count. Fewer than usual must not make up for slower steps.
    pub(super) fn level(&self, usual_pauses: f64) -> f64 {
        let unusual = (self.paused - usual_pauses * self.observed).max(0.0);
        ((self.observed + unusual / (1.0 + usual_pauses)) / self.expected).ln()
    }

    /// The part of the level that the load may explain.
    pub(super) fn doubtful_level(&self) -> f64 {
        self.doubt / self.expected
    }
}

/// One tick, or as many as it takes to have enough judged steps.
#[derive(Clone, Copy, Default)]
pub(super) struct Slice {
    pub(super) start: f64,
    pub(super) end: f64,
    steps: f64,
    pub(super) times: Times,
}

impl Slice {
    /// What it adds to the measured noise. An error that the load may explain is no noise.
    fn noise(&self, basis: Basis) -> Level {
        let level = self.times.level(0.0);
        let pauses = (self.times.paused / self.times.observed).ln_1p();
        let doubt = (self.times.doubtful_level() - basis.doubt().max(SMALL_DOUBT)).max(0.0);
        let misfit = (level - pauses).clamp(-doubt, doubt);
        [(level - misfit) as f32, pauses as f32]
    }
}

/// A level that the last slices have risen to.
#[derive(Clone, Copy, Default)]
pub(super) struct Rise {
    pub(super) level: f64,
    /// The part of it that the load cannot explain.
    pub(super) certain: f64,
}

#[derive(Default)]
pub(super) struct Slices {
    unfinished: Option<Slice>,
    /// Oldest first.
    finished: VecDeque<Slice>,
    /// The number of those that were finished and are no longer kept.
    dropped: usize,
}

impl Slices {
    /// Takes a tick with its `speed`, and returns the level of the slice that it completes, if any.
    pub(super) fn add(&mut self, tick: &Period, speed: &Speed, basis: Basis) -> Option<Level> {
        if speed.observed <= 0.0 {
            return None;
        }
        let slice = self.unfinished.get_or_insert(Slice {
            start: tick.start,
            ..Slice::default()
        });
        (slice.end, slice.steps) = (tick.end, slice.steps + speed.judged_steps);
        slice.times += &Times {
            observed: speed.observed,
            paused: speed.observed * tick.pause_share(),
            expected: speed.expected,
            doubt: (speed.doubt() + basis.doubt()) * speed.expected,
        };
        let least_steps = match basis {
            Basis::Steps => 20.0,
            // A request stands for many steps.
            Basis::Requests => 4.0,
        };
        let slice = self.unfinished.take_if(|of| of.steps >= least_steps)?;
        if self.is_full() {
            self.drop_before(1);
        }
        self.finished.push_back(slice);
        Some(slice.noise(basis))
    }

    pub(super) fn len(&self) -> usize {
        self.finished.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() == MAX_SLICES
    }

    pub(super) fn dropped(&self) -> usize {
        self.dropped
    }

    pub(super) fn get(&self, at: usize) -> Option<&Slice> {
        self.finished.get(at)
    }

    pub(super) fn newest(&self) -> Option<&Slice> {
        self.finished.back()
    }

    pub(super) fn drop_before(&mut self, at: usize) {
        self.finished.drain(..at);
        self.dropped += at;
    }

    pub(super) fn clear(&mut self) {
        self.drop_before(self.len());
        self.unfinished = None;
    }

    pub(super) fn sum(&self, range: Range<usize>) -> Times {
        self.finished.range(range).map(|slice| &slice.times).sum()
    }

    /// The sum of the last `count`, or of as many as there are.
    pub(super) fn last(&self, count: usize) -> Times {
        self.sum(self.len().saturating_sub(count)..self.len())
    }

    pub(super) fn levels(
        &self,
        limits: &Limits,
    ) -> impl DoubleEndedIterator<Item = f64> + ExactSizeIterator {
        (self.finished.iter()).map(|slice| slice.times.level(limits[0].usual_pauses))
    }

    /// The place at which `rise` began. Its uncertain part may have been there before.
    pub(super) fn start_of(&self, rise: Rise, limits: &Limits) -> usize {
        self.change_point(rise.level - rise.certain / 2.0, true, limits)
    }

    /// The place from which on the slices are above `middle`, or else below it.
    pub(super) fn change_point(&self, middle: f64, is_rise: bool, limits: &Limits) -> usize {
        let (mut sum, mut best) = (0.0, (0.0, self.len()));
        for (at, level) in self.levels(limits).enumerate().rev() {
            // One stall must not outweigh the many slices between it and the change.
            let level = level.min(8.0 * middle.abs());
            sum += if is_rise {
                level - middle
            } else {
                middle - level
            };
            if sum > best.0 {
                best = (sum, at);
            }
        }
        best.1
    }

    /// The last blocks of a scale, newest first, if there are enough slices.
    pub(super) fn blocks(&self, scale: usize) -> Option<impl Iterator<Item = Times>> {
        let (size, all) = (SCALES[scale].0, self.len());
        let block = move |back: usize| self.sum(all - (back + 1) * size..all - back * size);
        (all >= BLOCKS * size).then(|| (0..BLOCKS).map(block))
    }

    /// The lowest and the highest level of those blocks.
    pub(super) fn range(&self, scale: usize, limits: &Limits) -> Option<(f64, f64)> {
        let levels = (self.blocks(scale)?).map(|block| block.level(limits[scale].usual_pauses));
        let widen = |(lowest, highest): (f64, f64), level| (lowest.min(level), highest.max(level));
        Some(levels.fold((f64::INFINITY, f64::NEG_INFINITY), widen))
    }
}
