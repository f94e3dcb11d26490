//! A stream whose work is timed, and the guard that times it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::{fmt, marker::PhantomData, thread::Thread, time::Duration};

use cudarc::driver::sys::CUfunction_attribute as OfFunction;
use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig};
use inferometer_model::{Device, DropReason, OpKey, Route};

use super::driver::Context;
use super::queue::{Events, Queue, Resolver, Work};
use super::{Unavailable, exit};
use crate::core::switch::Flag;
use crate::core::thread;
use crate::features::capture;
use crate::features::nvtx::{self, Range};
use crate::internal::{count_drop, gpu_properties};
use crate::{Clock, EventType, Gpu, Launch, Op, is_enabled, os};

/// Times work on one of cudarc's streams. Make one for each stream, and keep it.
///
/// A thread of its own reads the times once the GPU has them, so nothing here waits for the GPU.
pub struct TimedStream {
    pub(super) stream: Arc<CudaStream>,
    device: Device,
    queue: Arc<Queue>,
    resolver: Thread,
}

impl TimedStream {
    /// Starts to time `stream`. Work may still be put on it directly.
    ///
    /// # Errors
    /// If the driver lacks or refuses a call, or no thread can be started.
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self, Unavailable> {
        let context = Context::new(stream.context())?;
        let device = Device::new(
            Gpu::Index(stream.context().ordinal() as u32),
            context.uuid(),
        );
        let gpu = gpu_properties(|attribute| context.attribute(attribute));
        let queue = Arc::new(Queue::new(context));
        let resolver = Resolver::new(Arc::clone(&queue), gpu);
        exit::install();

        let (tell, started) = mpsc::sync_channel(1);
        os::spawn("inferometer-gpu", move || {
            let prepared = resolver.prepare();
            let _ = tell.send(prepared.map(|()| std::thread::current()));
            if prepared.is_ok() {
                resolver.run();
            }
        })
        .map_err(Unavailable::no_thread)?;
        let resolver = (started.recv().map_err(Unavailable::no_thread)?)
            .map_err(|code| Unavailable::failed("readying a thread to poll", code))?;
        Ok(Self {
            stream: Arc::clone(stream),
            device,
            queue,
            resolver,
        })
    }

    /// Finds or registers an op of this stream's GPU, on the device's clock. It serves every
    /// stream of that GPU. This takes a lock, so keep the result.
    ///
    /// Under `inferometer run`, which samples kernels and counts copies itself, those are plain ops.
    pub fn op(&self, name: &str, event_type: EventType) -> Op {
        use EventType::{Graph, Kernel, Memset};
        let is_work = event_type.is_copy() || matches!(event_type, Kernel | Graph | Memset);
        let event_type = match is_work && capture::samples_kernels() {
            true => EventType::Op,
            false => event_type,
        };
        let mut key = OpKey::new(name, event_type, Gpu::None);
        (key.device, key.clock) = (self.device.clone(), Clock::Device);
        Op::resolve(key, Route::default())
    }

    /// The same for a kernel, whose launches then show their geometry and occupancy.
    pub fn kernel(&self, name: &str, function: &CudaFunction) -> Kernel {
        let attribute = |which| self.queue.context.function_attribute(function, which);
        Kernel {
            op: self.op(name, EventType::Kernel),
            registers: attribute(OfFunction::CU_FUNC_ATTRIBUTE_NUM_REGS),
            static_shared_bytes: attribute(OfFunction::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES),
        }
    }

