//! Turns records that come late and in any order into totals.
//!
//! Each record is held for a few rounds, so that earlier work and the record of its step can
//! arrive. If earlier work arrives later still, the overlap has gone to the other's self time, but
//! the GPU's busy time stays exact. The work of a window is held until the window is due, so that
//! kernels are counted together with the steps and the time that they are divided by.

#[cfg(test)]
mod tests;
mod timeline;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use inferometer_model::{
    Call, Clock, Counter, Device, DropReason, Event, Gauge, Gpu, Name, OpKey, OpTotals, Phase,
    Totals,
};

use super::busy::Busy;
use super::driver::GpuInfo;
use super::phases::PhasesByCall;
use super::record::{MemoryChange, Record, Work};
use super::sampler::{Round, Traced};
use timeline::Timeline;

const ROUNDS_HELD: u64 = 4;
/// Past this many, the earliest records wait no longer.
const MAX_HELD: usize = 1 << 18;
/// Whole names are long, so each is sent once a minute, for an exporter that has restarted.
const ROUNDS_BETWEEN_NAMES: u64 = 240;

#[derive(Default)]
pub(super) struct Aggregator {
    pub gpus: Vec<GpuInfo>,
    round: u64,
    /// Each with the round in which it came.
    work: Vec<(u64, Work)>,
    memory_changes: Vec<(u64, MemoryChange)>,
    phases: PhasesByCall,
    /// The lowest id of a recorded call. Work that was launched before it has no record of that.
    first_call: Option<u32>,
    /// From when launches have been recorded.
    followed_since: Option<u64>,
    timeline: Timeline,
    due_windows: Vec<Traced>,
    held_from: Option<u64>,
    busy: BTreeMap<Gpu, Busy>,
    memory: BTreeMap<Gpu, Level>,
    /// The kernels whose whole names have been sent lately.
    named: BTreeSet<Name>,
}

#[derive(Default)]
struct Level {
    in_use: u64,
    peak: u64,
}

/// The recorder gives series their start times, so any will do here.
fn add(sum: &mut Totals, event: Event) {
    sum.record(event, SystemTime::UNIX_EPOCH);
}

impl Aggregator {
    /// Takes in what the sampler has to tell of the round that comes next.
    pub fn follow(&mut self, round: Round, followed_since: Option<u64>) {
        self.timeline.add_steps(round.step_starts);
        (self.due_windows, self.held_from) = (round.windows, round.held_from);
        self.followed_since = followed_since;
    }

    /// Takes in a round's records, and gives the totals of those that have waited long enough.
    pub fn round(&mut self, records: Vec<Record>, is_last: bool) -> Vec<Event> {
        let mut sum = Totals::default();
        self.round += 1;
        if self.round.is_multiple_of(ROUNDS_BETWEEN_NAMES) {
            self.named.clear();
        }
        for record in records {
            match record {
                Record::Work(work) => {
                    if work.clock == Clock::Host {
                        self.add_call(work.calls[0], Phase::None);
                    }
                    self.work.push((self.round, work));
                }
                Record::Call(call) => self.add_call(call, Phase::None),
                Record::Memory(change) => self.memory_changes.push((self.round, change)),
                Record::CallInStep(call, phase) => self.add_call(call, phase),
                Record::Dropped(why, count) => {
                    add(&mut sum, Event::Count(Counter::Dropped(why), count))
                }
            }
        }
        for (_, work) in &mut self.work {
            if work.phase.is_none_or(|phase| phase == Phase::None) {
                work.phase = phase_of(work, &self.phases).or(work.phase);
            }
        }

        let windows = std::mem::take(&mut self.due_windows);
        for window in &windows {
            self.timeline.add_window(window.time.clone());
        }
        // What the last window launched may run after it.
        if is_last && let Some(last) = windows.last() {
            self.timeline.add_window(last.time.end..u64::MAX);
        }
        let came_by = (self.round).saturating_sub(if is_last { 0 } else { ROUNDS_HELD });
        let held_from = self.held_from.unwrap_or(u64::MAX);
        let is_due = |came, work: &Work| {
            work.start < held_from && (came <= came_by || (work.is_kernel() && !windows.is_empty()))
        };
        let first_to_start = |work: &Work| (work.start, Reverse(work.end));
        for work in take_due(&mut self.work, is_due, first_to_start) {
            self.add_work(work, &mut sum);
        }
        self.add_windows(&windows, &mut sum);
        let is_due = |came, _: &MemoryChange| came <= came_by;
        for change in take_due(&mut self.memory_changes, is_due, |change| change.at) {
            self.add_memory_change(&change, &mut sum);
        }

        let mut events = Vec::from_iter(sum.into_events());
        let occupancies = Vec::from_iter(events.iter().filter_map(|event| self.occupancy(event)));
        events.extend(occupancies);
        events
    }

    fn add_call(&mut self, call: u32, phase: Phase) {
        self.phases.insert(call, phase);
        self.first_call = Some(call.min(self.first_call.unwrap_or(call)));
    }

