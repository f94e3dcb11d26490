//! The sum of an op's calls.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::{Call, Histogram, Launch, Layout, Route};

/// An op has a few routes. Past this many, further ones lose their labels and keep their bytes.
const MAX_ROUTES: usize = 32;

/// Everything that is kept of an op's calls.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OpTotals {
    /// The calls' durations, in [`Layout::Op`].
    pub durations: Histogram,
    /// The self time of those calls that have one.
    pub self_time: Option<Duration>,
    /// The calls that failed, if the result of any is known.
    pub errors: Option<u64>,
    /// The latest launch.
    pub launch: Option<Launch>,
    /// The whole name of a kernel whose label is short for it.
    pub full_name: Option<Arc<str>>,
    transfers: Vec<(Route, Transfers)>,
}

/// The calls of an op that moved bytes by one route.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Transfers {
    /// How many there were.
    pub count: u64,
    /// The bytes that they moved.
    pub bytes: u64,
    /// The time that they took.
    pub time: Duration,
    /// The rate of the fastest in bytes per second, or zero if none took any time.
    pub peak_rate: f64,
}

impl Transfers {
    /// A single transfer.
    pub fn one(bytes: u64, time: Duration) -> Self {
        let peak_rate = if time.is_zero() {
            0.0
        } else {
            bytes as f64 / time.as_secs_f64()
        };
        Self {
            count: 1,
            bytes,
            time,
            peak_rate,
        }
    }

    /// Adds `other`.
    pub fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.time = self.time.saturating_add(other.time);
        self.peak_rate = self.peak_rate.max(other.peak_rate);
    }
}

impl Default for OpTotals {
    fn default() -> Self {
        Self {
            durations: Histogram::new(Layout::Op),
            self_time: None,
            errors: None,
            launch: None,
            full_name: None,
            transfers: Vec::new(),
        }
    }
}

impl OpTotals {
    /// Counts one call, whose duration the caller has checked.
    #[inline]
    pub(crate) fn record(&mut self, call: &Call, now: SystemTime) {
        (self.durations).observe_from(call.trace, call.duration, 1, now);
        if let Some(bytes) = call.bytes {
            self.add_transfers(call.route, &Transfers::one(bytes, call.duration));
        }
        self.add_details(call.self_time, call.failed.map(u64::from), call.launch);
    }

    /// Adds `other`, which is the later of the two.
    pub fn merge(&mut self, other: &Self) {
        self.durations.merge(&other.durations);
        for (route, transfers) in &other.transfers {
            self.add_transfers(*route, transfers);
        }
        self.add_details(other.self_time, other.errors, other.launch);
        if other.full_name.is_some() {
            self.full_name.clone_from(&other.full_name);
        }
    }

    #[inline]
    fn add_details(
        &mut self,
        self_time: Option<Duration>,
        errors: Option<u64>,
        launch: Option<Launch>,
    ) {
        if let Some(more) = self_time {
            self.self_time = Some(self.self_time.unwrap_or_default().saturating_add(more));
        }
        if let Some(more) = errors {
            self.errors = Some(self.errors.unwrap_or_default().saturating_add(more));
        }
        if launch.is_some() {
            self.launch = launch;
        }
    }

    /// Adds to the bytes of `route`. It does not count their durations.
    pub fn add_transfers(&mut self, route: Route, transfers: &Transfers) {
        let has_room = self.transfers.len() < MAX_ROUTES || route == Route::default();
        match self.transfers.iter_mut().find(|(known, _)| *known == route) {
            Some((_, sum)) => sum.merge(transfers),
            None if has_room => self.transfers.push((route, *transfers)),
            None => self.add_transfers(Route::default(), transfers),
        }
    }

    /// The bytes moved, by route.
    pub fn transfers(&self) -> &[(Route, Transfers)] {
        &self.transfers
    }
}
