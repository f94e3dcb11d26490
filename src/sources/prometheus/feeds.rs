//! Which steps fed which GPU. Each node has a GPU 0, a pod may have been given any of its node's,
//! and the workers in one pod share an identity.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_model::Gpu;

use super::api::{Labels, Series};
use super::measure::{Measured, Timed};
use super::slices::Slices;
use inferometer_analysis::comparison::from_report::CONCURRENT_STEPS;
use inferometer_analysis::steps_by_gpu::has_own_workers;

pub(super) struct Feeds<'a> {
    measured: &'a Measured,
    pods: BTreeMap<Labels, Pod>,
}

#[derive(Default)]
struct Pod {
    steps: f64,
    step_seconds: f64,
    /// The GPUs that worked for it, with the steps that the exporter counted for each.
    gpus: BTreeMap<Gpu, f64>,
}

impl Pod {
    fn has_workers_apart(&self) -> bool {
        let counts = || self.gpus.values();
        counts().any(|&steps| steps > 0.0)
            && counts().any(|&steps| has_own_workers(steps, self.steps))
    }
}

impl<'a> Feeds<'a> {
    pub(super) fn of(measured: &'a Measured) -> Self {
        let mut pods = BTreeMap::<_, Pod>::new();
        for series in &measured.steps.counts {
            pods.entry(pod(series)).or_default().steps += series.total();
        }
        for series in &measured.steps.seconds {
            pods.entry(pod(series)).or_default().step_seconds += series.total();
        }
        for series in &measured.feeds {
            let gpus = &mut pods.entry(pod(series)).or_default().gpus;
            gpus.extend(gpu(series).map(|gpu| (gpu, 0.0)));
        }
        for series in &measured.gpu_steps.counts {
            let found = pods.get_mut(&pod(series)).zip(gpu(series));
            if let Some(steps) = found.and_then(|(pod, gpu)| pod.gpus.get_mut(&gpu)) {
                *steps += series.total();
            }
        }
        Self { measured, pods }
    }

    /// Whether a pod's steps run side by side though no counter tells them apart, as when each
    /// thread of one process marks those of its own GPU.
    pub(super) fn has_steps_per_gpu(&self) -> bool {
        let most = CONCURRENT_STEPS * self.measured.seconds;
        (self.pods.values())
            .any(|pod| pod.gpus.len() > 1 && pod.step_seconds > most && !pod.has_workers_apart())
    }

    /// The GPUs whose workers mark no steps, in pods where others do.
    pub(super) fn without_steps(&self) -> BTreeSet<Gpu> {
        let apart = self.pods.values().filter(|pod| pod.has_workers_apart());
        let gpus = apart.flat_map(|pod| &pod.gpus);
        gpus.filter_map(|(&gpu, &steps)| (steps == 0.0).then_some(gpu))
            .collect()
    }

    /// The count and the time of the chosen steps that fed `gpu`. With `steps_per_gpu`, a pod whose
    /// workers are not told apart shares its steps among its GPUs.
    pub(super) fn steps(
        &self,
        gpu: Gpu,
        is_in: impl Fn(&&Series) -> bool,
        steps_per_gpu: bool,
    ) -> [Slices; 2] {
        let share = |pod: &Pod| match (pod.has_workers_apart(), steps_per_gpu) {
            (true, _) => None,
            (false, true) => Some(1.0 / pod.gpus.len() as f64),
            (false, false) => Some(1.0),
        };
        let mut sums = <[Slices; 2]>::default();
        self.add(&mut sums, &self.measured.steps, gpu, &is_in, share);
        let is_own = |series: &&Series| is_in(series) && self::gpu(series) == Some(gpu);
        let share = |pod: &Pod| pod.has_workers_apart().then_some(1.0);
        self.add(&mut sums, &self.measured.gpu_steps, gpu, is_own, share);
        sums
    }

    /// The count and the time of the requests of the pods that `gpu` worked for.
    pub(super) fn requests(&self, gpu: Gpu) -> [Slices; 2] {
        let mut sums = <[Slices; 2]>::default();
        self.add(
            &mut sums,
            &self.measured.requests,
            gpu,
            |_| true,
            |_| Some(1.0),
        );
        sums
    }

    fn add(
        &self,
        sums: &mut [Slices; 2],
        timed: &Timed,
        gpu: Gpu,
        is_in: impl Fn(&&Series) -> bool,
        share: impl Fn(&Pod) -> Option<f64>,
    ) {
        for (sum, all) in sums.iter_mut().zip([&timed.counts, &timed.seconds]) {
            for series in all.iter().filter(&is_in) {
                let user = (self.pods.get(&pod(series))).filter(|pod| pod.gpus.contains_key(&gpu));
                if let Some(share) = user.and_then(&share) {
                    sum.add(series, share);
                }
            }
        }
    }
}

fn pod(series: &Series) -> Labels {
    let mut labels = series.labels.clone();
    labels.retain(|name, _| !matches!(name.as_str(), "phase" | "gpu" | "__name__"));
    labels
}

pub(super) fn gpu(series: &Series) -> Option<Gpu> {
    series.label("gpu").parse().ok()
}
