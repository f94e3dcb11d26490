//! What a service counted between a small mark of its totals and now.
//!
//! A service's tables only grow at their end, so a mark holds values by position, and no names.

use std::time::Duration;

use inferometer_model::{Counter, Histogram, Latency, OpKey, OpTotals, Totals};
use serde::Serialize;

/// Senders deliver in batches, an OpenTelemetry SDK every five seconds. Over less time than that, a
/// rate would be a spike.
const SHORTEST_FOR_RATES: Duration = Duration::from_secs(5);

pub(super) struct Mark {
    ops: Vec<OpSums>,
    latencies: Vec<Histogram>,
    counters: Vec<u64>,
}

impl Mark {
    pub(super) const START: Self = Self {
        ops: Vec::new(),
        latencies: Vec::new(),
        counters: Vec::new(),
    };

    pub(super) fn of(totals: &Totals) -> Self {
        Self {
            ops: Vec::from_iter(totals.ops.iter().map(|(_, op)| OpSums::of(op))),
            latencies: Vec::from_iter(totals.latencies.iter().map(|(_, all)| all.clone())),
            counters: Vec::from_iter(totals.counters.iter().map(|(_, &count)| count)),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct OpSums {
    pub(super) calls: f64,
    pub(super) seconds: f64,
    pub(super) self_seconds: f64,
    pub(super) bytes: f64,
    pub(super) copy_seconds: f64,
}

impl OpSums {
    fn of(op: &OpTotals) -> Self {
        let transfers = || op.transfers().iter().map(|(_, transfers)| transfers);
        Self {
            calls: op.durations.count() as f64,
            seconds: op.durations.sum_seconds(),
            self_seconds: op.self_time.unwrap_or_default().as_secs_f64(),
            bytes: transfers().map(|each| each.bytes as f64).sum(),
            copy_seconds: transfers().map(|each| each.time.as_secs_f64()).sum(),
        }
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            calls: self.calls - earlier.calls,
            seconds: self.seconds - earlier.seconds,
            self_seconds: self.self_seconds - earlier.self_seconds,
            bytes: self.bytes - earlier.bytes,
            copy_seconds: self.copy_seconds - earlier.copy_seconds,
        }
    }
}

pub(super) struct Interval<'a> {
    pub(super) totals: &'a Totals,
    pub(super) earlier: &'a Mark,
    /// Not known from a service's start, since its first batch may cover any time.
    pub(super) length: Option<Duration>,
}

#[derive(Serialize)]
pub(super) struct Amount {
    total: f64,
    pub(super) per_second: Option<f64>,
}

impl<'a> Interval<'a> {
    /// Every op with its totals since the start, and its sums in this interval.
    pub(super) fn ops(&self) -> impl Iterator<Item = (&'a OpKey, &'a OpTotals, OpSums)> {
        self.totals.ops.iter().enumerate().map(|(at, (key, op))| {
            let earlier = self.earlier.ops.get(at).copied().unwrap_or_default();
            (key, op, OpSums::of(op).since(earlier))
        })
    }

    pub(super) fn latencies(
        &self,
        chosen: impl Fn(&Latency) -> bool,
    ) -> impl Iterator<Item = (&'a Latency, Histogram)> {
        (self.totals.latencies.iter().enumerate())
            .filter(move |(_, (key, _))| chosen(key))
            .map(|(at, (key, all))| match self.earlier.latencies.get(at) {
                Some(earlier) => (key, all.since(earlier)),
                None => (key, all.clone()),
            })
    }

    /// The chosen series as one, if there ever were any. They must share a layout.
    pub(super) fn merged(&self, chosen: impl Fn(&Latency) -> bool) -> Option<Histogram> {
        let each = self.latencies(chosen).map(|(_, histogram)| histogram);
        each.reduce(|mut merged, histogram| {
            merged.merge(&histogram);
            merged
        })
    }

    pub(super) fn counters(&self) -> impl Iterator<Item = (&'a Counter, f64)> {
        (self.totals.counters.iter().enumerate()).map(|(at, (key, count))| {
            let earlier = self.earlier.counters.get(at).copied().unwrap_or_default();
            (key, count.saturating_sub(earlier) as f64)
        })
    }

    pub(super) fn counter(&self, wanted: &Counter) -> Option<f64> {
        (self.counters()).find_map(|(key, count)| (key == wanted).then_some(count))
    }

    pub(super) fn amount(&self, total: f64) -> Amount {
        let length = self.length.filter(|length| *length >= SHORTEST_FOR_RATES);
        Amount {
            total,
            per_second: length.map(|length| total / length.as_secs_f64()),
        }
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.ops().all(|(_, _, sums)| sums.calls == 0.0)
            && self.counters().all(|(_, count)| count == 0.0)
            && self.latencies(|_| true).all(|(_, new)| new.count() == 0)
    }
}

pub(super) fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
