//! The flags that say what is switched on, in one byte that every recording call loads first.

use std::sync::atomic::{AtomicU8, Ordering};

static FLAGS: AtomicU8 = AtomicU8::new(0);

#[derive(Clone, Copy)]
pub(crate) enum Flag {
    Enabled = 1,
    /// An event log is open.
    Log = 2,
    /// Ops go to the ring of recent events too, and steps are checked if slow ones are traced.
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
pub(crate) fn wants_single_ops() -> bool {
    FLAGS.load(Ordering::Relaxed) & (Flag::Log as u8 | Flag::RecentOps as u8) != 0
}

/// Whether recording is on. Use it to skip work that only recording needs.
#[inline]
pub fn is_enabled() -> bool {
    Flag::Enabled.is_set()
}
