//! What Kineto's categories and the names of its copies mean.

use inferometer_model::{EventType, Memory};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Category {
    Op,
    Annotation,
    Call,
    Kernel,
    Copy,
    Memset,
    Counters,
    /// An op's time between two CUDA events, from `torch.autograd.profiler` without Kineto.
    LegacyDevice,
    Ignored,
    Unknown,
}

impl Category {
    /// The capitalised spellings are those of PyTorch 1.
    pub(super) fn of(category: &[u8], process: &str) -> Self {
        match category {
            b"" if process.eq_ignore_ascii_case("CUDA functions") => Self::LegacyDevice,
            b"cpu_op" | b"Operator" | b"" => Self::Op,
            b"user_annotation" => Self::Annotation,
            b"kernel" | b"Kernel" => Self::Kernel,
            b"gpu_memcpy" | b"Memcpy" => Self::Copy,
            b"gpu_memset" | b"Memset" => Self::Memset,
            b"cuda_profiler_range" => Self::Counters,
            // Stack frames would take the self time of the ranges around them.
            b"python_function" => Self::Ignored,
            // These repeat a host event on the device's rows.
            b"gpu_user_annotation" | b"cuda_sync" | b"cuda_event" => Self::Ignored,
            // These are about the profiler itself.
            b"Trace" | b"overhead" | b"external_correlation" => Self::Ignored,
            b"Runtime" => Self::Call,
            _ if category.ends_with(b"_runtime") || category.ends_with(b"_driver") => Self::Call,
            _ => Self::Unknown,
        }
    }
}

/// From `Memcpy HtoD (Pinned -> Device)`, or older ROCm's `CopyHostToDevice`. An `A` is a CUDA
/// array, which is on the device.
pub(super) fn direction(name: &str) -> EventType {
    let kind = name.strip_prefix("Memcpy ").unwrap_or(name);
    match kind.split(' ').next().unwrap_or(kind) {
        "HtoD" | "HtoA" | "CopyHostToDevice" => EventType::H2d,
        "DtoH" | "AtoH" | "CopyDeviceToHost" => EventType::D2h,
        "DtoD" | "DtoA" | "AtoD" | "AtoA" | "CopyDeviceToDevice" => EventType::D2d,
        "HtoH" | "CopyHostToHost" => EventType::H2h,
        "PtoP" => EventType::P2p,
        _ => EventType::Unknown,
    }
}

/// The slower of the kinds of memory in `(Pageable -> Device)`. ROCm's `Host` does not tell which.
pub(super) fn memory(name: &str) -> Option<Memory> {
    let ends = name.split_once('(')?.1;
    let kinds = [
        ("Pageable", Some(Memory::Pageable)),
        ("Host", None),
        ("Unknown", None),
        ("Managed", Some(Memory::Managed)),
        ("Pinned", Some(Memory::Pinned)),
        ("Device", Some(Memory::Device)),
        ("Array", Some(Memory::Device)),
    ];
    kinds.into_iter().find(|(word, _)| ends.contains(word))?.1
}
