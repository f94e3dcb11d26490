//! Runs a judge for each service, logs and keeps its incidents, and stores what it learns.

mod gpus;
mod readings;
mod sampled_gpus;
mod state;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use inferometer_analysis::judge::load_classes::LoadClasses;
use inferometer_analysis::judge::{Incident, Incidents, Judged, Judges, Setup, TICK};
use inferometer_model::window::{Checkpoint, Window};
use inferometer_model::{Gauge, Identity, Service, Snapshot, Totals, printable};
use parking_lot::Mutex;

use super::waiting::Waiting;
use gpus::NodeGpus;
use sampled_gpus::SampledGpus;
pub(crate) use state::StateDir;

/// The most incidents that are kept after their end.
const MAX_INCIDENTS: usize = 200;
/// Something that keeps changing is stored again after an eighth of its age, within these seconds.
const STORE_EVERY: (f64, f64) = (TICK / 2.0, 900.0);

#[derive(Default)]
pub(crate) struct Judging {
    /// Sources and scrapes wait for this lock, so no file is touched under it.
    live: Mutex<Live>,
    /// Held for a whole tick, and taken before `live`.
    ticker: Mutex<Ticker>,
}

#[derive(Default)]
struct Live {
    judges: Judges,
    /// There is one for each judge.
    classes: HashMap<Identity, LoadClasses>,
    /// Oldest first.
    ended: VecDeque<Incident>,
}

#[derive(Default)]
struct Ticker {
    state: Option<StateDir>,
    gpus: NodeGpus,
    last_ticks: HashMap<Identity, LastTick>,
    baselines: BTreeMap<Setup, Stored>,
    open: BTreeMap<u64, Stored>,
}

/// What is kept of a judged service from one tick to the next.
struct LastTick {
    /// When the service began to count.
    since: SystemTime,
    totals: Checkpoint,
    gpus: SampledGpus,
}

impl LastTick {
    fn none(since: SystemTime) -> Self {
        Self {
            since,
            totals: Checkpoint::of_sums(&Totals::default()),
            gpus: SampledGpus::default(),
        }
    }
}

/// When something was first and last stored, and in which revision.
#[derive(Clone, Copy)]
struct Stored {
    first: f64,
    last: f64,
    revision: f64,
}

impl Stored {
    /// Says whether `revision` is to be stored `now`, and returns what is then known of it.
    fn update(known: Option<&Self>, revision: f64, now: f64, is_last: bool) -> (bool, Self) {
        let first = known.map_or(now, |known| known.first);
        let pause = ((now - first) / 8.0).clamp(STORE_EVERY.0, STORE_EVERY.1);
        match known {
            Some(&known) if known.revision == revision => (false, known),
            Some(&known) if !is_last && (now - known.last).abs() < pause => (false, known),
            _ => (
                true,
                Self {
                    first,
                    last: now,
                    revision,
                },
            ),
        }
    }
}

impl Judging {
    /// Keeps baselines and incidents in `state` from now on, and takes in the incidents there.
    pub(crate) fn keep_in(&self, state: StateDir) {
        let earlier = state.incidents();
        self.ticker.lock().state = Some(state);
        self.live.lock().keep(earlier);
    }

    /// Takes a service's single steps and requests.
    pub(super) fn add(&self, identity: &Identity, waiting: &Waiting, now: SystemTime) {
        if waiting.is_empty() {
            return;
        }
        let live = &mut *self.live.lock();
        let classes = live.classes.entry(identity.clone()).or_default();
        let judge = live.judges.get_or_new(identity);
        judge.add_steps(&waiting.steps);
        waiting.steps.iter().for_each(|run| classes.add(run, now));
        (waiting.requests.iter()).for_each(|request| judge.add_request(request));
    }

    /// Judges what the services have done since the last call, and returns that in their order.
    /// `is_there` says whether a service exists now, since one may have begun after the snapshot.
    pub(super) fn tick(
        &self,
        snapshot: &Snapshot,
        waiting: Vec<Waiting>,
        is_there: impl Fn(&Identity) -> bool,
    ) -> Vec<Option<Judged>> {
        let (ticker, now) = (&mut *self.ticker.lock(), snapshot.taken);
        ticker.gpus.update(&snapshot.readings);
        let mut earlier = std::mem::take(&mut ticker.last_ticks);
        ticker.last_ticks.reserve(earlier.len());
        let judge = |(service, waiting): (&Service, Waiting)| {
            self.add(&service.identity, &waiting, now);
            // A service that only holds requests has nothing to learn from, but it can stall.
            let holds_requests = service.totals.gauges.get(&Gauge::InFlight).is_some();
            if !holds_requests && !self.live.lock().classes.contains_key(&service.identity) {
                return None;
            }
            let known = earlier.remove(&service.identity);
            let known = known.filter(|known| known.since == service.since);
            let mut last = known.unwrap_or_else(|| LastTick::none(service.since));
            let judged = self.advance(ticker, service, &mut last, now);
            ticker.last_ticks.insert(service.identity.clone(), last);
            judged
        };
        let judged = snapshot.services.iter().zip(waiting).map(judge).collect();

        let mut live = self.live.lock();
        let Live {
            judges, classes, ..
        } = &mut *live;
        // A service in the snapshot has had its tick by now, so few need to be looked up.
        let before = classes.len();
        classes
            .retain(|identity, _| ticker.last_ticks.contains_key(identity) || is_there(identity));
        if classes.len() < before {
            judges.retain(|identity| classes.contains_key(identity));
        }
        drop(live);
        self.store(ticker, unix_seconds(now), false);
        judged
    }

