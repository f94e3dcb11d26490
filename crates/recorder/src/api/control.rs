//! Switching the recorder on and off, and reading what it has recorded.

use std::time::SystemTime;

use crate::core::{clock, collector, switch::Flag, thread};
use crate::features::{self, capture, nvtx, recent, sender, slow};
use crate::{Report, Snapshot, os};

/// Starts recording in this process. The first call calibrates the clock, which usually takes
/// about a millisecond and never more than 200. Under `inferometer run` this also does what
/// [`start`] does, and the totals include the work that is captured.
pub fn enable() {
    enable_without_capture();
    attach_to_capture();
}

/// Turns recording on, and does not look for the capture library.
pub fn enable_without_capture() {
    clock::calibrate();
    collector::lock().mark_start();
    slow::apply_environment();
    Flag::Enabled.set();
}

/// The library stops sending once it is attached to, so this recorder has to send in its place.
fn attach_to_capture() {
    extern "C" fn resume() {
        thread::RESUME.run();
    }
    extern "C" fn flush() -> bool {
        os::guard(false, sender::flush)
    }
    if capture::attach(&capture::Program { resume, flush }) {
        sender::BEFORE_LAST_FLUSH.add(capture::finish);
        sender::start();
        watch_exits();
    }
}

/// Stops recording, and keeps what was recorded. Spans and requests that are open still count.
pub fn disable() {
    Flag::Enabled.clear();
}

/// Turns recording on, and sends the totals to `inferometer serve` each second and at exit.
///
/// They go to `INFEROMETER_ENDPOINT`, by default `http://127.0.0.1:4318`, with `INFEROMETER_TOKEN`
/// if that is set. While the exporter is away they wait, merged, and one line on standard error
/// says so for the program and all its workers. Calling this again turns recording on, and reads
/// `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` anew.
pub fn start() {
    enable();
    sender::start();
}

/// Sends the last batch also when the process ends by `_exit`, by a signal that it sends itself, or
/// as a worker by SIGTERM. The caller's library must never be unloaded.
pub fn watch_exits() {
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    features::exit::watch(|| sender::at_exit());
}

/// From now on, also emits spans and steps as NVTX ranges in the domain `inferometer`, for a
/// profiler such as Nsight Systems. Returns whether a tool is attached: without one, nothing
/// changes. `inferometer run` counts as a tool, but learns of steps without any ranges.
pub fn emit_nvtx() -> bool {
    attach_to_capture();
    capture::is_the_nvtx_tool() || nvtx::start()
}

/// Everything recorded since the start or the last [`reset`], as one service.
pub fn snapshot() -> Snapshot {
    let services = vec![collector::service()];
    Snapshot::new(SystemTime::now(), services)
}

/// The breakdown of everything recorded since the start or the last [`reset`].
pub fn report() -> Report {
    let report = Report::of(&collector::service(), SystemTime::now());
    #[cfg(all(feature = "hotspots", target_os = "linux"))]
    let report = features::hotspots::added_to(report);
    report
}

/// Starts [`snapshot`], [`report()`] and the peaks of memory afresh, as after a warm-up. An
/// exporter's counters are not affected.
pub fn reset() {
    #[cfg(all(feature = "hotspots", target_os = "linux"))]
    features::hotspots::reset();
    collector::reset();
    recent::clear();
}
