//! The performance counters of Hopper and later GPUs, as means from one poll to the next.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_model::catalogue::{self, Metric};
use nvml_wrapper::{Device, GpmSample, enums::gpm::GpmMetricId, gpm::gpm_metrics_get};

use super::answer;
use crate::sources::gpus::poll::{Poll, text};

/// Each is a percentage.
const METRICS: [(GpmMetricId, &Metric); 4] = [
    (GpmMetricId::SmUtil, &catalogue::CARD_SM_ACTIVITY),
    (GpmMetricId::SmOccupancy, &catalogue::CARD_SM_OCCUPANCY),
    (GpmMetricId::AnyTensorUtil, &catalogue::CARD_TENSOR_ACTIVITY),
    (GpmMetricId::DramBwUtil, &catalogue::CARD_MEMORY_BANDWIDTH),
];

/// The last poll's sample of the whole GPU, or of each GPU instance.
#[derive(Default)]
pub(super) struct Gpm(BTreeMap<Option<u32>, GpmSample<'static>>);

impl Gpm {
    pub(super) fn read(
        &mut self,
        device: &Device<'static>,
        instances: Option<BTreeSet<u32>>,
        poll: &mut Poll,
    ) {
        let earlier = std::mem::take(&mut self.0);
        if answer(poll, device.gpm_support()) != Some(true) {
            return;
        }
        let parts = instances.map_or(vec![None], |ids| ids.into_iter().map(Some).collect());
        for part in parts {
            let sample = part.map_or_else(|| device.gpm_sample(), |id| device.gpm_mig_sample(id));
            let Some(sample) = answer(poll, sample) else {
                continue;
            };
            if let Some(earlier) = earlier.get(&part) {
                let ids = METRICS.map(|(id, _)| id);
                let means = gpm_metrics_get(device.nvml(), earlier, &sample, &ids);
                let means = answer(poll, means).unwrap_or_default();
                let instance = part.map(|id| id.to_string());
                for ((_, metric), mean) in METRICS.iter().zip(means) {
                    let ratio = mean.ok().map(|mean| mean.value / 100.0);
                    poll.gauge(metric, &[("gpu_instance", text(&instance))], ratio);
                }
            }
            self.0.insert(part, sample);
        }
    }
}
