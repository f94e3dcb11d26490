//! The cards' own readings. A vendor's calls can hang, so they run on threads of their own, and a
//! snapshot takes only what those threads have left.

mod amd;
mod indices;
#[cfg(target_os = "linux")]
mod nvidia;
mod poller;
mod sheet;
mod watch;

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};
use std::{path::PathBuf, thread};

use inferometer_model::{Reading, catalogue, printable};

pub(crate) use indices::Indices;
pub(crate) use watch::{DEADLINE, Outcome};

use crate::store::lock;
use sheet::Sheet;
use watch::Watch;

/// The names of the vendors in the `source` label.
pub(crate) const NVML: &str = "nvml";
pub(crate) const AMDGPU: &str = "amdgpu";

/// Where to look for cards. A vendor with no path is left alone.
pub(crate) struct Settings {
    pub(crate) nvml_library: Option<PathBuf>,
    pub(crate) sysfs_root: Option<PathBuf>,
    pub(crate) interval: Duration,
}

trait Vendor: Send {
    fn source(&self) -> &'static str;

    /// The cards in the order of their indices. It asks nothing of any one card, which may hang.
    fn discover(&self) -> Result<Vec<Box<dyn Card>>, NoCards>;
}

enum NoCards {
    /// The machine has none of this vendor's, which is no fault.
    Absent(String),
    Failed(String),
}

trait Card: Send {
    /// Names the card on `sheet`, and then writes whatever it can read.
    fn read(&mut self, sheet: &mut Sheet);
}

/// The latest of every card. Its threads end with the process, since a hung one cannot be joined.
#[derive(Default)]
pub(crate) struct Devices {
    drivers: Mutex<Vec<Driver>>,
    changed: Condvar,
    pub(crate) indices: Arc<Indices>,
}

struct Driver {
    source: &'static str,
    discovery: Watch,
    absence: Option<String>,
    cards: Vec<Watch>,
}

/// What is known of one vendor at some moment. An outcome is missing until the first call ends or
/// is overdue.
pub(crate) struct Status {
    pub(crate) source: &'static str,
    pub(crate) discovery: Option<Outcome>,
    /// Why there are no cards.
    pub(crate) absence: Option<String>,
    pub(crate) cards: Vec<Option<Outcome>>,
}

impl Devices {
    /// Returns at once. With `log`, each change in the health of a driver or card is logged.
    pub(crate) fn start(settings: Settings, log: bool) -> Arc<Self> {
        let mut vendors: Vec<Box<dyn Vendor>> = Vec::new();
        #[cfg(target_os = "linux")]
        if let Some(library) = settings.nvml_library {
            vendors.push(Box::new(nvidia::Nvidia { library }));
        }
        if let Some(root) = settings.sysfs_root {
            vendors.push(Box::new(amd::Amd { root }));
        }

        let devices = Arc::new(Self::default());
        for (place, vendor) in vendors.into_iter().enumerate() {
            let source = vendor.source();
            lock(&devices.drivers).push(Driver {
                source,
                discovery: Watch::begun(source.into(), log, Instant::now()),
                absence: None,
                cards: Vec::new(),
            });
            let poller = poller::Poller {
                devices: Arc::clone(&devices),
                place,
                interval: settings.interval,
                log,
            };
            spawn(source, move || poller.discover(&*vendor));
        }
        devices
    }

    /// Waits until every card has been polled `polls` times, or `limit` has passed.
    pub(crate) fn wait(&self, polls: u64, limit: Duration) {
        let is_behind = |driver: &Driver| {
            driver.discovery.calls() == 0 || driver.cards.iter().any(|card| card.calls() < polls)
        };
        let waited = (self.changed).wait_timeout_while(lock(&self.drivers), limit, |drivers| {
            drivers.iter().any(is_behind)
        });
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    pub(crate) fn statuses(&self, now: Instant) -> Vec<Status> {
        let status = |driver: &mut Driver| Status {
            source: driver.source,
            discovery: driver.discovery.outcome(now),
            absence: driver.absence.clone(),
            cards: (driver.cards.iter_mut().map(|card| card.outcome(now))).collect(),
        };
        lock(&self.drivers).iter_mut().map(status).collect()
    }

    /// The cards' readings, and the health of each driver and card.
    pub(crate) fn readings(&self) -> Vec<Reading> {
        let (mut readings, now) = (Vec::new(), SystemTime::now());
        for status in self.statuses(Instant::now()) {
            let Some(discovery) = status.discovery else {
                continue;
            };
            let state = match (&status.absence, &discovery.fault) {
                (Some(_), _) => "absent",
                (None, Some(_)) => "failed",
                (None, None) => "ok",
            };
            let cards = Reading::new(&catalogue::EXPORTER_CARDS, now, status.cards.len() as f64);
            readings.push(cards.with("source", status.source).with("status", state));
            if status.absence.is_none() {
                let cards = status.cards.into_iter().flatten();
                for outcome in [discovery].into_iter().chain(cards) {
                    readings.extend(outcome.into_readings(now));
                }
            }
        }
        readings
    }

    fn update(&self, place: usize, change: impl FnOnce(&mut Driver)) {
        change(&mut lock(&self.drivers)[place]);
        self.changed.notify_all();
    }
}

/// A thread that cannot start shows as a call that is overdue.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = thread::Builder::new().name(name.into()).spawn(work) {
        tracing::warn!("{name}: cannot start its thread: {error}");
    }
}

fn shown(path: &std::path::Path) -> String {
    printable(&path.to_string_lossy())
}
