//! The readings of one poll of a GPU, with the labels that they all share.

use std::{collections::HashMap, time::SystemTime};

use inferometer_model::Reading;
use inferometer_model::catalogue::{self, Kind, Metric};

use crate::store::gpu_indices::Indices;

pub(super) type Labels<'a> = &'a [(&'static str, &'a str)];

pub(super) struct Poll<'a> {
    index: u32,
    indices: &'a Indices,
    labels: Vec<(&'static str, String)>,
    readings: Vec<Reading>,
    fault: Option<String>,
}

/// The facts about a GPU that never change.
#[derive(Clone)]
pub(super) struct GpuInfo {
    /// Unique on the node.
    pub(super) id: String,
    pub(super) uuid: Option<String>,
    pub(super) vendor: &'static str,
    pub(super) model: Option<String>,
    pub(super) driver_version: Option<String>,
    pub(super) pci_address: Option<String>,
}

impl<'a> Poll<'a> {
    pub(super) fn new(index: u32, indices: &'a Indices) -> Self {
        Self {
            index,
            indices,
            labels: Vec::new(),
            readings: Vec::new(),
            fault: None,
        }
    }

    /// Sets the labels of all further readings, so it must be called first.
    pub(super) fn identify(&mut self, info: &GpuInfo) {
        self.labels = vec![("gpu", self.index.to_string())];
        if let Some(uuid) = &info.uuid {
            self.register_uuid(uuid);
            self.labels.push(("gpu_uuid", uuid.clone()));
        }
        (self.labels).extend([("hw.id", info.id.clone()), ("hw.type", "gpu".into())]);
        let labels = [
            ("hw.vendor", info.vendor),
            ("hw.model", text(&info.model)),
            ("hw.driver_version", text(&info.driver_version)),
            ("pci_address", text(&info.pci_address)),
        ];
        self.gauge(&catalogue::CARD_INFO, &labels, Some(1.0));
    }

    /// Maps `uuid` to this GPU's index for senders' events, at once, in case the poll hangs later.
    pub(super) fn register_uuid(&self, uuid: &str) {
        self.indices.learn(uuid, self.index);
    }

    pub(super) fn gauge(&mut self, metric: &'static Metric, labels: Labels, value: Option<f64>) {
        self.counter(metric, labels, SystemTime::now(), value);
    }

    /// Skips a value that is missing or not finite, and a label that is empty.
    pub(super) fn counter(
        &mut self,
        metric: &'static Metric,
        labels: Labels,
        since: SystemTime,
        value: Option<f64>,
    ) {
        let Some(value) = value.filter(|value| value.is_finite()) else {
            return;
        };
        let mut reading = Reading::new(metric, since, value);
        reading.labels.clone_from(&self.labels);
        for &(label, text) in labels.iter().filter(|(_, text)| !text.is_empty()) {
            debug_assert!(metric.labels.contains(&label), "{}: {label}", metric.name);
            reading = reading.with(label, text);
        }
        self.readings.push(reading);
    }

    /// Marks the poll as failed. Only the first fault is reported.
    pub(super) fn fail(&mut self, fault: String) {
        self.fault.get_or_insert(fault);
    }

    pub(super) fn finish(self) -> (Vec<Reading>, Option<String>) {
        (self.readings, self.fault)
    }
}

pub(super) fn text(known: &Option<String>) -> &str {
    known.as_deref().unwrap_or_default()
}

type Series = (&'static str, Vec<(&'static str, String)>);

/// The last value and the start time of each of a GPU's counters.
#[derive(Default)]
pub(super) struct StartTimes(HashMap<Series, (f64, SystemTime)>);

impl StartTimes {
    /// Gives a new start time to each counter that has fallen, as when a GPU is reset.
    pub(super) fn renew(&mut self, readings: &mut [Reading], now: SystemTime) {
        for reading in (readings.iter_mut()).filter(|each| each.metric.kind == Kind::Counter) {
            let series = (reading.metric.name, reading.labels.clone());
            let (last, since) = self.0.entry(series).or_insert((0.0, reading.since));
            if reading.value < *last {
                *since = now;
            }
            (*last, reading.since) = (reading.value, *since);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn a_counter_that_falls_gets_a_new_start_and_keeps_it() {
        let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        let mut starts = StartTimes::default();
        let found = [(10, 500.0), (20, 600.0), (30, 5.0), (40, 700.0)].map(|(now, joules)| {
            let mut readings = [Reading::new(&catalogue::CARD_ENERGY, at(1), joules)];
            starts.renew(&mut readings, at(now));
            readings[0].since
        });
        assert_eq!(found, [1, 1, 30, 30].map(at));
    }
}