    /// Times what is put on the stream until the span is dropped. `op` is from [`Self::op`].
    pub fn start(&self, op: Op) -> DeviceSpan<'_> {
        DeviceSpan {
            stream: self,
            open: is_enabled().then(|| self.open(op)),
            _stays_on_its_thread: PhantomData,
        }
    }

    /// Starts the span in which the caller launches `kernel` with `config`.
    pub fn start_kernel(&self, kernel: Kernel, config: LaunchConfig) -> DeviceSpan<'_> {
        let mut span = self.start(kernel.op);
        if let Some((work, _)) = &mut span.open {
            let mut launch = Launch::new(config.grid_dim.into(), config.block_dim.into());
            launch.registers = kernel.registers;
            launch.shared_memory_bytes = (kernel.static_shared_bytes)
                .map(|bytes| bytes.saturating_add(config.shared_mem_bytes));
            work.launch = Some(launch);
        }
        span
    }

    /// Waits until the spans that have ended are in the totals, and says whether that happened in
    /// time. Call it before a last [`report`](crate::report()); a running server never needs to.
    pub fn wait(&self, timeout: Duration) -> bool {
        let queued = self.queue.queued.load(SeqCst);
        exit::wait_until(timeout, || self.queue.resolved.load(SeqCst) >= queued)
    }

    fn open(&self, op: Op) -> (Work, Option<Events>) {
        let work = Work {
            slot: thread::slot(op.id),
            bytes: None,
            launch: None,
            failed: false,
        };
        if Flag::Nvtx.is_set() {
            nvtx::begin(Range::Op(op.id));
        }
        let events = (self.check_not_capturing())
            .and_then(|()| self.queue.take_events())
            .and_then(|events| self.record(events, |events| &events.start));
        (work, events.map_err(count_drop).ok())
    }

    fn close(&self, work: Work, events: Events) -> Result<(), DropReason> {
        // A capture may have begun since the start.
        if let Err(reason) = self.check_not_capturing() {
            self.queue.give_back(events);
            return Err(reason);
        }
        let events = self.record(events, |events| &events.end)?;
        self.queue.push(events, work);
        self.resolver.unpark();
        Ok(())
    }

    pub(super) fn check_not_capturing(&self) -> Result<(), DropReason> {
        let context = &self.queue.context;
        match (context.bind()).and_then(|()| context.is_capturing(&self.stream)) {
            Ok(false) => Ok(()),
            Ok(true) => Err(DropReason::GraphCapture),
            Err(_) => Err(DropReason::DriverError),
        }
    }

    fn record(
        &self,
        events: Events,
        which: fn(&Events) -> &super::driver::Event,
    ) -> Result<Events, DropReason> {
        let context = &self.queue.context;
        if context.record(which(&events), &self.stream).is_ok() {
            return Ok(events);
        }
        self.queue.give_back(events);
        Err(DropReason::DriverError)
    }
}

/// Spans that the GPU has yet to finish still count.
impl Drop for TimedStream {
    fn drop(&mut self) {
        self.queue.is_closed.store(true, SeqCst);
        self.resolver.unpark();
    }
}

impl fmt::Debug for TimedStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("TimedStream").field("device", &self.device)).finish_non_exhaustive()
    }
}

/// A kernel's op, with what the driver knows of its function.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    op: Op,
    registers: Option<u32>,
    static_shared_bytes: Option<u32>,
}

/// Times on the GPU what is put on a stream until it is dropped. It has no self time.
#[must_use = "a span ends when it is dropped"]
pub struct DeviceSpan<'a> {
    stream: &'a TimedStream,
    /// Has no events if it was left out.
    open: Option<(Work, Option<Events>)>,
    /// The handle of a per-thread stream means another stream on another thread.
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl DeviceSpan<'_> {
    /// Counts the call as an error too.
    pub fn fail(&mut self) {
        if let Some((work, _)) = &mut self.open {
            work.failed = true;
        }
    }

    /// Counts the call as a transfer of `bytes`.
    pub fn set_bytes(&mut self, bytes: u64) {
        if let Some((work, _)) = &mut self.open {
            work.bytes = Some(bytes);
        }
    }
}

impl Drop for DeviceSpan<'_> {
    fn drop(&mut self) {
        let Some((work, events)) = self.open.take() else {
            return;
        };
        if let Some(Err(reason)) = events.map(|events| self.stream.close(work, events)) {
            count_drop(reason);
        }
        if Flag::Nvtx.is_set() {
            nvtx::end(Range::Op(work.slot.id));
        }
    }
}

impl fmt::Debug for DeviceSpan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("DeviceSpan").field("stream", self.stream)).finish_non_exhaustive()
    }
}
