//! One thread's running totals of one series in one phase.
//!
//! A cell has one writer, so an update is a plain load and store, with no locked instruction and
//! no cache line shared between writers. The values only grow; [`read`] turns them into deltas.

mod read;

use std::hint::cold_path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, Release};

use inferometer_model::{Grid, Launch, Phase};

use super::atomic::{AtomicU32, AtomicU64};
use crate::core::registry::Entry;

/// One measurement. Inlining removes the fields that a caller leaves empty.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    /// The time that `count` observations share.
    pub(crate) nanos: u64,
    pub(crate) count: u32,
    pub(crate) self_nanos: Option<u64>,
    /// An op's bytes, a step's sequences, a token series' tokens, or a counter's rise.
    pub(crate) amount: Option<u64>,
    pub(crate) failed: bool,
}

impl Sample {
    #[inline]
    pub(crate) fn of(nanos: u64) -> Self {
        Self {
            nanos,
            count: 1,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn amount(amount: u64) -> Self {
        Self {
            amount: Some(amount),
            ..Self::default()
        }
    }
}

/// The totals of a cell other than its counts. Every write ends by raising one of them, which
/// tells the collector that there is something to read.
#[derive(Clone, Copy)]
enum Sum {
    Nanos,
    SelfNanos,
    SelfTimed,
    /// How often `Nanos` has wrapped.
    NanosCarry,
    Errors,
    Amount,
    /// The samples that had an amount, and their time.
    Amounts,
    AmountNanos,
    /// Writes that may raise no other sum.
    Writes,
    Allocated,
    Freed,
}

const SUMS: usize = Sum::Freed as usize + 1;

/// Grid, block, shared memory, registers, and whether there has been a launch.
const LAUNCH_WORDS: usize = 9;
const UNKNOWN: u32 = u32::MAX;

/// Aligned so that no two threads' cells share a cache line or its prefetched neighbour.
#[repr(C, align(128))]
pub(crate) struct Cell {
    counts: Box<[AtomicU64]>,
    min: AtomicU64,
    max: AtomicU64,
    sums: [AtomicU64; SUMS],
    /// The bits of the highest amount per nanosecond.
    peak_rate: AtomicU64,
    launch: [AtomicU32; LAUNCH_WORDS],
    entry: &'static Entry,
    phase: Phase,
    /// Only the collector touches this.
    seen: Mutex<read::State>,
}

#[inline(always)]
fn bump(total: &AtomicU64, by: u64) -> bool {
    let (sum, wrapped) = total.load(Relaxed).overflowing_add(by);
    total.store(sum, Release);
    wrapped
}

impl Cell {
    pub(crate) fn new(entry: &'static Entry, phase: Phase) -> Self {
        Self {
            counts: (0..entry.grid.map_or(0, Grid::cells))
                .map(|_| AtomicU64::new(0))
                .collect(),
            min: AtomicU64::new(u64::MAX),
            max: AtomicU64::new(0),
            sums: Default::default(),
            peak_rate: AtomicU64::new(0),
            launch: Default::default(),
            entry,
            phase,
            seen: Mutex::default(),
        }
    }

    #[inline(always)]
    fn add(&self, sum: Sum, by: u64) -> bool {
        bump(&self.sums[sum as usize], by)
    }

    /// Returns false, and counts nothing, if the duration is too long for the grid.
    pub(crate) fn record(&self, sample: &Sample) -> bool {
        let each = sample.nanos / u64::from(sample.count.max(1));
        if let Some(grid) = self.entry.grid.filter(|_| sample.count > 0) {
            let Some(cell) = grid.cell(each) else {
                return false;
            };
            self.add_durations(&self.counts[cell], each, sample);
        }
        self.add_details(sample);
        self.add(Sum::Writes, 1);
        true
    }

    /// Counts one ordinary call on `grid`, this cell's own. It returns false, and counts nothing,
    /// for a duration that has no shortcut, is a new extreme or would wrap the sum.
    #[inline(always)]
    pub(crate) fn record_quickly(&self, grid: &Grid, sample: &Sample) -> bool {
        let (nanos, sum) = (sample.nanos, &self.sums[Sum::Nanos as usize]);
        if let Some(count) = self.counts.get(grid.shortcut(nanos))
            && nanos >= self.min.load(Relaxed)
            && nanos <= self.max.load(Relaxed)
            && let Some(raised) = sum.load(Relaxed).checked_add(nanos)
        {
            bump(count, 1);
            sum.store(raised, Release);
            self.add_details(sample);
            return true;
        }
        cold_path();
        false
    }

    /// Writes the extremes, the count and then the sum, so a reader never sees time without its call.
    fn add_durations(&self, count: &AtomicU64, each: u64, sample: &Sample) {
        if each < self.min.load(Relaxed) {
            self.min.store(each, Relaxed);
        }
        if each > self.max.load(Relaxed) {
            self.max.store(each, Relaxed);
        }
        bump(count, sample.count.into());
        if self.add(Sum::Nanos, sample.nanos) {
            self.add(Sum::NanosCarry, 1);
        }
    }

    #[inline(always)]
    fn add_details(&self, sample: &Sample) {
        if let Some(self_nanos) = sample.self_nanos {
            self.add(Sum::SelfNanos, self_nanos);
            self.add(Sum::SelfTimed, 1);
        }
        if let Some(amount) = sample.amount {
            self.add_amount(amount, sample.nanos);
        }
        if sample.failed {
            self.add(Sum::Errors, 1);
        }
    }

    #[inline]
    fn add_amount(&self, amount: u64, nanos: u64) {
        if nanos > 0 && amount as f64 > f64::from_bits(self.peak_rate.load(Relaxed)) * nanos as f64
        {
            self.peak_rate
                .store((amount as f64 / nanos as f64).to_bits(), Relaxed);
        }
        self.add(Sum::Amounts, 1);
        self.add(Sum::AmountNanos, nanos);
        self.add(Sum::Amount, amount);
    }

    pub(crate) fn allocate(&self, bytes: u64) {
        self.add(Sum::Allocated, bytes);
        self.entry.memory.inspect(|level| level.allocate(bytes));
    }

    pub(crate) fn free(&self, bytes: u64) {
        self.add(Sum::Freed, bytes);
        self.entry.memory.inspect(|level| level.free(bytes));
    }

    pub(crate) fn set_launch(&self, launch: &Launch) {
        let known = [launch.shared_memory_bytes, launch.registers].map(|n| n.unwrap_or(UNKNOWN));
        let geometry = launch.grid.into_iter().chain(launch.block);
        for (to, word) in self.launch.iter().zip(geometry.chain(known).chain([1])) {
            to.store(word, Relaxed);
        }
        self.add(Sum::Writes, 1);
    }

    /// Forgets the extremes, which unlike the sums cannot be subtracted.
    pub(crate) fn restart_extremes(&self) {
        self.min.store(u64::MAX, Relaxed);
        self.max.store(0, Relaxed);
        self.peak_rate.store(0, Relaxed);
    }
}
