//! Picks the events of a marked step out of the recent ones.

use std::{cmp::Reverse, process, thread, time::Duration};

use inferometer_model::slow_step::{MAX_EVENTS, SlowStep, StepEvent, StepOp};
use inferometer_model::{Clock, Identity, Latency, StepShape};

use crate::core::clock::Ticks;
use crate::core::registry::{self, Id, Series};
use crate::features::log::WallClock;
use crate::features::recent::{self, Record};
use crate::os;

/// How long after a step its tokens are waited for.
const TOKEN_WAIT: Duration = Duration::from_millis(20);
const SLACK_NANOS: u64 = 200_000;
/// Two clocks differ by less than one part in this many.
const CLOCK_DRIFT: u64 = 2000;

/// A slow step whose events have not been read yet.
#[derive(Debug)]
pub struct PendingSlowStep {
    pub(super) step: Record,
    pub(super) usual_nanos: u64,
    pub(super) shape: Option<StepShape>,
}

impl PendingSlowStep {
    /// Reads the step's events. It may wait 20 ms, so it is not for a thread that runs steps.
    pub fn gather(self, identity: Identity) -> SlowStep {
        let step = self.step;
        let age = Duration::from_nanos(Ticks::now().nanos_since(step.end));
        thread::sleep(TOKEN_WAIT.saturating_sub(age));

        let clock = WallClock::now();
        let timed = |record: Record| (clock.at(record.end), record);
        let found = find(timed(step), recent::newest_first().map(timed));
        let mut events = Vec::from_iter(
            (found.records.iter().rev()).filter_map(|&(end, record)| event(end, &record, &step)),
        );
        let left_out = keep_longest(&mut events, MAX_EVENTS);
        SlowStep {
            id: u128::from(os::random()) << 64 | u128::from(os::random() | 1),
            identity,
            process: process::id(),
            thread: step.thread,
            phase: step.slot.phase,
            batch_size: step.sample.amount.map(|size| size as u32),
            shape: self.shape,
            end_unix_nanos: clock.at(step.end),
            duration_nanos: step.sample.nanos,
            usual_nanos: self.usual_nanos,
            token_gap_nanos: found.token_gap_nanos,
            lacks_start: !found.reaches_start,
            left_out,
            events,
        }
    }
}

/// A record with the Unix time of its end.
type Timed = (u64, Record);

#[derive(Default)]
struct Found {
    /// Newest first.
    records: Vec<Timed>,
    token_gap_nanos: Option<u64>,
    reaches_start: bool,
}

fn find((step_end, step): Timed, newest_first: impl Iterator<Item = Timed>) -> Found {
    let step_start = step_end.saturating_sub(step.sample.nanos);
    // A step that was timed elsewhere, for `Step::record`, is recorded a little late and by another
    // clock, and so seems to start after its first ops.
    let mut earliest = step_start.saturating_sub(SLACK_NANOS + step.sample.nanos / CLOCK_DRIFT);
    let mut found = Found::default();
    for (end, record) in newest_first {
        found.reaches_start = end <= step_start;
        let nanos = record.sample.nanos;
        let (start, is_own) = (end.saturating_sub(nanos), record.thread == step.thread);
        if is_own && record.slot.id.is_step() && end < step_end {
            earliest = step_start;
        }
        // Only one thread's records are sure to be in the order of their ends, and of those, a step
        // may come after the next step's ops.
        if is_own && !record.slot.id.is_step() && found.reaches_start && start < earliest {
            break;
        }
        let overlap = (end.min(step_end)).saturating_sub(start.max(step_start));
        let is_within = end > step_start && overlap >= nanos / 2;
        let is_early = is_own && record.slot.phase == step.slot.phase && start >= earliest;
        if record.slot.id == Id::INTER_TOKEN {
            // A token may be counted just before its step ends. Of the requests that waited through
            // the step, the one with the shortest gap waited for little else.
            if overlap >= step.sample.nanos / 10 * 9 {
                let each = nanos / u64::from(record.sample.count.max(1));
                found.token_gap_nanos = Some(found.token_gap_nanos.map_or(each, |g| g.min(each)));
            }
        } else if end <= step_end && (is_within || is_early) {
            found.records.push((end, record));
        }
    }
    found
}

