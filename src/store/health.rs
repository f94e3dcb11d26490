//! Counters of the items that senders have had accepted and dropped.

use std::{collections::BTreeMap, time::SystemTime};

use inferometer_model::{Reading, catalogue};
use parking_lot::Mutex;

type Counts = Mutex<BTreeMap<&'static str, u64>>;

pub(crate) struct IngestHealth {
    since: SystemTime,
    accepted: Counts,
    dropped: Counts,
}

impl IngestHealth {
    pub(crate) fn new(since: SystemTime) -> Self {
        Self {
            since,
            accepted: Counts::default(),
            dropped: Counts::default(),
        }
    }

    /// A count of zero creates the series.
    pub(crate) fn count_accepted(&self, source: &'static str, items: u64) {
        *self.accepted.lock().entry(source).or_default() += items;
    }

    /// A count of zero creates the series.
    pub(crate) fn count_dropped(&self, reason: &'static str, items: u64) {
        *self.dropped.lock().entry(reason).or_default() += items;
    }

    pub(crate) fn readings(&self) -> Vec<Reading> {
        let mut readings = Vec::new();
        for (metric, label, counts) in [
            (&catalogue::EXPORTER_ACCEPTED, "source", &self.accepted),
            (&catalogue::EXPORTER_DROPPED, "reason", &self.dropped),
        ] {
            readings.extend(counts.lock().iter().map(|(&value, &count)| {
                Reading::new(metric, self.since, count as f64).with(label, value)
            }));
        }
        readings
    }
}
