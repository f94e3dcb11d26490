//! AMD's GPUs, from the files that the amdgpu driver keeps in sysfs.
//!
//! Only the files named here are opened. Others are costly: `pcie_bw` blocks for a second.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::{collections::BTreeSet, fs};

use inferometer_model::catalogue::{self, Metric};

use super::poll::{GpuInfo, Poll};
use super::{AMDGPU, Gpu, NoGpus, Vendor, shown};

/// A file in sysfs holds at most a page.
const MAX_FILE_BYTES: u64 = 4096;

/// More channels of one kind than amdgpu has.
const CHANNELS: u32 = 8;

/// These errors fail a poll. Any other means that the GPU does not have the reading.
const FAULTS: [ErrorKind; 3] = [
    ErrorKind::PermissionDenied,
    ErrorKind::ResourceBusy,
    ErrorKind::TimedOut,
];

pub(super) struct Amd {
    pub(super) root: PathBuf,
}

impl Vendor for Amd {
    fn source(&self) -> &'static str {
        AMDGPU
    }

    fn discover(&self) -> Result<Vec<Box<dyn Gpu>>, NoGpus> {
        let drm = self.root.join("class/drm");
        let none = || NoGpus::Absent(format!("no AMD GPU in {}", shown(&drm)));
        let entries = fs::read_dir(&drm).map_err(|error| match error.kind() {
            ErrorKind::NotFound => none(),
            _ => NoGpus::Failed(format!("cannot list {}: {error}", shown(&drm))),
        })?;
        let driver_version = line(&self.root.join("module/amdgpu/version"));
        let mut gpus: Vec<_> = (entries.flatten())
            .filter_map(|entry| AmdGpu::at(&entry.path(), driver_version.clone()))
            .collect();
        if gpus.is_empty() {
            return Err(none());
        }
        // sysfs also numbers the server's display adapter and GPU partitions, so its numbers have
        // gaps.
        gpus.sort_by_key(|gpu| (gpu.info.pci_address.clone(), gpu.number));
        Ok(gpus.into_iter().map(|gpu| Box::new(gpu) as _).collect())
    }
}

struct AmdGpu {
    number: u32,
    device: PathBuf,
    info: GpuInfo,
}

impl AmdGpu {
    /// Reads only what the PCI bus knows, and so leaves the GPU asleep.
    fn at(path: &Path, driver_version: Option<String>) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let number = name.strip_prefix("card")?.parse().ok()?;
        let device = path.join("device");
        let uevent = line(&device.join("uevent")).unwrap_or_default();
        let field = |key| uevent.lines().find_map(|line| line.strip_prefix(key));
        let is_amdgpu = match field("DRIVER=") {
            Some(driver) => driver == "amdgpu",
            None => line(&device.join("vendor"))? == "0x1002",
        };
        let pci_address = field("PCI_SLOT_NAME=").map(String::from);
        let info = GpuInfo {
            id: name.into(),
            uuid: None,
            vendor: "AMD",
            model: field("PCI_ID=").map(String::from),
            driver_version,
            pci_address,
        };
        is_amdgpu.then_some(Self {
            number,
            device,
            info,
        })
    }
}

