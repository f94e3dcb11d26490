//! Turns records that come late and in any order into totals.
//!
//! Each record is held for a few rounds, so that earlier work and the record of its step can
//! arrive. If earlier work arrives later still, the overlap has gone to the other's self time, but
//! the GPU's busy time stays exact.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use inferometer_model::{
    Call, Counter, Device, DropReason, Event, Gauge, Gpu, Name, OpKey, Phase, Totals,
};

use super::busy::Busy;
use super::driver::GpuInfo;
use super::phases::PhasesByCall;
use super::record::{MemoryChange, Record, Work};

const ROUNDS_HELD: u64 = 4;
/// Past this many, the earliest records wait no longer.
const MAX_HELD: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Aggregator {
    pub gpus: Vec<GpuInfo>,
    round: u64,
    /// Each with the round in which it came.
    work: Vec<(u64, Work)>,
    memory_changes: Vec<(u64, MemoryChange)>,
    phases: PhasesByCall,
    busy: BTreeMap<Gpu, Busy>,
    memory: BTreeMap<Gpu, Level>,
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
    /// Takes in a round's records, and gives the totals of those that have waited long enough.
    pub fn round(&mut self, records: Vec<Record>, is_last: bool) -> Vec<Event> {
        let mut sum = Totals::default();
        self.round += 1;
        for record in records {
            match record {
                Record::Work(work) => self.work.push((self.round, work)),
                Record::Memory(change) => self.memory_changes.push((self.round, change)),
                Record::CallInStep(call, phase) => self.phases.insert(call, phase),
                Record::Dropped(why, count) => {
                    add(&mut sum, Event::Count(Counter::Dropped(why), count))
                }
            }
        }
        for (_, work) in &mut self.work {
            work.phase = work.phase.or_else(|| phase_of(work, &self.phases));
        }

        let came_by = (self.round).saturating_sub(if is_last { 0 } else { ROUNDS_HELD });
        let first_to_start = |work: &Work| (work.start, Reverse(work.end));
        for work in take_due(&mut self.work, came_by, first_to_start) {
            self.add_work(work, &mut sum);
        }
        for change in take_due(&mut self.memory_changes, came_by, |change| change.at) {
            self.add_memory_change(&change, &mut sum);
        }

        let mut events = Vec::from_iter(sum.into_events());
        let occupancies = Vec::from_iter(events.iter().filter_map(|event| self.occupancy(event)));
        events.extend(occupancies);
        events
    }

    fn add_work(&mut self, work: Work, sum: &mut Totals) {
        let mut key = OpKey::new(work.name, work.event_type, work.gpu);
        key.device = self.device(work.gpu);
        (key.clock, key.phase) = (work.clock, work.phase.unwrap_or_default());
        let mut call = Call::new(Duration::from_nanos(work.end - work.start));
        (call.bytes, call.route) = (work.bytes, work.route);
        (call.launch, call.failed) = (work.launch, work.failed);

        // The totals drop a longer one, which must not cover the work after it either.
        if work.gpu != Gpu::None && call.duration <= inferometer_model::MAX_DURATION {
            let busy = self.busy.entry(work.gpu).or_default();
            let own = busy.add(work.start, work.end);
            call.self_time = own.map(Duration::from_nanos);
            add(
                sum,
                match own {
                    Some(own) => Event::Count(Counter::BusyNanos(key.device.clone()), own),
                    None => Event::Count(Counter::Dropped(DropReason::TooLate), 1),
                },
            );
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
    work.calls.iter().find_map(|&call| phases.get(call))
}

/// Takes out, in order, what came by the round `came_by` and all that goes before it.
fn take_due<T, K: Ord>(held: &mut Vec<(u64, T)>, came_by: u64, order: impl Fn(&T) -> K) -> Vec<T> {
    held.sort_by_key(|(_, record)| order(record));
    let last_due = held.iter().rposition(|&(came, _)| came <= came_by);
    let due = last_due.map_or(0, |last| last + 1);
    let due = due.max(held.len().saturating_sub(MAX_HELD));
    held.drain(..due).map(|(_, record)| record).collect()
}
