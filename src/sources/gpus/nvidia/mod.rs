//! NVIDIA's GPUs, through the NVML library that comes with the driver.

mod gpm;
mod mig;
mod raw;
mod sensors;
mod xid;

use std::error::Error;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use inferometer_model::printable;
use nvml_wrapper::{Device, Nvml, error::NvmlError};

use super::poll::{GpuInfo, Poll};
use super::{Gpu, NVML, NoGpus, Vendor, shown};

pub(super) struct Nvidia {
    /// A path, or a name for the dynamic loader to find.
    pub(super) library: PathBuf,
}

impl Vendor for Nvidia {
    fn source(&self) -> &'static str {
        NVML
    }

    fn discover(&self) -> Result<Vec<Box<dyn Gpu>>, NoGpus> {
        let library = shown(&self.library);
        let why_not = |error| match error {
            NvmlError::LibloadingError(error) => {
                let cause = printable(&error.source().unwrap_or(&error).to_string());
                if self.library.is_absolute() {
                    NoGpus::Failed(cause)
                } else {
                    NoGpus::Absent(cause)
                }
            }
            NvmlError::DriverNotLoaded => NoGpus::Absent(error.to_string()),
            error => NoGpus::Failed(format!("{library}: {}", printable(&error.to_string()))),
        };
        let nvml = Nvml::builder().lib_path(self.library.as_ref()).init();
        let nvml = nvml.map_err(why_not)?;
        let count = nvml.device_count().map_err(why_not)?;
        if count == 0 {
            return Ok(Vec::new());
        }
        // NVML is never shut down, since that would wait for any call that hangs.
        let nvml = &*Box::leak(Box::new(nvml));
        let gpu = |index| {
            Box::new(NvidiaGpu {
                nvml,
                index,
                opened: None,
            }) as _
        };
        Ok((0..count).map(gpu).collect())
    }
}

struct NvidiaGpu {
    nvml: &'static Nvml,
    index: u32,
    opened: Option<Opened>,
}

struct Opened {
    device: Device<'static>,
    info: GpuInfo,
    /// The driver does not tell when it was loaded, which is when its counters start.
    booted: SystemTime,
    xids: xid::Xids,
    gpm: gpm::Gpm,
}

impl NvidiaGpu {
    fn open(&self) -> Result<Opened, NvmlError> {
        let device = self.nvml.device_by_index(self.index)?;
        let uuid = device.uuid()?;
        let pci_address = (device.pci_info().ok())
            .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
        Ok(Opened {
            info: GpuInfo {
                id: uuid.clone(),
                uuid: Some(uuid),
                vendor: "NVIDIA",
                model: device.name().ok(),
                driver_version: self.nvml.sys_driver_version().ok(),
                pci_address,
            },
            booted: UNIX_EPOCH + Duration::from_secs(procfs::boot_time_secs().unwrap_or(1)),
            xids: xid::Xids::default(),
            gpm: gpm::Gpm::default(),
            device,
        })
    }
}

impl Gpu for NvidiaGpu {
    fn read(&mut self, poll: &mut Poll) {
        let gpu = match self.opened.take().map_or_else(|| self.open(), Ok) {
            Ok(gpu) => self.opened.insert(gpu),
            Err(error) => return poll.fail(format!("cannot open the GPU: {error}")),
        };
        poll.identify(&gpu.info);
        gpu.xids.read(&gpu.device, poll);
        let instances = mig::read(&gpu.device, poll);
        sensors::read(&gpu.device, gpu.booted, poll);
        gpu.gpm.read(&gpu.device, instances, poll);
    }
}

/// The value of an NVML call. Only an error that a healthy GPU never gives fails the poll.
fn answer<T>(poll: &mut Poll, result: Result<T, NvmlError>) -> Option<T> {
    use NvmlError::*;
    if let Err(error @ (GpuLost | ResetRequired | IrqIssue | Timeout | DriverNotLoaded | Unknown)) =
        &result
    {
        poll.fail(error.to_string());
    }
    result.ok()
}
