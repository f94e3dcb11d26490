//! At exit, counts the spans that are unfinished and keeps our threads off a driver that is closing.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{process, thread};

use inferometer_model::DropReason;

const WAIT_FOR_SPANS: Duration = Duration::from_millis(100);
/// Long enough to release a context.
const WAIT_FOR_CALLS: Duration = Duration::from_secs(1);

/// The spans of all streams that have ended on the host and not yet been resolved.
pub(super) static WAITING: AtomicU64 = AtomicU64::new(0);

static IN_DRIVER: AtomicUsize = AtomicUsize::new(0);
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static OWNER: OnceLock<u32> = OnceLock::new();

/// Call it after `cuInit`: exit handlers run newest first, so ours runs before the driver's.
pub(super) fn install() {
    OWNER.get_or_init(|| {
        crate::os::at_exit(finish);
        crate::internal::before_last_flush(|| finish());
        process::id()
    });
}

extern "C" fn finish() {
    // A forked child has the counts, but none of the threads.
    if OWNER.get() != Some(&process::id()) || has_begun() {
        return;
    }
    wait_until(WAIT_FOR_SPANS, || WAITING.load(SeqCst) == 0);
    HAS_BEGUN.store(true, SeqCst);
    wait_until(WAIT_FOR_CALLS, || IN_DRIVER.load(SeqCst) == 0);
    if let unfinished @ 1.. = WAITING.load(SeqCst) {
        crate::core::thread::count_drops(DropReason::UnfinishedAtExit, unfinished);
    }
}

pub(super) fn has_begun() -> bool {
    HAS_BEGUN.load(SeqCst)
}

/// Holds up the exit, briefly, while it lives.
pub(super) struct InDriver(());

/// Permission to call the driver, which is refused once the process is exiting.
pub(super) fn enter_driver() -> Option<InDriver> {
    IN_DRIVER.fetch_add(1, SeqCst);
    Some(InDriver(())).filter(|_| !has_begun())
}

impl Drop for InDriver {
    fn drop(&mut self) {
        IN_DRIVER.fetch_sub(1, SeqCst);
    }
}

pub(super) fn wait_until(timeout: Duration, is_done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() >= timeout {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}
