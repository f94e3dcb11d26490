//! The drivers and GPUs, polled as `serve` polls them.

use std::time::{Duration, Instant};
use std::{fs, path::Path};

use inferometer_model::catalogue::*;

use super::Finding;
use crate::sources::gpus::{DEADLINE, GpuMonitor, NVML, Outcome, Settings, Status};

const DRIVER: &str = "NVIDIA driver";

/// The readings to look for, and whether AMD's GPUs have them too.
static READINGS: [(&str, &Metric, bool); 13] = [
    ("utilization", &CARD_UTILIZATION, true),
    ("memory", &CARD_MEMORY_USAGE, true),
    ("power", &CARD_POWER, true),
    ("energy", &CARD_ENERGY, false),
    ("temperature", &CARD_TEMPERATURE, true),
    ("clocks", &CARD_CLOCK, true),
    ("throttling", &CARD_THROTTLED, false),
    ("PCIe", &CARD_PCIE, false),
    ("NVLink", &CARD_IO, false),
    ("errors", &CARD_ERRORS, false),
    ("occupancy", &CARD_SM_OCCUPANCY, false),
    ("memory bandwidth", &CARD_MEMORY_BANDWIDTH, false),
    ("voltage", &CARD_VOLTAGE, true),
];

pub(super) fn check(settings: Settings) -> Vec<Finding> {
    let sysfs = settings.sysfs_root.clone();
    let monitor = GpuMonitor::start(settings, false);
    // Occupancy and bandwidth are means between two polls.
    monitor.wait(2, DEADLINE + Duration::from_secs(1));
    let mut statuses = monitor.statuses(Instant::now());
    if (statuses.iter()).any(|status| status.gpus.iter().any(Option::is_none)) {
        // The driver was slow to start, so some GPU's first poll is not overdue yet.
        monitor.wait(1, DEADLINE);
        statuses = monitor.statuses(Instant::now());
    }

    let mut findings = Vec::new();
    for status in &statuses {
        if status.source == NVML {
            findings.extend(nvidia_driver(status, sysfs.as_deref()));
        }
        findings.push(vendor(status));
        let is_nvidia = status.source == NVML;
        findings.extend((status.gpus.iter().flatten()).map(|polled| gpu(polled, is_nvidia)));
    }
    findings
}

fn nvidia_driver(nvml: &Status, sysfs: Option<&Path>) -> Option<Finding> {
    let mut readings = nvml.gpus.iter().flatten().flat_map(|gpu| &gpu.readings);
    let reported = readings.find_map(|reading| reading.label("hw.driver_version"));
    let loaded = || fs::read_to_string(sysfs?.join("module/nvidia/version")).ok();
    if let Some(version) = reported.map(String::from).or_else(loaded) {
        return Some(Finding::ok(DRIVER, format!("version {}", version.trim())));
    }

    let is_gpu = |device: &Path| {
        let starts = |file, start| {
            fs::read_to_string(device.join(file)).is_ok_and(|text| text.starts_with(start))
        };
        starts("vendor", "0x10de") && starts("class", "0x03")
    };
    let bus = fs::read_dir(sysfs?.join("bus/pci/devices"));
    let mut bus = bus.into_iter().flatten().flatten();
    Some(if bus.any(|device| is_gpu(&device.path())) {
        let text = "not loaded, though the PCI bus has an NVIDIA GPU";
        let fix = "install NVIDIA's driver on the node, and run `modprobe nvidia`";
        Finding::missing(DRIVER, text, fix)
    } else {
        let text = "not loaded, and the PCI bus shows no NVIDIA GPU";
        Finding::missing(DRIVER, text, "none needed; host timings work without a GPU")
    })
}

fn vendor(status: &Status) -> Finding {
    let (subject, if_absent, if_failed) = if status.source == NVML {
        (
            "NVML",
            "it comes with NVIDIA's driver; give its path as --nvml-lib, or start a container \
             with the NVIDIA runtime and NVIDIA_DRIVER_CAPABILITIES=utility",
            "check --nvml-lib and whether `nvidia-smi` works; after an upgrade of the driver, \
             restart the node",
        )
    } else {
        (
            "AMD sysfs",
            "for an AMD GPU, load the amdgpu driver, or give the node's sysfs as --sysfs-root",
            "let this user read sysfs, or give another --sysfs-root",
        )
    };
    let fault = (status.discovery.as_ref()).map_or(Some("no answer"), |done| done.fault.as_deref());
    match (&status.absence, fault, status.gpus.len()) {
        (Some(why), ..) => Finding::missing(subject, why, if_absent),
        (None, Some(fault), _) => Finding::broken(subject, fault, if_failed),
        (None, None, 1) => Finding::ok(subject, "1 GPU"),
        (None, None, gpus) => Finding::ok(subject, format!("{gpus} GPUs")),
    }
}

fn gpu(polled: &Outcome, is_nvidia: bool) -> Finding {
    let Outcome {
        source, readings, ..
    } = polled;
    if let Some(fault) = &polled.fault {
        let fix = "look for the GPU in `dmesg`, and reset it or restart the node";
        return Finding::broken(source, fault, fix);
    }
    let of = |metric: &'static Metric| readings.iter().filter(move |each| each.metric == metric);
    let names = ["hw.vendor", "hw.model", "gpu_uuid", "pci_address"];
    let info = of(&CARD_INFO).flat_map(|info| names.map(|name| info.label(name)));
    let mut text = info.flatten().collect::<Vec<_>>().join(", ");
    if readings.len() == 1 {
        let fix = "a GPU that is asleep is left so; try again while it works";
        return Finding::missing(source, text + "\nit gives no readings", fix);
    }
    if of(&MIG_ENABLED).any(|mode| mode.value == 1.0) {
        text += &format!("\nMIG devices: {}", of(&MIG_INFO).count());
    }

    let (mut read, mut lacking) = (Vec::new(), Vec::new());
    for &(name, metric, on_amd) in &READINGS {
        let kinds = Vec::from_iter(of(metric).filter_map(|each| each.label("error.type")));
        if !kinds.is_empty() {
            read.push(format!("{name} ({})", kinds.join(", ")));
        } else if of(metric).next().is_some() {
            read.push(name.into());
        } else if (is_nvidia || on_amd) && metric != &CARD_VOLTAGE {
            lacking.push(name);
        }
    }
    text += &format!("\nreads: {}", read.join(", "));
    if !lacking.is_empty() {
        text += &format!("\nthe GPU lacks: {}", lacking.join(", "));
    }
    Finding::ok(source, text)
}
