//! The GPUs that a trace describes, and where ROCm counts differently from CUDA.

use std::collections::BTreeSet;

use inferometer_model::{GpuProperties, Launch, Name, Vendor};

use crate::json::Scanner;
use crate::recording::Recording;

/// An element of `deviceProperties`.
pub(super) struct DeviceEntry {
    id: Option<u32>,
    properties: GpuProperties,
}

impl DeviceEntry {
    /// The second spellings are those of the older `computeProperties`.
    pub(super) fn read(scanner: &mut Scanner) -> Option<Self> {
        let (mut id, mut gpu) = (None, GpuProperties::default());
        let (mut major, mut minor, mut is_amd) = (None, None, false);
        scanner.object(|scanner, key| {
            let value = scanner.value()?;
            let number = value.integer();
            match key {
                b"id" => id = number,
                b"name" if !matches!(value.0, b"" | b"null") => {
                    gpu.name = Some(Name::new(&value.text()))
                }
                b"computeMajor" | b"major" => major = number,
                b"computeMinor" | b"minor" => minor = number,
                b"numSms" | b"multiProcessorCount" => gpu.sm_count = number,
                b"warpSize" => gpu.warp_size = number,
                b"maxThreadsPerMultiprocessor" | b"maxThreadsPerMultiProcessor" => {
                    gpu.max_threads_per_sm = number
                }
                b"maxThreadsPerBlock" => gpu.max_threads_per_block = number,
                b"regsPerMultiprocessor" => gpu.registers_per_sm = number,
                b"regsPerBlock" => gpu.registers_per_block = number,
                b"sharedMemPerMultiprocessor" => gpu.shared_memory_per_sm = number,
                b"maxSharedMemoryPerMultiProcessor" => {
                    (gpu.shared_memory_per_sm, is_amd) = (number, true)
                }
                b"sharedMemPerBlock" => gpu.shared_memory_per_block = number,
                b"sharedMemPerBlockOptin" => gpu.shared_memory_per_block_optin = number,
                _ => {}
            }
            Some(())
        })?;
        is_amd |=
            gpu.warp_size == Some(64) || gpu.name.as_ref().is_some_and(|name| name.contains("AMD"));
        gpu.vendor = is_amd
            .then_some(Vendor::Amd)
            .or(major.map(|_| Vendor::Nvidia));
        gpu.compute_capability = major.zip(minor);
        Some(Self {
            id,
            properties: gpu,
        })
    }
}

/// Gives each GPU that did work its properties.
///
/// ROCm numbers the devices of kernels and copies among all agents, CPUs included, but those of
/// properties and allocations among the GPUs that the process can see.
pub(super) fn describe(recording: &mut Recording, listed: &[DeviceEntry]) {
    let used_gpus = Vec::from_iter(recording.used_gpus.iter().copied());
    let is_rocm = listed
        .iter()
        .any(|gpu| gpu.properties.vendor == Some(Vendor::Amd));
    let all_alike = listed
        .iter()
        .all(|gpu| gpu.properties == listed[0].properties);
    for &index in &used_gpus {
        let own = listed.iter().find(|gpu| !is_rocm && gpu.id == Some(index));
        let properties = own.or(listed.first().filter(|_| all_alike));
        recording
            .gpus
            .extend(properties.map(|gpu| (index, gpu.properties.clone())));
    }
    if is_rocm && !used_gpus.is_empty() {
        renumber_memory(recording, &used_gpus);
    }
}

/// The two numberings list GPUs in the same order, so they can be matched if their counts agree.
fn renumber_memory(recording: &mut Recording, used_gpus: &[u32]) {
    let allocating = BTreeSet::from_iter(recording.memory.iter().filter_map(|change| change.gpu));
    let allocating = Vec::from_iter(allocating);
    if allocating.len() == used_gpus.len() {
        for gpu in recording
            .memory
            .iter_mut()
            .filter_map(|change| change.gpu.as_mut())
        {
            *gpu = used_gpus[allocating.partition_point(|other| other < gpu)];
        }
    } else if !allocating.is_empty() {
        let note =
            "ROCm numbers GPUs one way for memory and another for kernels; the two may not match.";
        recording.notes.insert(note.into());
    }
}

/// Two of HIP's launch calls take their grid in work-items.
pub(super) fn grid_in_blocks(call: &str, mut launch: Launch) -> Launch {
    if matches!(
        call,
        "hipExtModuleLaunchKernel" | "hipHccModuleLaunchKernel"
    ) {
        for (grid, block) in launch.grid.iter_mut().zip(launch.block) {
            *grid = grid.div_ceil(block.max(1));
        }
    }
    launch
}
