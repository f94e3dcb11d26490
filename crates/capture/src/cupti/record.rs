//! CUPTI's records, in a form that outlives their buffer. Times are in nanoseconds.

use std::{ops::Range, sync::Arc};

use inferometer_model::{Clock, DropReason, EventType, Gpu, Launch, Name, Phase, Route};

pub(super) enum Record {
    Work(Work),
    Memory(MemoryChange),
    /// The call with this correlation id was recorded, so CUPTI tells of any step that it was in.
    Call(u32),
    /// The call with this correlation id was made in a step of this phase.
    CallInStep(u32, Phase),
    Dropped(DropReason, u64),
}

/// A kernel, graph, copy or memset, or on the host's clock a call into CUDA.
pub(super) struct Work {
    pub name: Name,
    /// The whole name of a kernel, if `name` is short for it.
    pub full_name: Option<Arc<str>>,
    pub event_type: EventType,
    pub gpu: Gpu,
    pub clock: Clock,
    pub start: u64,
    pub end: u64,
    /// The correlation ids of the calls that launched it. A copy has the runtime's apart.
    pub calls: [u32; 2],
    pub phase: Option<Phase>,
    pub bytes: Option<u64>,
    pub route: Route,
    pub launch: Option<Launch>,
    pub failed: Option<bool>,
}

impl Work {
    pub fn new(name: Name, event_type: EventType, gpu: Gpu, time: Range<u64>, call: u32) -> Self {
        Self {
            name,
            full_name: None,
            event_type,
            gpu,
            clock: Clock::Device,
            start: time.start,
            end: time.end,
            calls: [call; 2],
            phase: None,
            bytes: None,
            route: Route::default(),
            launch: None,
            failed: None,
        }
    }

    /// Whether it is traced only within windows.
    pub fn is_kernel(&self) -> bool {
        matches!(self.event_type, EventType::Kernel | EventType::Graph)
    }
}

pub(super) struct MemoryChange {
    pub at: u64,
    pub gpu: Gpu,
    pub bytes: u64,
    pub is_release: bool,
}