impl Gpu for AmdGpu {
    fn read(&mut self, poll: &mut Poll) {
        let file = |name| self.device.join(name);
        if !self.device.is_dir() {
            return poll.fail(format!("{} is gone", shown(&self.device)));
        }
        // Reading a sensor would wake it.
        if line(&file("power/runtime_status")).is_some_and(|state| state.starts_with("suspend")) {
            return poll.identify(&self.info);
        }
        if self.info.uuid.is_none() {
            // As rocminfo spells it.
            self.info.uuid = line(&file("unique_id")).map(|id| format!("GPU-{id}"));
            self.info.model = line(&file("product_name")).or(self.info.model.take());
        }
        poll.identify(&self.info);

        let general = [("hw.gpu.task", "general")];
        match read(&file("gpu_busy_percent")) {
            Ok(text) => poll.gauge(&catalogue::CARD_UTILIZATION, &general, parse(&text, 100.0)),
            // During a reset the files are there, and every read of them is refused.
            Err(error) if FAULTS.contains(&error.kind()) => {
                poll.fail(format!("cannot read gpu_busy_percent: {error}"));
            }
            Err(_) => {}
        }
        for (metric, name, per_unit) in [
            (&catalogue::CARD_MEMORY_ACTIVITY, "mem_busy_percent", 100.0),
            (&catalogue::CARD_MEMORY_USAGE, "mem_info_vram_used", 1.0),
            (&catalogue::CARD_MEMORY_LIMIT, "mem_info_vram_total", 1.0),
        ] {
            poll.gauge(metric, &[], number(&file(name), per_unit));
        }
        let monitors = fs::read_dir(file("hwmon")).into_iter().flatten().flatten();
        if let Some(hwmon) = monitors.map(|entry| entry.path()).min() {
            read_sensors(&hwmon, poll);
        }
    }
}

/// The units are hwmon's: µW, m°C, mV and Hz.
fn read_sensors(hwmon: &Path, poll: &mut Poll) {
    let value = |name: &str, per_unit| number(&hwmon.join(name), per_unit);
    let power = value("power1_average", 1e6).or_else(|| value("power1_input", 1e6));
    poll.gauge(&catalogue::CARD_POWER, &[], power);
    let cap = value("power1_cap", 1e6).filter(|&watts| watts > 0.0);
    poll.gauge(&catalogue::CARD_POWER_LIMIT, &[], cap);

    let mut channels = |kind, metric: &'static Metric, label, per_unit| {
        let mut seen = BTreeSet::new();
        for channel in (0..CHANNELS).map(|number| format!("{kind}{number}")) {
            let Some(input) = value(&format!("{channel}_input"), per_unit) else {
                continue;
            };
            let name = line(&hwmon.join(format!("{channel}_label")))
                .map(common_name)
                .filter(|name| seen.insert(name.clone()))
                .unwrap_or_else(|| channel.clone());
            poll.gauge(metric, &[(label, &name)], Some(input));
            if kind == "temp" {
                for (file, limit) in [("crit", "high.degraded"), ("emergency", "high.critical")] {
                    let labels = [(label, &*name), ("hw.limit_type", limit)];
                    let celsius = value(&format!("{channel}_{file}"), per_unit);
                    let celsius = celsius.filter(|&celsius| celsius > 0.0);
                    poll.gauge(&catalogue::CARD_TEMPERATURE_LIMIT, &labels, celsius);
                }
            }
        }
    };
    let location = "hw.sensor_location";
    channels("temp", &catalogue::CARD_TEMPERATURE, location, 1e3);
    channels("in", &catalogue::CARD_VOLTAGE, location, 1e3);
    channels("freq", &catalogue::CARD_CLOCK, "clock_domain", 1.0);
}

/// Renames a sensor or clock to match the labels of NVIDIA's GPUs.
fn common_name(label: String) -> String {
    match &*label {
        "sclk" => "compute".into(),
        "mem" | "mclk" => "memory".into(),
        _ => label,
    }
}

fn read(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(fs::File::open(path)?.take(MAX_FILE_BYTES))?;
    let is_padding = |c: char| c == '\0' || c.is_whitespace();
    Ok(text.trim_matches(is_padding).into())
}

/// A file that a GPU does not support is missing, is empty or gives an error.
fn line(path: &Path) -> Option<String> {
    read(path).ok().filter(|text| !text.is_empty())
}

fn number(path: &Path, per_unit: f64) -> Option<f64> {
    parse(&line(path)?, per_unit)
}

fn parse(text: &str, per_unit: f64) -> Option<f64> {
    Some(text.parse::<i64>().ok()? as f64 / per_unit)
}
