//! A GPU's limits, and how much of a multiprocessor a launch can fill within them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Launch, Name};

/// Who made a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Vendor {
    /// Runs CUDA.
    Nvidia,
    /// Runs ROCm.
    Amd,
}

/// A GPU's properties, as far as a source reports them. An SM is a multiprocessor, or on AMD a compute unit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuProperties {
    /// The product's name.
    pub name: Option<Name>,
    /// Who made it.
    pub vendor: Option<Vendor>,
    /// Major and minor. ROCm reports one too, which has nothing to do with NVIDIA's.
    pub compute_capability: Option<(u32, u32)>,
    /// The number of SMs.
    pub sm_count: Option<u32>,
    /// The threads of a warp or wave.
    pub warp_size: Option<u32>,
    /// The most threads that an SM holds at once.
    pub max_threads_per_sm: Option<u32>,
    /// The most blocks that an SM holds at once.
    pub max_blocks_per_sm: Option<u32>,
    /// The 32-bit registers of an SM.
    pub registers_per_sm: Option<u32>,
    /// The shared memory of an SM in bytes.
    pub shared_memory_per_sm: Option<u32>,
    /// The most threads of a block.
    pub max_threads_per_block: Option<u32>,
    /// The most registers of a block.
    pub registers_per_block: Option<u32>,
    /// The most shared memory of a block in bytes, unless its kernel opts in to more.
    pub shared_memory_per_block: Option<u32>,
    /// The most shared memory of a block in bytes, if its kernel opts in.
    pub shared_memory_per_block_optin: Option<u32>,
}

/// How much of an SM a launch can fill, whatever the size of its grid.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Occupancy {
    /// The warps that fit, over the most that an SM holds.
    pub ratio: f64,
    /// The resource that runs out first. A tie goes to the earlier variant of [`Resource`].
    pub limited_by: Resource,
}

/// A resource of an SM that can limit occupancy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Resource {
    /// Slots for warps.
    Warps,
    /// Slots for blocks.
    Blocks,
    /// Registers.
    Registers,
    /// Shared memory.
    SharedMemory,
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Warps => "warps",
            Self::Blocks => "blocks",
            Self::Registers => "registers",
            Self::SharedMemory => "shared memory",
        })
    }
}

/// Why an occupancy cannot be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Missing {
    /// A property of the GPU or of the launch was not recorded.
    #[error("the recording does not give {0}")]
    Property(&'static str),
    /// We do not know how AMD's GPUs allocate registers and memory.
    #[error("occupancy is computed for NVIDIA GPUs only")]
    VendorRules,
    /// We do not know the allocation rules of this compute capability.
    #[error("the allocation rules of compute capability {0}.{1} are not known")]
    ArchitectureRules(u32, u32),
    /// The recorded launch needs more of a resource than the GPU has.
    #[error("the launch as recorded does not fit the GPU's {0}")]
    Fit(Resource),
}

/// NVIDIA's GPUs from Volta on split an SM in four, and give each warp its registers from one part.
const SM_PARTS: u64 = 4;
const WARP_SIZE: u64 = 32;
const REGISTER_UNIT: u64 = 256;
const MAX_REGISTERS_PER_THREAD: u64 = 256;

/// Limits that follow from the compute capability, and that profilers do not record.
struct Architecture {
    max_blocks: u32,
    shared_memory_unit: u64,
    /// What the driver keeps for itself in each block.
    reserved_shared_memory: u64,
}

impl Architecture {
    fn of((major, minor): (u32, u32)) -> Result<Self, Missing> {
        let max_blocks = match (major, minor) {
            (7, 0 | 2) | (8 | 9, 0) | (10, 0 | 3) => 32,
            (8, 9) | (10, 1) | (11, 0) | (12, 0 | 1) => 24,
            (7, 5) | (8, 6..=8) | (10, 7) => 16,
            _ => return Err(Missing::ArchitectureRules(major, minor)),
        };
        let (shared_memory_unit, reserved_shared_memory) =
            if major == 7 { (256, 0) } else { (128, 1024) };
        Ok(Self {
            max_blocks,
            shared_memory_unit,
            reserved_shared_memory,
        })
    }
}

