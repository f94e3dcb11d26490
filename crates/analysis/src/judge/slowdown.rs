//! Finds the times in which the same work takes longer.
//!
//! A slowdown is four blocks on end that are each beyond the noise of their scale, and of which
//! three are slower by enough to matter.

use std::cell::LazyCell;

use super::baseline::{Basis, Period};
use super::drift::could_be_drift;
use super::noise::{BLOCKS, Level, Limits, Noise, SCALES};
use super::slices::{Rise, Slices};

/// The size of a slowdown is that of its last five minutes.
const SIZE_SLICES: usize = 30;
/// A minute of slices shows whether a service began at the baseline's speed.
const FIRST_SLICES: usize = 6;
/// A machine's noise moves all ops together. So a slowdown of this level counts whatever the noise,
/// if it is clearly in one op.
pub(super) const IN_ONE_OP: f64 = 0.09;
/// Ops are measured roughly, so they need to confirm only this share of the least level.
const ENOUGH_CERTAIN: f64 = 0.8;
/// With no slice for this many seconds, a slowdown cannot be followed any longer.
const LOST: f64 = 1800.0;
/// After this many ticks at a new load, slices that were only a little off no longer delay learning it.
const STALE_TICKS: u32 = 6;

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
    /// During a slowdown, none is from before it.
    slices: Slices,
    has_new_slice: bool,
    /// The ticks since the last slice that were mostly not judged.
    unjudged_ticks: u32,
    open: Option<Open>,
}

impl SlowdownDetector {
    /// Takes a tick, and returns the level of the slice that it completes, if any.
    pub(super) fn add(&mut self, tick: &Period, basis: Basis) -> Option<Level> {
        let speed = tick.speed();
        let level = self.slices.add(tick, &speed, basis);
        self.has_new_slice = level.is_some();
        self.unjudged_ticks = match level {
            Some(_) => 0,
            None => self.unjudged_ticks + u32::from(speed.judged_share() < 0.5),
        };
        level
    }

    /// Closes the slowdown and returns its end, if it is over. One whose size has halved or doubled
    /// is over too, and what follows is a slowdown of its own.
    pub(super) fn take_end(&mut self, now: f64, limits: &Limits) -> Option<f64> {
        let (open, last) = (self.open?, self.slices.newest()?.end);
        if now - last > LOST {
            self.forget();
            return Some(last);
        }
        let is_clear =
            |scale: &usize| open.is_in_one_op || limits[*scale].beyond_noise <= open.level;
        let scale = (0..SCALES.len()).find(is_clear).unwrap_or(SCALES.len() - 1);
        let (lowest, highest) = self.slices.range(scale, limits)?;
        let (middle, is_rise) = if highest < open.level / 2.0 {
            (open.level.midpoint(highest), false)
        } else if lowest > open.level + open.level.max(limits[scale].threshold) {
            (open.level.midpoint(lowest), true)
        } else {
            return None;
        };
        let at = self.slices.change_point(middle, is_rise, limits);
        let end = self.slices.get(at).map_or(last, |slice| slice.start);
        self.slices.drop_before(at);
        self.open = None;
        Some(end)
    }

    /// `one_op` gives the share of the lost time that is certain, if that is clearly in one op.
    pub(super) fn state(
        &mut self,
        limits: &Limits,
        noise: &Noise,
        one_op: impl FnOnce() -> Option<f64>,
    ) -> State {
        let is_new = self.open.is_none();
        if is_new && self.has_new_slice {
            self.open = self.find(limits, noise, one_op);
        }
        if let Some(open) = self.open {
            let ever = self.slices.dropped() + self.slices.len();
            let is_due = is_new || self.has_new_slice && ever.is_multiple_of(3);
            return State::Slower(Slowdown {
                start: open.start,
                was_there_at_first: open.was_there_at_first,
                change: is_due.then(|| self.measure(is_new, limits)).flatten(),
            });
        }

        // A slowdown can push the load to where nothing is judged. The last slices then still count,
        // so that the slow steps there are not learnt at once.
        let Some(last) = self.slices.newest() else {
            return State::Calm { is_proven: false };
        };
        let level = |scale: usize| {
            self.slices
                .last(SCALES[scale].0)
                .level(limits[scale].usual_pauses)
        };
        if self.unjudged_ticks >= STALE_TICKS && level(0) <= limits[0].threshold {
            return State::Calm { is_proven: false };
        }
        let is_off = |scale: usize| level(scale).abs() > limits[scale].threshold / 2.0;
        if last.times.level(limits[0].usual_pauses).abs() > limits[0].threshold
            || level(0) > IN_ONE_OP / 2.0
            || (0..SCALES.len()).any(is_off)
        {
            let is_faster = (self.slices.range(SCALES.len() - 1, limits))
                .is_some_and(|(_, highest)| highest < -limits[SCALES.len() - 1].threshold / 2.0);
            return State::Unusual { is_faster };
        }
        let is_proven = self.has_new_slice && self.slices.len() > FIRST_SLICES;
        State::Calm { is_proven }
    }

