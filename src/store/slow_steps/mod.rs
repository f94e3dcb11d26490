//! The last few slow steps: kept for download, linked by exemplars, and queued to be sent on.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use inferometer_model::{BatchClass, Event, Exemplar, Histogram, Identity, Latency, Reading};
use inferometer_model::{TraceContext, slow_step::Rate, slow_step::SlowStep};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{Store, health::IngestHealth};

const MAX_KEPT: usize = 64;
const MAX_KEPT_BYTES: usize = 16 << 20;
const MAX_QUEUED: usize = 16;

/// The limit for all recorders together. The burst fits a node's ranks, which stall at once.
const RATE: Rate = Rate {
    burst: 32,
    interval: Duration::from_secs(1),
};

/// The instrumentation scope of the spans that slow steps are pushed as. If a Collector sends them
/// back, the OTLP source knows by it not to count them again.
pub(crate) const SCOPE: &str = "inferometer.slow_steps";

const SOURCE: &str = "slow_steps";

/// Why the exporter gave up on a slow step, or on sending it on.
#[derive(Clone, Copy)]
pub(crate) enum Loss {
    Malformed,
    UnknownVersion,
    RateLimit,
    QueueFull,
    PushFailed,
}

impl Loss {
    /// The `reason` labels, in the order of the variants.
    const REASONS: [&str; 5] = [
        "slow_step_malformed",
        "slow_step_unknown_version",
        "slow_step_rate_limit",
        "slow_step_queue_full",
        "slow_step_push_failed",
    ];
}

#[derive(Default)]
pub(crate) struct SlowSteps {
    kept: Mutex<Kept>,
    queue: OnceLock<mpsc::Sender<Arc<SlowStep>>>,
    /// Created with the first slow step, so that these series are absent until there is one.
    health: OnceLock<IngestHealth>,
}

#[derive(Default)]
struct Kept {
    /// In the order of arrival.
    steps: VecDeque<KeptStep>,
    first_arrival: Option<Instant>,
    debt: u64,
}

#[derive(Clone)]
pub(crate) struct KeptStep {
    pub(crate) step: Arc<SlowStep>,
    /// The identity of its service's series.
    pub(crate) labels: Identity,
    /// The slow steps that this service had sent until the next one that was kept.
    pub(crate) received: u64,
}

impl SlowSteps {
    pub(crate) fn newest_first(&self) -> Vec<KeptStep> {
        let mut steps = Vec::from(self.kept.lock().steps.clone());
        steps.sort_by_key(|kept| std::cmp::Reverse(kept.step.start_unix_nanos()));
        steps
    }

    /// The step with this id, which is written in hexadecimal.
    pub(crate) fn find(&self, id: &str) -> Option<Arc<SlowStep>> {
        let (id, kept) = (u128::from_str_radix(id, 16).ok()?, self.kept.lock());
        let mut steps = kept.steps.iter().map(|kept| &kept.step);
        steps.find(|step| step.id == id).cloned()
    }

    /// Queues every step from now on, for the one task that pushes them.
    pub(crate) fn subscribe(&self) -> mpsc::Receiver<Arc<SlowStep>> {
        let (queue, steps) = mpsc::channel(MAX_QUEUED);
        self.queue.get_or_init(|| queue);
        steps
    }

    pub(crate) fn count(&self, loss: Loss) {
        self.health().count_dropped(Loss::REASONS[loss as usize], 1);
    }

    pub(crate) fn readings(&self) -> Vec<Reading> {
        self.health
            .get()
            .map(IngestHealth::readings)
            .unwrap_or_default()
    }

    fn health(&self) -> &IngestHealth {
        self.health.get_or_init(|| {
            let health = IngestHealth::new(SystemTime::now());
            health.count_accepted(SOURCE, 0);
            for reason in Loss::REASONS {
                health.count_dropped(reason, 0);
            }
            health
        })
    }

    /// Keeps `step` if it is new and within the rate limit, and returns whether it did.
    fn keep(&self, step: &Arc<SlowStep>, labels: &Identity, now: Instant) -> bool {
        let mut kept = self.kept.lock();
        if kept.steps.iter().any(|known| known.step.id == step.id) {
            return false;
        }
        let elapsed = now.duration_since(*kept.first_arrival.get_or_insert(now));
        let debt = RATE.admit(kept.debt, elapsed);
        let latest = kept.steps.iter_mut().rfind(|known| known.labels == *labels);
        let received = latest.as_ref().map_or(0, |latest| latest.received) + 1;
        let Some(debt) = debt else {
            latest.into_iter().for_each(|of| of.received = received);
            self.count(Loss::RateLimit);
            return false;
        };
        kept.debt = debt;
        kept.steps.push_back(KeptStep {
            step: Arc::clone(step),
            labels: labels.clone(),
            received,
        });
        let mut bytes: usize = kept.steps.iter().map(|of| size_of_events(&of.step)).sum();
        while (kept.steps.len() > MAX_KEPT || bytes > MAX_KEPT_BYTES)
            && let Some(oldest) = kept.steps.pop_front()
        {
            bytes -= size_of_events(&oldest.step);
        }
        drop(kept);

        self.health().count_accepted(SOURCE, 1);
        if (self.queue.get()).is_some_and(|queue| queue.try_send(Arc::clone(step)).is_err()) {
            self.count(Loss::QueueFull);
        }
        true
    }
}

fn size_of_events(step: &SlowStep) -> usize {
    let sizes = step.events.iter().map(|event| {
        let uuid = event.op.as_ref().and_then(|op| op.device.uuid.as_deref());
        size_of_val(event) + event.name.len() + uuid.map_or(0, str::len)
    });
    sizes.sum()
}

/// Keeps `step`, and links to it from the histograms of the service with these `labels`.
pub(crate) fn receive(store: &Store, labels: &Identity, mut step: SlowStep) {
    step.events.shrink_to_fit();
    let (step, now) = (Arc::new(step), SystemTime::now());
    if store.slow_steps.keep(&step, labels, Instant::now()) {
        store.record(labels, exemplars(&step, now), now);
    }
}

/// The ids of the step's own span. The span id is odd, so it is never the invalid zero.
pub(crate) fn root_span(step: &SlowStep) -> TraceContext {
    TraceContext {
        trace_id: step.id,
        span_id: step.id as u64 | 1,
    }
}

/// Histograms with an exemplar and no counts, since the recorder's totals count the step.
fn exemplars(step: &SlowStep, time: SystemTime) -> impl Iterator<Item = Event> {
    let class = BatchClass::of(step.batch_size.unwrap_or_default());
    let whole = (Latency::Step(step.phase, class), step.duration_nanos);
    let gap = (step.token_gap_nanos).map(|nanos| (Latency::InterToken, nanos));
    let trace = root_span(step);
    [whole].into_iter().chain(gap).map(move |(key, nanos)| {
        let mut histogram = Histogram::new(key.layout());
        let value = Duration::from_nanos(nanos);
        histogram.set_exemplar(Exemplar { value, time, trace });
        Event::Latencies(key, histogram)
    })
}
