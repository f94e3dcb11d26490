//! Which steps fed which GPU. Every rank or replica marks its own steps, and a GPU takes part only
//! in those of the processes that use it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Report, StepRow};
use inferometer_model::{Counter, Device, Gpu, Phase, Totals};

/// The steps of one phase in the processes that gave one GPU work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FedGpu {
    /// Which GPU.
    #[serde(flatten)]
    pub device: Device,
    /// How many steps.
    pub count: u64,
    /// Their time.
    pub total_seconds: f64,
}

impl FedGpu {
    /// Empty if each GPU had all the phase's `steps`, or none worked in that phase.
    pub(super) fn all(totals: &Totals, phase: Phase, steps: u64) -> Vec<Self> {
        let counted = totals.counters.iter().filter_map(|(key, _)| match key {
            Counter::GpuSteps(device, _) => Some(device),
            _ => None,
        });
        let mut devices = BTreeSet::from_iter(counted);
        let ops = totals.ops.iter().filter(|(key, _)| key.phase == phase);
        let mut working = BTreeSet::from_iter(ops.map(|(key, _)| &key.device));
        // Past the limit on series a GPU's counters lose their GPU, and its steps are not known.
        if devices.contains(&Device::default()) {
            devices.extend(&working);
        }
        devices.retain(|device| device.gpu != Gpu::None);
        working.retain(|device| device.gpu != Gpu::None);

        let counter = |key| totals.counters.get(&key).copied();
        let fed = |device: &Device| {
            let count = counter(Counter::GpuSteps(device.clone(), phase));
            let nanos = counter(Counter::GpuStepNanos(device.clone(), phase));
            let (count, nanos) = count.zip(nanos).unwrap_or_default();
            Self {
                device: device.clone(),
                count,
                total_seconds: nanos as f64 / 1e9,
            }
        };
        let mut gpus = Vec::from_iter(devices.into_iter().map(fed));
        if working.is_empty() || gpus.iter().all(|gpu| gpu.count == steps) {
            gpus.clear();
        }
        gpus
    }

    /// A sentence on `gpus`, unless there are none.
    #[doc(hidden)]
    pub fn note_on_those_without_steps(gpus: &BTreeSet<Gpu>) -> Option<String> {
        let plural = if gpus.len() > 1 { "s" } else { "" };
        let listed = Vec::from_iter(gpus.iter().map(Gpu::to_string)).join(", ");
        (!gpus.is_empty()).then(|| {
            format!(
                "No step fed GPU{plural} {listed}, so the work there has no time per step. If only \
                 some ranks mark steps, mark them in all."
            )
        })
    }
}

impl StepRow {
    /// The steps that the work on `device` is shared among. Where no GPU has any of its own, as
    /// when a scheduler marks them, that is all.
    #[doc(hidden)]
    pub fn count_for(&self, device: &Device) -> u64 {
        match self.gpus.iter().find(|gpu| gpu.device == *device) {
            Some(gpu) if self.feeds_any() => gpu.count,
            _ => self.duration.count,
        }
    }

    fn feeds_any(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.count > 0)
    }
}

impl Report {
    /// A sentence on the GPUs whose processes mark no steps while others do.
    #[doc(hidden)]
    pub fn note_on_gpus_without_steps(&self) -> Option<String> {
        let listed = || self.steps.iter().flat_map(|steps| &steps.gpus);
        let fed = BTreeSet::from_iter(listed().filter(|gpu| gpu.count > 0).map(|gpu| &gpu.device));
        let per_step = self.ops.iter().filter(|row| row.seconds_per_step.is_some());
        let per_step = BTreeSet::from_iter(per_step.map(|row| &row.labels.device));
        let (mut assumed, mut left_out) = (BTreeSet::new(), BTreeSet::new());
        for gpu in listed().filter(|gpu| !fed.contains(&gpu.device)) {
            match per_step.contains(&gpu.device) {
                true => assumed.insert(gpu.device.gpu),
                false => left_out.insert(gpu.device.gpu),
            };
        }
        if fed.is_empty() && assumed.len() > 1 {
            let note = "No process is known to have both steps and GPU work, so every step is \
                        taken to feed every GPU. If several ranks each mark their own, a GPU's \
                        times per step are too low by their number.";
            return Some(note.into());
        }
        FedGpu::note_on_those_without_steps(&left_out)
    }
}
