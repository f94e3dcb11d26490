//! The one word that every recording call loads first.

use std::sync::atomic::{AtomicU8, Ordering};

static FLAGS: AtomicU8 = AtomicU8::new(0);

#[derive(Clone, Copy)]
pub(crate) enum Flag {
    Enabled = 1,
    /// An event log is open.
    Log = 2,
    /// Ops go to the ring of recent events too, and steps are judged if slow ones are traced.
    RecentOps = 4,
    /// Spans and steps go to a profiler too. It is never cleared.
    Nvtx = 8,
}

impl Flag {
    #[inline]
    pub(crate) fn is_set(self) -> bool {
        FLAGS.load(Ordering::Acquire) & self as u8 != 0
    }

    pub(crate) fn set(self) {
        FLAGS.fetch_or(self as u8, Ordering::Release);
    }

    pub(crate) fn clear(self) {
        FLAGS.fetch_and(!(self as u8), Ordering::Release);
    }
}

/// Whether recording is on, and nothing but the totals wants ops.
#[inline]
pub(crate) fn is_plain() -> bool {
    FLAGS.load(Ordering::Acquire) == Flag::Enabled as u8
}

/// Whether anything wants ops one by one, as well as their totals.
#[inline]
pub(crate) fn ops_are_tapped() -> bool {
    FLAGS.load(Ordering::Relaxed) & (Flag::Log as u8 | Flag::RecentOps as u8) != 0
}

/// Starts recording in this process. The first call calibrates the clock, which usually takes
/// about a millisecond and never more than 200.
pub fn enable() {
    crate::clock::calibrate();
    crate::collector::lock().mark_start();
    crate::fork::install();
    crate::slow::obey_environment();
    Flag::Enabled.set();
}

/// Stops recording, and keeps what was recorded. Spans and requests that are open still count.
pub fn disable() {
    Flag::Enabled.clear();
}

/// Whether recording is on. Use it to skip work that only recording needs.
#[inline]
pub fn is_enabled() -> bool {
    Flag::Enabled.is_set()
}
