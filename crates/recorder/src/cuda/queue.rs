//! One stream's pool of events, its spans that the GPU has yet to finish, and the thread that
//! turns those into durations.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::{thread, time::Duration};

use crossbeam_queue::ArrayQueue;
use inferometer_model::{DropReason, Event, Gauge, GpuProperties, Launch};

use super::driver::{self, Context};
use super::exit;
use crate::api::dispatch::record_op;
use crate::core::cell::Sample;
use crate::core::registry::{self, Id, Series, Slot};
use crate::core::thread::{count_drops, with_cell};

/// The most spans of a stream that are open or wait for the GPU.
const MAX_SPANS: usize = 8192;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub(super) struct Events {
    pub(super) start: driver::Event,
    pub(super) end: driver::Event,
}

/// What the caller knows of a span.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    /// Holds the phase that the work was launched in.
    pub(super) slot: Slot,
    pub(super) bytes: Option<u64>,
    pub(super) launch: Option<Launch>,
    pub(super) failed: bool,
}

pub(super) struct Queue {
    pub(super) context: Context,
    spare: ArrayQueue<Events>,
    waiting: ArrayQueue<(Events, Work)>,
    created: AtomicUsize,
    pub(super) queued: AtomicU64,
    pub(super) resolved: AtomicU64,
    pub(super) is_closed: AtomicBool,
}

impl Queue {
    pub(super) fn new(context: Context) -> Self {
        Self {
            context,
            spare: ArrayQueue::new(MAX_SPANS),
            waiting: ArrayQueue::new(MAX_SPANS),
            created: AtomicUsize::new(0),
            queued: AtomicU64::new(0),
            resolved: AtomicU64::new(0),
            is_closed: AtomicBool::new(false),
        }
    }

    /// Events from the pool, which grows to the most spans that were in flight at once.
    pub(super) fn take_events(&self) -> Result<Events, DropReason> {
        if let Some(events) = self.spare.pop() {
            return Ok(events);
        }
        (self.created)
            .fetch_update(SeqCst, SeqCst, |n| (n < MAX_SPANS).then_some(n + 1))
            .map_err(|_| DropReason::DeviceBacklog)?;
        match [self.context.create_event(), self.context.create_event()] {
            [Ok(start), Ok(end)] => Ok(Events { start, end }),
            halves => {
                (halves.into_iter().flatten()).for_each(|event| self.context.destroy(event));
                self.created.fetch_sub(1, SeqCst);
                Err(DropReason::DriverError)
            }
        }
    }

    /// Neither queue can be full, since each has room for all events that exist.
    pub(super) fn give_back(&self, events: Events) {
        let _ = self.spare.push(events);
    }

    pub(super) fn push(&self, events: Events, work: Work) {
        exit::WAITING.fetch_add(1, SeqCst);
        self.queued.fetch_add(1, SeqCst);
        let _ = self.waiting.push((events, work));
    }
}

/// Turns the finished spans of a [`Queue`] into durations.
pub(super) struct Resolver {
    queue: Arc<Queue>,
    gpu: GpuProperties,
    /// Taken from the queue, and not finished when last asked.
    oldest: Option<(Events, Work)>,
    launches: HashMap<Id, Launch>,
}

impl Resolver {
    pub(super) fn new(queue: Arc<Queue>, gpu: GpuProperties) -> Self {
        Self {
            queue,
            gpu,
            oldest: None,
            launches: HashMap::new(),
        }
    }

    /// Readies the calling thread to poll.
    pub(super) fn prepare(&self) -> Result<(), driver::Code> {
        self.queue.context.ignore_captures()?;
        self.queue.context.bind()
    }

    /// Polls until the queue is closed and empty. It parks while there is nothing to wait for.
    pub(super) fn run(mut self) {
        while let Some(in_driver) = exit::enter_driver() {
            let is_closed = self.queue.is_closed.load(SeqCst);
            while self.resolve_oldest() {}
            let is_idle = self.oldest.is_none();
            if is_idle && is_closed {
                while let Some(Events { start, end }) = self.queue.spare.pop() {
                    self.queue.context.destroy(start);
                    self.queue.context.destroy(end);
                }
                // This may release the context, which is a call to the driver too.
                return drop(self);
            }
            drop(in_driver);
            if is_idle {
                thread::park();
            }
            thread::sleep(POLL_INTERVAL);
        }
        std::mem::forget(self);
    }

    /// A stream runs in order, so no span is finished unless the oldest is.
    fn resolve_oldest(&mut self) -> bool {
        let Some((events, work)) = self.oldest.take().or_else(|| self.queue.waiting.pop()) else {
            return false;
        };
        match self.queue.context.elapsed(&events.start, &events.end) {
            Ok(None) => {
                self.oldest = Some((events, work));
                return false;
            }
            Ok(Some(millis @ 0.0..)) => self.record(&work, millis),
            Ok(Some(_)) => count_drops(DropReason::NegativeDuration, 1),
            Err(_) => count_drops(DropReason::DriverError, 1),
        }
        self.queue.give_back(events);
        self.queue.resolved.fetch_add(1, SeqCst);
        exit::WAITING.fetch_sub(1, SeqCst);
        !exit::has_begun()
    }

    fn record(&mut self, work: &Work, millis: f32) {
        let sample = Sample {
            amount: work.bytes,
            failed: work.failed,
            ..Sample::of((f64::from(millis) * 1e6).round() as u64)
        };
        record_op(work.slot, sample, None, None);
        if let Some(launch) = work.launch {
            with_cell(work.slot, |cell| cell.set_launch(&launch));
            self.note_occupancy(work.slot.id, launch);
        }
    }

    fn note_occupancy(&mut self, id: Id, launch: Launch) {
        // The grid changes with each batch, and has no part in occupancy.
        let mut shape = launch;
        shape.grid = [1; 3];
        if self.launches.insert(id, shape) == Some(shape) {
            return;
        }
        let entry = registry::lock().entry(id);
        if let (Series::Op(key, _), Ok(occupancy)) = (&entry.series, self.gpu.occupancy(&shape)) {
            let gauge = Gauge::Occupancy(key.name.clone(), key.device.clone());
            crate::internal::submit([Event::Level(gauge, occupancy.ratio)]);
        }
    }
}
