//! Adds events up into tables of series. Every source is aggregated here.

use std::borrow::{Borrow, Cow};
use std::{collections::BTreeMap, hash::Hash, time::SystemTime};

use indexmap::IndexMap;

use crate::costs::{Costs, StepGroup};
use crate::{
    Counter, DropReason, Event, Gauge, Histogram, Latency, LongestSteps, MAX_DURATION, Name, OpKey,
    OpTotals, SharedIndices, StepShape, TimedStep, Unsteadiness, full_kernel_name,
};

/// One series' value, with its start.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row<V> {
    /// When it started from zero.
    pub since: SystemTime,
    /// When it was last written.
    pub updated: SystemTime,
    /// What has been counted from then on.
    pub value: V,
}

/// Series of one kind, in the order that they appeared.
#[derive(Clone, Debug)]
pub struct Table<K, V>(IndexMap<K, Row<V>, foldhash::fast::RandomState>);

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<K: Hash + Eq, V> Table<K, V> {
    /// The value of one series.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key).map(|row| &row.value)
    }

    /// Every series with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.rows().map(|(key, row)| (key, &row.value))
    }

    /// Every series with its value and start.
    pub fn rows(&self) -> impl Iterator<Item = (&K, &Row<V>)> {
        self.0.iter()
    }

    /// The number of series.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn update(&mut self, key: &K, now: SystemTime, zero: impl FnOnce() -> V) -> &mut V
    where
        K: Clone,
    {
        let at = self.0.get_index_of(key).unwrap_or_else(|| {
            let row = Row {
                since: now,
                updated: now,
                value: zero(),
            };
            self.0.insert_full(key.clone(), row).0
        });
        let row = &mut self.0[at];
        row.updated = now;
        &mut row.value
    }

    fn into_events(self, event: fn(K, V) -> Event) -> impl Iterator<Item = Event> {
        self.0
            .into_iter()
            .map(move |(key, row)| event(key, row.value))
    }
}

/// Everything that one producer has measured.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Totals {
    /// Ops.
    pub ops: Table<OpKey, OpTotals>,
    /// Steps, stages, tokens and requests.
    pub latencies: Table<Latency, Histogram>,
    /// Counters.
    pub counters: Table<Counter, u64>,
    /// Gauges.
    pub gauges: Table<Gauge, f64>,
    /// The steps that came one by one, by their load. These are no series.
    pub costs: Costs,
    /// The longest of them.
    pub longest_steps: LongestSteps,
    /// How much they differ from one to the next.
    pub unsteadiness: Unsteadiness,
    /// Whether capture's duty has ever been below 1. Unlike the gauge, it outlasts the process.
    pub has_skipped_kernels: bool,
    last_step: Option<(StepShape, f64)>,
}

impl Totals {
    /// Adds `event`. A series that it creates starts at `now`.
    ///
    /// # Panics
    /// If the event holds a histogram in another layout than its key's.
    pub fn record(&mut self, event: impl Borrow<Event>, now: SystemTime) {
        self.add(event.borrow(), now);
    }

    fn add(&mut self, event: &Event, now: SystemTime) {
        match event {
            Event::Op(key, call) if call.duration <= MAX_DURATION => {
                self.ops
                    .update(key, now, OpTotals::default)
                    .record(call, now);
            }
            Event::Latency(key, timing) if timing.duration <= MAX_DURATION => {
                let histogram = self.latency(key, now);
                histogram.observe_from(timing.trace, timing.duration, timing.count, now);
            }
            Event::Op(..) | Event::Latency(..) => {
                self.record(
                    Event::Count(Counter::Dropped(DropReason::DurationTooLong), 1),
                    now,
                );
            }
            Event::Ops(key, totals) => self.ops.update(key, now, OpTotals::default).merge(totals),
            Event::Latencies(key, histogram) => self.latency(key, now).merge(histogram),
            Event::Count(key, more) => {
                let count = self.counters.update(key, now, u64::default);
                *count = count.saturating_add(*more);
            }
            Event::Level(key, level) => {
                *self.gauges.update(key, now, f64::default) = *level;
                self.has_skipped_kernels |= *key == Gauge::CaptureDuty && *level < 1.0;
            }
            Event::Step(step) if step.duration <= MAX_DURATION => {
                self.follow_steps(std::slice::from_ref(step));
                (self.costs).add(&StepGroup::of(&step.shape, step.duration.as_secs_f64()));
            }
            Event::Step(_) | Event::Request(_) => {}
        }
    }

    /// Adds the next steps to all but the costs, for a caller that adds them to those in runs.
    pub fn follow_steps(&mut self, steps: &[TimedStep]) {
        let mut last = (self.last_step.as_ref()).map(|(shape, seconds)| (shape, *seconds));
        let mut unsteadiness = self.unsteadiness;
        for step in steps {
            let next @ (shape, seconds) = (&step.shape, step.duration.as_secs_f64());
            self.longest_steps.offer(shape, seconds);
            if let Some(last) = last.replace(next) {
                unsteadiness.add(last, next);
            }
        }
        self.unsteadiness = unsteadiness;
        self.last_step = last.map(|(shape, seconds)| (*shape, seconds));
    }

    fn latency(&mut self, key: &Latency, now: SystemTime) -> &mut Histogram {
        (self.latencies).update(key, now, || Histogram::new(key.layout()))
    }

    /// Whether `event` needs no new series.
    pub fn has_series_of(&self, event: &Event) -> bool {
        match event {
            Event::Op(key, _) | Event::Ops(key, _) => self.ops.0.contains_key(key),
            Event::Latency(key, _) | Event::Latencies(key, _) => self.latencies.0.contains_key(key),
            Event::Count(key, _) => self.counters.0.contains_key(key),
            Event::Level(key, _) => self.gauges.0.contains_key(key),
            Event::Step(_) | Event::Request(_) => true,
        }
    }

    /// The number of label sets.
    pub fn len(&self) -> usize {
        self.ops.len() + self.latencies.len() + self.counters.len() + self.gauges.len()
    }

    /// Whether there is no series at all.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The whole name of each op whose label is short for it.
    pub fn full_names(&self) -> BTreeMap<&Name, &str> {
        let ops = self.ops.iter();
        BTreeMap::from_iter(ops.filter_map(|(key, op)| Some((&key.name, op.full_name.as_deref()?))))
    }

    /// Replaces those names.
    pub fn set_full_names(&mut self, names: &BTreeMap<&Name, &str>) {
        for (key, row) in &mut self.ops.0 {
            let symbol = names.get(&key.name);
            row.value.full_name = symbol.and_then(|symbol| full_kernel_name(symbol, &key.name));
        }
    }

    /// The same series in the same order, where GPUs that share an index go by their UUIDs.
    pub fn with_gpus_apart(&self) -> Cow<'_, Self> {
        let Some(shared) = SharedIndices::among(self.ops.iter().map(|(key, _)| &key.device)) else {
            return Cow::Borrowed(self);
        };
        let mut apart = Self {
            has_skipped_kernels: self.has_skipped_kernels,
            ..Self::default()
        };
        for mut event in self.clone().into_events() {
            (event.device_mut().into_iter()).for_each(|device| shared.rename(device));
            apart.record(event, SystemTime::UNIX_EPOCH);
        }
        Cow::Owned(apart)
    }

    /// One event for each series. Recording them adds these series to other totals.
    pub fn into_events(self) -> impl Iterator<Item = Event> {
        (self.latencies.into_events(Event::Latencies))
            .chain(self.counters.into_events(Event::Count))
            .chain(self.gauges.into_events(Event::Level))
            .chain(self.ops.into_events(Event::Ops))
    }
}
