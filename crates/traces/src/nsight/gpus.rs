//! Which card a process means by a CUDA device, and what the export says of that card.

use std::collections::{BTreeMap, HashMap};

use inferometer_model::{GpuProperties, Name, Vendor};

use super::ID_MASK;
use super::database::{Cell, Database};
use crate::error::Cause;
use crate::recording::{MAX_GPUS, Recording};

pub(super) struct Gpus {
    /// Nsight's own id of a card, by process id and CUDA device.
    cards: HashMap<(u64, u32), u32>,
    /// The same by CUDA device alone, which holds unless that is ambiguous.
    by_device: HashMap<u32, u32>,
    /// Whether one device number means several cards, as when each rank sees only its own.
    is_ambiguous: bool,
    /// The card, where it is known, of each index that has been handed out.
    used: BTreeMap<u32, Option<u32>>,
}

impl Gpus {
    pub(super) fn read(database: &Database) -> Result<Self, Cause> {
        let mut cards = HashMap::new();
        database.scan(
            "TARGET_INFO_CUDA_DEVICE",
            ["pid", "cudaId", "gpuId"],
            |[pid, device, card]| {
                if let Some((device, card)) = device.number().zip(card.number()) {
                    cards.insert((pid.number().unwrap_or_default(), device), card);
                }
            },
        )?;
        let by_device: HashMap<u32, u32> = cards
            .iter()
            .map(|(&(_, device), &card)| (device, card))
            .collect();
        let is_ambiguous = cards
            .iter()
            .any(|((_, device), card)| by_device[device] != *card);
        Ok(Self {
            cards,
            by_device,
            is_ambiguous,
            used: BTreeMap::new(),
        })
    }

    /// The GPU's index in the report: the program's own number, unless that is ambiguous.
    pub(super) fn index(&mut self, process: Option<u64>, device: u32) -> u32 {
        let card = |pid| self.cards.get(&(pid & ID_MASK, device)).copied();
        if self.is_ambiguous {
            let card = process.and_then(card).unwrap_or(device);
            self.used.insert(card, Some(card));
            return card;
        }
        let any_card = || self.by_device.get(&device).copied();
        self.used.entry(device).or_insert_with(any_card);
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
        for (&index, &card) in &self.used {
            let by_device = || {
                described
                    .iter()
                    .find(|gpu| gpu.device == Some(index))
                    .map(|gpu| gpu.card)
            };
            let card = card.or_else(by_device).unwrap_or(index);
            indexes.insert(card, index);
            let found = described.iter().find(|gpu| gpu.card == card);
            let mut properties = found.map(|gpu| gpu.properties.clone()).unwrap_or_default();
            properties.vendor = Some(Vendor::Nvidia);
            recording.gpus.insert(index, properties);
        }
        if self.is_ambiguous {
            let note = "Processes mean different cards by the same CUDA device, so GPUs have Nsight Systems' numbers.";
            recording.notes.insert(note.into());
        }
        sampled_counters(database, &indexes, recording)
    }
}

struct Described {
    card: u32,
    /// Its number when all cards are visible.
    device: Option<u32>,
    properties: GpuProperties,
}

fn properties(database: &Database) -> Result<Vec<Described>, Cause> {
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
            |[name, card, device, major, minor, limits @ ..]| {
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
                let card = card.number().unwrap_or_default();
                described.push(Described {
                    card,
                    device: device.number(),
                    properties: gpu,
                });
            },
        )?;
    }
    described.truncate(MAX_GPUS);
    Ok(described)
}

/// `--gpu-metrics-devices` samples a whole card on a timer, so its counters belong to no kernel.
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
        // The card is the low byte of the source's id.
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
