//! Maps each process's CUDA device numbers to physical GPUs, and reads those GPUs' properties.

use std::collections::{BTreeMap, HashMap};

use inferometer_model::{GpuProperties, Name, Vendor};

use super::ID_MASK;
use super::database::{Cell, Database};
use crate::error::Cause;
use crate::recording::{MAX_GPUS, Recording};

pub(super) struct Gpus {
    /// Nsight Systems' id of a physical GPU, by process id and CUDA device number.
    ids: HashMap<(u64, u32), u32>,
    /// That id by device number alone. It is valid only if the numbers are not ambiguous.
    by_device: HashMap<u32, u32>,
    /// Whether one device number means several GPUs, as when each rank sees only its own.
    is_ambiguous: bool,
    /// For each index that [`Self::index`] has returned, the physical GPU's id if it is known.
    used: BTreeMap<u32, Option<u32>>,
}

impl Gpus {
    pub(super) fn read(database: &Database) -> Result<Self, Cause> {
        let mut ids = HashMap::new();
        database.scan(
            "TARGET_INFO_CUDA_DEVICE",
            ["pid", "cudaId", "gpuId"],
            |[pid, device, id]| {
                if let Some((device, id)) = device.number().zip(id.number()) {
                    ids.insert((pid.number().unwrap_or_default(), device), id);
                }
            },
        )?;
        let by_device: HashMap<u32, u32> =
            ids.iter().map(|(&(_, device), &id)| (device, id)).collect();
        let is_ambiguous = ids.iter().any(|((_, device), id)| by_device[device] != *id);
        Ok(Self {
            ids,
            by_device,
            is_ambiguous,
            used: BTreeMap::new(),
        })
    }

    /// The GPU's index in the report: the program's own number, unless that is ambiguous.
    pub(super) fn index(&mut self, process: Option<u64>, device: u32) -> u32 {
        let id = |pid| self.ids.get(&(pid & ID_MASK, device)).copied();
        if self.is_ambiguous {
            let id = process.and_then(id).unwrap_or(device);
            self.used.insert(id, Some(id));
            return id;
        }
        let any_id = || self.by_device.get(&device).copied();
        self.used.entry(device).or_insert_with(any_id);
        device
    }

    /// Adds the properties and sampled counters of the GPUs that were used.
    pub(super) fn describe(
        &self,
        database: &Database,
        recording: &mut Recording,
    ) -> Result<(), Cause> {
        let described = properties(database)?;
        let mut indexes = HashMap::new();
        for (&index, &id) in &self.used {
            let by_device = || {
                described
                    .iter()
                    .find(|gpu| gpu.device == Some(index))
                    .map(|gpu| gpu.id)
            };
            let id = id.or_else(by_device).unwrap_or(index);
            indexes.insert(id, index);
            let found = described.iter().find(|gpu| gpu.id == id);
            let mut properties = found.map(|gpu| gpu.properties.clone()).unwrap_or_default();
            properties.vendor = Some(Vendor::Nvidia);
            recording.gpus.insert(index, properties);
        }
        if self.is_ambiguous {
            let note = "Processes mean different GPUs by the same CUDA device, so GPUs have Nsight Systems' numbers.";
            recording.notes.insert(note.into());
        }
        sampled_counters(database, &indexes, recording)
    }
}

struct PhysicalGpu {
    id: u32,
    /// Its number when all GPUs are visible.
    device: Option<u32>,
    properties: GpuProperties,
}

fn properties(database: &Database) -> Result<Vec<PhysicalGpu>, Cause> {
    let columns = [
        "name|deviceName",
        "id|deviceId",
        "cuDevice|cudaId",
        "computeMajor|computeCapabilityMajor",
        "computeMinor|computeCapabilityMinor",
        "threadsPerWarp|numThreadsPerWarp",
        "maxWarpsPerSm|maxWarpsPerMultiprocessor",
        "smCount|numMultiprocessors",
        "maxBlocksPerSm|maxBlocksPerMultiprocessor",
        "maxRegistersPerSm|maxRegistersPerMultiprocessor",
        "maxShmemPerSm|maxSharedMemoryPerMultiprocessor",
        "maxThreadsPerBlock",
        "maxRegistersPerBlock",
        "maxShmemPerBlock|maxSharedMemoryPerBlock",
        "maxShmemPerBlockOptin",
    ];
    let mut described = Vec::new();
    // Older exports keep CUDA's properties in a table of their own.
    for table in ["TARGET_INFO_CUDA_GPU", "TARGET_INFO_GPU"] {
        database.scan(
            table,
            columns,
            |[name, id, device, major, minor, limits @ ..]| {
                let positive = |cell: Cell<'_>| cell.number::<u32>().filter(|&number| number > 0);
                let [
                    warp_size,
                    warps,
                    sms,
                    blocks,
                    registers,
                    memory,
                    per_block @ ..,
                ] = limits.map(positive);
                let mut gpu = GpuProperties::default();
                gpu.name = name.text().map(|name| Name::new(&name));
                gpu.compute_capability = positive(major).zip(minor.number());
                (gpu.sm_count, gpu.warp_size, gpu.max_blocks_per_sm) = (sms, warp_size, blocks);
                gpu.max_threads_per_sm = warps
                    .zip(warp_size)
                    .and_then(|(warps, size)| warps.checked_mul(size));
                (gpu.registers_per_sm, gpu.shared_memory_per_sm) = (registers, memory);
                [
                    gpu.max_threads_per_block,
                    gpu.registers_per_block,
                    gpu.shared_memory_per_block,
                    gpu.shared_memory_per_block_optin,
                ] = per_block;
                let id = id.number().unwrap_or_default();
                described.push(PhysicalGpu {
                    id,
                    device: device.number(),
                    properties: gpu,
                });
            },
        )?;
    }
    described.truncate(MAX_GPUS);
    Ok(described)
}

/// `--gpu-metrics-devices` samples a whole GPU on a timer, so its counters belong to no kernel.
fn sampled_counters(
    database: &Database,
    indexes: &HashMap<u32, u32>,
    recording: &mut Recording,
) -> Result<(), Cause> {
    let mut sums = HashMap::<(i64, i64), (f64, u64)>::new();
    database.scan(
        "GPU_METRICS",
        ["typeId", "metricId", "value"],
        |[source, metric, value]| {
            if let Some((key, value)) = source.number().zip(metric.number()).zip(value.float()) {
                let (sum, samples) = sums.entry(key).or_default();
                (*sum, *samples) = (*sum + value, *samples + 1);
            }
        },
    )?;
    let columns = ["typeId", "metricId", "metricName"];
    database.scan("TARGET_INFO_GPU_METRICS", columns, |[source, metric, name]| {
        // The GPU's id is the low byte of the source's id.
        if let Some(key) = source.number::<i64>().zip(metric.number())
            && let Some((sum, samples)) = sums.remove(&key)
            && let Some(&gpu) = indexes.get(&u32::from(key.0 as u8))
            && let Some(name) = name.text()
        {
            recording.add_counter("whole_gpu", gpu, &name, sum / samples as f64);
            let note = "The counters of `whole_gpu` are the means of samples over the whole recording.";
            recording.notes.insert(note.into());
        }
    })?;
    Ok(())
}