impl GpuProperties {
    /// The warps or waves in one block of `launch`.
    pub fn warps_per_block(&self, launch: &Launch) -> Option<u64> {
        let size = self.warp_size.map(u64::from).filter(|&size| size > 0);
        let size = size.or((self.vendor == Some(Vendor::Nvidia)).then_some(WARP_SIZE))?;
        Some(volume(launch.block).div_ceil(size))
    }

    /// The warps or waves in all blocks of `launch`.
    pub fn warps_in_grid(&self, launch: &Launch) -> Option<u64> {
        Some(
            self.warps_per_block(launch)?
                .saturating_mul(volume(launch.grid)),
        )
    }

    /// The theoretical occupancy of `launch`, with all of an SM's shared memory on offer.
    ///
    /// Named barriers and clusters can lower it further, and profilers do not record their use.
    pub fn occupancy(&self, launch: &Launch) -> Result<Occupancy, Missing> {
        let is_nvidia = |size| u64::from(size) == WARP_SIZE;
        if self.vendor == Some(Vendor::Amd) || !self.warp_size.is_none_or(is_nvidia) {
            return Err(Missing::VendorRules);
        }
        let capability = self
            .compute_capability
            .ok_or(Missing::Property("the GPU's compute capability"))?;
        // AMD's RDNA GPUs have waves of 32 and claim 10.3, 11.0 or 12.0, as some of NVIDIA's do.
        if self.vendor.is_none() && (capability.0 >= 10 || self.warp_size.is_none()) {
            return Err(Missing::Property("the GPU's vendor"));
        }
        let rules = Architecture::of(capability)?;

        let given = |value: Option<u32>, what| value.map(u64::from).ok_or(Missing::Property(what));
        let limit = |value: Option<u32>, what| given(value.filter(|&value| value > 0), what);
        let max_warps = limit(self.max_threads_per_sm, "the GPU's threads per SM")? / WARP_SIZE;
        let sm_registers = limit(self.registers_per_sm, "the GPU's registers per SM")?;
        let sm_memory = limit(self.shared_memory_per_sm, "the GPU's shared memory per SM")?;
        let registers = given(launch.registers, "the kernel's registers per thread")?;
        let memory = given(launch.shared_memory_bytes, "the kernel's shared memory")?;
        let threads = volume(launch.block);
        if threads == 0 {
            return Err(Missing::Property("the kernel's block size"));
        }

        let exceeds =
            |used, most: Option<u32>| most.is_some_and(|most| most > 0 && used > most.into());
        if exceeds(threads, self.max_threads_per_block) || threads > max_warps * WARP_SIZE {
            return Err(Missing::Fit(Resource::Warps));
        }
        let warps = threads.div_ceil(WARP_SIZE);
        let warp_registers = (registers * WARP_SIZE).next_multiple_of(REGISTER_UNIT);
        if registers > MAX_REGISTERS_PER_THREAD
            || exceeds(
                warp_registers * warps.next_multiple_of(SM_PARTS),
                self.registers_per_block,
            )
        {
            return Err(Missing::Fit(Resource::Registers));
        }
        if exceeds(memory, self.shared_memory_per_block_optin) {
            return Err(Missing::Fit(Resource::SharedMemory));
        }
        let block_memory =
            (memory + rules.reserved_shared_memory).next_multiple_of(rules.shared_memory_unit);

        let max_blocks = self
            .max_blocks_per_sm
            .filter(|&blocks| blocks > 0)
            .unwrap_or(rules.max_blocks);
        let warps_per_part = (sm_registers / SM_PARTS).checked_div(warp_registers);
        let others = [
            (Some(max_blocks.into()), Resource::Blocks),
            (
                warps_per_part.map(|fit| fit * SM_PARTS / warps),
                Resource::Registers,
            ),
            (sm_memory.checked_div(block_memory), Resource::SharedMemory),
        ];
        let (blocks, limited_by) = (others.into_iter())
            .filter_map(|(blocks, resource)| Some((blocks?, resource)))
            .fold((max_warps / warps, Resource::Warps), Ord::min);
        if blocks == 0 {
            return Err(Missing::Fit(limited_by));
        }
        Ok(Occupancy {
            ratio: (blocks * warps) as f64 / max_warps as f64,
            limited_by,
        })
    }
}

fn volume(sides: [u32; 3]) -> u64 {
    sides
        .into_iter()
        .fold(1, |volume, side| volume.saturating_mul(side.into()))
}
