//! Polls GPUs for their utilization, memory, power and errors. A driver's calls can hang, so they
//! run on their own threads, and a snapshot takes the latest results.

mod amd;
#[cfg(target_os = "linux")]
mod nvidia;
mod poll;
mod poller;
mod tracker;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{path::PathBuf, thread};

use inferometer_model::{Reading, catalogue, printable};
use parking_lot::{Condvar, Mutex};

pub(crate) use tracker::{DEADLINE, Outcome};

use crate::store::gpu_indices::Indices;
use poll::Poll;
use tracker::CallTracker;

/// The names of the vendors in the `source` label.
pub(crate) const NVML: &str = "nvml";
pub(crate) const AMDGPU: &str = "amdgpu";

/// Where to look for GPUs. A vendor without a path is skipped.
pub(crate) struct Settings {
    pub(crate) nvml_library: Option<PathBuf>,
    pub(crate) sysfs_root: Option<PathBuf>,
    pub(crate) interval: Duration,
}

trait Vendor: Send {
    fn source(&self) -> &'static str;

    /// The GPUs in index order. It must not query any of them, since one that hangs would hide all.
    fn discover(&self) -> Result<Vec<Box<dyn Gpu>>, NoGpus>;
}

enum NoGpus {
    /// The machine has no GPU of this vendor, which is not an error.
    Absent(String),
    Failed(String),
}

trait Gpu: Send {
    /// Calls [`Poll::identify`], and then adds whatever can be read.
    fn read(&mut self, poll: &mut Poll);
}

/// Each GPU's latest readings. Its threads are never joined, since one may hang in the driver.
#[derive(Default)]
pub(crate) struct GpuMonitor {
    drivers: Mutex<Vec<Driver>>,
    changed: Condvar,
    pub(crate) indices: Arc<Indices>,
}

struct Driver {
    source: &'static str,
    discovery: CallTracker,
    absence: Option<String>,
    gpus: Vec<CallTracker>,
}

/// The state of one vendor. An outcome is missing until the first call ends or is overdue.
pub(crate) struct Status {
    pub(crate) source: &'static str,
    pub(crate) discovery: Option<Outcome>,
    /// Why there are no GPUs.
    pub(crate) absence: Option<String>,
    pub(crate) gpus: Vec<Option<Outcome>>,
}

impl GpuMonitor {
    /// Returns at once. With `log`, each change in the health of a driver or GPU is logged.
    pub(crate) fn start(settings: Settings, log: bool) -> Arc<Self> {
        let mut vendors: Vec<Box<dyn Vendor>> = Vec::new();
        #[cfg(target_os = "linux")]
        if let Some(library) = settings.nvml_library {
            vendors.push(Box::new(nvidia::Nvidia { library }));
        }
        if let Some(root) = settings.sysfs_root {
            vendors.push(Box::new(amd::Amd { root }));
        }

        let monitor = Arc::new(Self::default());
        for (driver_index, vendor) in vendors.into_iter().enumerate() {
            let source = vendor.source();
            monitor.drivers.lock().push(Driver {
                source,
                discovery: CallTracker::begun(source.into(), log, Instant::now()),
                absence: None,
                gpus: Vec::new(),
            });
            let poller = poller::Poller {
                monitor: Arc::clone(&monitor),
                driver_index,
                interval: settings.interval,
                log,
            };
            spawn(source, move || poller.discover(&*vendor));
        }
        monitor
    }

    /// Waits until every GPU has been polled `polls` times, or `limit` has passed.
    pub(crate) fn wait(&self, polls: u64, limit: Duration) {
        let is_behind = |driver: &Driver| {
            driver.discovery.calls() == 0 || driver.gpus.iter().any(|gpu| gpu.calls() < polls)
        };
        let any_behind = |drivers: &mut Vec<Driver>| drivers.iter().any(is_behind);
        (self.changed).wait_while_for(&mut self.drivers.lock(), any_behind, limit);
    }

    pub(crate) fn statuses(&self, now: Instant) -> Vec<Status> {
        let status = |driver: &mut Driver| Status {
            source: driver.source,
            discovery: driver.discovery.outcome(now),
            absence: driver.absence.clone(),
            gpus: (driver.gpus.iter_mut().map(|gpu| gpu.outcome(now))).collect(),
        };
        self.drivers.lock().iter_mut().map(status).collect()
    }

    /// The GPUs' readings, and the health of each driver and GPU.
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
            let gpus = Reading::new(&catalogue::EXPORTER_CARDS, now, status.gpus.len() as f64);
            readings.push(gpus.with("source", status.source).with("status", state));
            if status.absence.is_none() {
                let gpus = status.gpus.into_iter().flatten();
                for outcome in [discovery].into_iter().chain(gpus) {
                    readings.extend(outcome.into_readings(now));
                }
            }
        }
        readings
    }
}

/// If the thread cannot start, its first call is reported as overdue.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = thread::Builder::new().name(name.into()).spawn(work) {
        tracing::warn!("{name}: cannot start its thread: {error}");
    }
}

fn shown(path: &std::path::Path) -> String {
    printable(&path.to_string_lossy())
}
