//! The peer: the same series in a registry of the `prometheus` crate.

use inferometer_model::Layout;
use inferometer_model::catalogue::{OP_DURATION, prometheus_label};
use prometheus::{Encoder, HistogramOpts, HistogramVec, Registry, TextEncoder};

use crate::recorder::{self, IDENTITY};

pub struct Peer {
    registry: Registry,
    /// Kept between scrapes, so that the peer does not pay for growing it.
    pub page: Vec<u8>,
}

impl Peer {
    pub fn new(ops: usize) -> Self {
        let options = HistogramOpts::new(OP_DURATION.prometheus_name(), OP_DURATION.help);
        let options = options.buckets(Layout::Op.grid().bounds().to_vec());
        let options = IDENTITY.iter().fold(options, |options, (key, value)| {
            options.const_label(prometheus_label(key), *value)
        });
        let histograms = HistogramVec::new(options, OP_DURATION.labels).unwrap();
        for n in 0..ops {
            let key = recorder::key(n);
            let histogram = histograms.with_label_values(&[
                &*key.name,
                key.event_type.as_str(),
                &key.device.gpu.to_string(),
                key.device.uuid.as_deref().unwrap(),
                key.clock.as_str(),
                key.phase.as_str(),
            ]);
            recorder::calls(n).for_each(|duration| histogram.observe(duration.as_secs_f64()));
        }
        let registry = Registry::new();
        registry.register(Box::new(histograms)).unwrap();
        Self {
            registry,
            page: Vec::new(),
        }
    }

    pub fn gather_and_encode(&mut self) {
        self.page.clear();
        let families = self.registry.gather();
        TextEncoder.encode(&families, &mut self.page).unwrap();
    }
}
