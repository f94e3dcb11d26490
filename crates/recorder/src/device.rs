//! For this project's own sources of device work, which learn of it late and on their own thread.

use std::collections::BTreeMap;

use inferometer_model::{Device, Event, Gauge, Totals};

pub use crate::sender::courier::Courier;
use crate::{collector, os, sender};

pub use crate::clock::now;
pub use crate::step::record_past_step;
pub use crate::stopwatch::{Lap, Stopwatch};

/// Past this many series in the process, new names fold into the overflow name.
const MAX_SERIES: usize = 20_000;
/// Past this many, their devices do too.
const MAX_FOLDED_SERIES: usize = MAX_SERIES + 2_000;
const MAX_LEVELS: usize = 3_000;

/// Adds `events` to the totals, whether or not recording is on. A gauge keeps its last level.
///
/// This takes the collector's lock, so give it batches, and never from the host's hot path.
pub fn submit(events: impl IntoIterator<Item = Event>) {
    let events = Vec::from_iter(events);
    // A forked child may get here before any of its threads records.
    sender::lock().resume();
    collector::lock().submit(events);
}

/// Has `hook` run at exit, before the last batch is sent.
pub fn before_last_flush(hook: fn()) {
    sender::lock().before_last_flush.push(hook);
}

/// Does what a normal exit does: runs the hooks, and sends the last batch.
pub fn last_flush() {
    sender::at_exit();
}

/// Offers the exporter an empty batch from `identity`, and waits half a second for its answer.
///
/// # Errors
/// The line that a recorder would write about it.
pub fn check_exporter(identity: crate::Identity) -> Result<(), String> {
    sender::check(identity)
}

/// Set for a program whose user has been told that totals cannot be sent, so that its workers do
/// not each say it again.
pub const WARNED_VARIABLE: &str = "INFEROMETER_WARNED";

/// Gives `phase` to the ops that start on this thread, for a source that times its own steps.
pub fn set_phase(phase: crate::Phase) {
    crate::thread::THREAD.with(|thread| thread.phase.set(phase));
}

/// Shows a profiler the phase and batch size of this thread's step in place of the last, after
/// [`emit_nvtx`](crate::emit_nvtx), for a source that times its own steps.
pub fn show_step(step: Option<(crate::Phase, u32)>) {
    use crate::nvtx::{self, Range};
    thread_local! {
        static SHOWN: std::cell::Cell<Option<Range>> = const { std::cell::Cell::new(None) };
    }
    if crate::switch::Flag::Nvtx.is_set() {
        let range = step.map(|(phase, batch_size)| Range::Step(phase, batch_size));
        SHOWN.replace(range).into_iter().for_each(nvtx::end);
        range.into_iter().for_each(nvtx::begin);
    }
}

/// Leaves this process's CPU readings to the capture library's own copy of the recorder.
pub fn leave_cpu_readings() {
    collector::lock().leaves_host = true;
}

/// Counts one event as dropped, without a lock.
pub fn count_drop(reason: inferometer_model::DropReason) {
    crate::thread::count_drops(reason, 1);
}

/// Starts a thread that takes none of the host's signals.
///
/// # Errors
/// Those of the system, when it has no thread to give.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    os::spawn(name, work)
}

/// Writes one line to standard error. It cannot panic, and takes no lock.
pub fn warn(message: std::fmt::Arguments<'_>) {
    os::write_to_stderr(&format!("inferometer: {message}\n"));
}

/// Bounds what is submitted, and remembers its gauges.
#[derive(Default)]
pub(crate) struct Submitted {
    levels: BTreeMap<Gauge, f64>,
}

impl Submitted {
    /// The event to add to `totals`, unless it is a gauge's.
    pub(crate) fn admit(&mut self, mut event: Event, totals: &Totals) -> Option<Event> {
        if let Event::Level(gauge, level) = event {
            // Kernels are many, and must not take the place of a GPU's memory.
            let has_room = self.levels.len() < MAX_LEVELS || !matches!(gauge, Gauge::Occupancy(..));
            if has_room || self.levels.contains_key(&gauge) {
                self.levels.insert(gauge, level);
            }
            return None;
        }
        if totals.len() >= MAX_SERIES && !totals.has_series_of(&event) {
            event.fold_into_overflow();
            if totals.len() >= MAX_FOLDED_SERIES
                && !totals.has_series_of(&event)
                && let Some(device) = event.device_mut()
            {
                *device = Device::default();
            }
        }
        Some(event)
    }

    pub(crate) fn levels(&self) -> impl Iterator<Item = Event> {
        (self.levels.iter()).map(|(gauge, &level)| Event::Level(gauge.clone(), level))
    }
}
