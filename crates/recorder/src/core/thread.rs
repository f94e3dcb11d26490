//! The hot path: from a slot to this thread's cell.

use std::cell::Cell as Local;

use inferometer_model::{DropReason, Phase};

use super::cell::{Cell, Sample};
use super::registry::{Id, Slot};
use super::shard::{self, Shard, Table};
use super::{hooks::Hooks, switch};
use crate::os::fork;

/// Runs when a thread first records. Features restart their threads here in a forked child, so a
/// child that only calls `exec` starts none.
pub(crate) static RESUME: Hooks = Hooks::new();

static AT_FORK: fork::Handler = fork::Handler::new(|| fork::hold((), |()| _ = take_shard()));

/// Has no destructor, so reaching it needs no check and works even while the thread exits.
pub(crate) struct Thread {
    shard: Local<Option<&'static Shard>>,
    phase: Local<Phase>,
    /// The shard's table for the phase, cached to save each call a look-up.
    table: Local<&'static Table>,
    /// The self time of all spans that have ended here. It grows during a span by the time of the
    /// spans nested in it, so no stack of spans is needed.
    pub(crate) claimed_nanos: Local<u64>,
}

impl Thread {
    /// The self time of a span of `nanos` that ends now. The spans around it lose that time.
    #[inline(always)]
    pub(crate) fn claim(&self, nanos: u64, claimed_before: u64) -> u64 {
        let claimed = self.claimed_nanos.get();
        let own = nanos.saturating_sub(claimed.wrapping_sub(claimed_before));
        self.claimed_nanos.set(claimed.wrapping_add(own));
        own
    }

    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        self.phase.get()
    }

    /// Returns the phase before.
    pub(crate) fn set_phase(&self, phase: Phase) -> Phase {
        let shard = self.shard.get();
        (self.table).set(shard.map_or(&NO_CELLS, |shard| shard.table(phase)));
        self.phase.replace(phase)
    }

    fn set_shard(&self, shard: Option<&'static Shard>) -> Option<&'static Shard> {
        let before = self.shard.replace(shard);
        self.set_phase(self.phase());
        before
    }
}

static NO_CELLS: Table = Table::new(None);

/// Gives the shard back when the thread exits.
struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(shard) = take_shard() {
            shard::lock().give_back(shard);
        }
    }
}

thread_local! {
    pub(crate) static THREAD: Thread = const {
        Thread {
            shard: Local::new(None),
            phase: Local::new(Phase::None),
            table: Local::new(&NO_CELLS),
            claimed_nanos: Local::new(0),
        }
    };
    static LEASE: Lease = const { Lease };
}

/// Leaves this thread without a shard, so that its next event takes another.
fn take_shard() -> Option<&'static Shard> {
    THREAD.with(|thread| thread.set_shard(None))
}

/// The number of this thread's shard, if it has one.
pub(crate) fn number() -> Option<u32> {
    THREAD.with(|thread| Some(thread.shard.get()?.number))
}

/// The slot of `id` in the phase of this thread's step.
#[inline]
pub(crate) fn slot(id: Id) -> Slot {
    Slot {
        id,
        phase: THREAD.with(Thread::phase),
    }
}

/// Runs `write` on this thread's cell for `slot`, which is made on first use.
pub(crate) fn with_cell<T>(slot: Slot, write: impl FnOnce(&Cell) -> T) -> T {
    if let Some(shard) = THREAD.with(|thread| thread.shard.get()) {
        return write(shard.cell(slot));
    }
    AT_FORK.register();
    RESUME.run();
    let shard = shard::lock().take();
    let result = write(shard.cell(slot));
    // The lease is gone if another thread-local's destructor is recording.
    match LEASE.try_with(|_| ()) {
        Ok(()) => _ = THREAD.with(|thread| thread.set_shard(Some(shard))),
        Err(_) => shard::lock().give_back(shard),
    }
    result
}

/// As [`record_op_quickly`], in the phase of this thread's step.
#[inline(always)]
pub(crate) fn record_op_here_quickly(id: Id, sample: &Sample) -> bool {
    switch::is_plain() && (THREAD.with(|thread| thread.table.get())).record_op(id, sample)
}

/// Counts a call of an op if that needs nothing but a cell that exists, and says whether it did.
#[inline(always)]
pub(crate) fn record_op_quickly(slot: Slot, sample: &Sample) -> bool {
    switch::is_plain()
        && THREAD
            .with(|thread| thread.shard.get())
            .is_some_and(|shard| shard.table(slot.phase).record_op(slot.id, sample))
}

/// Adds a sample to the totals alone.
pub(crate) fn count(slot: Slot, sample: &Sample) -> bool {
    let counted = with_cell(slot, |cell| cell.record(sample));
    if !counted {
        count_drops(DropReason::DurationTooLong, 1);
    }
    counted
}

/// Counts events as dropped. Zero creates the series.
pub fn count_drops(reason: DropReason, drops: u64) {
    with_cell(Id::dropped(reason).into(), |cell| {
        cell.record(&Sample::amount(drops))
    });
}
