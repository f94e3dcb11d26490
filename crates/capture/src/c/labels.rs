//! Labels as plain numbers, since a Rust enum with a value from C could be out of range.

use inferometer_recorder::{Clock, EventType, Gpu, Memory, Phase};

/// An `INFEROMETER_EVENT_` constant. Any other value is the event type `unknown`.
pub type inferometer_event_type_t = u32;
pub const INFEROMETER_EVENT_OP: inferometer_event_type_t = 0;
pub const INFEROMETER_EVENT_KERNEL: inferometer_event_type_t = 1;
pub const INFEROMETER_EVENT_GRAPH: inferometer_event_type_t = 2;
pub const INFEROMETER_EVENT_H2D: inferometer_event_type_t = 3;
pub const INFEROMETER_EVENT_D2H: inferometer_event_type_t = 4;
pub const INFEROMETER_EVENT_D2D: inferometer_event_type_t = 5;
pub const INFEROMETER_EVENT_P2P: inferometer_event_type_t = 6;
pub const INFEROMETER_EVENT_H2H: inferometer_event_type_t = 7;
pub const INFEROMETER_EVENT_MEMSET: inferometer_event_type_t = 8;
pub const INFEROMETER_EVENT_ALLOC: inferometer_event_type_t = 9;
pub const INFEROMETER_EVENT_FREE: inferometer_event_type_t = 10;
pub const INFEROMETER_EVENT_SYNC: inferometer_event_type_t = 11;
pub const INFEROMETER_EVENT_API: inferometer_event_type_t = 12;
pub const INFEROMETER_EVENT_MODULE: inferometer_event_type_t = 14;

pub(super) fn event_type(value: inferometer_event_type_t) -> EventType {
    match value {
        INFEROMETER_EVENT_OP => EventType::Op,
        INFEROMETER_EVENT_KERNEL => EventType::Kernel,
        INFEROMETER_EVENT_GRAPH => EventType::Graph,
        INFEROMETER_EVENT_H2D => EventType::H2d,
        INFEROMETER_EVENT_D2H => EventType::D2h,
        INFEROMETER_EVENT_D2D => EventType::D2d,
        INFEROMETER_EVENT_P2P => EventType::P2p,
        INFEROMETER_EVENT_H2H => EventType::H2h,
        INFEROMETER_EVENT_MEMSET => EventType::Memset,
        INFEROMETER_EVENT_ALLOC => EventType::Alloc,
        INFEROMETER_EVENT_FREE => EventType::Free,
        INFEROMETER_EVENT_SYNC => EventType::Sync,
        INFEROMETER_EVENT_API => EventType::Api,
        INFEROMETER_EVENT_MODULE => EventType::Module,
        _ => EventType::Unknown,
    }
}

/// An `INFEROMETER_PHASE_` constant. Any other value is the phase `none`.
pub type inferometer_phase_t = u32;
pub const INFEROMETER_PHASE_NONE: inferometer_phase_t = 0;
pub const INFEROMETER_PHASE_PREFILL: inferometer_phase_t = 1;
pub const INFEROMETER_PHASE_DECODE: inferometer_phase_t = 2;
pub const INFEROMETER_PHASE_MIXED: inferometer_phase_t = 3;

pub(super) fn phase(value: inferometer_phase_t) -> Phase {
    match value {
        INFEROMETER_PHASE_NONE => Phase::None,
        INFEROMETER_PHASE_PREFILL => Phase::Prefill,
        INFEROMETER_PHASE_DECODE => Phase::Decode,
        INFEROMETER_PHASE_MIXED => Phase::Mixed,
        _ => Phase::default(),
    }
}

/// An `INFEROMETER_CLOCK_` constant. Any other value changes nothing.
pub type inferometer_clock_t = u32;
pub const INFEROMETER_CLOCK_HOST: inferometer_clock_t = 0;
pub const INFEROMETER_CLOCK_DEVICE: inferometer_clock_t = 1;

pub(super) fn clock(value: inferometer_clock_t) -> Option<Clock> {
    match value {
        INFEROMETER_CLOCK_HOST => Some(Clock::Host),
        INFEROMETER_CLOCK_DEVICE => Some(Clock::Device),
        _ => None,
    }
}

/// An `INFEROMETER_MEMORY_` constant. Any other value changes nothing.
pub type inferometer_memory_t = u32;
pub const INFEROMETER_MEMORY_PINNED: inferometer_memory_t = 1;
pub const INFEROMETER_MEMORY_PAGEABLE: inferometer_memory_t = 2;
pub const INFEROMETER_MEMORY_DEVICE: inferometer_memory_t = 3;
pub const INFEROMETER_MEMORY_MANAGED: inferometer_memory_t = 4;

pub(super) fn memory(value: inferometer_memory_t) -> Option<Memory> {
    match value {
        INFEROMETER_MEMORY_PINNED => Some(Memory::Pinned),
        INFEROMETER_MEMORY_PAGEABLE => Some(Memory::Pageable),
        INFEROMETER_MEMORY_DEVICE => Some(Memory::Device),
        INFEROMETER_MEMORY_MANAGED => Some(Memory::Managed),
        _ => None,
    }
}

/// A GPU's index, or `INFEROMETER_GPU_NONE` or any other negative number for the host.
pub type inferometer_gpu_t = i32;
pub const INFEROMETER_GPU_NONE: inferometer_gpu_t = -1;

pub(super) fn gpu(value: inferometer_gpu_t) -> Gpu {
    match value {
        ..=INFEROMETER_GPU_NONE => Gpu::None,
        index => Gpu::Index(index.unsigned_abs()),
    }
}
