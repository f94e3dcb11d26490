//! Where `serve` and `doctor` look for GPUs.

use std::path::{self, Path, PathBuf};
use std::time::Duration;

use inferometer_model::printable;

use super::running::{Failure, blame, is_off};
use crate::sources::gpus::Settings;

const NVML_LIBRARY: &str = "libnvidia-ml.so.1";
const SYSFS_ROOT: &str = "/sys";

/// GPM needs its samples to be more than 100 ms apart.
pub(super) const MIN_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(super) struct GpuFlags {
    /// The NVML library that reads NVIDIA's GPUs, or "off"
    #[arg(long, value_name = "FILE", env = "INFEROMETER_NVML_LIB", default_value = NVML_LIBRARY)]
    nvml_lib: PathBuf,

    /// Where sysfs is mounted, which shows AMD's GPUs, or "off"
    #[arg(long, value_name = "FOLDER", default_value = SYSFS_ROOT)]
    sysfs_root: PathBuf,
}

impl GpuFlags {
    pub(super) fn settings(&self, interval: Duration) -> Result<Settings, Failure> {
        let unless_off = |path: &Path| (!is_off(&path.to_string_lossy())).then(|| path.to_owned());
        let sysfs_root = unless_off(&self.sysfs_root);
        if let Some(root) = &sysfs_root
            && root != Path::new(SYSFS_ROOT)
            && !root.is_dir()
        {
            let root = printable(&root.to_string_lossy());
            let way_out = "give the one that sysfs is mounted on, or off";
            return Err(format!("--sysfs-root: {root} is no folder; {way_out}").into());
        }
        // Only the usual name is left to the loader to find, and may be missing without a fault.
        let nvml_library = match unless_off(&self.nvml_lib) {
            Some(path) if path != Path::new(NVML_LIBRARY) => {
                Some(path::absolute(path).map_err(blame("--nvml-lib"))?)
            }
            usual => usual,
        };
        Ok(Settings {
            nvml_library,
            sysfs_root,
            interval,
        })
    }
}

pub(super) fn interval(value: &str) -> Result<Duration, &'static str> {
    let allowed = MIN_INTERVAL..=Duration::from_secs(300);
    (humantime::parse_duration(value.trim()).ok())
        .filter(|interval| allowed.contains(interval))
        .ok_or("give a time from 200ms to 5m with its unit, such as 5s")
}