    /// Stores everything that has changed, before the exporter ends.
    pub(crate) fn finish(&self, now: SystemTime) {
        self.store(&mut self.ticker.lock(), unix_seconds(now), true);
    }

    pub(crate) fn incidents(&self) -> Incidents {
        let live = self.live.lock();
        let all = live.ended.iter().chain(live.judges.open_incidents());
        let notes = live.judges.iter().filter_map(|(_, judge)| judge.note());
        Incidents::new(all.cloned().collect(), notes.collect())
    }

    /// Sources wait meanwhile, so `read` must be quick.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Judges) -> T) -> T {
        read(&self.live.lock().judges)
    }

    /// Gives each of `services` the series of its judge.
    pub(super) fn add_readings(&self, services: &mut [Service]) {
        for service in services {
            let live = self.live.lock();
            let judge = live.judges.get(&service.identity);
            if let Some((judge, classes)) = judge.zip(live.classes.get(&service.identity)) {
                service.readings = readings::of(judge, classes, service.since);
            }
        }
    }

    fn advance(
        &self,
        ticker: &Ticker,
        service: &Service,
        last: &mut LastTick,
        now: SystemTime,
    ) -> Option<Judged> {
        let elapsed = Duration::from_secs_f64(TICK);
        let totals = service.totals.with_gpus_apart();
        let mut window = Window::since(&last.totals, &totals, Some(elapsed));
        last.totals.move_to_sums(&service.totals);
        let hardware = ticker.gpus.describe(&totals, &mut window, &mut last.gpus);
        let identity = &service.identity;
        let mut live = self.live.lock();
        (live.classes.entry(identity.clone()).or_default()).advance(TICK);
        let now = unix_seconds(now);
        loop {
            let setup = match (live.judges).advance(identity, now, &window, hardware.as_ref()) {
                Ok(judged) => return judged,
                Err(setup) => setup,
            };
            let recall = || ticker.state.as_ref()?.baseline(&setup);
            let stored = parking_lot::MutexGuard::unlocked(&mut live, recall);
            live.judges.remember(setup, stored.unwrap_or_default());
        }
    }

    /// Logs the incidents that have begun or ended, and stores what is due.
    fn store(&self, ticker: &mut Ticker, now: f64, is_last: bool) {
        let mut live = self.live.lock();
        let mut changed = live.judges.take_ended();
        live.keep(changed.clone());
        let earlier = std::mem::take(&mut ticker.open);
        for incident in live.judges.open_incidents() {
            let known = earlier.get(&incident.id);
            let (is_due, stored) = Stored::update(known, incident.updated, now, is_last);
            ticker.open.insert(incident.id, stored);
            changed.extend(is_due.then(|| incident.clone()));
        }
        let mut due = Vec::new();
        if ticker.state.is_some() {
            let mut known = std::mem::take(&mut ticker.baselines);
            for (setup, baseline) in live.judges.baselines() {
                let (key, known) = known.remove_entry(setup).unzip();
                let (is_due, stored) =
                    Stored::update(known.as_ref(), baseline.revision(), now, is_last);
                ticker
                    .baselines
                    .insert(key.unwrap_or_else(|| setup.clone()), stored);
                due.extend(is_due.then(|| (setup.clone(), baseline.clone())));
            }
        }
        drop(live);

        for incident in &changed {
            let (id, kind, service) = (incident.id, incident.kind, incident.describe_service());
            if incident.end.is_some() {
                tracing::info!("incident {id} ({kind}) of {service} has ended");
            } else if !earlier.contains_key(&id) {
                let verdict = printable(&incident.verdict);
                tracing::warn!("incident {id} ({kind}) of {service}: {verdict}");
            }
        }
        if let Some(state) = &ticker.state {
            state.store(&due, &changed);
        }
    }
}

impl Live {
    fn keep(&mut self, ended: Vec<Incident>) {
        self.ended.extend(ended);
        let excess = self.ended.len().saturating_sub(MAX_INCIDENTS);
        self.ended.drain(..excess);
    }
}

pub(crate) fn unix_seconds(time: SystemTime) -> f64 {
    (time.duration_since(UNIX_EPOCH).unwrap_or_default()).as_secs_f64()
}
