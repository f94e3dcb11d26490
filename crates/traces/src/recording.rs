//! What a reader fills: one run's events in the order of the file, a few dozen bytes each.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use indexmap::{Equivalent, IndexSet};
use inferometer_model::{Event, EventType, GpuProperties, Launch, Route, StepMark, fold};

/// The most GPUs in a recording, and rows in its table of devices. Some work is done for each GPU
/// and event, which this keeps in proportion to the file.
pub(super) const MAX_GPUS: usize = 1024;

/// Nanoseconds on the recording's own clock. Readers pass on an end before its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub start: i64,
    pub end: i64,
}

/// How a host event relates to the others on its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A range that the program marked, as with NVTX, ROCTx or `record_function`.
    Range,
    /// A range that may overlap others or end on another thread, and so has no self time.
    Detached,
    /// A framework's op, such as `aten::mm`.
    Op,
    /// A call into a runtime or driver, with the type that its name suggests.
    Call(EventType),
}

/// Something that a thread did.
#[derive(Clone, Copy, Debug)]
pub struct Host<'a> {
    /// As the file has it. Ids are folded away here, and step marks are recognised.
    pub name: &'a str,
    pub role: Role,
    pub process: u64,
    pub thread: u64,
    pub time: Interval,
    /// Shared, within the process, with the device work that it launched.
    pub correlation: Option<u64>,
    /// None where the file holds no result.
    pub failed: Option<bool>,
}

/// A kernel, graph, copy or memset.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    /// As the file has it, mangled or not.
    pub name: &'a str,
    pub event_type: EventType,
    pub gpu: u32,
    /// The process that launched it, where the file says. Otherwise any process's call matches.
    pub process: Option<u64>,
    pub time: Interval,
    pub correlation: Option<u64>,
    pub bytes: Option<u64>,
    pub route: Route,
    pub launch: Option<Launch>,
}

/// An allocation or a free.
#[derive(Clone, Copy, Debug)]
pub struct MemoryChange {
    pub at: i64,
    /// None for host memory.
    pub gpu: Option<u32>,
    /// Negative for a free.
    pub bytes: i64,
    /// The allocator's own total afterwards, which includes what came before the recording.
    pub in_use: Option<u64>,
}

/// The sum of one hardware counter over a kernel's dispatches.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CounterSum {
    pub dispatches: u64,
    pub sum: f64,
}

pub(super) type NameId = u32;

#[derive(Clone, Copy)]
pub(super) struct HostRecord {
    pub(super) time: Interval,
    pub(super) correlation: Option<u64>,
    pub(super) name: NameId,
    pub(super) thread: u32,
    pub(super) role: Role,
    pub(super) failed: Option<bool>,
}

#[derive(Clone, Copy)]
pub(super) struct WorkRecord {
    pub(super) time: Interval,
    pub(super) correlation: Option<u64>,
    pub(super) bytes: u64,
    pub(super) shape: u32,
}

/// What many pieces of device work have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) name: NameId,
    pub(super) event_type: EventType,
    pub(super) gpu: u32,
    pub(super) process: Option<u64>,
    pub(super) has_bytes: bool,
    pub(super) route: Route,
    pub(super) launch: Option<Launch>,
}

#[derive(Clone, Copy)]
pub(super) struct MarkRecord {
    pub(super) time: Interval,
    pub(super) thread: u32,
    pub(super) mark: StepMark,
    pub(super) prompt_tokens: u32,
}

type Set<T> = IndexSet<T, foldhash::fast::RandomState>;

fn intern<T: Hash + Eq, Q: Hash + Equivalent<T> + ?Sized>(
    set: &mut Set<T>,
    key: &Q,
    own: impl FnOnce(&Q) -> T,
) -> u32 {
    set.get_index_of(key)
        .unwrap_or_else(|| set.insert_full(own(key)).0) as u32
}