    /// Whether CUPTI should have told of the call that launched `work`, and has not.
    fn has_lost_its_call(&self, work: &Work) -> bool {
        let call = work.calls[0].max(work.calls[1]);
        work.phase.is_none()
            && self.followed_since.is_some_and(|since| work.start >= since)
            && self.first_call.is_none_or(|first| call > first)
    }

    fn phase(&self, work: &Work) -> Phase {
        if self.has_lost_its_call(work) {
            self.timeline.phase_at(work.start)
        } else {
            work.phase.unwrap_or_default()
        }
    }

    fn add_windows(&mut self, windows: &[Traced], sum: &mut Totals) {
        if windows.is_empty() {
            return;
        }
        // A window's last step may have all its work run in the time of the next.
        for (_, work) in &self.work {
            self.timeline.add_work(work, self.phase(work));
        }
        for window in windows {
            for event in self.timeline.counts(window, |gpu| self.device(gpu)) {
                add(sum, event);
            }
        }
    }

    fn add_work(&mut self, work: Work, sum: &mut Totals) {
        let phase = self.phase(&work);
        if self.has_lost_its_call(&work) {
            add(
                sum,
                Event::Count(Counter::Dropped(DropReason::PhaseLost), 1),
            );
        }
        self.timeline.add_work(&work, phase);
        // Busy time is divided by the time of the windows, so a copy between them adds none.
        let is_in_window = work.is_kernel() || self.timeline.was_traced(work.start);

        let mut key = OpKey::new(work.name, work.event_type, work.gpu);
        key.device = self.device(work.gpu);
        (key.clock, key.phase) = (work.clock, phase);
        let mut call = Call::new(Duration::from_nanos(work.end - work.start));
        (call.bytes, call.route) = (work.bytes, work.route);
        (call.launch, call.failed) = (work.launch, work.failed);

        // The totals drop a longer one, which must not cover the work after it either.
        if work.gpu != Gpu::None && call.duration <= inferometer_model::MAX_DURATION {
            let busy = self.busy.entry(work.gpu).or_default();
            let own = busy.add(work.start, work.end);
            call.self_time = own.map(Duration::from_nanos);
            match own {
                Some(own) if is_in_window => {
                    add(
                        sum,
                        Event::Count(Counter::BusyNanos(key.device.clone()), own),
                    );
                }
                Some(_) => {}
                None => add(sum, Event::Count(Counter::Dropped(DropReason::TooLate), 1)),
            }
        }
        if work.full_name.is_some() && self.named.insert(key.name.clone()) {
            let mut named = OpTotals::default();
            named.full_name = work.full_name;
            add(sum, Event::Ops(key.clone(), named));
        }
        add(sum, Event::Op(key, call));
    }

    fn add_memory_change(&mut self, change: &MemoryChange, sum: &mut Totals) {
        let (name, device) = (Name::new("allocator"), self.device(change.gpu));
        let level = self.memory.entry(change.gpu).or_default();
        let counter = if change.is_release {
            level.in_use = level.in_use.saturating_sub(change.bytes);
            Counter::Freed(name, device.clone())
        } else {
            level.in_use = level.in_use.saturating_add(change.bytes);
            Counter::Allocated(name, device.clone())
        };
        level.peak = level.peak.max(level.in_use);
        let (in_use, peak) = (level.in_use as f64, level.peak as f64);
        add(sum, Event::Count(counter, change.bytes));
        add(
            sum,
            Event::Level(Gauge::MemoryInUse(device.clone()), in_use),
        );
        add(sum, Event::Level(Gauge::MemoryPeak(device), peak));
    }

    fn occupancy(&self, event: &Event) -> Option<Event> {
        let Event::Ops(key, totals) = event else {
            return None;
        };
        let gpu = &self.info(key.device.gpu)?.properties;
        let ratio = gpu.occupancy(&totals.launch?).ok()?.ratio;
        let gauge = Gauge::Occupancy(key.name.clone(), key.device.clone());
        Some(Event::Level(gauge, ratio))
    }

    fn info(&self, gpu: Gpu) -> Option<&GpuInfo> {
        let Gpu::Index(index) = gpu else { return None };
        self.gpus.get(index as usize)
    }

    fn device(&self, gpu: Gpu) -> Device {
        let uuid = self.info(gpu).and_then(|info| info.uuid.clone());
        Device::new(gpu, uuid)
    }
}

fn phase_of(work: &Work, phases: &PhasesByCall) -> Option<Phase> {
    work.calls.iter().filter_map(|&call| phases.get(call)).max()
}

/// Takes out, in order, what is due by the round in which it came, and all that goes before it.
fn take_due<T, K: Ord>(
    held: &mut Vec<(u64, T)>,
    is_due: impl Fn(u64, &T) -> bool,
    order: impl Fn(&T) -> K,
) -> Vec<T> {
    held.sort_by_key(|(_, record)| order(record));
    let last_due = held
        .iter()
        .rposition(|(came, record)| is_due(*came, record));
    let due = last_due.map_or(0, |last| last + 1);
    let due = due.max(held.len().saturating_sub(MAX_HELD));
    held.drain(..due).map(|(_, record)| record).collect()
}
