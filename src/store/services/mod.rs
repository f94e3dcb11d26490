//! Each service's totals, kept within the limits on series and forgotten when it goes silent.

mod limits;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, btree_map};
use std::time::{Duration, SystemTime};
use std::{borrow::Borrow, iter, mem, sync::Arc};

use inferometer_model::{
    Counter, Device, Event, Gauge, HostCpu, Identity, Name, Reading, Service, Table, Totals,
    catalogue,
};

use super::waiting::{Timed, Waiting};
pub(crate) use limits::Limits;
use limits::Usage;

/// How often recording looks for silent services, so that they go even if nothing scrapes.
const SWEEP: Duration = Duration::from_secs(1);

pub(super) struct Services {
    limits: Limits,
    entries: BTreeMap<Identity, Entry>,
    /// The sums over the entries of each service's pods, versions and models, by its name.
    siblings: BTreeMap<Option<Name>, Siblings>,
    /// Whether an entry must have been pushed before it expires.
    pub(super) awaits_push: bool,
    /// The label sets of all services.
    series: usize,
    overflowed: u64,
    since: SystemTime,
    swept: SystemTime,
    /// Gathers each batch's steps, and is kept for its room.
    timed: Timed,
}

#[derive(Clone, Copy, Default)]
struct Siblings {
    identities: usize,
    usage: Usage,
}

struct Entry {
    service: Service,
    /// Whether a push has had everything that it counted.
    is_pushed: bool,
    overflow_series: usize,
    /// The gauges that were cleared last. They are admitted again even if the store is full.
    cleared: Table<Gauge, f64>,
    waiting: Waiting,
}

impl Entry {
    fn settle(&mut self) -> Waiting {
        self.waiting.settle(&mut self.service.totals)
    }

    fn has_room_for(&self, event: &Event) -> bool {
        self.service.totals.has_series_of(event)
            || matches!(event, Event::Level(gauge, _) if self.cleared.get(gauge).is_some())
    }
}

impl Default for Services {
    fn default() -> Self {
        Self::new(Limits::default())
    }
}