/// Events that share a clock and a set of correlation ids: one file, or one run's CSV files.
#[derive(Default)]
pub struct Recording {
    pub gpus: BTreeMap<u32, GpuProperties>,
    pub memory: Vec<MemoryChange>,
    /// Events that need no analysis, such as a recorder's tokens, each with its end.
    pub ready: Vec<(i64, Event)>,
    /// When the first of those began.
    pub ready_since: Option<i64>,
    /// What the file lacks, in sentences for the report.
    pub notes: BTreeSet<String>,
    /// Events that were left out, by reason.
    pub dropped: BTreeMap<&'static str, u64>,
    /// By kernel, GPU and the counter's name.
    pub(super) counters: BTreeMap<(NameId, u32, NameId), CounterSum>,
    pub(super) names: Set<Box<str>>,
    /// Each as its process and thread.
    pub(super) threads: Set<(u64, u64)>,
    /// The GPUs that did work.
    pub(super) working: BTreeSet<u32>,
    pub(super) shapes: Set<Shape>,
    pub(super) host: Vec<HostRecord>,
    pub(super) work: Vec<WorkRecord>,
    pub(super) marks: Vec<MarkRecord>,
}

impl Recording {
    pub fn add_host(&mut self, event: Host<'_>) {
        let Host {
            time,
            correlation,
            role,
            failed,
            ..
        } = event;
        if !self.admits(time) {
            return;
        }
        let thread = intern(&mut self.threads, &(event.process, event.thread), |&key| {
            key
        });
        let is_call = matches!(role, Role::Call(_));
        if let Some(mark) = StepMark::parse(event.name).filter(|_| !is_call) {
            let prompt_tokens = StepMark::prompt_tokens(event.name).unwrap_or(0);
            return self.marks.push(MarkRecord {
                time,
                thread,
                mark,
                prompt_tokens,
            });
        }
        let name = self.name(&fold(event.name));
        self.host.push(HostRecord {
            time,
            correlation,
            name,
            thread,
            role,
            failed,
        });
    }

    pub fn add_work(&mut self, work: Work<'_>) {
        let Work {
            event_type,
            gpu,
            process,
            time,
            correlation,
            bytes,
            route,
            launch,
            ..
        } = work;
        if !self.admits(time) {
            return;
        }
        if self.working.len() == MAX_GPUS && !self.working.contains(&gpu) {
            return self.count_dropped("too_many_gpus");
        }
        self.working.insert(gpu);
        let (name, has_bytes) = (self.name(work.name), bytes.is_some());
        let shape = Shape {
            name,
            event_type,
            gpu,
            process,
            has_bytes,
            route,
            launch,
        };
        let shape = intern(&mut self.shapes, &shape, |&shape| shape);
        self.work.push(WorkRecord {
            time,
            correlation,
            bytes: bytes.unwrap_or_default(),
            shape,
        });
    }

    /// Replaces the geometry of the kernels for whose correlation id `launch_of` has one.
    pub(super) fn set_launches(&mut self, launch_of: impl Fn(u64) -> Option<Launch>) {
        for work in &mut self.work {
            let shape = self.shapes[work.shape as usize];
            let launch = work.correlation.and_then(&launch_of);
            if launch.is_some() && shape.event_type == EventType::Kernel {
                work.shape = intern(&mut self.shapes, &Shape { launch, ..shape }, |&shape| shape);
            }
        }
    }

    /// Adds a hardware counter's value for one dispatch of a kernel.
    pub fn add_counter(&mut self, kernel: &str, gpu: u32, counter: &str, value: f64) {
        let key = (self.name(kernel), gpu, self.name(counter));
        let total = self.counters.entry(key).or_default();
        total.dispatches += 1;
        total.sum += value;
    }

    pub fn count_dropped(&mut self, reason: &'static str) {
        *self.dropped.entry(reason).or_default() += 1;
    }

    fn name(&mut self, name: &str) -> NameId {
        intern(&mut self.names, name, |name| name.into())
    }

    fn admits(&mut self, time: Interval) -> bool {
        let longest = inferometer_model::MAX_DURATION.as_nanos() as i64;
        match time.end.saturating_sub(time.start) {
            ..0 => self.count_dropped("negative_duration"),
            nanos if nanos > longest => self.count_dropped("duration_too_long"),
            _ => return true,
        }
        false
    }
}

impl Role {
    /// The role of an NVTX or ROCTx range. PyTorch's `emit_nvtx` makes one of each op.
    pub fn of_range(name: &str) -> Self {
        let is_op = name.starts_with("aten::") || name.contains(", op_id = ");
        if is_op { Self::Op } else { Self::Range }
    }

    /// The role of a CUDA, HIP or HSA call, by its name.
    pub fn of_call(name: &str) -> Self {
        Self::Call(inferometer_model::cuda::call_type(name))
    }
}
