//! The CPU's cycle counter where it is steady, and the monotonic clock elsewhere.

use std::{sync::OnceLock, time::Duration};

static CLOCK: OnceLock<quanta::Clock> = OnceLock::new();

pub(crate) fn calibrate() {
    CLOCK.get_or_init(quanta::Clock::new);
}

/// A raw reading of the clock. Only differences are scaled to nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ticks(pub(crate) u64);

impl Ticks {
    /// Meaningful once recording has been enabled.
    #[inline]
    pub(crate) fn now() -> Self {
        Self(CLOCK.get().map_or(0, quanta::Clock::raw))
    }

    /// Zero if `earlier` is later, as it can be by a few cycles when a thread changes core.
    #[inline]
    pub(crate) fn nanos_since(self, earlier: Self) -> u64 {
        CLOCK
            .get()
            .map_or(0, |clock| clock.delta_as_nanos(earlier.0, self.0))
    }
}

/// The nanoseconds of `duration`, saturating far above what a grid accepts.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    if duration.as_secs() == 0 {
        return duration.subsec_nanos().into();
    }
    std::hint::cold_path();
    duration.as_secs().min(u32::MAX.into()) * 1_000_000_000 + u64::from(duration.subsec_nanos())
}
