//! Counts one process's steps for each GPU that it gives work. Once the totals of several
//! processes are added up, nothing else tells which steps a GPU's time belongs to.

use std::collections::{BTreeMap, VecDeque};

use inferometer_model::{Counter, Device, Event, Gpu, Latency, Phase};

/// 64 GPUs, in every phase.
const MAX_FED: usize = 256;

/// A step counts for the GPUs that have work of its phase within `REACH` batches of its own.
///
/// Device times come later than their step, and a step may end long after its work began. But a
/// rank that once loaded its weights through GPU 0 does not feed that for good.
///
/// CUPTI may hold a busy GPU's records for far longer. So work that has a call for each step that
/// its GPU has not yet had gets them all.
#[derive(Default)]
pub struct StepsByGpu<const REACH: u32 = 16> {
    batch: u64,
    marked: ByPhase,
    /// What `marked` was before each batch that is in reach.
    before: VecDeque<ByPhase>,
    fed: BTreeMap<(Device, Phase), Fed>,
}

type ByPhase = [Marked; Phase::ALL.len()];

/// All steps of a phase, from the process's first to some later one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Marked {
    count: u64,
    nanos: u64,
}

#[derive(Default)]
struct Fed {
    /// The last batch whose steps count, unless more work comes.
    until: u64,
    /// The steps that were counted or passed over.
    settled: Marked,
}

impl<const REACH: u32> StepsByGpu<REACH> {
    /// Takes the process's next batch of totals, and adds to it what the GPUs' counters rise by.
    pub fn add_to(&mut self, events: &mut Vec<Event>) {
        self.batch += 1;
        if self.before.len() > REACH as usize {
            self.before.pop_front();
        }
        self.before.push_back(self.marked);
        let calls = self.read(events);
        events.retain(|event| {
            !matches!(
                event,
                Event::Count(Counter::WorkerSteps(_) | Counter::WorkerStepNanos(_), _)
            )
        });

        for (key @ (device, phase), fed) in &mut self.fed {
            let marked = self.marked[*phase as usize];
            let calls = calls.get(key);
            if let Some(&calls) = calls {
                fed.until = self.batch + u64::from(REACH);
                if marked.count - fed.settled.count > calls {
                    fed.settled = fed.settled.max(self.before[0][*phase as usize]);
                }
            }
            if fed.until < self.batch {
                continue;
            }
            let count = marked.count - fed.settled.count;
            let nanos = marked.nanos - fed.settled.nanos;
            fed.settled = marked;
            if count > 0 || calls.is_some() {
                let key = Counter::GpuSteps(device.clone(), *phase);
                events.push(Event::Count(key, count));
            }
            if count > 0 {
                let key = Counter::GpuStepNanos(device.clone(), *phase);
                events.push(Event::Count(key, nanos));
            }
        }
    }

    fn mark(&mut self, phase: Phase, steps: u64, nanos: u64) {
        let marked = &mut self.marked[phase as usize];
        marked.count = marked.count.saturating_add(steps);
        marked.nanos = marked.nanos.saturating_add(nanos);
    }

    /// Notes the steps and the GPUs of a batch, and returns the calls on each.
    fn read(&mut self, events: &[Event]) -> BTreeMap<(Device, Phase), u64> {
        let mut calls = BTreeMap::<_, u64>::new();
        for event in events {
            match event {
                Event::Latencies(Latency::Step(phase, _), steps) => {
                    let nanos = steps.sum_nanos().try_into().unwrap_or(u64::MAX);
                    self.mark(*phase, steps.count(), nanos);
                }
                Event::Count(Counter::WorkerSteps(phase), steps) => self.mark(*phase, *steps, 0),
                Event::Count(Counter::WorkerStepNanos(phase), nanos) => {
                    self.mark(*phase, 0, *nanos)
                }
                Event::Ops(key, op) if key.device.gpu != Gpu::None && op.durations.count() > 0 => {
                    let sum = calls.entry((key.device.clone(), key.phase)).or_default();
                    *sum = sum.saturating_add(op.durations.count());
                }
                _ => {}
            }
        }
        for key in calls.keys() {
            if self.fed.len() < MAX_FED {
                self.fed.entry(key.clone()).or_default();
            }
        }
        calls
    }

    /// Whether it knows nothing that a later batch could need.
    pub fn is_empty(&self) -> bool {
        self.marked == ByPhase::default() && self.fed.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use inferometer_model::{BatchClass, Call, EventType, OpKey, Totals};

    use super::*;

    /// The steps that count for GPUs 0 and 1. In a batch, `s` is a step, `w` one that a worker
    /// ran for a scheduler elsewhere, and a digit work on a GPU.
    fn counted(batches: &[&str]) -> [Option<u64>; 2] {
        let (mut steps, mut all) = (StepsByGpu::<2>::default(), Totals::default());
        let time = Duration::from_millis(1);
        let event = |sign: char| match sign.to_digit(10).map(Gpu::Index) {
            Some(gpu) => Event::Op(OpKey::new("gemm", EventType::Kernel, gpu), Call::new(time)),
            None if sign == 'w' => Event::Count(Counter::WorkerSteps(Phase::None), 1),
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
    fn work_that_was_held_back_for_long_gets_all_its_steps() {
        let held = [&["s"; 20][..], &["00000000000000000000"]].concat();
        assert_eq!(counted(&held.repeat(3)), [Some(60), None]);
    }

    #[test]
    fn a_workers_gpu_gets_the_steps_that_it_ran_for_a_scheduler_elsewhere() {
        assert_eq!(counted(&["ww1", "w1"]), [None, Some(3)]);
    }

    #[test]
    fn work_without_steps_gives_a_count_of_zero() {
        assert_eq!(counted(&["0", "0"]), [Some(0), None]);
    }
}
