//! NVIDIA's cards, through the NVML library that comes with the driver.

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

use super::sheet::{Nameplate, Sheet};
use super::{Card, NVML, NoCards, Vendor, shown};

pub(super) struct Nvidia {
    /// A path, or a name for the dynamic loader to find.
    pub(super) library: PathBuf,
}

impl Vendor for Nvidia {
    fn source(&self) -> &'static str {
        NVML
    }

    fn discover(&self) -> Result<Vec<Box<dyn Card>>, NoCards> {
        let library = shown(&self.library);
        let why_not = |error| match error {
            NvmlError::LibloadingError(error) => {
                let cause = printable(&error.source().unwrap_or(&error).to_string());
                if self.library.is_absolute() {
                    NoCards::Failed(cause)
                } else {
                    NoCards::Absent(cause)
                }
            }
            NvmlError::DriverNotLoaded => NoCards::Absent(error.to_string()),
            error => NoCards::Failed(format!("{library}: {}", printable(&error.to_string()))),
        };
        let nvml = Nvml::builder().lib_path(self.library.as_ref()).init();
        let nvml = nvml.map_err(why_not)?;
        let count = nvml.device_count().map_err(why_not)?;
        if count == 0 {
            return Ok(Vec::new());
        }
        // Shutting it down could wait for a call that hangs.
        let nvml = &*Box::leak(Box::new(nvml));
        let card = |index| {
            Box::new(NvidiaCard {
                nvml,
                index,
                opened: None,
            }) as _
        };
        Ok((0..count).map(card).collect())
    }
}

struct NvidiaCard {
    nvml: &'static Nvml,
    index: u32,
    opened: Option<Opened>,
}

struct Opened {
    device: Device<'static>,
    plate: Nameplate,
    /// The driver does not tell when it was loaded, which is when its counters start.
    booted: SystemTime,
    xids: xid::Xids,
    gpm: gpm::Gpm,
}

impl NvidiaCard {
    fn open(&self) -> Result<Opened, NvmlError> {
        let device = self.nvml.device_by_index(self.index)?;
        let uuid = device.uuid()?;
        let pci_address = (device.pci_info().ok())
            .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
        Ok(Opened {
            plate: Nameplate {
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

impl Card for NvidiaCard {
    fn read(&mut self, sheet: &mut Sheet) {
        let card = match self.opened.take().map_or_else(|| self.open(), Ok) {
            Ok(card) => self.opened.insert(card),
            Err(error) => return sheet.fail(format!("cannot open the card: {error}")),
        };
        sheet.name(&card.plate);
        card.xids.read(&card.device, sheet);
        let instances = mig::read(&card.device, sheet);
        sensors::read(&card.device, card.booted, sheet);
        card.gpm.read(&card.device, instances, sheet);
    }
}

/// The answer to one call. Only an error that a sound card never gives fails the poll.
fn answer<T>(sheet: &mut Sheet, result: Result<T, NvmlError>) -> Option<T> {
    use NvmlError::*;
    if let Err(error @ (GpuLost | ResetRequired | IrqIssue | Timeout | DriverNotLoaded | Unknown)) =
        &result
    {
        sheet.fail(error.to_string());
    }
    result.ok()
}
