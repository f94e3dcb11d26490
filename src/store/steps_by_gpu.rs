//! Counts one process's steps for each GPU that it gives work. Once the totals of several
//! processes are added up, nothing else tells which steps a GPU's time belongs to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use inferometer_model::{Counter, Device, Event, Gpu, Latency, Phase};

/// 64 GPUs, in every phase.
const MAX_FED: usize = 256;

/// A step counts for the GPUs that have work of its phase within `REACH` batches of its own.
///
/// Device times come later than their step, and a step may end long after its work began. But a
/// rank that once loaded its weights through GPU 0 does not feed that for good.
#[derive(Default)]
pub(crate) struct StepsByGpu<const REACH: u32 = 16> {
    batch: u64,
    recent: VecDeque<Marked>,
    /// The last batch whose steps count for each, unless more work comes.
    fed_until: BTreeMap<(Device, Phase), u64>,
}

struct Marked {
    batch: u64,
    phase: Phase,
    count: u64,
    nanos: u64,
}

impl<const REACH: u32> StepsByGpu<REACH> {
    /// Takes the process's next batch of totals, and adds to it what the GPUs' counters rise by.
    pub(crate) fn add_to(&mut self, events: &mut Vec<Event>) {
        self.batch += 1;
        let (now, reach) = (self.batch, u64::from(REACH));
        let expired = (self.recent).partition_point(|steps| steps.batch + reach < now);
        self.recent.drain(..expired);
        self.fed_until.retain(|_, until| *until + reach >= now);
        let marked = (Phase::ALL.iter()).filter_map(|&phase| Marked::of(events, phase, now));
        self.recent.extend(marked);

        let working = BTreeSet::from_iter(events.iter().filter_map(work));
        for key in &working {
            if self.fed_until.len() < MAX_FED {
                self.fed_until.entry(key.clone()).or_default();
            }
        }
        for (key @ (device, phase), until) in &mut self.fed_until {
            let counted = (*until).min(now - 1);
            if working.contains(key) {
                *until = now + reach;
            }
            if *until < now {
                continue;
            }
            let news = (self.recent.iter().rev()).take_while(|steps| steps.batch > counted);
            let (mut count, mut nanos) = (0_u64, 0_u64);
            for steps in news.filter(|steps| steps.phase == *phase) {
                count = count.saturating_add(steps.count);
                nanos = nanos.saturating_add(steps.nanos);
            }
            if count > 0 || working.contains(key) {
                events.push(Event::Count(
                    Counter::GpuSteps(device.clone(), *phase),
                    count,
                ));
            }
            if count > 0 {
                events.push(Event::Count(
                    Counter::GpuStepNanos(device.clone(), *phase),
                    nanos,
                ));
            }
        }
    }

    /// Whether it knows nothing that a later batch could need.
    pub(crate) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.fed_until.is_empty()
    }
}

impl Marked {
    fn of(events: &[Event], phase: Phase, batch: u64) -> Option<Self> {
        let (mut count, mut nanos) = (0_u64, 0_u128);
        for event in events {
            if let Event::Latencies(Latency::Step(of, _), steps) = event
                && *of == phase
            {
                count = count.saturating_add(steps.count());
                nanos = nanos.saturating_add(steps.sum_nanos());
            }
        }
        (count > 0).then(|| Self {
            batch,
            phase,
            count,
            nanos: nanos.try_into().unwrap_or(u64::MAX),
        })
    }
}

fn work(event: &Event) -> Option<(Device, Phase)> {
    match event {
        Event::Ops(key, op) if key.device.gpu != Gpu::None && op.durations.count() > 0 => {
            Some((key.device.clone(), key.phase))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use inferometer_model::{BatchClass, Call, EventType, OpKey, Totals};

    use super::*;

    /// The steps that count for GPUs 0 and 1. In a batch, `s` is a step and a digit work on a GPU.
    fn counted(batches: &[&str]) -> [Option<u64>; 2] {
        let (mut steps, mut all) = (StepsByGpu::<2>::default(), Totals::default());
        let time = Duration::from_millis(1);
        let event = |sign: char| match sign.to_digit(10).map(Gpu::Index) {
            Some(gpu) => Event::Op(OpKey::new("gemm", EventType::Kernel, gpu), Call::new(time)),
            None => Event::Latency(Latency::Step(Phase::None, BatchClass::One), time.into()),
        };
        for batch in batches {
            let mut totals = Totals::default();
            (batch.chars()).for_each(|sign| totals.record(event(sign), UNIX_EPOCH));
            let mut events = Vec::from_iter(totals.into_events());
            steps.add_to(&mut events);
            (events.iter()).for_each(|event| all.record(event, UNIX_EPOCH));
        }
        let key = |gpu| Counter::GpuSteps(Gpu::Index(gpu).into(), Phase::None);
        [0, 1].map(|gpu| all.counters.get(&key(gpu)).copied())
    }

    #[test]
    fn a_step_counts_once_whether_its_work_comes_before_it_or_after() {
        assert_eq!(counted(&["ss", "s0", "01", "s", "s"]), [Some(5); 2]);
    }

    #[test]
    fn a_gpu_that_was_only_used_at_the_start_stops_being_fed() {
        let batches = [&["0"][..], &["s1"; 100]].concat();
        assert_eq!(counted(&batches), [Some(2), Some(100)]);
    }

    #[test]
    fn a_gpu_that_is_used_again_gets_no_step_twice() {
        assert_eq!(counted(&["s0", "s", "s", "s", "s0"]), [Some(5), None]);
        let long_pause = [&["s0"][..], &["s"; 20], &["s0"]].concat();
        assert_eq!(counted(&long_pause), [Some(6), None]);
    }

    #[test]
    fn work_without_steps_gives_a_count_of_zero() {
        assert_eq!(counted(&["0", "0"]), [Some(0), None]);
    }
}
