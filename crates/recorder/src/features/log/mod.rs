//! The event log: callers drop records into a bounded queue, and a thread of its own writes them.

mod lines;
mod step;
mod trace;

use std::fs::OpenOptions;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard, mpsc};
use std::{path::Path, process, time::Duration};

use arrayvec::ArrayString;
use crossbeam_queue::ArrayQueue;
use inferometer_model::DropReason;

use super::recent::Record;
use crate::core::cell::Sample;
use crate::core::clock::{self, Ticks};
use crate::core::registry::Slot;
use crate::core::switch::Flag;
use crate::core::thread;
use crate::os::descriptors::{self, CheckedFile, Keep};
use crate::os::stderr::Stderr;
use crate::os::{self, fork};
pub(crate) use lines::WallClock;
pub use step::write_step_trace;
use trace::Trace;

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

struct Entry {
    kind: Kind,
    record: Record,
    note: Option<ArrayString<MAX_NOTE>>,
}

struct Queue {
    records: ArrayQueue<Entry>,
    /// Records that found no room, and that the log has not yet reported as missed.
    missed: AtomicU64,
    closed: AtomicBool,
}

static OPEN: RwLock<Option<Arc<Queue>>> = RwLock::new(None);

fn lock() -> RwLockWriteGuard<'static, Option<Arc<Queue>>> {
    // A forked child lacks the writer's thread, so it has no log.
    static AT_FORK: fork::Handler = fork::Handler::new(|| {
        fork::hold(lock(), |open| {
            Flag::Log.clear();
            std::mem::forget(open.take());
        })
    });
    AT_FORK.register();
    OPEN.write().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn push(record: Record, note: Option<&str>) {
    if Flag::Log.is_set() {
        enqueue(Kind::Sample, record, note);
    }
}

pub(crate) fn push_memory(slot: Slot, kind: Kind, bytes: u64) {
    if Flag::Log.is_set() && Flag::Enabled.is_set() {
        let record = Record::new(slot, Sample::amount(bytes), Ticks::now());
        enqueue(kind, record.on_this_thread(), None);
    }
}

fn enqueue(kind: Kind, record: Record, note: Option<&str>) {
    let note = note.and_then(|note| note[..note.floor_char_boundary(MAX_NOTE)].parse().ok());
    let entry = Entry { kind, record, note };
    let push = |queue: &Arc<Queue>| {
        let count_miss = |_: &Entry| _ = queue.missed.fetch_add(1, Ordering::Relaxed);
        queue.records.push(entry).inspect_err(count_miss).is_ok()
    };
    if !OPEN
        .try_read()
        .is_ok_and(|open| open.as_ref().is_none_or(push))
    {
        thread::count_drops(DropReason::EventLogFull, 1);
    }
}

/// Writes each event as JSON, until it is closed or dropped. One log is open at a time.
///
/// Recording never waits for it. When 16,384 events are waiting to be written, further ones are
/// left out of the log and counted as dropped; they still reach every total.
///
/// Each opening writes
/// `{"inferometer_events":1,"pid":…}` first, where 1 is the format's version. Every other line
/// has `end_unix_nanos`, `event` and, on most, `thread`. Threads that do not overlap may share a number.
///
/// | `event` | further fields, where known |
/// | --- | --- |
/// | `op`, `instant`, `error`, `allocate`, `free` | `name`, `event_type`, `gpu`, `clock`, `phase`, `duration_nanos`, `self_nanos`, `bytes`, `memory`, `peer_gpu`, `failed`, `note` |
/// | `step` | `phase`, `batch_size`, `duration_nanos` |
/// | `stage` | `name`, `duration_nanos` |
/// | `prompt`, `first_token`, `tokens` | `tokens`, and on the last two `duration_nanos` |
/// | `request` | `name`, `provider`, `duration_nanos`, `error_type` |
/// | `per_output_token` | `name`, `provider`, and a request's mean as `duration_nanos` |
/// | `missed` | `count`: events left out because 16,384 were waiting to be written |
#[derive(Debug)]
#[must_use = "the log closes when it is dropped"]
pub struct EventLog {
    outcome: Option<mpsc::Receiver<io::Result<()>>>,
    /// A forked child has this handle, but not the thread.
    process: u32,
}

