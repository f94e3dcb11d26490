//! Keeps each process's steps and GPUs together, though two of its recorders may send them.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use inferometer_analysis::steps_by_gpu::StepsByGpu;
use inferometer_model::{Event, Identity};

/// How long a silent process is kept.
const SILENT_LASTS: Duration = Duration::from_secs(600);

/// How long it is kept after a recorder's last batch, since the other's may be yet to come.
const EXITED_LASTS: Duration = Duration::from_secs(10);

const MAX_PROCESSES: usize = 1 << 13;

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Process {
    /// One service's steps say nothing of another's work, so each identity is apart.
    Named(u64, Identity),
    /// The instance of a recorder that does not name its process, and so is alone in it.
    Unnamed(u64),
}

#[derive(Default)]
pub(super) struct Processes {
    /// With when each is to go.
    held: HashMap<Process, (SystemTime, StepsByGpu)>,
}

impl Processes {
    /// Adds to the sums of a new batch the steps that they hold for each GPU.
    pub(super) fn count_steps_by_gpu(
        &mut self,
        process: Process,
        sums: &mut Vec<Event>,
        is_last: bool,
        now: SystemTime,
    ) {
        let mut steps =
            (self.held.remove(&process)).map_or_else(StepsByGpu::default, |(_, steps)| steps);
        steps.add_to(sums);
        let is_over = is_last && matches!(process, Process::Unnamed(_));
        if is_over || steps.is_empty() {
            return;
        }
        if self.held.len() >= MAX_PROCESSES {
            self.expire(now);
        }
        if self.held.len() < MAX_PROCESSES {
            let until = now + if is_last { EXITED_LASTS } else { SILENT_LASTS };
            self.held.insert(process, (until, steps));
        }
    }

    pub(super) fn expire(&mut self, now: SystemTime) {
        self.held.retain(|_, (until, _)| *until > now);
        self.held.shrink_to(self.held.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use inferometer_model::{
        BatchClass, Call, Counter, EventType, Gpu, Latency, OpKey, Phase, Totals,
    };

    use super::*;

    const TIME: Duration = Duration::from_millis(1);

    fn step() -> Event {
        Event::Latency(Latency::Step(Phase::None, BatchClass::One), TIME.into())
    }

    fn work() -> Event {
        let key = OpKey::new("gemm", EventType::Kernel, Gpu::Index(0));
        Event::Op(key, Call::new(TIME))
    }

    fn named(id: u64, service: &str) -> Process {
        Process::Named(id, Identity::default().with_service(service))
    }

    /// The steps that a recorder's last batch adds to its GPU.
    fn exit(processes: &mut Processes, process: Process, event: Event, second: u64) -> u64 {
        let now = UNIX_EPOCH + Duration::from_secs(second);
        let mut totals = Totals::default();
        totals.record(event, now);
        let mut sums = Vec::from_iter(totals.into_events());
        processes.count_steps_by_gpu(process, &mut sums, true, now);
        let steps = |event: &Event| match event {
            Event::Count(Counter::GpuSteps(..), count) => *count,
            _ => 0,
        };
        sums.iter().map(steps).sum()
    }

    #[test]
    fn either_recorder_of_a_process_may_send_its_last_batch_first() {
        for [first, second] in [[step(), work()], [work(), step()]] {
            let mut processes = Processes::default();
            assert_eq!(exit(&mut processes, named(1, "chat"), first, 0), 0);
            processes.expire(UNIX_EPOCH + Duration::from_secs(3));
            assert_eq!(exit(&mut processes, named(1, "chat"), second, 3), 1);
        }
    }

    #[test]
    fn steps_feed_no_gpu_of_another_process_or_identity() {
        let mut processes = Processes::default();
        exit(&mut processes, named(1, "chat"), step(), 0);
        for other in [named(2, "chat"), named(1, "python"), Process::Unnamed(1)] {
            assert_eq!(exit(&mut processes, other, work(), 0), 0);
        }
    }

    #[test]
    fn nothing_is_kept_of_a_recorder_that_was_alone_in_its_process() {
        let mut processes = Processes::default();
        exit(&mut processes, Process::Unnamed(1), step(), 0);
        assert!(processes.held.is_empty());
    }

    #[test]
    fn processes_that_have_exited_make_room_though_nothing_scrapes() {
        let mut processes = Processes::default();
        for id in 0..MAX_PROCESSES as u64 {
            exit(&mut processes, named(id, "batch"), step(), 0);
        }
        exit(&mut processes, named(1, "chat"), step(), 11);
        assert_eq!(exit(&mut processes, named(1, "chat"), work(), 11), 1);
        assert_eq!(processes.held.len(), 1);
    }
}
