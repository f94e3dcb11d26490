//! Finds the times in which the same work takes longer.
//!
//! A slowdown is four blocks on end that are each slower than the threshold of their scale. A block
//! counts all its time, so pauses that recur are seen, and one long pause is only one block.

use std::collections::VecDeque;

use super::baseline::{Basis, Period};
use super::noise::{BLOCKS, Level, Limits, SCALES};
use crate::cost::Speed;

const MAX_SLICES: usize = BLOCKS * SCALES[SCALES.len() - 1].0;
/// The size of a slowdown is that of its last five minutes.
const SIZE_SLICES: usize = 30;
/// A minute of slices shows whether a service began at the baseline's speed.
const FIRST_SLICES: u64 = 6;
/// A machine's noise moves all ops together. So a slowdown of this level counts whatever the noise,
/// if it is clearly in one op.
pub(super) const IN_ONE_OP: f64 = 0.09;
/// With no slice for this many seconds, a slowdown cannot be followed any longer.
const LOST: f64 = 1800.0;
/// After this many ticks at a new load, slices that were only a little off no longer delay learning it.
const STALE_TICKS: u32 = 6;

sums! {
    /// Judged steps, in seconds.
    struct Times {
        /// Their time without pauses, and the pauses.
        observed,
        paused,
        expected,
        doubt,
    }
}

impl Times {
    /// Only pauses beyond the usual count. Fewer than usual must not make up for slower steps.
    fn level(&self, usual_pauses: f64) -> f64 {
        let unusual = (self.paused - usual_pauses * self.observed).max(0.0);
        ((self.observed + unusual / (1.0 + usual_pauses)) / self.expected).ln()
    }
}

/// One tick, or as many as it takes to have enough judged steps.
#[derive(Clone, Copy, Default)]
struct Slice {
    start: f64,
    end: f64,
    steps: f64,
    times: Times,
}

pub(super) enum State {
    Learning,
    /// `is_proven` if enough steps have been judged to say that the service runs at its usual speed.
    Calm {
        is_proven: bool,
    },
    /// Slower or faster than usual, but not yet for long enough or by enough.
    Unusual {
        is_faster: bool,
    },
    Slower(Slowdown),
}

pub(super) struct Slowdown {
    pub(super) start: f64,
    /// Whether the service has been slow for as long as it has been judged.
    pub(super) was_there_at_first: bool,
    /// Its size, if that has just been measured.
    pub(super) change: Option<f64>,
}

#[derive(Clone, Copy)]
struct Open {
    start: f64,
    was_there_at_first: bool,
    level: f64,
    /// It was found within the machine's noise, so the blocks that found it can also end it.
    is_in_one_op: bool,
}

#[derive(Default)]
pub(super) struct SlowdownDetector {
    unfinished: Option<Slice>,
    /// Oldest first. During a slowdown, none is from before it.
    slices: VecDeque<Slice>,
    slices_ever: u64,
    has_new_slice: bool,
    /// The ticks since the last slice that were mostly not judged.
    unjudged_ticks: u32,
    open: Option<Open>,
}

impl SlowdownDetector {
    /// Takes a tick, and returns the level of the slice that it completes, if any.
    pub(super) fn add(&mut self, tick: &Period, basis: Basis) -> Option<Level> {
        let speed: Speed = tick.speeds.iter().sum();
        self.has_new_slice = false;
        self.unjudged_ticks += u32::from(speed.judged_share() < 0.5);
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
        if self.slices.len() == MAX_SLICES {
            self.slices.pop_front();
        }
        self.slices.push_back(slice);
        (self.slices_ever, self.has_new_slice) = (self.slices_ever + 1, true);
        self.unjudged_ticks = 0;
        let pauses = (slice.times.paused / slice.times.observed).ln_1p();
        Some([slice.times.level(0.0) as f32, pauses as f32])
    }

    /// Closes the slowdown and returns its end, if it is over. One whose size has halved or doubled
    /// is over too, and what follows is a slowdown of its own.
    pub(super) fn take_end(&mut self, now: f64, limits: &Limits) -> Option<f64> {
        let (open, last) = (self.open?, self.slices.back()?.end);
        if now - last > LOST {
            self.forget();
            return Some(last);
        }
        let is_clear =
            |scale: &usize| open.is_in_one_op || limits[*scale].beyond_noise <= open.level;
        let scale = (0..SCALES.len()).find(is_clear).unwrap_or(SCALES.len() - 1);
        let (lowest, highest) = self.range(scale, limits)?;
        let (middle, is_rise) = if highest < open.level / 2.0 {
            (open.level.midpoint(highest), false)
        } else if lowest > open.level + open.level.max(limits[scale].threshold) {
            (open.level.midpoint(lowest), true)
        } else {
            return None;
        };
        let at = self.change_point(middle, is_rise, limits);
        let end = self.slices.get(at).map_or(last, |slice| slice.start);
        self.slices.drain(..at);
        self.open = None;
        Some(end)
    }

