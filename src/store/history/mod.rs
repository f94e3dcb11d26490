//! What each service did in the last day, within one bound of memory for all of them.

mod slice;
mod sums;
#[cfg(test)]
mod tests;
mod timeline;

use std::time::SystemTime;

use foldhash::{HashMap, HashSet};
use inferometer_analysis::judge::Judged;
use inferometer_model::{Identity, Service, Snapshot};

use super::judging::unix_seconds;
pub(crate) use slice::{Flow, Level, Slice};
pub(crate) use timeline::{Span, Timeline};

const MAX_BYTES: usize = 16 << 20;
const MAX_SERVICES: usize = 100;

pub(crate) struct History {
    timelines: HashMap<Identity, Timeline>,
    max_services: usize,
}

impl Default for History {
    fn default() -> Self {
        Self::with_room_for(MAX_SERVICES)
    }
}

impl History {
    pub(crate) fn with_room_for(max_services: usize) -> Self {
        Self {
            timelines: HashMap::default(),
            max_services,
        }
    }

    /// Ends a slice of each service. `judged` is in the order of the snapshot's services.
    pub(super) fn tick(&mut self, snapshot: &Snapshot, judged: Vec<Option<Judged>>) {
        let now = unix_seconds(snapshot.taken);
        let mut gone = self.gone(snapshot);
        for (service, judged) in snapshot.services.iter().zip(judged) {
            let has_room = self.timelines.contains_key(&service.identity)
                || self.timelines.len() < self.max_services
                || (gone.pop()).is_some_and(|oldest| self.timelines.remove(&oldest).is_some());
            if has_room {
                self.timeline(service).add_slice(service, now, judged);
            }
        }
        self.timelines.retain(|_, timeline| timeline.age(now));
        self.fit_in(MAX_BYTES);
    }

    /// Brings a service's timeline up to `now`. One that someone asks for always gets room, at the
    /// cost of the one that has been idle longest.
    pub(crate) fn follow(&mut self, service: &Service, now: SystemTime) {
        let is_full = self.timelines.len() >= self.max_services;
        if is_full && !self.timelines.contains_key(&service.identity) {
            let idlest = self
                .iter()
                .min_by(|a, b| a.1.last_work().total_cmp(&b.1.last_work()));
            let idlest = idlest.map(|(identity, _)| identity.clone());
            idlest.and_then(|identity| self.timelines.remove(&identity));
        }
        self.timeline(service)
            .set_open_slice(service, unix_seconds(now));
    }

    pub(crate) fn get(&self, identity: &Identity) -> Option<&Timeline> {
        self.timelines.get(identity)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Identity, &Timeline)> {
        self.timelines.iter()
    }

    fn timeline(&mut self, service: &Service) -> &mut Timeline {
        self.timelines.entry(service.identity.clone()).or_default()
    }

    /// The services that have expired, with the one that worked last first.
    fn gone(&self, snapshot: &Snapshot) -> Vec<Identity> {
        let identities = snapshot.services.iter().map(|service| &service.identity);
        let present = HashSet::from_iter(identities.filter(|of| self.timelines.contains_key(of)));
        let mut gone = Vec::from_iter(self.iter().filter(|(of, _)| !present.contains(of)));
        gone.sort_by(|a, b| b.1.last_work().total_cmp(&a.1.last_work()));
        gone.into_iter().map(|(of, _)| of.clone()).collect()
    }

    fn bytes(&self) -> usize {
        self.timelines.values().map(Timeline::bytes).sum()
    }

    /// The largest timeline gives up detail first, so that one service cannot crowd out the others.
    fn fit_in(&mut self, max_bytes: usize) {
        while self.bytes() > max_bytes
            && let Some((identity, largest)) =
                (self.timelines.iter_mut()).max_by_key(|(_, timeline)| timeline.bytes())
        {
            if !largest.coarsen() {
                let identity = identity.clone();
                self.timelines.remove(&identity);
            }
        }
    }
}
