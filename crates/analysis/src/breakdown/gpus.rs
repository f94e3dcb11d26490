//! Decides which steps belong to a GPU. Every rank or replica marks its own steps, and a GPU takes
//! part only in those of the processes that use it.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_model::window::{Durations, Steps};
use inferometer_model::{Device, Gpu};

/// Steps that follow each other cannot take longer than the time that passes. The factor leaves a
/// margin for steps that began earlier.
const CONCURRENT_STEPS: f64 = 1.5;

/// The steps that the work on `gpu` is divided among. GPUs that share an index count as one.
pub fn steps_on(steps: &Steps, gpu: Gpu) -> Durations {
    own_or_all(steps, |device| device.gpu == gpu)
}

/// The same for one of the GPUs that share an index.
pub(crate) fn steps_on_device(steps: &Steps, device: &Device) -> Durations {
    own_or_all(steps, |other| other == device)
}

/// A GPU has the steps that were counted for it, up to all. Where no GPU has any, as when only a
/// scheduler in another process marks them, each has all.
fn own_or_all(steps: &Steps, is_chosen: impl Fn(&Device) -> bool) -> Durations {
    let mut own = None::<Durations>;
    for (_, counted) in steps.by_gpu.iter().filter(|(device, _)| is_chosen(device)) {
        own.get_or_insert_default().add(counted);
    }
    let has_any = || steps.by_gpu.values().any(|counted| counted.count > 0.0);
    (own.filter(|own| own.count < steps.time.count && has_any())).unwrap_or(steps.time)
}

/// Whether a GPU with `own` of `all` steps has workers of its own. A GPU that takes part in every
/// step may still lack a few, because its counter arrives later.
pub fn has_own_workers(own: f64, all: f64) -> bool {
    own < 0.9 * all
}

/// The processes that share an identity, whose steps the exporter has added up.
#[derive(Default)]
pub struct Pod {
    /// Their steps, of all phases.
    pub steps: Durations,
    /// The GPUs that worked for them, with the number of steps that was counted for each.
    pub gpus: BTreeMap<Gpu, f64>,
}

impl Pod {
    /// Whether its GPUs work for different steps, as those of ranks and replicas do.
    fn has_separate_workers(&self) -> bool {
        let counts = || self.gpus.values();
        counts().any(|&own| own > 0.0)
            && counts().any(|&own| has_own_workers(own, self.steps.count))
    }

    /// Whether its steps ran side by side in `elapsed` seconds although no counter tells them
    /// apart, as when each thread of one process marks the steps of its own GPU.
    pub fn has_concurrent_steps(&self, elapsed: f64) -> bool {
        self.gpus.len() > 1
            && self.steps.seconds > CONCURRENT_STEPS * elapsed
            && !self.has_separate_workers()
    }

    /// The share of its steps that each of its GPUs has, or `None` if their counters decide.
    pub fn share_of_each_gpu(&self, are_steps_concurrent: bool) -> Option<f64> {
        match (self.has_separate_workers(), are_steps_concurrent) {
            (true, _) => None,
            (false, true) => Some(1.0 / self.gpus.len() as f64),
            (false, false) => Some(1.0),
        }
    }

    /// The GPUs whose workers mark no steps while others do.
    pub fn gpus_without_steps(&self) -> impl Iterator<Item = Gpu> {
        let is_known = self.has_separate_workers();
        (self.gpus.iter()).filter_map(move |(&gpu, &own)| (is_known && own == 0.0).then_some(gpu))
    }
}

/// Tells the reader why the work on `gpus` is missing, unless there are none.
pub fn note_on_gpus_without_steps(gpus: &BTreeSet<Gpu>) -> Option<String> {
    let plural = if gpus.len() > 1 { "s" } else { "" };
    let listed = Vec::from_iter(gpus.iter().map(Gpu::to_string)).join(", ");
    (!gpus.is_empty()).then(|| {
        format!(
            "No step fed GPU{plural} {listed}, so the work there has no time per step. If only \
             some ranks mark steps, mark them in all."
        )
    })
}
