//! Timing for spans whose start and end are separate calls, perhaps on different threads.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::api::dispatch;
use crate::core::cell::Sample;
use crate::core::clock::Ticks;
use crate::core::registry::Slot;
use crate::core::thread::{self, THREAD};
use crate::{Op, Phase};

/// A span's start. Dropping it records nothing.
#[derive(Clone, Copy, Debug)]
pub struct Stopwatch {
    start: Ticks,
    phase: Phase,
    /// The thread that it nests on, or zero.
    thread: u64,
    claimed_before: u64,
}

/// The time of a span that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Lap {
    start: Ticks,
    end: Ticks,
    pub(crate) phase: Phase,
    self_nanos: Option<u64>,
}

/// A number for this thread. It is never zero, and never used again.
#[inline]
pub fn this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local! {
        static NUMBER: Cell<u64> = const { Cell::new(0) };
    }
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Relaxed));
    }
    NUMBER.get()
}

impl Stopwatch {
    /// Takes this thread's phase, and has self time if it is stopped on this thread.
    #[inline]
    pub fn nested() -> Self {
        THREAD.with(|thread| Self {
            phase: thread.phase(),
            thread: this_thread(),
            claimed_before: thread.claimed_nanos.get(),
            start: Ticks::now(),
        })
    }

    /// Is tied to no thread, and has no self time.
    #[inline]
    pub fn detached(phase: Phase) -> Self {
        Self {
            phase,
            thread: 0,
            claimed_before: 0,
            start: Ticks::now(),
        }
    }

    /// Ends the span, and takes its self time out of that of the spans around it.
    #[inline]
    pub fn stop(self) -> Lap {
        let mut lap = self.read();
        if self.thread == this_thread() {
            let nanos = lap.end.nanos_since(lap.start);
            lap.self_nanos = Some(THREAD.with(|thread| thread.claim(nanos, self.claimed_before)));
        }
        lap
    }

    /// The time so far, without self time.
    #[inline]
    pub(crate) fn read(self) -> Lap {
        Lap {
            start: self.start,
            end: Ticks::now(),
            phase: self.phase,
            self_nanos: None,
        }
    }
}

impl Lap {
    /// From this one's start to the end of a later one. The gap between is nobody's self time.
    #[cfg(feature = "tracing")]
    pub(crate) fn until(self, later: Self) -> Self {
        Self {
            end: later.end,
            self_nanos: None,
            ..self
        }
    }

    /// Counts one call of `op`.
    #[inline]
    pub fn record(self, op: Op, bytes: Option<u64>, failed: bool) {
        let slot = Slot {
            id: op.on_host,
            phase: self.phase,
        };
        let sample = Sample {
            self_nanos: self.self_nanos,
            amount: bytes,
            failed,
            ..Sample::of(self.end.nanos_since(self.start))
        };
        if !thread::record_op_quickly(slot, &sample) {
            dispatch::record_op(slot, sample, Some(self.end), None);
        }
    }
}
