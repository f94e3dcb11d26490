//! Asks the CUDA driver about the GPUs. None of these calls makes a context.

use std::ffi::c_int;

use inferometer_model::{GpuProperties, Name};
use inferometer_recorder::internal::{gpu_properties, gpu_uuid};
use libloading::os::unix::{Library, RTLD_LAZY};

use super::library::function;

/// A GPU, at the index by which CUPTI's records name it.
#[derive(Default)]
pub(super) struct GpuInfo {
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
                // Under MIG, `_v2` would name the instance, and NVML reports the whole GPU.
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
    pub fn gpus(&self) -> Option<Vec<GpuInfo>> {
        // SAFETY: it writes one `int`.
        let count = answer(|count| unsafe { (self.count)(count) })?;
        let gpu = |index| self.gpu(index).unwrap_or_default();
        Some((0..count).map(gpu).collect())
    }

    fn gpu(&self, index: c_int) -> Option<GpuInfo> {
        // SAFETY: it writes one `int`.
        let device = answer(|device| unsafe { (self.device)(device, index) })?;
        // SAFETY: it writes 16 bytes.
        let uuid = answer(|uuid| unsafe { (self.uuid)(uuid, device) });
        let get = |attribute| {
            // SAFETY: it writes one `int`.
            let value = answer(|value| unsafe { (self.attribute)(value, attribute, device) })?;
            u32::try_from(value).ok()
        };
        Some(GpuInfo {
            uuid: uuid.map(gpu_uuid),
            properties: gpu_properties(get),
        })
    }
}
