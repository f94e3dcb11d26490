//! Every series that the exporter holds. Sources write to it, and outputs read snapshots of it.

pub(crate) mod gpu_indices;
pub(crate) mod health;
pub(crate) mod history;
pub(crate) mod judging;
#[cfg(feature = "cli")]
pub(crate) mod rules;
mod services;
pub(crate) mod slow_steps;
mod source;
mod waiting;

use std::borrow::Borrow;
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};

use inferometer_analysis::counters::BreakdownCounters;
use inferometer_model::{Event, Identity, Reading, Snapshot, catalogue};
use parking_lot::Mutex;

use history::History;
use judging::Judging;
pub(crate) use services::Limits;
use services::Services;
use slow_steps::SlowSteps;
pub(crate) use source::{Source, SourceError};
use waiting::Waiting;

type Health = Box<dyn Fn() -> Vec<Reading> + Send>;

#[derive(Default)]
pub(crate) struct Store {
    services: Mutex<Services>,
    /// Held while a snapshot is made, and taken before `services`.
    polls: Mutex<Polls>,
    pub(crate) slow_steps: SlowSteps,
    pub(crate) judging: Judging,
    pub(crate) history: Mutex<History>,
}

#[derive(Default)]
struct Polls {
    sources: Vec<Box<dyn Source>>,
    health: Vec<Health>,
    breakdown: BreakdownCounters,
    /// The newest snapshot and when it was begun. A strong reference would make the next write to
    /// each service copy its totals.
    latest: Option<(Instant, Weak<Snapshot>)>,
}

