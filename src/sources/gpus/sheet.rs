//! What one poll of a card writes down, with the labels that all its readings share.

use std::{collections::HashMap, time::SystemTime};

use inferometer_model::Reading;
use inferometer_model::catalogue::{self, Kind, Metric};

use super::Indices;

pub(super) type Labels<'a> = &'a [(&'static str, &'a str)];

pub(super) struct Sheet<'a> {
    index: u32,
    indices: &'a Indices,
    card: Vec<(&'static str, String)>,
    readings: Vec<Reading>,
    fault: Option<String>,
}

/// What a card is. None of it changes.
#[derive(Clone)]
pub(super) struct Nameplate {
    /// Unique on the node.
    pub(super) id: String,
    pub(super) uuid: Option<String>,
    pub(super) vendor: &'static str,
    pub(super) model: Option<String>,
    pub(super) driver_version: Option<String>,
    pub(super) pci_address: Option<String>,
}

impl<'a> Sheet<'a> {
    pub(super) fn new(index: u32, indices: &'a Indices) -> Self {
        Self {
            index,
            indices,
            card: Vec::new(),
            readings: Vec::new(),
            fault: None,
        }
    }

    /// Comes before any reading.
    pub(super) fn name(&mut self, plate: &Nameplate) {
        self.card = vec![("gpu", self.index.to_string())];
        if let Some(uuid) = &plate.uuid {
            self.answer_to(uuid);
            self.card.push(("gpu_uuid", uuid.clone()));
        }
        (self.card).extend([("hw.id", plate.id.clone()), ("hw.type", "gpu".into())]);
        let labels = [
            ("hw.vendor", plate.vendor),
            ("hw.model", text(&plate.model)),
            ("hw.driver_version", text(&plate.driver_version)),
            ("pci_address", text(&plate.pci_address)),
        ];
        self.gauge(&catalogue::CARD_INFO, &labels, Some(1.0));
    }

    /// Gives this card's index to senders' events that carry `uuid`. It holds at once, even if
    /// the poll then hangs.
    pub(super) fn answer_to(&self, uuid: &str) {
        self.indices.learn(uuid, self.index);
    }

    pub(super) fn gauge(&mut self, metric: &'static Metric, labels: Labels, value: Option<f64>) {
        self.counter(metric, labels, SystemTime::now(), value);
    }

    /// Leaves out a value that is missing or no number, and a label that is empty.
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
        reading.labels.clone_from(&self.card);
        for &(label, text) in labels.iter().filter(|(_, text)| !text.is_empty()) {
            debug_assert!(metric.labels.contains(&label), "{}: {label}", metric.name);
            reading = reading.with(label, text);
        }
        self.readings.push(reading);
    }

    /// Marks the poll as failed. The first fault is the one that is told.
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

/// The last value and the start time of each of a card's counters.
#[derive(Default)]
pub(super) struct Starts(HashMap<Series, (f64, SystemTime)>);

impl Starts {
    /// Gives a new start time to each counter that has fallen, as when a card is reset.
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
        let mut starts = Starts::default();
        let found = [(10, 500.0), (20, 600.0), (30, 5.0), (40, 700.0)].map(|(now, joules)| {
            let mut readings = [Reading::new(&catalogue::CARD_ENERGY, at(1), joules)];
            starts.renew(&mut readings, at(now));
            readings[0].since
        });
        assert_eq!(found, [1, 1, 30, 30].map(at));
    }
}
