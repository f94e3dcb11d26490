//! Describes an NVIDIA GPU from the CUDA driver's answers, for `cuda` and the capture library.

use inferometer_model::{GpuProperties, Name, Vendor};

/// The limits of a GPU. `attribute` is `cuDeviceGetAttribute`, and takes a `CUdevice_attribute`.
pub fn gpu_properties(attribute: impl Fn(u32) -> Option<u32>) -> GpuProperties {
    let mut gpu = GpuProperties::default();
    gpu.vendor = Some(Vendor::Nvidia);
    gpu.compute_capability = attribute(75).zip(attribute(76));
    gpu.warp_size = attribute(10);
    gpu.max_threads_per_sm = attribute(39);
    gpu.max_blocks_per_sm = attribute(106);
    gpu.registers_per_sm = attribute(82);
    gpu.shared_memory_per_sm = attribute(81);
    gpu.max_threads_per_block = attribute(1);
    gpu.registers_per_block = attribute(12);
    gpu.shared_memory_per_block = attribute(8);
    gpu.shared_memory_per_block_optin = attribute(97);
    gpu
}

/// A `CUuuid` as nvidia-smi prints it.
pub fn gpu_uuid(bytes: [u8; 16]) -> Name {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &hex[group]);
    format!("GPU-{}", groups.join("-")).into()
}
