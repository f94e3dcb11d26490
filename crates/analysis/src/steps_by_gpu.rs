//! Counts one process's steps for each GPU that it uses. Once the totals of several
//! processes are added up, nothing else tells which steps a GPU's time belongs to.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_model::{Counter, Device, Event, Gpu, Latency, Phase};

/// 64 GPUs, in every phase.
const MAX_GPUS: usize = 256;

/// Work on a GPU gives it all the steps of that phase that its process has run so far. A step ends
/// after its work begins, so the GPU also gets the next batch of steps that comes without work.
///
/// A GPU that a process no longer uses, as after loading weights through it, then gets no more
/// steps, unless `FOR_GOOD` is set.
#[derive(Default)]
pub struct StepsByGpu<const FOR_GOOD: bool = false> {
    of_process: [Steps; Phase::ALL.len()],
    of_gpus: BTreeMap<(Device, Phase), GpuSteps>,
}

/// Steps of one phase, counted from the process's first.
#[derive(Clone, Copy, Default)]
struct Steps {
    count: u64,
    nanos: u64,
}

#[derive(Default)]
struct GpuSteps {
    counted: Steps,
    gets_next_steps: bool,
}

impl<const FOR_GOOD: bool> StepsByGpu<FOR_GOOD> {
    /// Takes the process's next batch of totals, and adds to it what the GPUs' counters rise by.
    pub fn add_to(&mut self, events: &mut Vec<Event>) {
        let mut with_work = BTreeSet::new();
        events.retain(|event| {
            match event {
                Event::Latencies(Latency::Step(phase, _), steps) => {
                    let nanos = steps.sum_nanos().try_into().unwrap_or(u64::MAX);
                    self.add_steps(*phase, steps.count(), nanos);
                }
                Event::Count(Counter::WorkerSteps(phase), n) => self.add_steps(*phase, *n, 0),
                Event::Count(Counter::WorkerStepNanos(phase), n) => self.add_steps(*phase, 0, *n),
                Event::Ops(key, op) if key.device.gpu != Gpu::None && op.durations.count() > 0 => {
                    with_work.insert((key.device.clone(), key.phase));
                }
                _ => {}
            }
            // A worker's steps count only for its GPUs. The scheduler counts them for the service.
            !matches!(
                event,
                Event::Count(Counter::WorkerSteps(_) | Counter::WorkerStepNanos(_), _)
            )
        });
        for key in &with_work {
            if self.of_gpus.len() < MAX_GPUS {
                self.of_gpus.entry(key.clone()).or_default();
            }
        }

        for (key @ (device, phase), gpu) in &mut self.of_gpus {
            let (all, has_work) = (self.of_process[*phase as usize], with_work.contains(key));
            let (count, nanos) = (all.count - gpu.counted.count, all.nanos - gpu.counted.nanos);
            if has_work || (gpu.gets_next_steps && count > 0) {
                (gpu.counted, gpu.gets_next_steps) = (all, has_work || FOR_GOOD);
                events.push(Event::Count(
                    Counter::GpuSteps(device.clone(), *phase),
                    count,
                ));
                if count > 0 || nanos > 0 {
                    let key = Counter::GpuStepNanos(device.clone(), *phase);
                    events.push(Event::Count(key, nanos));
                }
            }
        }
    }

    fn add_steps(&mut self, phase: Phase, count: u64, nanos: u64) {
        let steps = &mut self.of_process[phase as usize];
        steps.count = steps.count.saturating_add(count);
        steps.nanos = steps.nanos.saturating_add(nanos);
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
        let (mut steps, mut all) = (StepsByGpu::<false>::default(), Totals::default());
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
        assert_eq!(counted(&["ss", "s0", "01", "", "ss"]), [Some(5); 2]);
    }

    #[test]
    fn a_gpu_that_was_only_used_at_the_start_gets_no_later_steps() {
        let batches = [&["0"][..], &["s1"; 100]].concat();
        assert_eq!(counted(&batches), [Some(1), Some(100)]);
    }

    #[test]
    fn a_gpu_that_is_used_again_gets_no_step_twice() {
        assert_eq!(counted(&["s0", "s", "s", "s", "s0"]), [Some(5), None]);
        let long_pause = [&["s0"][..], &["s"; 20], &["s0"]].concat();
        assert_eq!(counted(&long_pause), [Some(22), None]);
    }

    #[test]
    fn work_that_was_held_back_for_long_gets_all_its_steps() {
        let held = [&["s"; 20][..], &["0"]].concat();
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