    /// Forgets the slices and any slowdown, which were measured against another baseline or long ago.
    pub(super) fn forget(&mut self) {
        self.open = None;
        self.slices.clear();
    }

    fn find(
        &mut self,
        limits: &Limits,
        noise: &Noise,
        one_op: impl FnOnce() -> Option<f64>,
    ) -> Option<Open> {
        let beyond_noise = (0..SCALES.len()).find_map(|scale| {
            let rise = self.lasting(scale, limits, SCALES[scale].1, true)?;
            (!could_be_drift(rise, &self.slices, noise, limits)).then_some(rise)
        });
        // Noise moves all ops together, and a misfit only attention, so one op's evidence can rule out both.
        let in_one_op = || {
            let (longest, share) = (SCALES.len() - 1, LazyCell::new(one_op));
            let scales = [
                (0, limits[0].threshold.min(IN_ONE_OP)),
                (longest, limits[longest].threshold),
            ];
            scales.into_iter().find_map(|(scale, least)| {
                let level = self.lasting(scale, limits, least, false)?.level;
                let certain = level * (*share)?;
                (certain > ENOUGH_CERTAIN * least).then_some(Rise { level, certain })
            })
        };
        let rise = beyond_noise.or_else(in_one_op)?;
        let at = self.slices.start_of(rise, limits);
        self.slices.drop_before(at.min(self.slices.len() - BLOCKS));
        Some(Open {
            start: self.slices.get(0)?.start,
            was_there_at_first: self.slices.dropped() <= FIRST_SLICES,
            level: rise.level,
            is_in_one_op: beyond_noise.is_none(),
        })
    }

    /// The rise that all but one of a scale's blocks reach, if it is above `least`. The other needs
    /// only half of that, since a slowdown that is in some steps varies with their share. If
    /// `is_cautious`, what is in doubt does not count, and each block must be beyond the noise.
    fn lasting(
        &self,
        scale: usize,
        limits: &Limits,
        least: f64,
        is_cautious: bool,
    ) -> Option<Rise> {
        let (limit, caution) = (&limits[scale], f64::from(is_cautious));
        let mut rises = [Rise::default(); BLOCKS];
        for (rise, block) in rises.iter_mut().zip(self.slices.blocks(scale)?) {
            rise.level = block.level(limit.usual_pauses);
            rise.certain = rise.level - caution * block.doubtful_level();
            if rise.certain <= f64::max(least / 2.0, caution * limit.beyond_noise) {
                return None;
            }
        }
        rises.sort_by(|a, b| a.certain.total_cmp(&b.certain));
        Some(rises[1]).filter(|rise| rise.certain > least)
    }

    /// The slowdown's present size, unless it seems to be ending or turning into another.
    fn measure(&mut self, is_new: bool, limits: &Limits) -> Option<f64> {
        let before = self.open?.level;
        let usual_pauses = limits[SCALES.len() - 1].usual_pauses;
        let latest = self.slices.last(SCALES[0].0).level(usual_pauses);
        if !is_new && !(before / 2.0..2.0 * before).contains(&latest) {
            return None;
        }
        // The first slice is only partly slow, and the last ones may have recovered.
        let end = self.slices.change_point(before / 2.0, false, limits);
        let slices = end.saturating_sub(SIZE_SLICES).max(1)..end.max(2);
        let level = self
            .slices
            .sum(slices)
            .level(usual_pauses)
            .max(before / 2.0);
        self.open.as_mut()?.level = level;
        Some(level.exp_m1())
    }
}
