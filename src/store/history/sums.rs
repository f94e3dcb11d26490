//! A service's totals as a sparse list of numbers, which is small and can be added and subtracted.

use std::time::{Duration, UNIX_EPOCH};

use indexmap::IndexSet;
use inferometer_model::{
    Counter, Event, Histogram, Latency, Name, OpKey, OpTotals, Route, Totals, Transfers,
};

/// Past this many series in one service, new ops are kept under the overflow name.
const MAX_SERIES: usize = 20_000;

/// The parts of a series. A histogram has its cells, and then its time.
const COUNT: u16 = 0;
const BYTES: u16 = 1;
const SECONDS: u16 = u16::MAX;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Series {
    Calls(OpKey),
    SelfTime(OpKey),
    Transfers(OpKey, Route),
    Latency(Latency),
    Counter(Counter),
}

/// One number of one series.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Slot {
    series: u32,
    part: u16,
}

/// Numbers that are not zero, sorted by slot.
pub(super) type Sums<T> = Box<[(Slot, T)]>;

/// Adds up the numbers that share a slot.
pub(super) fn add_up(numbers: impl Iterator<Item = (Slot, f64)>) -> Sums<f64> {
    let mut sums = foldhash::HashMap::<Slot, f64>::default();
    numbers.for_each(|(slot, number)| *sums.entry(slot).or_default() += number);
    let mut sums = Vec::from_iter(sums.into_iter().filter(|&(_, sum)| sum > 0.0));
    sums.sort_unstable_by_key(|&(slot, _)| slot);
    sums.into()
}

/// Numbers every series that a service has had. The numbers outlast its restarts.
#[derive(Default)]
pub(super) struct SeriesTable {
    series: IndexSet<Series, foldhash::fast::RandomState>,
    name_bytes: usize,
}

impl SeriesTable {
    /// The numbers of `totals` that tell what work was done.
    pub(super) fn read(&mut self, totals: &Totals) -> Sums<f64> {
        let mut numbers = Vec::new();
        for (key, op) in totals.ops.iter() {
            let mut key = key.clone();
            if self.series.len() >= MAX_SERIES && !self.series.contains(&Series::Calls(key.clone()))
            {
                key.name = Name::overflow();
            }
            let calls = self.slots(Series::Calls(key.clone()));
            numbers.push((calls(COUNT), op.durations.count() as f64));
            numbers.push((calls(SECONDS), op.durations.sum_seconds()));
            if let Some(time) = op.self_time {
                let own = self.slots(Series::SelfTime(key.clone()));
                numbers.push((own(SECONDS), time.as_secs_f64()));
            }
            for (route, copies) in op.transfers() {
                let of = self.slots(Series::Transfers(key.clone(), *route));
                numbers.push((of(BYTES), copies.bytes as f64));
                numbers.push((of(SECONDS), copies.time.as_secs_f64()));
            }
        }
        for (key, histogram) in totals.latencies.iter() {
            if !matches!(key, Latency::Length(_)) {
                let of = self.slots(Series::Latency(key.clone()));
                let cells = histogram.cells();
                numbers.extend(cells.map(|(cell, count)| (of(cell as u16), count as f64)));
                numbers.push((of(SECONDS), histogram.sum_seconds()));
            }
        }
        for (key, &count) in totals.counters.iter() {
            use Counter::{Allocated, Dropped, Freed, HostCpu};
            if !matches!(key, HostCpu(_) | Dropped(_) | Allocated(..) | Freed(..)) {
                let of = self.slots(Series::Counter(key.clone()));
                numbers.push((of(COUNT), count as f64));
            }
        }
        add_up(numbers.into_iter())
    }

    fn slots(&mut self, series: Series) -> impl Fn(u16) -> Slot + use<> {
        let name_bytes = match &series {
            Series::Calls(key) => key.name.len(),
            _ => 0,
        };
        let (at, is_new) = self.series.insert_full(series);
        self.name_bytes += if is_new { name_bytes } else { 0 };
        move |part| Slot {
            series: at as u32,
            part,
        }
    }

    /// Every series at zero. A counter that did not rise says something else than one that is absent.
    pub(super) fn zeros(&self) -> Totals {
        let mut totals = Totals::default();
        (self.series.iter()).for_each(|series| totals.record(event(series, &[]), UNIX_EPOCH));
        totals
    }

    /// Adds those of `sums` that `is_wanted` to `totals`. Ops get their mean, and no distribution.
    pub(super) fn write<T: Copy + Into<f64>>(
        &self,
        sums: &[(Slot, T)],
        is_wanted: impl Fn(&Series) -> bool,
        totals: &mut Totals,
    ) {
        for numbers in sums.chunk_by(|a, b| a.0.series == b.0.series) {
            let series = &self.series[numbers[0].0.series as usize];
            if is_wanted(series) {
                let parts = numbers.iter().map(|&(slot, sum)| (slot.part, sum.into()));
                totals.record(event(series, &Vec::from_iter(parts)), UNIX_EPOCH);
            }
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.series.capacity() * (size_of::<Series>() + 3 * size_of::<usize>()) + self.name_bytes
    }
}

fn event(series: &Series, parts: &[(u16, f64)]) -> Event {
    let part = |wanted| (parts.iter().find(|(part, _)| *part == wanted)).map_or(0.0, |of| of.1);
    let count = |wanted| part(wanted).round() as u64;
    let time = Duration::try_from_secs_f64(part(SECONDS)).unwrap_or(Duration::MAX);
    let mut op = OpTotals::default();
    let key = match series {
        Series::Counter(key) => return Event::Count(key.clone(), count(COUNT)),
        Series::Latency(key) => {
            let cells = parts.iter().filter(|(part, _)| *part != SECONDS);
            let cells = cells.map(|&(cell, count)| (cell.into(), count.round() as u64));
            let histogram = Histogram::from_cells(key.layout(), cells, time.as_nanos(), (0, 0));
            return Event::Latencies(key.clone(), histogram.expect("its cells are of this grid"));
        }
        Series::Calls(key) => {
            op.durations.observe(time, count(COUNT));
            key
        }
        Series::SelfTime(key) => {
            op.self_time = Some(time);
            key
        }
        Series::Transfers(key, route) => {
            op.add_transfers(*route, &Transfers::one(count(BYTES), time));
            key
        }
    };
    Event::Ops(key.clone(), op)
}
