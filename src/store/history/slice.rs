//! What one service did in one stretch of time. Two neighbouring slices add up to a longer one.

use inferometer_analysis::{judge::Judged, transfers};
use inferometer_model::window::Window;
use inferometer_model::{Counter, EventType, Gauge, Latency, SchedulerCount, TokenType, Totals};

use super::sums::{Slot, Sums, add_up};
use crate::store::judging::unix_seconds;

/// Something that is shown as a rate.
#[derive(Clone, Copy)]
pub(crate) enum Flow {
    OutputTokens,
    InputTokens,
    Requests,
    Preemptions,
    H2dBytes,
    D2hBytes,
}

impl Flow {
    pub(super) const ALL: [Self; 6] = [
        Self::OutputTokens,
        Self::InputTokens,
        Self::Requests,
        Self::Preemptions,
        Self::H2dBytes,
        Self::D2hBytes,
    ];

    pub(super) fn amount(self, window: &Window) -> f64 {
        let amount = match self {
            Self::OutputTokens => window.requests.output_tokens,
            Self::InputTokens => window.requests.input_tokens,
            Self::Requests => window.requests.duration.map(|requests| requests.count),
            Self::Preemptions => window.scheduler.get(&SchedulerCount::Preemptions).copied(),
            Self::H2dBytes => Some(transfers::bytes(window, EventType::H2d)),
            Self::D2hBytes => Some(transfers::bytes(window, EventType::D2h)),
        };
        amount.unwrap_or_default()
    }

    /// When the last batch with any of it arrived, unless the service does not measure it.
    pub(super) fn last_arrival(self, totals: &Totals) -> Option<f64> {
        let counter = |wanted: Counter| {
            let mut rows = totals.counters.rows();
            rows.find_map(|(key, row)| (*key == wanted).then_some(row.updated))
        };
        let copies = |direction: EventType| {
            let ops = totals
                .ops
                .rows()
                .filter(|(key, _)| key.event_type == direction);
            let copies = ops.filter(|(_, row)| !row.value.transfers().is_empty());
            copies.map(|(_, row)| row.updated).max()
        };
        let time = match self {
            Self::OutputTokens => counter(Counter::Tokens(TokenType::Output)),
            Self::InputTokens => counter(Counter::Tokens(TokenType::Input)),
            Self::Requests => (totals.latencies.rows())
                .filter_map(|(key, row)| matches!(key, Latency::Request(..)).then_some(row.updated))
                .max(),
            Self::Preemptions => counter(Counter::Scheduler(SchedulerCount::Preemptions)),
            Self::H2dBytes => copies(EventType::H2d),
            Self::D2hBytes => copies(EventType::D2h),
        };
        time.map(unix_seconds)
    }
}

/// A gauge that is read at the end of each slice.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    InFlight,
    Waiting,
    KvCacheUsage,
}

impl Level {
    pub(super) const GAUGES: [Gauge; 3] = [Gauge::InFlight, Gauge::Waiting, Gauge::KvCacheUsage];
}

/// A sum, and what it is to be divided by.
#[derive(Clone, Copy, Default)]
pub(super) struct Quotient(pub(super) f32, pub(super) f32);

impl Quotient {
    fn add(&mut self, more: &Self) {
        *self = Self(self.0 + more.0, self.1 + more.1);
    }

    fn of<'a>(parts: impl Iterator<Item = &'a Self>) -> Option<f64> {
        let mut sum = Self::default();
        parts.for_each(|more| sum.add(more));
        (sum.1 > 0.0).then(|| f64::from(sum.0) / f64::from(sum.1))
    }
}

/// Times are in Unix seconds.
pub(crate) struct Slice {
    pub(crate) start: f64,
    pub(crate) end: f64,
    pub(super) sums: Sums<f32>,
    pub(super) judged: Option<Box<Judged>>,
    pub(super) flows: [Quotient; Flow::ALL.len()],
    pub(super) levels: [Quotient; Level::GAUGES.len()],
}

impl Slice {
    /// The mean rate in `slices`, if it is known.
    pub(crate) fn rate(slices: &[&Self], flow: Flow) -> Option<f64> {
        Quotient::of(slices.iter().map(|slice| &slice.flows[flow as usize]))
    }

    pub(crate) fn level(&self, level: Level) -> Option<f64> {
        Quotient::of([&self.levels[level as usize]].into_iter())
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.sums.is_empty()
    }

    pub(crate) fn judged(&self) -> Option<&Judged> {
        self.judged.as_deref()
    }

    pub(super) fn numbers(&self) -> impl Iterator<Item = (Slot, f64)> {
        self.sums.iter().map(|&(slot, sum)| (slot, sum.into()))
    }

    pub(super) fn absorb(&mut self, later: &Self) {
        self.end = later.end;
        self.sums = narrowed(&add_up(self.numbers().chain(later.numbers())));
        if let Some(more) = &later.judged {
            self.judged.get_or_insert_default().add(more);
        }
        let own = self.flows.iter_mut().chain(&mut self.levels);
        (own.zip(later.flows.iter().chain(&later.levels))).for_each(|(sum, more)| sum.add(more));
    }

    /// The memory that it points to.
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.sums) + self.judged().map_or(0, Judged::bytes)
    }
}

/// Seven digits are enough for a chart, and take half the memory.
pub(super) fn narrowed(sums: &[(Slot, f64)]) -> Sums<f32> {
    sums.iter().map(|&(slot, sum)| (slot, sum as f32)).collect()
}
