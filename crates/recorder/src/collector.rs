//! Adds up every thread's cells, for this process's own snapshot and for each [`Feed`].

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::{env, time::SystemTime};

use inferometer_analysis::report::Report;
use inferometer_model::{Event, Identity, Service, Snapshot, Totals};

use crate::cell::Cell;
use crate::host::Host;
use crate::shard::{self, Shard};
use crate::submitted::Submitted;
use crate::{recent, registry};

#[derive(Default)]
pub(crate) struct Collector {
    identity: Identity,
    /// As they were when sending last started.
    variables: Variables,
    /// When recording was first enabled, or last reset.
    since: Option<SystemTime>,
    totals: Arc<Totals>,
    /// What each feed has yet to take. It is merged, so its size follows the number of series.
    feeds: BTreeMap<u64, Totals>,
    feeds_opened: u64,
    submitted: Submitted,
    /// From when recording was first enabled.
    pub(crate) host: Option<Host>,
}

/// Taken before the registry's and the pool's locks, never after.
pub(crate) fn lock() -> MutexGuard<'static, Collector> {
    static COLLECTOR: LazyLock<Mutex<Collector>> = LazyLock::new(Mutex::default);
    crate::lock(&COLLECTOR)
}

fn cells() -> impl Iterator<Item = &'static Cell> {
    let shards = shard::lock().all();
    shards.into_iter().flat_map(Shard::cells)
}

impl Collector {
    pub(crate) fn mark_start(&mut self) -> SystemTime {
        self.host.get_or_insert_with(Host::from_now);
        *self.since.get_or_insert_with(SystemTime::now)
    }

    fn collect(&mut self) {
        let mut events = registry::lock().standing_events();
        events.extend(self.submitted.levels());
        events.extend(self.host.iter_mut().flat_map(Host::rises));
        for cell in cells() {
            cell.drain_into(&mut events);
            events.drain(..).for_each(|event| self.hand_out(event));
        }
        events.into_iter().for_each(|event| self.hand_out(event));
    }

    pub(crate) fn submit(&mut self, events: Vec<Event>) {
        for event in events {
            if let Some(event) = self.submitted.admit(event, &self.totals) {
                self.hand_out(event);
            }
        }
    }

    fn hand_out(&mut self, event: Event) {
        let since = self.since.unwrap_or_else(SystemTime::now);
        for feed in self.feeds.values_mut() {
            feed.record(event.clone(), since);
        }
        Arc::make_mut(&mut self.totals).record(event, since);
    }

    /// Starts from nothing in a forked child. The parent's data is left untouched, not freed, so
    /// that its pages stay shared.
    pub(crate) fn forget_parent(&mut self) {
        let child = Self {
            identity: std::mem::take(&mut self.identity),
            variables: std::mem::take(&mut self.variables),
            since: Some(SystemTime::now()),
            feeds: self
                .feeds
                .keys()
                .map(|&feed| (feed, Totals::default()))
                .collect(),
            feeds_opened: self.feeds_opened,
            host: Some(Host::of_child()),
            ..Self::default()
        };
        std::mem::forget(std::mem::replace(self, child));
    }
}

/// Names this process's service, version and model. `OTEL_SERVICE_NAME` and
/// `OTEL_RESOURCE_ATTRIBUTES` override what is given here.
pub fn identify(identity: Identity) {
    lock().identity = identity;
}

/// What [`identify`] was given, under what the environment says. A malformed
/// `OTEL_RESOURCE_ATTRIBUTES` is ignored whole, as OpenTelemetry specifies.
pub fn identity() -> Identity {
    Variables::read().identity()
}

/// The variables that set the identity. A thread of ours must not read them itself: `getenv` may
/// crash while the host calls `setenv`, as Python does for each write to `os.environ`.
#[derive(Clone, Default)]
struct Variables([String; 2]);

/// Keeps the variables for [`sent_identity`]. Call it on one of the program's threads.
pub(crate) fn read_variables() {
    let variables = Variables::read();
    lock().variables = variables;
}

/// The identity, for a thread of ours.
pub(crate) fn sent_identity() -> Identity {
    let variables = lock().variables.clone();
    variables.identity()
}

impl Variables {
    fn read() -> Self {
        let names = ["OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES"];
        Self(names.map(|name| env::var(name).unwrap_or_default()))
    }

    fn identity(&self) -> Identity {
        let Self([service, attributes]) = self;
        let given = lock().identity.clone();
        let identity = given.clone().with_otel_settings(service, attributes);
        identity.unwrap_or_else(|_| given.with_service(service.trim()))
    }
}

/// The identity that series and reports show.
pub(crate) fn standard_identity() -> Identity {
    identity().only_standard()
}

fn service() -> Service {
    let identity = standard_identity();
    let mut collector = lock();
    collector.collect();
    let since = collector.since.unwrap_or_else(SystemTime::now);
    Service::new(identity, since, Arc::clone(&collector.totals))
}

/// Everything recorded since the start or the last [`reset`], as one service.
pub fn snapshot() -> Snapshot {
    let services = vec![service()];
    Snapshot::new(SystemTime::now(), services)
}

/// The breakdown of everything recorded since the start or the last [`reset`].
pub fn report() -> Report {
    let report = Report::of(&service(), SystemTime::now());
    #[cfg(all(feature = "hotspots", target_os = "linux"))]
    let report = crate::hotspots::added_to(report);
    report
}

/// Starts [`snapshot`], [`report`] and the peaks of memory afresh, as after a warm-up. An
/// exporter's counters are not affected.
pub fn reset() {
    #[cfg(all(feature = "hotspots", target_os = "linux"))]
    crate::hotspots::reset();
    let mut collector = lock();
    collector.collect();
    collector.totals = Arc::default();
    collector.since = Some(SystemTime::now());
    cells().for_each(Cell::restart_extremes);
    registry::lock()
        .memory_levels()
        .for_each(|level| level.restart_peak());
    recent::clear();
}

/// Hands each recorded event over once, in aggregate. This is how an exporter reads the recorder.
#[derive(Debug)]
pub struct Feed(u64);

impl Feed {
    /// A feed that starts with what [`snapshot`] would show.
    pub fn new() -> Self {
        let mut collector = lock();
        collector.feeds_opened += 1;
        let (feed, so_far) = (collector.feeds_opened, Totals::clone(&collector.totals));
        collector.feeds.insert(feed, so_far);
        Self(feed)
    }

    /// What was recorded since the last call, with gauges at their present level.
    pub fn take(&self) -> Totals {
        let mut collector = lock();
        collector.collect();
        collector
            .feeds
            .get_mut(&self.0)
            .map(std::mem::take)
            .unwrap_or_default()
    }
}

impl Default for Feed {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        lock().feeds.remove(&self.0);
    }
}