    pub(super) fn state(&mut self, limits: &Limits, is_in_one_op: impl FnOnce() -> bool) -> State {
        let is_new = self.open.is_none();
        if is_new && self.has_new_slice {
            self.open = self.find(limits, is_in_one_op);
        }
        if let Some(open) = self.open {
            let is_due = is_new || self.has_new_slice && self.slices_ever.is_multiple_of(3);
            return State::Slower(Slowdown {
                start: open.start,
                was_there_at_first: open.was_there_at_first,
                change: is_due.then(|| self.measure(is_new, limits)).flatten(),
            });
        }

        // A slowdown can push the load to where nothing is judged. The last slices then still count,
        // so that the slow steps there are not learnt at once.
        let Some(last) = self.slices.back() else {
            return State::Calm { is_proven: false };
        };
        let level = |scale: usize| self.last(SCALES[scale].0).level(limits[scale].usual_pauses);
        if self.unjudged_ticks >= STALE_TICKS && level(0) <= limits[0].threshold {
            return State::Calm { is_proven: false };
        }
        let is_off = |scale: usize| level(scale).abs() > limits[scale].threshold / 2.0;
        if last.times.level(limits[0].usual_pauses).abs() > limits[0].threshold
            || level(0) > IN_ONE_OP / 2.0
            || (0..SCALES.len()).any(is_off)
        {
            let is_faster = (self.range(SCALES.len() - 1, limits))
                .is_some_and(|(_, highest)| highest < -limits[SCALES.len() - 1].threshold / 2.0);
            return State::Unusual { is_faster };
        }
        let is_proven = self.has_new_slice && self.slices.len() as u64 > FIRST_SLICES;
        State::Calm { is_proven }
    }

    /// Forgets the slices and any slowdown, which were measured against another baseline or long ago.
    pub(super) fn forget(&mut self) {
        (self.unfinished, self.open) = (None, None);
        self.slices.clear();
    }

    fn find(&mut self, limits: &Limits, is_in_one_op: impl FnOnce() -> bool) -> Option<Open> {
        let lowest_above = |scale: usize, threshold: f64, caution: f64| {
            let mut lowest = f64::INFINITY;
            for block in self.blocks(scale)? {
                let level = block.level(limits[scale].usual_pauses);
                if level - caution * block.doubt / block.expected <= threshold {
                    return None;
                }
                lowest = lowest.min(level);
            }
            Some(lowest)
        };
        let beyond_noise =
            (0..SCALES.len()).find_map(|scale| lowest_above(scale, limits[scale].threshold, 1.0));
        // A small slowdown adds load, and so doubt. If it lasts, one op's evidence settles that.
        let in_one_op = || {
            let longest = SCALES.len() - 1;
            (lowest_above(0, IN_ONE_OP, 1.0))
                .or_else(|| lowest_above(longest, limits[longest].threshold, 0.0))
                .filter(|_| is_in_one_op())
        };
        let level = beyond_noise.or_else(in_one_op)?;
        let at = self.change_point(level / 2.0, true, limits);
        self.slices.drain(..at.min(self.slices.len() - BLOCKS));
        Some(Open {
            start: self.slices[0].start,
            was_there_at_first: self.slices_ever - self.slices.len() as u64 <= FIRST_SLICES,
            level,
            is_in_one_op: beyond_noise.is_none(),
        })
    }

    /// The slowdown's present size, unless it seems to be ending or turning into another.
    fn measure(&mut self, is_new: bool, limits: &Limits) -> Option<f64> {
        let before = self.open?.level;
        let usual_pauses = limits[SCALES.len() - 1].usual_pauses;
        let latest = self.last(SCALES[0].0).level(usual_pauses);
        if !is_new && !(before / 2.0..2.0 * before).contains(&latest) {
            return None;
        }
        // The first slice is only partly slow, and the last ones may have recovered.
        let end = self.change_point(before / 2.0, false, limits);
        let slices = self
            .slices
            .range(end.saturating_sub(SIZE_SLICES).max(1)..end.max(2));
        let level = slices
            .map(|of| &of.times)
            .sum::<Times>()
            .level(usual_pauses);
        let level = level.max(before / 2.0);
        self.open.as_mut()?.level = level;
        Some(level.exp_m1())
    }

    /// The place from which on the slices are above `middle`, or else below it.
    fn change_point(&self, middle: f64, is_rise: bool, limits: &Limits) -> usize {
        let (mut sum, mut best) = (0.0, (0.0, self.slices.len()));
        for (at, slice) in self.slices.iter().enumerate().rev() {
            // One stall must not outweigh the many slices between it and the change.
            let level = slice
                .times
                .level(limits[0].usual_pauses)
                .min(8.0 * middle.abs());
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
    fn blocks(&self, scale: usize) -> Option<impl Iterator<Item = Times>> {
        let (size, all) = (SCALES[scale].0, self.slices.len());
        let block = move |back: usize| {
            let slices = self
                .slices
                .range(all - (back + 1) * size..all - back * size);
            slices.map(|slice| &slice.times).sum()
        };
        (all >= BLOCKS * size).then(|| (0..BLOCKS).map(block))
    }

    /// The lowest and the highest level of those blocks.
    fn range(&self, scale: usize, limits: &Limits) -> Option<(f64, f64)> {
        let levels = (self.blocks(scale)?).map(|block| block.level(limits[scale].usual_pauses));
        let widen = |(lowest, highest): (f64, f64), level| (lowest.min(level), highest.max(level));
        Some(levels.fold((f64::INFINITY, f64::NEG_INFINITY), widen))
    }

    fn last(&self, slices: usize) -> Times {
        let last = self.slices.iter().rev().take(slices);
        last.map(|slice| &slice.times).sum()
    }
}
