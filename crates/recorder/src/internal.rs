//! The door for inferometer's own crates: the exporter, capture, and the C and Python bindings.
//! It is no part of the API, and may change in any release.

use inferometer_model::Event;

use crate::{collector, os, sender};

pub use crate::clock::now;
pub use crate::sender::courier::Courier;
pub use crate::step::StepWork;
pub use crate::stopwatch::{Lap, Stopwatch, this_thread};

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

/// Sends the last batch also when the process ends by `_exit`, by a signal that it sends itself, or
/// as a worker by SIGTERM. The caller's library must never be unloaded.
pub fn watch_exits() {
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    crate::exit::watch(|| sender::at_exit());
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
    crate::thread::THREAD.with(|thread| thread.set_phase(phase));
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

/// Counts one event as dropped, without a lock.
pub fn count_drop(reason: inferometer_model::DropReason) {
    crate::thread::count_drops(reason, 1);
}

/// Starts a thread that takes none of the host's signals. It shares the host's descriptors, as
/// calls of the CUDA driver need, and so it must open none.
///
/// # Errors
/// Those of the system, when it has no thread to give.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    os::spawn(name, work)
}

/// Writes one line to standard error. It cannot panic, and waits at most half a second.
pub fn warn(message: std::fmt::Arguments<'_>) {
    crate::stderr::Warner::start().warn(&message.to_string());
}
