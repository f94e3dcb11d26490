//! The counters that tell how push is going.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use inferometer_model::Reading;
use inferometer_model::catalogue::{EXPORTER_DROPPED, EXPORTER_PUSH_FAILURES, EXPORTER_PUSHES};

/// Why points did not reach the back end.
#[derive(Clone, Copy, Debug)]
pub(super) enum Loss {
    /// The back end refused their request for good.
    Refused,
    /// It took their request and rejected them.
    Rejected,
    /// A newer push replaced them, or the exporter stopped, before it answered.
    Unsent,
    /// They are the last deltas of a series that ended in an outage, and there was no room.
    BacklogFull,
}

const REASONS: [(Loss, &str); 4] = [
    (Loss::Refused, "push_refused"),
    (Loss::Rejected, "push_rejected"),
    (Loss::Unsent, "push_unsent"),
    (Loss::BacklogFull, "push_backlog_full"),
];

#[derive(Debug)]
pub(crate) struct PushHealth {
    since: SystemTime,
    pushes: AtomicU64,
    failures: AtomicU64,
    lost: [AtomicU64; REASONS.len()],
}

impl PushHealth {
    pub(super) fn new(since: SystemTime) -> Self {
        Self {
            since,
            pushes: AtomicU64::new(0),
            failures: AtomicU64::new(0),
            lost: Default::default(),
        }
    }

    pub(super) fn count_push(&self) {
        self.pushes.fetch_add(1, Relaxed);
    }

    pub(super) fn count_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    pub(super) fn count_loss(&self, loss: Loss, points: u64) {
        self.lost[loss as usize].fetch_add(points, Relaxed);
    }

    /// Every counter, also at zero, so that an alert sees its first step.
    pub(crate) fn readings(&self) -> Vec<Reading> {
        let read = |metric, count: &AtomicU64| {
            Reading::new(metric, self.since, count.load(Relaxed) as f64)
        };
        let mut readings = vec![
            read(&EXPORTER_PUSHES, &self.pushes),
            read(&EXPORTER_PUSH_FAILURES, &self.failures),
        ];
        readings.extend(REASONS.map(|(loss, reason)| {
            read(&EXPORTER_DROPPED, &self.lost[loss as usize]).with("reason", reason)
        }));
        readings
    }
}
