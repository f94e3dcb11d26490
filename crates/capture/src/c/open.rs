//! What has begun and not ended, in a fixed table that any thread may reach by a handle.
//!
//! A handle is the fork's number, the slot's count of uses and the slot's index. So one that has
//! ended, was made up or is a parent process's matches nothing. A thread keeps to a block of slots
//! for as long as that has room, and so shares no cache line with others.

use std::cell::{Cell, UnsafeCell};
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{mem, mem::MaybeUninit, thread, time::Duration};

use inferometer_model::DropReason;
use inferometer_recorder::internal::{self, Stopwatch};
use inferometer_recorder::{Op, Phase, Request, StageSpan};

pub(super) const MAX_OPEN: usize = 1 << 15;
const BLOCK: usize = 16;

/// A handle has its slot's index in these bits, and a slot's state has its status there.
const LOW: u64 = 0xffff;
const USES: u64 = 0xffff_ffff << 16;
const ONE_USE: u64 = 1 << 16;
const FORKS: u64 = 0xffff << 48;
const ONE_FORK: u64 = 1 << 48;

const FREE: u64 = 0;
const OPEN: u64 = 1;
const BUSY: u64 = 2;

/// Owns no memory, so a parent process's can be overwritten.
pub(super) enum Open {
    Span {
        op: Op,
        stopwatch: Stopwatch,
        bytes: Option<u64>,
        failed: bool,
    },
    Step(Phase, u32, Duration),
    Stage(StageSpan),
    Request(Request),
}

#[repr(align(64))]
struct Slot {
    state: AtomicU64,
    open: UnsafeCell<MaybeUninit<Open>>,
}

// SAFETY: only the thread that made `state` busy touches `open`, which is `Send`.
unsafe impl Sync for Slot where Open: Send {}

static SLOTS: [Slot; MAX_OPEN] = [const {
    Slot {
        state: AtomicU64::new(FREE),
        open: UnsafeCell::new(MaybeUninit::uninit()),
    }
}; _];
/// Never zero, so that no handle is.
static FORK: AtomicU64 = AtomicU64::new(ONE_FORK);

thread_local! {
    /// The first slot of this thread's block.
    static HOME: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Takes a slot, and only then makes what goes in it, so that finding one is not timed.
#[inline]
pub(super) fn begin(make: impl FnOnce() -> Open) -> u64 {
    let Some(handle) = HOME.get().and_then(claim_in).or_else(claim_elsewhere) else {
        internal::count_drop(DropReason::UnmatchedBegin);
        return 0;
    };
    let slot = slot_of(handle);
    // SAFETY: this thread made the slot busy.
    unsafe { (*slot.open.get()).write(make()) };
    slot.state.store(state(handle, OPEN), Release);
    handle
}

#[inline]
pub(super) fn update(handle: u64, change: impl FnOnce(&mut Open)) {
    if let Some(held) = Held::take(handle, OPEN) {
        // SAFETY: this thread made the slot busy, and a slot is open only once it is written.
        change(unsafe { (*slot_of(held.handle).open.get()).assume_init_mut() });
    }
}

/// Gives what `handle` stands for to one caller, once.
#[inline]
pub(super) fn end(handle: u64) -> Option<Open> {
    let open = remove(handle);
    // Zero is what a begin gives while recording is off, and a parent counts its own.
    if open.is_none() && handle & FORKS == FORK.load(Relaxed) {
        internal::count_drop(DropReason::UnmatchedEnd);
    }
    open
}

#[inline]
pub(super) fn is_open(handle: u64) -> bool {
    let found = slot_of(handle).state.load(Relaxed);
    could_be_open(handle) && (found == state(handle, OPEN) || found == state(handle, BUSY))
}

fn remove(handle: u64) -> Option<Open> {
    let held = Held::take(handle, FREE)?;
    // SAFETY: as in `update`. The slot is left free, so the value is not read again.
    Some(unsafe { (*slot_of(held.handle).open.get()).assume_init_read() })
}

fn could_be_open(handle: u64) -> bool {
    handle & FORKS == FORK.load(Relaxed) && handle & LOW < MAX_OPEN as u64
}

fn slot_of(handle: u64) -> &'static Slot {
    &SLOTS[(handle & LOW) as usize % MAX_OPEN]
}

fn state(handle: u64, status: u64) -> u64 {
    handle & !LOW | status
}

/// Keeps an open slot busy, and then leaves it with the status `after`.
struct Held {
    handle: u64,
    after: u64,
}

impl Held {
    /// Waits only for another thread's call on the same handle.
    #[inline]
    fn take(handle: u64, after: u64) -> Option<Self> {
        let (open, busy) = (state(handle, OPEN), state(handle, BUSY));
        while could_be_open(handle) {
            match (slot_of(handle).state).compare_exchange(open, busy, Acquire, Relaxed) {
                Ok(_) => return Some(Self { handle, after }),
                Err(found) if found == busy => thread::yield_now(),
                Err(_) => break,
            }
        }
        None
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        let slot = slot_of(self.handle);
        slot.state.store(state(self.handle, self.after), Release);
    }
}

/// Makes a free slot of a block busy, and gives its new handle.
#[inline]
fn claim_in(block: usize) -> Option<u64> {
    let fork = FORK.load(Relaxed);
    (block..block + BLOCK).find_map(|index| {
        let slot = &SLOTS[index].state;
        let old = slot.load(Relaxed);
        let handle = fork | (old.wrapping_add(ONE_USE) & USES) | index as u64;
        let is_free = old & LOW == FREE || old & FORKS != fork;
        let claim = || slot.compare_exchange(old, state(handle, BUSY), Acquire, Relaxed);
        (is_free && claim().is_ok()).then_some(handle)
    })
}

/// Moves this thread to a block with room. If none has, one is emptied: handles that a program
/// never ends must not stop all recording.
#[cold]
fn claim_elsewhere() -> Option<u64> {
    static NEXT_BLOCK: AtomicUsize = AtomicUsize::new(0);
    static FORK_HANDLER: Once = Once::new();
    extern "C" fn in_child() {
        let next = FORK.load(Relaxed).checked_add(ONE_FORK);
        FORK.store(next.unwrap_or(ONE_FORK), Relaxed);
    }
    // SAFETY: the handler is a plain function of a library that is never unloaded.
    FORK_HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });

    let move_to = |block| claim_in(block).inspect(|_| HOME.set(Some(block)));
    let first = NEXT_BLOCK.fetch_add(BLOCK, Relaxed) % MAX_OPEN;
    let mut blocks = (first..MAX_OPEN).chain(0..first).step_by(BLOCK);
    blocks.find_map(move_to).or_else(|| {
        (first..first + BLOCK).for_each(abandon);
        move_to(first)
    })
}

fn abandon(index: usize) {
    let handle = SLOTS[index].state.load(Relaxed) & !LOW | index as u64;
    match remove(handle) {
        // It ends as cancelled, so that it does not stay in flight for good.
        Some(Open::Request(request)) => drop(request),
        Some(other) => mem::forget(other),
        None => return,
    }
    internal::count_drop(DropReason::UnmatchedBegin);
}
