//! The threads: one that finds a vendor's GPUs and ends, and one for each GPU.

use std::time::{Duration, Instant, SystemTime};
use std::{sync::Arc, thread};

use super::poll::{Poll, StartTimes};
use super::{CallTracker, Driver, Gpu, GpuMonitor, NoGpus, Vendor, spawn};

/// A driver that is installed but broken, as during an upgrade, is tried again after this long.
const RETRY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Poller {
    pub(super) monitor: Arc<GpuMonitor>,
    /// The index of the vendor's driver in `monitor`.
    pub(super) driver_index: usize,
    pub(super) interval: Duration,
    pub(super) log: bool,
}

impl Poller {
    pub(super) fn discover(self, vendor: &dyn Vendor) {
        let source = vendor.source();
        let (gpus, absence) = loop {
            match vendor.discover() {
                Ok(gpus) if gpus.is_empty() => break (gpus, Some("no GPU".into())),
                Ok(gpus) => break (gpus, None),
                Err(NoGpus::Absent(why)) => break (Vec::new(), Some(why)),
                Err(NoGpus::Failed(fault)) => self.update(|driver| {
                    (driver.discovery).end(Vec::new(), Some(fault), Instant::now());
                }),
            }
            thread::sleep(RETRY);
            self.update(|driver| driver.discovery.begin(Instant::now()));
        };
        match &absence {
            _ if !self.log => {}
            Some(why) => tracing::info!("{source}: no device readings: {why}"),
            None => tracing::info!("{source}: GPUs to poll: {}", gpus.len()),
        }

        let name = |index| format!("{source}/{index}");
        self.update(|driver| {
            let now = Instant::now();
            driver.discovery.end(Vec::new(), None, now);
            driver.absence = absence;
            let tracker = |index| CallTracker::begun(name(index), self.log, now);
            driver.gpus = (0..gpus.len()).map(tracker).collect();
        });
        for (index, gpu) in gpus.into_iter().enumerate() {
            let poller = self.clone();
            spawn(&name(index), move || poller.poll(index, gpu));
        }
    }

    fn update(&self, change: impl FnOnce(&mut Driver)) {
        change(&mut self.monitor.drivers.lock()[self.driver_index]);
        self.monitor.changed.notify_all();
    }

    fn poll(self, index: usize, mut gpu: Box<dyn Gpu>) {
        let mut starts = StartTimes::default();
        loop {
            let mut poll = Poll::new(index as u32, &self.monitor.indices);
            gpu.read(&mut poll);
            let (mut readings, fault) = poll.finish();
            starts.renew(&mut readings, SystemTime::now());
            self.update(|driver| {
                driver.gpus[index].end(readings, fault, Instant::now());
            });
            thread::sleep(self.interval);
            self.update(|driver| driver.gpus[index].begin(Instant::now()));
        }
    }
}