impl Store {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            services: Mutex::new(Services::new(limits)),
            ..Self::default()
        }
    }

    /// Polls `source` for every snapshot from now on.
    pub(crate) fn add_source(&self, source: impl Source + 'static) {
        self.polls.lock().sources.push(Box::new(source));
    }

    /// Adds the result of `readings`, which must not block, to every snapshot.
    pub(crate) fn add_health(&self, readings: impl Fn() -> Vec<Reading> + Send + 'static) {
        self.polls.lock().health.push(Box::new(readings));
    }

    /// Adds `events` to a service's totals. A snapshot has all of them or none. A call with no
    /// events still keeps the service from expiring.
    pub(crate) fn record(
        &self,
        identity: &Identity,
        events: impl IntoIterator<Item: Borrow<Event>>,
        now: SystemTime,
    ) {
        let due = self.services.lock().record(identity, events, now);
        if let Some(due) = due {
            self.judging.add(identity, &due, now);
        }
    }

    /// Removes every gauge, for a source that is about to record those that still hold.
    pub(crate) fn clear_gauges(&self) {
        self.services.lock().clear_gauges();
    }

    /// Everything recorded before this call. It blocks while the sources are polled, and callers
    /// that wait together share the result.
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot_after(Instant::now())
    }

    /// From now on a silent service expires only after [`Self::snapshot_to_push`] has had it.
    pub(crate) fn keep_until_pushed(&self) {
        self.services.lock().awaits_push = true;
    }

    pub(crate) fn snapshot_to_push(&self) -> Arc<Snapshot> {
        let snapshot = Arc::new(self.poll(&mut self.polls.lock()));
        self.services.lock().mark_pushed(&snapshot.services);
        snapshot
    }

    fn snapshot_after(&self, asked: Instant) -> Arc<Snapshot> {
        let mut polls = self.polls.lock();
        let fresh = polls.latest.as_ref().filter(|(begun, _)| *begun > asked);
        if let Some(snapshot) = fresh.and_then(|(_, snapshot)| snapshot.upgrade()) {
            return snapshot;
        }
        let begun = Instant::now();
        let snapshot = Arc::new(self.poll(&mut polls));
        polls.latest = Some((begun, Arc::downgrade(&snapshot)));
        snapshot
    }

    /// Judges what each service has done since the last call, and adds that to its history. It
    /// blocks, as a snapshot does.
    pub(crate) fn tick(&self, now: SystemTime) {
        let (mut snapshot, waiting) = self.gather(&mut self.polls.lock());
        snapshot.taken = now;
        let is_there = |identity: &Identity| self.services.lock().contains(identity);
        let judged = self.judging.tick(&snapshot, waiting, is_there);
        self.history.lock().tick(&snapshot, judged);
    }

    /// A snapshot without the series that are derived from totals.
    pub(crate) fn current(&self) -> Snapshot {
        self.gather_and_deliver(&mut self.polls.lock())
    }

    fn poll(&self, polls: &mut Polls) -> Snapshot {
        let mut snapshot = self.gather_and_deliver(polls);
        let (services, taken) = (&mut snapshot.services, snapshot.taken);
        polls.breakdown.add_to(services, taken);
        self.judging.add_readings(services);
        snapshot
    }

    fn gather_and_deliver(&self, polls: &mut Polls) -> Snapshot {
        let (snapshot, waiting) = self.gather(polls);
        for (service, waiting) in snapshot.services.iter().zip(waiting) {
            (self.judging).add(&service.identity, &waiting, snapshot.taken);
        }
        snapshot
    }

    /// Also returns what each service has for its judge.
    fn gather(&self, polls: &mut Polls) -> (Snapshot, Vec<Waiting>) {
        let mut readings = Vec::new();
        for source in &mut polls.sources {
            readings.extend(source::poll(source.as_mut(), self, SystemTime::now()));
        }
        readings.extend(polls.health.iter().flat_map(|health| health()));
        readings.extend(self.slow_steps.readings());

        let mut services = self.services.lock();
        // Read under the lock, so that no series starts later than its snapshot.
        let now = SystemTime::now();
        services.expire(now);
        readings.extend(services.health());
        let build = Reading::new(&catalogue::EXPORTER_BUILD, now, 1.0);
        readings.push(build.with("version", env!("CARGO_PKG_VERSION")));
        let waiting = services.settle();
        let mut snapshot = Snapshot::new(now, services.all());
        snapshot.readings = readings;
        (snapshot, waiting)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use inferometer_model::{Counter, TokenType};

    use super::*;

    const OUTPUT: Counter = Counter::Tokens(TokenType::Output);

    fn generate(store: &Store, service: &str, tokens: u64) {
        let identity = Identity::default().with_service(service);
        store.record(&identity, [Event::Count(OUTPUT, tokens)], SystemTime::now());
    }

    fn tokens(snapshot: &Snapshot) -> Vec<u64> {
        (snapshot.services.iter())
            .map(|service| *service.totals.counters.get(&OUTPUT).unwrap())
            .collect()
    }

    #[test]
    fn a_snapshot_keeps_its_values_and_the_next_has_the_new_ones() {
        let store = Store::default();
        generate(&store, "a", 3);
        generate(&store, "b", 10);
        let before = store.snapshot();
        generate(&store, "a", 4);
        let after = store.snapshot();

        assert_eq!(tokens(&before), [3, 10]);
        assert_eq!(tokens(&after), [7, 10]);
        let idle = [before, after].map(|snapshot| Arc::as_ptr(&snapshot.services[1].totals));
        assert_eq!(idle[0], idle[1], "an idle service is not copied");
    }

    #[test]
    fn callers_who_asked_before_a_snapshot_began_share_it() {
        let store = Store::default();
        let asked = Instant::now() - Duration::from_millis(1);
        let first = store.snapshot_after(asked);
        assert!(Arc::ptr_eq(&first, &store.snapshot_after(asked)));
    }

    #[test]
    fn a_failing_source_is_reported_and_costs_the_others_nothing() {
        struct Gpu(&'static str, bool);

        impl Source for Gpu {
            fn name(&self) -> &'static str {
                self.0
            }

            fn poll(&mut self, store: &Store, _: SystemTime) -> Result<Vec<Reading>, SourceError> {
                if !self.1 {
                    return Err("fell off the bus".into());
                }
                generate(store, self.0, 5);
                Ok(Vec::new())
            }
        }

        let store = Store::default();
        store.add_source(Gpu("broken", false));
        store.add_source(Gpu("sound", true));
        let snapshot = store.snapshot();

        let success: Vec<_> = (snapshot.readings.iter())
            .filter(|reading| *reading.metric == catalogue::SOURCE_SUCCESS)
            .map(|reading| (reading.labels[0].1.as_str(), reading.value))
            .collect();
        assert_eq!(success, [("broken", 0.0), ("sound", 1.0)]);
        assert_eq!(tokens(&snapshot), [5]);
    }
}
