//! The handle that work is recorded through.

use std::time::Duration;

use inferometer_model::{Clock, EventType, Gpu, Launch, Memory, OpKey, Route};

use crate::api::dispatch;
use crate::core::cell::{Cell, Sample};
use crate::core::registry::{self, Id, Series};
use crate::core::{clock, switch, thread};
use crate::features::log;
use crate::features::nvtx::{self, Range};
use crate::{OwnedSpan, Span, is_enabled};

/// A named piece of work. Resolve it once, and record through copies from any thread.
///
/// A process has room for 15,000 ops, stages and kinds of request. Further names count as
/// `__overflow__`, so keep ids out of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Op {
    pub(crate) id: Id,
    /// The same op on the host's clock, which is the one that times spans.
    pub(crate) on_host: Id,
}

impl Op {
    /// Finds or registers an op. This takes a lock, so keep the result.
    pub fn new(name: &str, event_type: EventType, gpu: Gpu) -> Self {
        Self::resolve(OpKey::new(name, event_type, gpu), Route::default())
    }

    pub(crate) fn resolve(key: OpKey, route: Route) -> Self {
        let (id, on_host) = registry::lock().resolve_op(key, route);
        Self { id, on_host }
    }

    fn with(self, change: impl FnOnce(&mut OpKey, &mut Route)) -> Self {
        let Series::Op(mut key, mut route) = registry::lock().entry(self.id).series.clone() else {
            return self;
        };
        change(&mut key, &mut route);
        Self::resolve(key, route)
    }

    /// The same op, for durations that `clock` measured. Its spans are still the host's.
    #[must_use]
    pub fn with_clock(self, clock: Clock) -> Self {
        self.with(|key, _| key.clock = clock)
    }

    /// The same op, with its bytes labelled by the kind of memory.
    #[must_use]
    pub fn with_memory(self, memory: Memory) -> Self {
        self.with(|_, route| route.memory = Some(memory))
    }

    /// The same op, with its bytes labelled by the other GPU of a peer copy.
    #[must_use]
    pub fn with_peer(self, peer: Gpu) -> Self {
        self.with(|_, route| match peer {
            Gpu::Index(index) => route.peer_gpu = Some(index),
            _ => route.peer_gpu = None,
        })
    }

    /// Counts a call that was timed elsewhere. It does not nest, and has no self time.
    #[inline(always)]
    pub fn record(self, duration: Duration) {
        self.sample(Sample::of(clock::nanos(duration)));
    }

    /// Counts a copy or memset of `bytes` that was timed elsewhere.
    #[inline]
    pub fn transfer(self, bytes: u64, duration: Duration) {
        self.sample(Sample {
            amount: Some(bytes),
            ..Sample::of(clock::nanos(duration))
        });
    }

    /// Counts an error. For a span, use [`Span::fail`].
    pub fn error(self) {
        if is_enabled() {
            let error = Sample {
                failed: true,
                ..Sample::default()
            };
            dispatch::record_op(thread::slot(self.id), error, None, None);
        }
    }

    #[inline(always)]
    fn sample(self, sample: Sample) {
        if !thread::record_op_here_quickly(self.id, &sample) && is_enabled() {
            Self::sample_slowly(self.id, sample.nanos, sample.amount);
        }
    }

    #[cold]
    fn sample_slowly(id: Id, nanos: u64, amount: Option<u64>) {
        let mut sample = Sample::of(nanos);
        sample.amount = amount;
        dispatch::record_op(thread::slot(id), sample, None, None);
    }

    /// Counts a call that takes no time. The note goes to the event log alone, never to a label.
    pub fn instant(self, note: &str) {
        if is_enabled() {
            dispatch::record_op(thread::slot(self.on_host), Sample::of(0), None, Some(note));
        }
    }

    /// Starts a span that records when it is dropped.
    #[inline]
    pub fn start(self) -> Span {
        if !switch::is_plain() {
            if !is_enabled() {
                return Span::inert();
            }
            nvtx::begin(Range::Op(self.on_host));
        }
        Span::start(self.on_host)
    }

    /// Starts a span that may cross threads and `.await`.
    #[inline]
    pub fn start_owned(self) -> OwnedSpan {
        OwnedSpan::start(is_enabled().then_some(self.on_host))
    }

    /// Runs `work` in a span.
    #[inline]
    pub fn time<T>(self, work: impl FnOnce() -> T) -> T {
        let _span = self.start();
        work()
    }

    /// Runs `work` in a span, and counts an error if it returns one.
    ///
    /// # Errors
    /// Those of `work`.
    #[inline]
    pub fn try_time<T, E>(self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mut span = self.start();
        work().inspect_err(|_| span.fail())
    }

    /// Counts `bytes` as allocated on this op's GPU, and as in use until they are freed.
    pub fn allocate(self, bytes: u64) {
        self.write(|cell| cell.allocate(bytes));
        log::push_memory(thread::slot(self.id), log::Kind::Allocate, bytes);
    }

    /// Counts `bytes` as freed on this op's GPU.
    pub fn free(self, bytes: u64) {
        if is_enabled() {
            self.free_even_if_disabled(bytes);
        }
    }

    pub(crate) fn free_even_if_disabled(self, bytes: u64) {
        thread::with_cell(thread::slot(self.id), |cell| cell.free(bytes));
        log::push_memory(thread::slot(self.id), log::Kind::Free, bytes);
    }

    /// Notes how a kernel was launched. Reports show the latest launch.
    pub fn launched(self, launch: Launch) {
        self.write(|cell| cell.set_launch(&launch));
    }

    fn write(self, write: impl FnOnce(&Cell)) {
        if is_enabled() {
            thread::with_cell(thread::slot(self.id), write);
        }
    }
}
