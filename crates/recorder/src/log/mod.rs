//! The event log: callers drop records into a bounded queue, and a thread of its own writes them.

mod lines;

use std::fs::OpenOptions;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard, mpsc};
use std::{path::Path, process, time::Duration};

use arrayvec::ArrayString;
use crossbeam_queue::ArrayQueue;
use inferometer_model::DropReason;

use crate::cell::Sample;
use crate::clock::{self, Ticks};
use crate::registry::Slot;
use crate::switch::Flag;
use crate::{os, thread};

const MAX_NOTE: usize = 200;
const QUEUE_LEN: usize = 16_384;

/// The writer polls, because waking it would cost the caller a system call.
const POLL: Duration = Duration::from_millis(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Sample,
    Allocate,
    Free,
}

pub(crate) struct Record {
    kind: Kind,
    slot: Slot,
    sample: Sample,
    end: Ticks,
    thread: Option<u32>,
    note: Option<ArrayString<MAX_NOTE>>,
}

pub(crate) struct Queue {
    records: ArrayQueue<Record>,
    closed: AtomicBool,
}

static OPEN: RwLock<Option<Arc<Queue>>> = RwLock::new(None);

pub(crate) fn lock() -> RwLockWriteGuard<'static, Option<Arc<Queue>>> {
    OPEN.write().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn push(slot: Slot, sample: &Sample, end: Ticks, note: Option<&str>) {
    if Flag::Log.is_set() {
        let note = note.and_then(|note| note[..note.floor_char_boundary(MAX_NOTE)].parse().ok());
        let (kind, sample, thread) = (Kind::Sample, *sample, thread::number());
        offer(Record {
            kind,
            slot,
            sample,
            end,
            thread,
            note,
        });
    }
}

pub(crate) fn push_memory(slot: Slot, kind: Kind, bytes: u64) {
    if Flag::Log.is_set() && crate::is_enabled() {
        let (sample, end, thread) = (Sample::amount(bytes), Ticks::now(), thread::number());
        offer(Record {
            kind,
            slot,
            sample,
            end,
            thread,
            note: None,
        });
    }
}

fn offer(record: Record) {
    let open = OPEN.try_read();
    if !open.is_ok_and(|open| {
        open.as_ref()
            .is_none_or(|queue| queue.records.push(record).is_ok())
    }) {
        thread::count_drops(DropReason::EventLogFull, 1);
    }
}

/// Writes each event as a line of JSON, until it is closed or dropped. One log is open at a time.
///
/// Recording never waits for it. When 16,384 events are waiting to be written, further ones are
/// left out of the log and counted as dropped; they still reach every total.
#[derive(Debug)]
#[must_use = "the log closes when it is dropped"]
pub struct EventLog {
    outcome: Option<mpsc::Receiver<io::Result<()>>>,
    /// A forked child has this handle, but not the thread.
    process: u32,
}

impl EventLog {
    /// Logs to standard error.
    ///
    /// # Errors
    /// If a log is open already.
    pub fn to_stderr() -> io::Result<Self> {
        Self::to_writer(io::stderr())
    }

    /// Appends to the file at `path`, which is created if need be.
    ///
    /// # Errors
    /// If the file cannot be opened, or a log is open already.
    pub fn to_file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let file = OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)
            .map_err(|error| {
                let message = format!("{}: cannot open the event log: {error}", path.display());
                io::Error::new(error.kind(), message)
            })?;
        Self::to_writer(file)
    }

    /// Logs to `writer`.
    ///
    /// # Errors
    /// If a log is open already.
    pub fn to_writer(writer: impl Write + Send + 'static) -> io::Result<Self> {
        clock::calibrate();
        let mut open = lock();
        if open.is_some() {
            let message = "an event log is open already; close it first";
            return Err(io::Error::new(ErrorKind::ResourceBusy, message));
        }
        let queue = Arc::new(Queue {
            records: ArrayQueue::new(QUEUE_LEN),
            closed: false.into(),
        });
        let (done, outcome) = mpsc::channel();
        let source = Arc::clone(&queue);
        os::spawn("inferometer-log", move || {
            _ = done.send(write_until_closed(&source, writer))
        })?;
        *open = Some(queue);
        Flag::Log.set();
        Ok(Self {
            outcome: Some(outcome),
            process: process::id(),
        })
    }

    /// Writes what is waiting, and closes the log.
    ///
    /// # Errors
    /// The error that stopped the writing, or a timeout after five seconds.
    pub fn close(mut self) -> io::Result<()> {
        self.finish()
    }

    fn finish(&mut self) -> io::Result<()> {
        let Some(outcome) = self.outcome.take() else {
            return Ok(());
        };
        if self.process != process::id() {
            std::mem::forget(outcome);
            return Ok(());
        }
        Flag::Log.clear();
        lock()
            .take()
            .inspect(|queue| queue.closed.store(true, Ordering::Release));
        outcome.recv_timeout(CLOSE_TIMEOUT).unwrap_or_else(|_| {
            Err(io::Error::new(
                ErrorKind::TimedOut,
                "the event log's writer is stalled",
            ))
        })
    }
}

impl Drop for EventLog {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

/// After an error the queue stays full, so that later events count as dropped.
fn write_until_closed(queue: &Queue, writer: impl Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, writer);
    lines::write_header(&mut out)?;
    loop {
        let closed = queue.closed.load(Ordering::Acquire);
        let now = lines::WallClock::now();
        // At most one queue's worth, so that the wall clock is read afresh and the file flushed.
        for record in std::iter::from_fn(|| queue.records.pop()).take(QUEUE_LEN) {
            lines::write(&mut out, &record, &now)?;
        }
        out.flush()?;
        if closed {
            return Ok(());
        }
        if queue.records.is_empty() {
            std::thread::sleep(POLL);
        }
    }
}