impl Services {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            entries: BTreeMap::new(),
            siblings: BTreeMap::new(),
            awaits_push: false,
            series: 0,
            overflowed: 0,
            since: SystemTime::now(),
            swept: SystemTime::UNIX_EPOCH,
            timed: Timed::default(),
        }
    }

    /// Returns the single steps and requests that are due for the judge of `identity`. They are kept
    /// only if it has series of its own: past the limit on services, those of several would be mixed.
    pub(super) fn record(
        &mut self,
        identity: &Identity,
        events: impl IntoIterator<Item: Borrow<Event>>,
        now: SystemTime,
    ) -> Option<Waiting> {
        if !now
            .duration_since(self.swept)
            .is_ok_and(|since| since < SWEEP)
        {
            self.expire(now);
        }
        let mut timed = mem::take(&mut self.timed);
        let events = events
            .into_iter()
            .filter(|event| !timed.take(event.borrow()));
        // Every process uses CPU time, so that alone does not create a service.
        let mut events = events.peekable();
        let next_cpu = || events.next_if(|event| is_host_cpu(event.borrow()));
        let cpu = Vec::from_iter(iter::from_fn(next_cpu));
        let has_work = events.peek().is_some();
        if !has_work && !self.entries.contains_key(identity) {
            return None;
        }
        // Hardware counters come from a separate process, and do not show that a recorder lives.
        let is_alive =
            has_work || cpu.is_empty() || !cpu.iter().map(Borrow::borrow).all(is_cpu_event);
        let has_events = has_work || !cpu.is_empty();
        let mut events = cpu.into_iter().chain(events);

        let last_seen = if is_alive {
            now
        } else {
            SystemTime::UNIX_EPOCH
        };
        let (key, mut entry) = self.take(identity, last_seen);
        let is_folded = key != *identity;
        if has_events && self.limits.admits_all(self.series) {
            let added = self.add_while_open(&mut entry, &mut events, now);
            self.overflowed += if is_folded { added } else { 0 };
        }
        let siblings = self.siblings_of(&key).usage;
        let mut unplaced = Vec::new();
        for event in events {
            let event = event.borrow();
            let totals = &entry.service.totals;
            let is_admitted = entry.has_room_for(event)
                || self
                    .limits
                    .admits(event, self.series, siblings + Usage::of(totals));
            self.overflowed += u64::from(is_folded || !is_admitted);
            if is_admitted {
                self.add(&mut entry, event, now);
                continue;
            }
            let mut event = event.clone();
            if self.fold(&mut event, &mut entry) {
                self.add(&mut entry, &event, now);
            } else if !matches!(event, Event::Level(..)) {
                unplaced.push(event);
            }
        }
        let is_its_own = !is_folded && !entry.service.totals.is_empty();
        let is_due = is_its_own && entry.waiting.put(&timed, &mut entry.service.totals);
        let due = is_due.then(|| entry.settle());
        self.timed = timed.emptied();
        self.put_back(key, entry);

        // With all their names folded, these events have a few hundred label sets at most.
        if !unplaced.is_empty() {
            let (key, mut entry) = self.take_or_new(overflow_identity(), now);
            unplaced
                .iter()
                .for_each(|event| self.add(&mut entry, event, now));
            self.put_back(key, entry);
        }
        due
    }

    /// Adds events until they end or the open share is full, and returns their number.
    fn add_while_open(
        &mut self,
        entry: &mut Entry,
        events: &mut impl Iterator<Item: Borrow<Event>>,
        now: SystemTime,
    ) -> u64 {
        let totals = Arc::make_mut(&mut entry.service.totals);
        let (elsewhere, mut added) = (self.series - totals.len(), 0);
        while self.limits.admits_all(self.series)
            && let Some(event) = events.next()
        {
            added += 1;
            totals.record(event, now);
            self.series = elsewhere + totals.len();
        }
        added
    }

    /// Folds as few of `event`'s labels as needed to fit it into `entry`. Returns whether it fits.
    fn fold(&self, event: &mut Event, entry: &mut Entry) -> bool {
        // Gauges cannot be summed into an overflow series.
        if matches!(event, Event::Level(..)) {
            return false;
        }
        let has_share = entry.overflow_series < limits::OVERFLOW_SHARE;
        let mut fits = |event: &Event, has_share: bool| {
            let exists = entry.service.totals.has_series_of(event);
            let is_new = !exists && has_share && self.limits.admits_overflow(self.series);
            entry.overflow_series += usize::from(is_new);
            exists || is_new
        };
        event.fold_into_overflow();
        fits(event, has_share) || {
            event
                .device_mut()
                .into_iter()
                .for_each(|device| *device = Device::default());
            fits(event, true)
        }
    }

    fn add(&mut self, entry: &mut Entry, event: &Event, now: SystemTime) {
        let totals = Arc::make_mut(&mut entry.service.totals);
        let before = totals.len();
        totals.record(event, now);
        self.series += totals.len() - before;
    }

    /// Removes and returns the entry that `identity` is counted in: its own if there is room, else
    /// one with only its service name, else the overflow entry.
    fn take(&mut self, identity: &Identity, now: SystemTime) -> (Identity, Entry) {
        let key = if self.entries.contains_key(identity)
            || self
                .limits
                .admits_identity(self.entries.len(), self.siblings_of(identity).identities)
        {
            identity.clone()
        } else {
            let others = identity.iter().filter(|(key, _)| *key != Identity::SERVICE);
            let folded = others.fold(identity.clone(), |so_far, (key, _)| {
                so_far.with(key, Name::OVERFLOW)
            });
            let fits = self.entries.contains_key(&folded)
                || self.limits.admits_folded_identity(self.entries.len());
            if fits { folded } else { overflow_identity() }
        };
        self.take_or_new(key, now)
    }

    fn take_or_new(&mut self, key: Identity, now: SystemTime) -> (Identity, Entry) {
        let mut entry = self.remove(&key).unwrap_or_else(|| Entry {
            service: Service::new(key.clone(), now, Totals::default()),
            is_pushed: false,
            overflow_series: 0,
            cleared: Table::default(),
            waiting: Waiting::default(),
        });
        entry.service.last_seen = entry.service.last_seen.max(now);
        entry.is_pushed = false;
        (key, entry)
    }

    fn remove(&mut self, key: &Identity) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        if let btree_map::Entry::Occupied(mut siblings) = self.siblings.entry(name_of(key)) {
            let sums = siblings.get_mut();
            sums.identities -= 1;
            sums.usage = sums.usage - Usage::of(&entry.service.totals);
            if sums.identities == 0 {
                siblings.remove();
            }
        }
        Some(entry)
    }

    fn put_back(&mut self, key: Identity, entry: Entry) {
        if !entry.service.totals.is_empty() {
            let sums = self.siblings.entry(name_of(&key)).or_default();
            sums.identities += 1;
            sums.usage = sums.usage + Usage::of(&entry.service.totals);
            self.entries.insert(key, entry);
        }
    }

    fn siblings_of(&self, identity: &Identity) -> Siblings {
        self.siblings
            .get(&name_of(identity))
            .copied()
            .unwrap_or_default()
    }

    pub(super) fn expire(&mut self, now: SystemTime) {
        self.swept = now;
        let Some(ttl) = self.limits.ttl else { return };
        let expired = self.entries.iter().filter(|(_, entry)| {
            let is_silent =
                (now.duration_since(entry.service.last_seen)).is_ok_and(|silence| silence > ttl);
            is_silent && (entry.is_pushed || !self.awaits_push)
        });
        for key in Vec::from_iter(expired.map(|(key, _)| key.clone())) {
            self.series -= self
                .remove(&key)
                .map_or(0, |entry| entry.service.totals.len());
        }
    }

    /// Totals are copied when they are written, so those that `pushed` still shares are unchanged.
    pub(super) fn mark_pushed(&mut self, pushed: &[Service]) {
        for service in pushed {
            if let Some(entry) = self.entries.get_mut(&service.identity) {
                entry.is_pushed |= Arc::ptr_eq(&entry.service.totals, &service.totals);
            }
        }
    }

    pub(super) fn clear_gauges(&mut self) {
        for (key, entry) in &mut self.entries {
            let totals = &mut entry.service.totals;
            entry.cleared = Table::default();
            if let Some(sums) = (!totals.gauges.is_empty())
                .then(|| self.siblings.get_mut(&name_of(key)))
                .flatten()
            {
                sums.usage = sums.usage - Usage::of(totals);
                entry.cleared = mem::take(&mut Arc::make_mut(totals).gauges);
                sums.usage = sums.usage + Usage::of(totals);
                self.series -= entry.cleared.len();
            }
        }
    }

    pub(super) fn contains(&self, identity: &Identity) -> bool {
        self.entries.contains_key(identity)
    }

    /// Brings every service's totals up to date, and returns what waited in the order of [`Self::all`].
    pub(super) fn settle(&mut self) -> Vec<Waiting> {
        self.entries.values_mut().map(Entry::settle).collect()
    }

    pub(super) fn all(&self) -> Vec<Service> {
        self.entries
            .values()
            .map(|entry| entry.service.clone())
            .collect()
    }

    pub(super) fn health(&self) -> [Reading; 3] {
        [
            (&catalogue::EXPORTER_SERIES, self.series as f64),
            (
                &catalogue::EXPORTER_SERIES_LIMIT,
                self.limits.max_series as f64,
            ),
            (&catalogue::EXPORTER_OVERFLOWED, self.overflowed as f64),
        ]
        .map(|(metric, value)| Reading::new(metric, self.since, value))
    }
}

fn name_of(identity: &Identity) -> Option<Name> {
    identity.service().cloned()
}

fn is_host_cpu(event: &Event) -> bool {
    matches!(event, Event::Count(Counter::HostCpu(_), _))
}

fn is_cpu_event(event: &Event) -> bool {
    matches!(
        event,
        Event::Count(
            Counter::HostCpu(HostCpu::Events(..) | HostCpu::Missed(_)),
            _
        )
    )
}

fn overflow_identity() -> Identity {
    Identity::default().with_service(Name::OVERFLOW)
}