impl EventLog {
    /// Logs to standard error as it is now, even if the program later closes or redirects that.
    ///
    /// # Errors
    /// If a log is open already.
    pub fn to_stderr() -> io::Result<Self> {
        let open = || {
            descriptors::leave_shared_table(Keep::Stderr);
            Ok(Stderr::as_it_is_now())
        };
        Self::start(open, None)
    }

    /// Appends to the file at `path`, which is created if need be.
    ///
    /// # Errors
    /// If the file cannot be opened, or a log is open already.
    pub fn to_file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref().to_owned();
        let open = move || open_file(&path, OpenOptions::new().append(true));
        Self::start(open, None)
    }

    /// Writes a trace that Perfetto opens and `inferometer report` reads, in place of any file at
    /// `path`.
    ///
    /// # Errors
    /// If the file cannot be created, or a log is open already.
    pub fn to_trace_file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref().to_owned();
        let open = move || open_file(&path, OpenOptions::new().write(true).truncate(true));
        Self::start(open, Some(Trace::new))
    }

    /// Logs to `writer`.
    ///
    /// # Errors
    /// If a log is open already.
    pub fn to_writer(writer: impl Write + Send + 'static) -> io::Result<Self> {
        Self::start(|| Ok(writer), None)
    }

    /// `open_writer` runs on the log's thread, so that a file can be in that thread's own table.
    fn start<W: Write>(
        open_writer: impl FnOnce() -> io::Result<W> + Send + 'static,
        new_trace: Option<fn() -> Trace>,
    ) -> io::Result<Self> {
        // The file may be the open log's own, so it is emptied only once that is ruled out.
        if lock().is_some() {
            return Err(busy());
        }
        clock::calibrate();
        let trace = new_trace.map(|new| new());
        let queue = Arc::new(Queue {
            records: ArrayQueue::new(QUEUE_LEN),
            missed: 0.into(),
            closed: false.into(),
        });
        let (done, outcome) = mpsc::channel();
        let source = Arc::clone(&queue);
        let (opened, opening) = mpsc::channel();
        let (accept, accepted) = mpsc::channel();
        os::spawn("inferometer-log", move || match open_writer() {
            Ok(writer) => {
                if opened.send(Ok(())).is_ok() && accepted.recv().is_ok() {
                    _ = done.send(write_until_closed(&source, writer, trace));
                }
            }
            Err(error) => _ = opened.send(Err(error)),
        })?;
        // Opening a named pipe waits for its reader, so the lock is not held meanwhile.
        opening.recv().map_err(io::Error::other)??;
        let mut open = lock();
        if open.is_some() {
            return Err(busy());
        }
        let _ = accept.send(());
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
        let stalled = || io::Error::new(ErrorKind::TimedOut, "the event log's writer is stalled");
        outcome.recv_timeout(CLOSE_TIMEOUT).map_err(|_| stalled())?
    }
}

impl Drop for EventLog {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

fn busy() -> io::Error {
    let message = "an event log is open already; close it first";
    io::Error::new(ErrorKind::ResourceBusy, message)
}

fn open_file(path: &Path, options: &mut OpenOptions) -> io::Result<CheckedFile> {
    descriptors::leave_shared_table(Keep::Nothing);
    let file = options.create(true).open(path);
    file.map(CheckedFile::new).map_err(|error| {
        let message = format!("{}: cannot open the event log: {error}", path.display());
        io::Error::new(error.kind(), message)
    })
}

/// After an error the queue stays full, so that later events count as dropped.
fn write_until_closed(
    queue: &Queue,
    writer: impl Write,
    mut trace: Option<Trace>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, writer);
    match &trace {
        Some(trace) => trace.write_header(&mut out)?,
        None => lines::write_header(&mut out)?,
    }
    loop {
        let closed = queue.closed.load(Ordering::Acquire);
        let clock = trace
            .as_ref()
            .map_or_else(lines::WallClock::now, |trace| trace.clock);
        let mut write = |line: lines::Line<'_>| match &mut trace {
            Some(trace) => trace.write(&mut out, &line),
            None => lines::write(&mut out, &line),
        };
        // At most one queue's worth, so that the wall clock is read afresh and the file flushed.
        for record in std::iter::from_fn(|| queue.records.pop()).take(QUEUE_LEN) {
            lines::describe(&record, &clock).map_or(Ok(()), &mut write)?;
        }
        if let missed @ 1.. = queue.missed.swap(0, Ordering::Relaxed) {
            write(lines::missed(missed, &clock))?;
        }
        if closed && trace.is_some() {
            Trace::write_footer(&mut out)?;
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
