//! Each service's totals, kept within the limits on series and forgotten when it goes silent.

mod room;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};
use std::{borrow::Borrow, iter, mem, sync::Arc};

use inferometer_model::{
    Counter, Device, Event, Gauge, HostCpu, Identity, Name, Reading, Service, Table, Totals,
    catalogue,
};

pub(crate) use room::Limits;
use room::Usage;

/// How often recording looks for silent services, so that they go even if nothing scrapes.
const SWEEP: Duration = Duration::from_secs(1);

pub(super) struct Services {
    limits: Limits,
    held: BTreeMap<Identity, Held>,
    /// The label sets of all services.
    series: usize,
    overflowed: u64,
    since: SystemTime,
    swept: SystemTime,
}

struct Held {
    service: Service,
    heard: SystemTime,
    overflow_series: usize,
    /// The gauges that were cleared last. They keep their room, however full the store is by now.
    cleared: Table<Gauge, f64>,
}

impl Held {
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
            held: BTreeMap::new(),
            series: 0,
            overflowed: 0,
            since: SystemTime::now(),
            swept: SystemTime::UNIX_EPOCH,
        }
    }

    pub(super) fn record(
        &mut self,
        identity: &Identity,
        events: impl IntoIterator<Item: Borrow<Event>>,
        now: SystemTime,
    ) {
        if !now
            .duration_since(self.swept)
            .is_ok_and(|since| since < SWEEP)
        {
            self.expire(now);
        }
        // Any process has CPU time, so that alone makes no service.
        let mut events = events.into_iter().peekable();
        let next_cpu = || events.next_if(|event| is_host_cpu(event.borrow()));
        let cpu = Vec::from_iter(iter::from_fn(next_cpu));
        let has_work = events.peek().is_some();
        if !has_work && !self.held.contains_key(identity) {
            return;
        }
        // The CPU's own counters come from beside a program, and do not show that it still records.
        let is_alive =
            has_work || cpu.is_empty() || !cpu.iter().map(Borrow::borrow).all(is_cpu_event);
        let has_events = has_work || !cpu.is_empty();
        let mut events = cpu.into_iter().chain(events);

        let heard = if is_alive {
            now
        } else {
            SystemTime::UNIX_EPOCH
        };
        let (key, mut held) = self.take(identity, heard);
        let is_folded = key != *identity;
        if has_events && self.limits.is_roomy(self.series) {
            let added = self.add_while_roomy(&mut held, &mut events, now);
            self.overflowed += if is_folded { added } else { 0 };
        }
        let mut siblings = None;
        let mut homeless = Vec::new();
        for event in events {
            let event = event.borrow();
            let totals = &held.service.totals;
            let is_admitted = held.has_room_for(event) || {
                let siblings = *siblings.get_or_insert_with(|| self.usage_of(&key));
                self.limits
                    .admits(event, self.series, siblings + Usage::of(totals))
            };
            self.overflowed += u64::from(is_folded || !is_admitted);
            if is_admitted {
                self.add(&mut held, event, now);
                continue;
            }
            let mut event = event.clone();
            if self.fold(&mut event, &mut held) {
                self.add(&mut held, &event, now);
            } else if !matches!(event, Event::Level(..)) {
                homeless.push(event);
            }
        }
        self.put_back(key, held);

        // Folded entirely, these events have a few hundred label sets at most.
        if !homeless.is_empty() {
            let (key, mut held) = self.take_or_new(overflow_identity(), now);
            homeless
                .iter()
                .for_each(|event| self.add(&mut held, event, now));
            self.put_back(key, held);
        }
    }

    /// Adds events until they end or room gets scarce, and says how many.
    fn add_while_roomy(
        &mut self,
        held: &mut Held,
        events: &mut impl Iterator<Item: Borrow<Event>>,
        now: SystemTime,
    ) -> u64 {
        let totals = Arc::make_mut(&mut held.service.totals);
        let (elsewhere, mut added) = (self.series - totals.len(), 0);
        while self.limits.is_roomy(self.series)
            && let Some(event) = events.next()
        {
            totals.record(event, now);
            self.series = elsewhere + totals.len();
            added += 1;
        }
        added
    }

    /// Gives up as few of `event`'s labels as will make it fit `held`, and says whether it does.
    fn fold(&self, event: &mut Event, held: &mut Held) -> bool {
        // Levels do not add up.
        if matches!(event, Event::Level(..)) {
            return false;
        }
        let has_share = held.overflow_series < room::OVERFLOW_SHARE;
        let mut fits = |event: &Event, has_share: bool| {
            let exists = held.service.totals.has_series_of(event);
            let is_new = !exists && has_share && self.limits.admits_overflow(self.series);
            held.overflow_series += usize::from(is_new);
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

    fn add(&mut self, held: &mut Held, event: &Event, now: SystemTime) {
        let totals = Arc::make_mut(&mut held.service.totals);
        let before = totals.len();
        totals.record(event, now);
        self.series += totals.len() - before;
    }

    /// Takes out the service that `identity` counts towards: its own if there is room, else one
    /// that keeps only its service name, else the one for all the rest.
    fn take(&mut self, identity: &Identity, now: SystemTime) -> (Identity, Held) {
        let key = if self.held.contains_key(identity)
            || self
                .limits
                .admits_identity(self.held.len(), self.siblings(identity).count())
        {
            identity.clone()
        } else {
            let others = identity.iter().filter(|(key, _)| *key != Identity::SERVICE);
            let folded = others.fold(identity.clone(), |so_far, (key, _)| {
                so_far.with(key, Name::OVERFLOW)
            });
            let fits = self.held.contains_key(&folded)
                || self.limits.admits_folded_identity(self.held.len());
            if fits { folded } else { overflow_identity() }
        };
        self.take_or_new(key, now)
    }

    fn take_or_new(&mut self, key: Identity, now: SystemTime) -> (Identity, Held) {
        let mut held = self.held.remove(&key).unwrap_or_else(|| Held {
            service: Service::new(key.clone(), now, Totals::default()),
            heard: now,
            overflow_series: 0,
            cleared: Table::default(),
        });
        held.heard = held.heard.max(now);
        (key, held)
    }

    fn put_back(&mut self, key: Identity, held: Held) {
        if !held.service.totals.is_empty() {
            self.held.insert(key, held);
        }
    }

    /// The pods, versions and models of one service.
    fn siblings(&self, identity: &Identity) -> impl Iterator<Item = &Service> {
        let name = identity.get(Identity::SERVICE);
        let services = self.held.values().map(|held| &held.service);
        services.filter(move |service| service.identity.get(Identity::SERVICE) == name)
    }

    fn usage_of(&self, identity: &Identity) -> Usage {
        let each = self
            .siblings(identity)
            .map(|service| Usage::of(&service.totals));
        each.fold(Usage::default(), |sum, usage| sum + usage)
    }

    pub(super) fn expire(&mut self, now: SystemTime) {
        self.swept = now;
        if let Some(ttl) = self.limits.ttl {
            self.held.retain(|_, held| {
                let is_silent = now
                    .duration_since(held.heard)
                    .is_ok_and(|silence| silence > ttl);
                self.series -= if is_silent {
                    held.service.totals.len()
                } else {
                    0
                };
                !is_silent
            });
        }
    }

    pub(super) fn clear_gauges(&mut self) {
        for held in self.held.values_mut() {
            let totals = &mut held.service.totals;
            held.cleared = if totals.gauges.is_empty() {
                Table::default()
            } else {
                mem::take(&mut Arc::make_mut(totals).gauges)
            };
            self.series -= held.cleared.len();
        }
    }

    pub(super) fn all(&self) -> Vec<Service> {
        self.held
            .values()
            .map(|held| held.service.clone())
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
