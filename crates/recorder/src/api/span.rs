//! Guards that time an op on the host.

use std::marker::PhantomData;

use crate::api::dispatch;
use crate::core::cell::Sample;
use crate::core::clock::Ticks;
use crate::core::registry::{Id, Slot};
use crate::core::thread::{self, THREAD};
use crate::features::nvtx::{self, Range};

#[derive(Debug)]
struct Open {
    /// Holds the phase that the span started in.
    slot: Slot,
    start: Ticks,
    /// The thread's [`claimed_nanos`](thread::Thread::claimed_nanos) at the start.
    claimed_before: u64,
    bytes: Option<u64>,
    failed: bool,
}

impl Open {
    #[inline]
    fn new(id: Id) -> Self {
        Self {
            slot: thread::slot(id),
            claimed_before: THREAD.with(|thread| thread.claimed_nanos.get()),
            bytes: None,
            failed: false,
            start: Ticks::now(),
        }
    }

    #[inline(always)]
    fn close(&self, self_nanos: impl FnOnce(u64) -> Option<u64>) {
        let end = Ticks::now();
        let nanos = end.nanos_since(self.start);
        let sample = Sample {
            self_nanos: self_nanos(nanos),
            amount: self.bytes,
            failed: self.failed,
            ..Sample::of(nanos)
        };
        if !thread::record_op_quickly(self.slot, &sample) {
            if sample.self_nanos.is_some() {
                nvtx::end(Range::Op(self.slot.id));
            }
            // A copy, so that the sample needs a place in memory only on this branch.
            dispatch::record_op(self.slot, Sample { ..sample }, Some(end), None);
        }
    }

    /// Out of line, so that a call site holds only the start and a call.
    #[inline(never)]
    fn close_nested(&self) {
        self.close(|nanos| Some(THREAD.with(|thread| thread.claim(nanos, self.claimed_before))));
    }
}

macro_rules! outcome_methods {
    () => {
        /// Counts the call as an error too.
        #[inline]
        pub fn fail(&mut self) {
            if let Some(open) = &mut self.open {
                open.failed = true;
            }
        }

        /// Counts the call as a transfer of `bytes`.
        #[inline]
        pub fn set_bytes(&mut self, bytes: u64) {
            if let Some(open) = &mut self.open {
                open.bytes = Some(bytes);
            }
        }
    };
}

/// Times an op until it is dropped. Its self time leaves out the spans nested in it.
///
/// It stays on its thread. Do not hold one across `.await`, where other tasks would seem to be
/// nested in it: use an [`OwnedSpan`].
///
/// ```compile_fail
/// let span = inferometer_recorder::span!("load");
/// std::thread::spawn(move || drop(span));
/// ```
#[derive(Debug)]
#[must_use = "a span ends when it is dropped"]
pub struct Span {
    open: Option<Open>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Span {
    #[inline]
    pub(crate) fn start(id: Id) -> Self {
        Self {
            open: Some(Open::new(id)),
            _stays_on_its_thread: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn inert() -> Self {
        Self {
            open: None,
            _stays_on_its_thread: PhantomData,
        }
    }

    /// Ends the span without counting it.
    pub(crate) fn discard(&mut self) {
        if let Some(open) = self.open.take() {
            nvtx::end(Range::Op(open.slot.id));
        }
    }

    outcome_methods!();
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some(open) = &self.open {
            open.close_nested();
        }
    }
}

/// Times an op until it is dropped, on any thread. It does not nest, and has no self time.
#[derive(Debug)]
#[must_use = "a span ends when it is dropped"]
pub struct OwnedSpan {
    open: Option<Open>,
}

impl OwnedSpan {
    #[inline]
    pub(crate) fn start(id: Option<Id>) -> Self {
        Self {
            open: id.map(Open::new),
        }
    }

    /// Ends the span with the self time that `of_nanos` gives for its duration. This is for a
    /// binding whose language nests spans by other rules than threads do.
    #[doc(hidden)]
    #[inline]
    pub fn end_with_self_nanos(mut self, of_nanos: impl FnOnce(u64) -> Option<u64>) {
        if let Some(open) = self.open.take() {
            open.close(of_nanos);
        }
    }

    outcome_methods!();
}

impl Drop for OwnedSpan {
    fn drop(&mut self) {
        if let Some(open) = &self.open {
            open.close(|_| None);
        }
    }
}