fn event(end_unix_nanos: u64, record: &Record, step: &Record) -> Option<StepEvent> {
    let (slot, sample, thread) = (record.slot, record.sample, record.thread);
    let entry = registry::lock().entry(slot.id);
    let (name, op) = match &entry.series {
        _ if sample.count == 0 => return None,
        // Another thread learns of device work late, so when it ran is not known.
        Series::Op(key, _) if key.clock == Clock::Device && thread != step.thread => return None,
        Series::Op(key, route) => {
            let op = StepOp {
                event_type: key.event_type,
                device: key.device.clone(),
                clock: key.clock,
                phase: slot.phase,
                route: *route,
                self_nanos: sample.self_nanos,
                bytes: sample.amount,
                failed: sample.failed,
            };
            (&key.name, Some(op))
        }
        Series::Latency(Latency::Stage(name)) => (name, None),
        _ => return None,
    };
    Some(StepEvent {
        name: name.clone(),
        op,
        thread,
        end_unix_nanos,
        duration_nanos: sample.nanos,
    })
}

/// Returns how many had to go. An event outlasts those nested in it, so none loses its parent.
fn keep_longest(events: &mut Vec<StepEvent>, limit: usize) -> u64 {
    let excess = events.len().saturating_sub(limit);
    if excess > 0 {
        events.sort_by_key(|event| Reverse(event.duration_nanos));
        events.truncate(limit);
        events.sort_by_key(|event| (event.end_unix_nanos, event.duration_nanos));
    }
    excess as u64
}

#[cfg(test)]
mod tests {
    use inferometer_model::{BatchClass, Phase};

    use super::*;
    use crate::core::cell::Sample;

    const OP: Id = Id(1000);

    fn timed(id: Id, thread: u32, start: u64, end: u64) -> Timed {
        let record = Record {
            slot: id.into(),
            sample: Sample::of(end - start),
            end: Ticks(end),
            thread: Some(thread),
        };
        (end, record)
    }

    /// For a step on thread 0 from 1,000 to 2,000.
    fn found(oldest_first: &[Timed]) -> Found {
        let mut step = timed(OP, 0, 1000, 2000);
        step.1.slot.phase = Phase::Decode;
        find(step, oldest_first.iter().rev().copied())
    }

    #[test]
    fn an_op_of_its_phase_just_before_a_step_is_its_own_unless_another_step_ended_since() {
        let decode = |id, start, end| {
            let (end, mut record) = timed(id, 0, start, end);
            record.slot.phase = Phase::Decode;
            (end, record)
        };
        let found = found(&[
            decode(OP, 700, 750),
            decode(Id::step(BatchClass::One), 600, 800),
            timed(OP, 0, 850, 860),
            decode(OP, 900, 950),
            decode(OP, 960, 1001),
        ]);
        assert_eq!(
            Vec::from_iter(found.records.iter().map(|(end, _)| *end)),
            [1001, 950]
        );
    }

    #[test]
    fn a_step_has_what_ran_within_it_even_behind_another_threads_late_record() {
        let found = found(&[
            timed(OP, 0, 800, 900),
            timed(OP, 0, 995, 1100),
            timed(OP, 1, 700, 950),
            timed(OP, 2, 100, 1200),
            timed(OP, 1, 1300, 1400),
            timed(OP, 0, 1900, 2100),
        ]);
        let ends = Vec::from_iter(found.records.iter().map(|(end, _)| *end));
        assert_eq!((ends, found.reaches_start), (vec![1400, 1100], true));
    }

    #[test]
    fn a_step_has_its_ops_even_if_the_one_before_it_was_recorded_after_them() {
        let found = found(&[
            timed(OP, 0, 600, 700),
            timed(OP, 0, 1100, 1200),
            timed(Id::step(BatchClass::One), 0, 500, 900),
        ]);
        let ends = Vec::from_iter(found.records.iter().map(|(end, _)| *end));
        assert_eq!((ends, found.reaches_start), (vec![1200], true));
    }

    #[test]
    fn a_ring_that_begins_within_or_after_the_step_does_not_reach_its_start() {
        assert!(!found(&[timed(OP, 0, 1100, 1200)]).reaches_start);
        assert!(!found(&[timed(OP, 0, 2100, 2200)]).reaches_start);
        assert!(!found(&[]).reaches_start);
    }

    #[test]
    fn the_token_gap_is_the_shortest_that_spans_the_step() {
        let gap = |start, end| timed(Id::INTER_TOKEN, 1, start, end);
        let others = [gap(900, 1010), gap(1500, 2010), gap(2010, 2030)];
        assert_eq!(found(&others).token_gap_nanos, None);
        let spanning = [gap(990, 2010), gap(200, 2020)];
        assert_eq!(found(&spanning).token_gap_nanos, Some(1020));
    }
}
