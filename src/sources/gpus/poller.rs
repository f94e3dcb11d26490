//! The threads: one that finds a vendor's cards and ends, and one for each card.

use std::time::{Duration, Instant, SystemTime};
use std::{sync::Arc, thread};

use super::sheet::{Sheet, Starts};
use super::{Card, Devices, NoCards, Vendor, Watch, spawn};

/// A driver that is there and broken, as during its upgrade, is tried again after this long.
const RETRY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Poller {
    pub(super) devices: Arc<Devices>,
    /// The vendor's place in `devices`.
    pub(super) place: usize,
    pub(super) interval: Duration,
    pub(super) log: bool,
}

impl Poller {
    pub(super) fn discover(self, vendor: &dyn Vendor) {
        let source = vendor.source();
        let (cards, absence) = loop {
            match vendor.discover() {
                Ok(cards) if cards.is_empty() => break (cards, Some("no card".into())),
                Ok(cards) => break (cards, None),
                Err(NoCards::Absent(why)) => break (Vec::new(), Some(why)),
                Err(NoCards::Failed(fault)) => self.devices.update(self.place, |driver| {
                    (driver.discovery).end(Vec::new(), Some(fault), Instant::now());
                }),
            }
            thread::sleep(RETRY);
            (self.devices).update(self.place, |driver| driver.discovery.begin(Instant::now()));
        };
        match &absence {
            _ if !self.log => {}
            Some(why) => tracing::info!("{source}: no device readings: {why}"),
            None => tracing::info!("{source}: cards to poll: {}", cards.len()),
        }

        let name = |index| format!("{source}/{index}");
        self.devices.update(self.place, |driver| {
            let now = Instant::now();
            driver.discovery.end(Vec::new(), None, now);
            driver.absence = absence;
            let watch = |index| Watch::begun(name(index), self.log, now);
            driver.cards = (0..cards.len()).map(watch).collect();
        });
        for (index, card) in cards.into_iter().enumerate() {
            let poller = self.clone();
            spawn(&name(index), move || poller.poll(index, card));
        }
    }

    fn poll(self, index: usize, mut card: Box<dyn Card>) {
        let mut starts = Starts::default();
        loop {
            let mut sheet = Sheet::new(index as u32, &self.devices.indices);
            card.read(&mut sheet);
            let (mut readings, fault) = sheet.finish();
            starts.renew(&mut readings, SystemTime::now());
            self.devices.update(self.place, |driver| {
                driver.cards[index].end(readings, fault, Instant::now());
            });
            thread::sleep(self.interval);
            (self.devices).update(self.place, |driver| {
                driver.cards[index].begin(Instant::now())
            });
        }
    }
}
