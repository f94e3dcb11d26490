//! The CPU's cycle counter where it is steady, and the monotonic clock elsewhere.

use std::{sync::OnceLock, time::Duration};

static CLOCK: OnceLock<quanta::Clock> = OnceLock::new();

pub(crate) fn calibrate() {
    CLOCK.get_or_init(quanta::Clock::new);
}

/// The time by the clock that spans use, from an arbitrary start.
pub fn now() -> Duration {
    Duration::from_nanos(Ticks::now().nanos_since(Ticks(0)))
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

    /// The reading at which [`now`] gave `time`. It counts back, as the scale has only nine digits.
    pub(crate) fn at(time: Duration) -> Self {
        const SOME_TICKS: u64 = 1 << 32;
        let their_nanos = Self(SOME_TICKS).nanos_since(Self(0)).max(1);
        let now = Self::now();
        let ago = now.nanos_since(Self(0)).saturating_sub(nanos(time));
        let ticks = u128::from(ago) * u128::from(SOME_TICKS) / u128::from(their_nanos);
        Self(now.0.saturating_sub(ticks as u64))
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
