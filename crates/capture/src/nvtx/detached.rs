//! Started ranges, which any thread may end. They wait in a fixed table without a lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{cell::UnsafeCell, mem::MaybeUninit, time::Instant};

use inferometer_model::{DropReason, StepMark};
use inferometer_recorder::{OwnedSpan, Step, internal};

use super::{names::Meaning, stack};

/// With more open, a new range pushes out whichever has its slot.
const MAX_OPEN: usize = 8192;
const FREE: u64 = 0;
const BUSY: u64 = u64::MAX;

/// Owns no memory, so it can be overwritten.
enum Range {
    Op(#[expect(dead_code, reason = "it records when it is dropped")] OwnedSpan),
    Step(StepMark, Instant),
    Uncounted,
}

struct Slot {
    /// The id of the range in it, or [`FREE`] or [`BUSY`].
    state: AtomicU64,
    range: UnsafeCell<MaybeUninit<Range>>,
}

// SAFETY: only the thread that made `state` busy touches `range`.
unsafe impl Sync for Slot {}

/// Half stay empty, so that a free one is soon found.
static SLOTS: [Slot; 2 * MAX_OPEN] = [const {
    Slot {
        state: AtomicU64::new(FREE),
        range: UnsafeCell::new(MaybeUninit::uninit()),
    }
}; _];
static OPEN: AtomicUsize = AtomicUsize::new(0);
static NEXT_ID: AtomicU64 = AtomicU64::new(1);
/// Lower ids were given out by a parent process, and their slots count as free.
static FIRST_ID: AtomicU64 = AtomicU64::new(1);

impl Slot {
    fn of(id: u64) -> &'static Self {
        &SLOTS[id as usize % SLOTS.len()]
    }

    fn claim(&self, state: u64) -> bool {
        state != BUSY && (self.state.compare_exchange(state, BUSY, Acquire, Relaxed)).is_ok()
    }
}

/// Returns an id that is never zero and never used again.
pub(super) fn start(meaning: Meaning) -> u64 {
    let (id, slot) = loop {
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let slot = Slot::of(id);
        let state = slot.state.load(Relaxed);
        let is_free = state < FIRST_ID.load(Relaxed);
        if (is_free || OPEN.load(Relaxed) >= MAX_OPEN) && slot.claim(state) {
            if is_free {
                OPEN.fetch_add(1, Relaxed);
            } else {
                internal::count_drop(DropReason::UnmatchedBegin);
            }
            break (id, slot);
        }
    };
    let range = match (meaning.op, meaning.step) {
        (Some(op), None) => Range::Op(op.start_owned()),
        (Some(_), Some(mark)) if !stack::is_in_step() => Range::Step(mark, Instant::now()),
        _ => Range::Uncounted,
    };
    // SAFETY: this thread made the slot busy.
    unsafe { (*slot.range.get()).write(range) };
    slot.state.store(id, Release);
    id
}

pub(super) fn end(id: u64) {
    // Zero is NVTX's null range.
    if id < FIRST_ID.load(Relaxed) {
        return;
    }
    let slot = Slot::of(id);
    if !slot.claim(id) {
        return internal::count_drop(DropReason::UnmatchedEnd);
    }
    // SAFETY: this thread made the slot busy, and a slot has an id only once its range is written.
    let range = unsafe { (*slot.range.get()).assume_init_read() };
    slot.state.store(FREE, Release);
    OPEN.fetch_sub(1, Relaxed);
    if let Range::Step(mark, start) = range {
        Step::record(mark.phase, mark.batch_size, start.elapsed());
    }
}

/// Leaves the open ranges to the parent of a forked child.
pub(super) fn disown() {
    FIRST_ID.store(NEXT_ID.load(Relaxed), Relaxed);
    OPEN.store(0, Relaxed);
}
