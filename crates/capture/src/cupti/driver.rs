//! What the CUDA driver tells of the GPUs. None of these calls makes a context.

use std::ffi::c_int;

use inferometer_model::{GpuProperties, Name, Vendor};
use libloading::os::unix::{Library, RTLD_LAZY};

use super::library::function;

/// A GPU, at the index by which CUPTI's records name it.
#[derive(Default)]
pub(super) struct Card {
    pub uuid: Option<Name>,
    pub properties: GpuProperties,
}

pub(super) struct Driver {
    version: unsafe extern "C" fn(*mut c_int) -> u32,
    count: unsafe extern "C" fn(*mut c_int) -> u32,
    device: unsafe extern "C" fn(*mut c_int, c_int) -> u32,
    uuid: unsafe extern "C" fn(*mut [u8; 16], c_int) -> u32,
    attribute: unsafe extern "C" fn(*mut c_int, u32, c_int) -> u32,
}

/// `CUdevice_attribute`.
const MAX_THREADS_PER_BLOCK: u32 = 1;
const MAX_SHARED_MEMORY_PER_BLOCK: u32 = 8;
const WARP_SIZE: u32 = 10;
const MAX_REGISTERS_PER_BLOCK: u32 = 12;
const MAX_THREADS_PER_MULTIPROCESSOR: u32 = 39;
const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
const COMPUTE_CAPABILITY_MINOR: u32 = 76;
const MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: u32 = 81;
const MAX_REGISTERS_PER_MULTIPROCESSOR: u32 = 82;
const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;
const MAX_BLOCKS_PER_MULTIPROCESSOR: u32 = 106;

/// What `call` writes, if it succeeds.
fn answer<T: Default>(call: impl FnOnce(&mut T) -> u32) -> Option<T> {
    let mut value = T::default();
    (call(&mut value) == 0).then_some(value)
}

impl Driver {
    /// The driver that is in the process. This never loads one.
    pub fn loaded() -> Option<Self> {
        // SAFETY: with `RTLD_NOLOAD` no initialiser runs.
        let library = unsafe { Library::open(Some("libcuda.so.1"), RTLD_LAZY | libc::RTLD_NOLOAD) };
        let library = Box::leak(Box::new(library.ok()?));
        // SAFETY: each field has the type that cuda.h gives its function.
        unsafe {
            Some(Self {
                version: function(library, c"cuDriverGetVersion").ok()?,
                count: function(library, c"cuDeviceGetCount").ok()?,
                device: function(library, c"cuDeviceGet").ok()?,
                // Under MIG, `_v2` would name the instance, and the node knows GPUs by their card.
                uuid: function(library, c"cuDeviceGetUuid").ok()?,
                attribute: function(library, c"cuDeviceGetAttribute").ok()?,
            })
        }
    }

    /// The latest major release of CUDA that it serves.
    pub fn release(&self) -> Option<u32> {
        // SAFETY: it writes one `int`, and needs no `cuInit`.
        let version = answer(|version| unsafe { (self.version)(version) })?;
        u32::try_from(version / 1000).ok()
    }

    /// `None` until `cuInit`, from within which this library is loaded, has returned.
    pub fn cards(&self) -> Option<Vec<Card>> {
        // SAFETY: it writes one `int`.
        let count = answer(|count| unsafe { (self.count)(count) })?;
        let card = |index| self.card(index).unwrap_or_default();
        Some((0..count).map(card).collect())
    }

    fn card(&self, index: c_int) -> Option<Card> {
        // SAFETY: it writes one `int`.
        let device = answer(|device| unsafe { (self.device)(device, index) })?;
        // SAFETY: it writes 16 bytes.
        let uuid = answer(|uuid| unsafe { (self.uuid)(uuid, device) });
        let get = |attribute| {
            // SAFETY: it writes one `int`.
            let value = answer(|value| unsafe { (self.attribute)(value, attribute, device) })?;
            u32::try_from(value).ok()
        };
        let mut gpu = GpuProperties::default();
        gpu.vendor = Some(Vendor::Nvidia);
        gpu.compute_capability = get(COMPUTE_CAPABILITY_MAJOR).zip(get(COMPUTE_CAPABILITY_MINOR));
        gpu.warp_size = get(WARP_SIZE);
        gpu.max_threads_per_sm = get(MAX_THREADS_PER_MULTIPROCESSOR);
        gpu.max_blocks_per_sm = get(MAX_BLOCKS_PER_MULTIPROCESSOR);
        gpu.registers_per_sm = get(MAX_REGISTERS_PER_MULTIPROCESSOR);
        gpu.shared_memory_per_sm = get(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
        gpu.max_threads_per_block = get(MAX_THREADS_PER_BLOCK);
        gpu.registers_per_block = get(MAX_REGISTERS_PER_BLOCK);
        gpu.shared_memory_per_block = get(MAX_SHARED_MEMORY_PER_BLOCK);
        gpu.shared_memory_per_block_optin = get(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
        Some(Card {
            uuid: uuid.map(|bytes| format!("GPU-{}", uuid::Uuid::from_bytes(bytes)).into()),
            properties: gpu,
        })
    }
}
