//! The node's GPUs with their readings, beside the time for which one service kept each busy.

use indexmap::IndexMap;
use inferometer_analysis::breakdown::sampled::busy_share;
use inferometer_model::{Device, Reading, catalogue, window::Window};
use serde::Serialize;

const MAX_GPUS: usize = 64;
/// Work arrives in batches, so its share of fewer seconds than this would be a spike.
const LEAST_SECONDS: f64 = 20.0;

#[derive(Default, Serialize)]
pub(super) struct Gpu<'a> {
    gpu: String,
    #[serde(skip)]
    uuid: Option<String>,
    model: Option<&'a str>,
    busy: Option<f64>,
    utilization: Option<f64>,
    memory_bytes: Option<f64>,
    memory_limit_bytes: Option<f64>,
    watts: Option<f64>,
    limit_watts: Option<f64>,
    /// Of its hottest sensor.
    celsius: Option<f64>,
    hertz: Option<f64>,
    throttled: Vec<&'a str>,
}

pub(super) fn gpus<'a>(readings: &'a [Reading], recent: Option<&Window>) -> Vec<Gpu<'a>> {
    let mut polled = IndexMap::<_, Gpu>::new();
    for reading in readings {
        if let Some(id) = reading.label("hw.id") {
            polled.entry(id).or_default().read(reading);
        }
    }
    let mut gpus = Vec::from_iter(polled.into_values());
    if let Some(window) = recent {
        for device in window.busy_seconds.keys() {
            let gpu = find_or_add(&mut gpus, device);
            let is_steady = window.seconds >= Some(LEAST_SECONDS) || window.has_skipped_kernels;
            if let Some(busy) = busy_share(window, device).filter(|_| is_steady) {
                *gpu.busy.get_or_insert_default() += busy;
            }
        }
    }
    gpus.sort_by_key(|gpu| gpu.gpu.parse::<u32>().ok());
    gpus.truncate(MAX_GPUS);
    gpus
}

/// Every container calls its own GPU 0, so an index decides only where a UUID is missing.
fn find_or_add<'a, 'b>(gpus: &'b mut Vec<Gpu<'a>>, device: &Device) -> &'b mut Gpu<'a> {
    let (index, uuid) = (device.gpu.to_string(), device.uuid.as_deref());
    let found = gpus
        .iter()
        .position(|gpu| match gpu.uuid.as_deref().zip(uuid) {
            Some((polled, device)) => polled == device,
            None => gpu.gpu == index,
        });
    let at = found.unwrap_or_else(|| {
        gpus.push(Gpu {
            gpu: index,
            uuid: uuid.map(Into::into),
            ..Gpu::default()
        });
        gpus.len() - 1
    });
    &mut gpus[at]
}

impl<'a> Gpu<'a> {
    fn read(&mut self, reading: &'a Reading) {
        let (metric, value) = (reading.metric, reading.value);
        self.gpu = reading.label("gpu").unwrap_or_default().to_owned();
        self.uuid = reading.label("gpu_uuid").map(Into::into);
        for (plain, field) in [
            (&catalogue::CARD_UTILIZATION, &mut self.utilization),
            (&catalogue::CARD_MEMORY_USAGE, &mut self.memory_bytes),
            (&catalogue::CARD_MEMORY_LIMIT, &mut self.memory_limit_bytes),
            (&catalogue::CARD_POWER, &mut self.watts),
            (&catalogue::CARD_POWER_LIMIT, &mut self.limit_watts),
        ] {
            if metric == plain {
                *field = Some(value);
            }
        }
        if *metric == catalogue::CARD_INFO {
            self.model = reading.label("hw.model").or(reading.label("hw.vendor"));
        } else if *metric == catalogue::CARD_TEMPERATURE {
            self.celsius = Some(self.celsius.map_or(value, |other| other.max(value)));
        } else if *metric == catalogue::CARD_THROTTLED && value > 0.0 {
            self.throttled.extend(reading.label("reason"));
        } else if reading.label("clock_domain") == Some("compute") {
            self.hertz = Some(value);
        }
    }
}
