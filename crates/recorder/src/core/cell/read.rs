//! The collector's side of a cell: what has changed since it last looked, as events.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use inferometer_model::{
    Counter, Event, Histogram, Launch, Layout, OpKey, OpTotals, Route, Transfers,
};

use super::{Cell, LAUNCH_WORDS, SUMS, Sum, UNKNOWN};
use crate::core::registry::Series;

/// The writer never waits, so one in a tight loop can outrun every attempt. The last one then
/// stands: its counts may be a few events ahead of its sums, and the next read makes that up.
const ATTEMPTS: usize = 8;

/// A copy of a cell.
#[derive(Default)]
pub(super) struct State {
    counts: Vec<(usize, u64)>,
    sums: [u64; SUMS],
    extremes: (u64, u64),
    peak_rate: f64,
    launch: [u32; LAUNCH_WORDS],
}

impl Cell {
    fn sums(&self) -> [u64; SUMS] {
        self.sums.each_ref().map(|sum| sum.load(Acquire))
    }

    fn copy(&self) -> State {
        let sums = self.sums();
        let counts = (self.counts.iter().map(|count| count.load(Acquire))).enumerate();
        State {
            counts: counts.filter(|&(_, count)| count > 0).collect(),
            sums,
            extremes: (self.min.load(Relaxed), self.max.load(Relaxed)),
            peak_rate: f64::from_bits(self.peak_rate.load(Relaxed)),
            launch: self.launch.each_ref().map(|word| word.load(Relaxed)),
        }
    }

    fn steady_copy(&self) -> State {
        let is_steady = |state: &State| state.sums == self.sums();
        (1..ATTEMPTS)
            .map(|_| self.copy())
            .find(is_steady)
            .unwrap_or_else(|| self.copy())
    }

    /// Appends what was recorded since the last call.
    pub(crate) fn drain_into(&self, events: &mut Vec<Event>) {
        let mut seen = crate::os::lock(&self.seen);
        if seen.sums == self.sums() {
            return;
        }
        let now = self.steady_copy();
        let delta = Delta {
            now: &now,
            before: &seen,
        };
        let amount = (delta.sum(Sum::Amounts) > 0).then_some(0);
        let amount = delta.measured(Sum::Amount).or(amount);
        match &self.entry.series {
            Series::Op(key, route) => {
                let mut key = key.clone();
                key.phase = self.phase;
                delta.op_events(key, *route, amount, events);
            }
            series => {
                let (latency, counter) = series.keys(self.phase);
                if let Some((key, rise)) = counter.zip(amount) {
                    events.push(Event::Count(key, rise));
                }
                events.extend(latency.map(|key| {
                    let histogram = delta.histogram(key.layout());
                    Event::Latencies(key, histogram)
                }));
            }
        }
        *seen = now;
    }
}

struct Delta<'a> {
    now: &'a State,
    before: &'a State,
}

impl Delta<'_> {
    fn sum(&self, sum: Sum) -> u64 {
        self.now.sums[sum as usize].wrapping_sub(self.before.sums[sum as usize])
    }

    fn measured(&self, sum: Sum) -> Option<u64> {
        Some(self.sum(sum)).filter(|&rise| rise > 0)
    }

    fn histogram(&self, layout: Layout) -> Histogram {
        let mut before = self.before.counts.iter().peekable();
        let counts = self.now.counts.iter().map(|&(cell, count)| {
            let earlier = before.next_if(|&&(other, _)| other == cell);
            (cell, count - earlier.map_or(0, |&(_, count)| count))
        });
        let nanos = |state: &State| {
            u128::from(state.sums[Sum::NanosCarry as usize]) << u64::BITS
                | u128::from(state.sums[Sum::Nanos as usize])
        };
        let sum = nanos(self.now).checked_sub(nanos(self.before));
        let sum = sum.unwrap_or(self.sum(Sum::Nanos).into());
        Histogram::from_cells(layout, counts, sum, self.now.extremes)
            .expect("a cell has the counts of its own grid")
    }

    fn op_events(&self, key: OpKey, route: Route, bytes: Option<u64>, events: &mut Vec<Event>) {
        let allocated = self.measured(Sum::Allocated);
        let freed = self.measured(Sum::Freed);
        let (name, device) = (&key.name, &key.device);
        events.extend(
            allocated.map(|n| Event::Count(Counter::Allocated(name.clone(), device.clone()), n)),
        );
        events.extend(freed.map(|n| Event::Count(Counter::Freed(name.clone(), device.clone()), n)));

        let mut op = OpTotals::default();
        op.durations = self.histogram(Layout::Op);
        op.errors = self.measured(Sum::Errors);
        op.launch = self.now.launch();
        op.self_time = (self
            .measured(Sum::SelfNanos)
            .or(self.measured(Sum::SelfTimed).and(Some(0))))
        .map(Duration::from_nanos);
        if bytes.is_some() || self.sum(Sum::AmountNanos) > 0 {
            let transfers = Transfers {
                count: self.sum(Sum::Amounts),
                bytes: bytes.unwrap_or_default(),
                time: Duration::from_nanos(self.sum(Sum::AmountNanos)),
                peak_rate: self.now.peak_rate * 1e9,
            };
            op.add_transfers(route, &transfers);
        }
        // An op that only allocates has no durations to show.
        if op != OpTotals::default() {
            op.errors.get_or_insert(0);
            events.push(Event::Ops(key, op));
        }
    }
}

impl State {
    fn launch(&self) -> Option<Launch> {
        let [gx, gy, gz, bx, by, bz, shared, registers, launched] = self.launch;
        let mut launch = Launch::new([gx, gy, gz], [bx, by, bz]);
        launch.shared_memory_bytes = Some(shared).filter(|&n| n != UNKNOWN);
        launch.registers = Some(registers).filter(|&n| n != UNKNOWN);
        (launched != 0).then_some(launch)
    }
}
