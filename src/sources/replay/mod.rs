//! Replays recordings in a loop as live traffic. Nothing runs between polls: each poll records the
//! events that have come due since the last one.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant, SystemTime};
use std::{cmp::Reverse, collections::BTreeMap, mem};

use inferometer_model::{
    Clock, Event, Gauge, Histogram, Identity, OpTotals, Reading, Totals, Transfers,
};

use crate::store::{Source, SourceError, Store};
use inferometer_traces::{Summary, Timeline};

/// A recording is kept as the totals of slices of time, so memory does not grow with its events.
const SHORTEST_SLICE: Duration = Duration::from_millis(20);
const MAX_SLICES: u32 = 500;

/// One recording, ready to be repeated.
struct Loop {
    period: Duration,
    /// Each slice's end, counted from the recording's start, and the events that end within it.
    slices: Vec<(Duration, Vec<Event>)>,
}

impl Loop {
    /// `None` if no time passes in the recording.
    fn new(timeline: &Timeline) -> Option<Self> {
        let period = timeline.duration().filter(|period| !period.is_zero())?;
        let slice = (period / MAX_SLICES).max(SHORTEST_SLICE).as_nanos() as u64;

        let mut slices = BTreeMap::<_, Totals>::new();
        timeline.for_each_event(|end, event| {
            if !is_constant(&event) {
                let end = (end.as_nanos() as u64).div_ceil(slice).max(1);
                let end = Duration::from_nanos(end.saturating_mul(slice)).min(period);
                slices
                    .entry(end)
                    .or_default()
                    .record(event, SystemTime::UNIX_EPOCH);
            }
        });
        let slices = slices
            .into_iter()
            .map(|(end, totals)| (end, totals.into_events().collect()));
        Some(Self {
            period,
            slices: slices.collect(),
        })
    }

    /// What happens after `from` and until `to`, both counted from the start of the replay.
    fn between(&self, from: Duration, to: Duration) -> impl Iterator<Item = Event> {
        let period = self.period.as_nanos();
        let plays =
            move |end: Duration, at: Duration| (at.as_nanos() + period - end.as_nanos()) / period;
        // The most recent slice must come last, so that gauges end up with its values.
        let played = self
            .slices
            .partition_point(|(end, _)| end.as_nanos() <= to.as_nanos() % period);
        let (this_round, last_round) = self.slices.split_at(played);
        (last_round.iter().chain(this_round))
            .map(move |(end, events)| (events, (plays(*end, to) - plays(*end, from)) as u64))
            .filter(|&(_, times)| times > 0)
            .flat_map(|(events, times)| events.iter().map(move |event| repeated(event, times)))
    }
}

/// Whether `event` sets a gauge that keeps one value for the whole replay.
fn is_constant(event: &Event) -> bool {
    matches!(
        event,
        Event::Level(Gauge::MemoryPeak(_) | Gauge::Occupancy(..), _)
    )
}

/// Creates every series at zero, since `rate()` misses the first increase of a series that
/// appears with a higher value.
fn initial_events(whole: Totals) -> Vec<Event> {
    let (constants, mut rising): (Vec<_>, Vec<_>) = whole.into_events().partition(is_constant);
    // A store that runs out of series keeps those that came first.
    rising.sort_by_key(|event| match event {
        Event::Ops(key, op) => Some((key.clock == Clock::Host, Reverse(op.self_time))),
        _ => None,
    });
    rising.iter().filter_map(at_zero).chain(constants).collect()
}

/// Returns `None` for a gauge, which stays absent until it is measured.
fn at_zero(event: &Event) -> Option<Event> {
    match event {
        Event::Ops(key, totals) => {
            let mut zero = OpTotals::default();
            zero.self_time = totals.self_time.and(Some(Duration::ZERO));
            zero.full_name.clone_from(&totals.full_name);
            zero.errors = totals.errors.and(Some(0));
            for (route, _) in totals.transfers() {
                zero.add_transfers(*route, &Transfers::default());
            }
            Some(Event::Ops(key.clone(), zero))
        }
        Event::Latencies(key, _) => {
            Some(Event::Latencies(key.clone(), Histogram::new(key.layout())))
        }
        Event::Count(key, _) => Some(Event::Count(key.clone(), 0)),
        _ => None,
    }
}

fn repeated(event: &Event, times: u64) -> Event {
    match event {
        Event::Ops(key, totals) => {
            Event::Ops(key.clone(), multiple(totals, times, OpTotals::merge))
        }
        Event::Latencies(key, histogram) => {
            Event::Latencies(key.clone(), multiple(histogram, times, Histogram::merge))
        }
        Event::Count(key, rise) => Event::Count(key.clone(), rise.saturating_mul(times)),
        level => level.clone(),
    }
}

/// `one` × `times` by repeated doubling, so a million rounds take 20 steps. `times` is at least 1.
fn multiple<T: Clone>(one: &T, times: u64, add: fn(&mut T, &T)) -> T {
    let mut sum = one.clone();
    for bit in (0..times.ilog2()).rev() {
        let half = sum.clone();
        add(&mut sum, &half);
        if times >> bit & 1 == 1 {
            add(&mut sum, one);
        }
    }
    sum
}

/// The recordings to replay, as they are read.
pub(crate) struct Playlist {
    loops: Vec<Loop>,
    summary: Summary,
}

impl Playlist {
    pub(crate) fn new() -> Self {
        // The store applies the limit on series.
        Self {
            loops: Vec::new(),
            summary: Summary::new(usize::MAX),
        }
    }

    /// Returns the length of the recording's loop, or `None` if no time passes in it.
    pub(crate) fn add(&mut self, timeline: &Timeline) -> Option<Duration> {
        let recording = Loop::new(timeline)?;
        let period = recording.period;
        self.loops.push(recording);
        self.summary.add(timeline);
        Some(period)
    }

    pub(crate) fn start(self, identity: Identity) -> ReplaySource {
        ReplaySource {
            identity,
            loops: self.loops,
            initial_events: initial_events(self.summary.finish().0),
            started: Instant::now(),
            since: SystemTime::now(),
            played: Duration::ZERO,
        }
    }
}

/// Recordings that loop side by side as one service.
pub(crate) struct ReplaySource {
    identity: Identity,
    loops: Vec<Loop>,
    /// Empty after the first poll.
    initial_events: Vec<Event>,
    started: Instant,
    /// When it started by the wall clock.
    since: SystemTime,
    played: Duration,
}

impl ReplaySource {
    fn play_until(&mut self, elapsed: Duration, store: &Store) {
        let played = mem::replace(&mut self.played, elapsed);
        let due = self
            .loops
            .iter()
            .flat_map(|recording| recording.between(played, elapsed));
        store.record(
            &self.identity,
            mem::take(&mut self.initial_events),
            self.since,
        );
        store.record(&self.identity, due, self.since + elapsed);
    }
}

impl Source for ReplaySource {
    fn name(&self) -> &'static str {
        "replay"
    }

    fn poll(&mut self, store: &Store, _: SystemTime) -> Result<Vec<Reading>, SourceError> {
        self.play_until(self.started.elapsed(), store);
        Ok(Vec::new())
    }
}
