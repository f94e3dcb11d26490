//! The GPUs that a trace describes, and where ROCm counts differently from CUDA.

use std::collections::BTreeSet;

use inferometer_model::{GpuProperties, Launch, Name, Vendor};
use serde::{Deserialize, Deserializer};

use crate::traces::json::Bytes;
use crate::traces::recording::Recording;

/// An element of `deviceProperties`. The aliases are the spellings of `computeProperties`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Properties {
    id: Option<u32>,
    #[serde(default, deserialize_with = "name")]
    name: Option<Name>,
    #[serde(alias = "major")]
    compute_major: Option<u32>,
    #[serde(alias = "minor")]
    compute_minor: Option<u32>,
    #[serde(alias = "multiProcessorCount")]
    num_sms: Option<u32>,
    warp_size: Option<u32>,
    #[serde(alias = "maxThreadsPerMultiProcessor")]
    max_threads_per_multiprocessor: Option<u32>,
    max_threads_per_block: Option<u32>,
    regs_per_multiprocessor: Option<u32>,
    regs_per_block: Option<u32>,
    shared_mem_per_multiprocessor: Option<u32>,
    /// Only ROCm has this.
    max_shared_memory_per_multi_processor: Option<u32>,
    shared_mem_per_block: Option<u32>,
    shared_mem_per_block_optin: Option<u32>,
}

fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Name>, D::Error> {
    let name = Option::<Bytes>::deserialize(deserializer)?;
    Ok(name
        .filter(|name| !name.0.is_empty())
        .map(|name| Name::new(&name.text())))
}

impl Properties {
    fn vendor(&self) -> Option<Vendor> {
        let is_amd = self.max_shared_memory_per_multi_processor.is_some()
            || self.warp_size == Some(64)
            || self.name.as_ref().is_some_and(|name| name.contains("AMD"));
        if is_amd {
            Some(Vendor::Amd)
        } else {
            self.compute_major.map(|_| Vendor::Nvidia)
        }
    }

    fn to_model(&self) -> GpuProperties {
        let mut gpu = GpuProperties::default();
        gpu.name = self.name.clone();
        gpu.vendor = self.vendor();
        gpu.compute_capability = self.compute_major.zip(self.compute_minor);
        gpu.sm_count = self.num_sms;
        gpu.warp_size = self.warp_size;
        gpu.max_threads_per_sm = self.max_threads_per_multiprocessor;
        gpu.registers_per_sm = self.regs_per_multiprocessor;
        gpu.shared_memory_per_sm = self
            .shared_mem_per_multiprocessor
            .or(self.max_shared_memory_per_multi_processor);
        gpu.max_threads_per_block = self.max_threads_per_block;
        gpu.registers_per_block = self.regs_per_block;
        gpu.shared_memory_per_block = self.shared_mem_per_block;
        gpu.shared_memory_per_block_optin = self.shared_mem_per_block_optin;
        gpu
    }
}

/// Gives each GPU that did work its properties.
///
/// ROCm numbers the devices of kernels and copies among all agents, CPUs included, but those of
/// properties and allocations among the GPUs that the process can see.
pub(super) fn describe(recording: &mut Recording, listed: &[Properties]) {
    let working = BTreeSet::from_iter(recording.shapes.iter().map(|shape| shape.gpu));
    let is_rocm = listed.iter().any(|gpu| gpu.vendor() == Some(Vendor::Amd));
    let all_alike = listed
        .iter()
        .all(|gpu| gpu.to_model() == listed[0].to_model());
    for &index in &working {
        let own = listed.iter().find(|gpu| !is_rocm && gpu.id == Some(index));
        let properties = own.or(listed.first().filter(|_| all_alike));
        recording
            .gpus
            .extend(properties.map(|gpu| (index, gpu.to_model())));
    }
    if is_rocm && !working.is_empty() {
        renumber_memory(recording, &Vec::from_iter(working));
    }
}

/// Both numberings have the same order, so they match where they have as many GPUs.
fn renumber_memory(recording: &mut Recording, working: &[u32]) {
    let allocating = BTreeSet::from_iter(recording.memory.iter().filter_map(|change| change.gpu));
    let allocating = Vec::from_iter(allocating);
    if allocating.len() == working.len() {
        for gpu in recording
            .memory
            .iter_mut()
            .filter_map(|change| change.gpu.as_mut())
        {
            *gpu = working[allocating.partition_point(|other| other < gpu)];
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
