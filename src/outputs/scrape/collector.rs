//! The store as a collector for an application's own `prometheus` registry.

use std::{collections::HashMap, sync::Arc};

use inferometer_model::catalogue::{self, Kind, Metric, prometheus_label};
use inferometer_model::{Family, Histogram, Point, Value};
use prometheus::core::{Collector, Desc};
use prometheus::proto;

use super::{buckets, labels};
use crate::store::Store;

pub(crate) struct StoreCollector {
    store: Arc<Store>,
    descriptions: Vec<Desc>,
}

impl StoreCollector {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        // A registry refuses a name twice, and `process_*` is the application's to report.
        let ours = (catalogue::ALL.iter()).filter(|metric| !metric.name.starts_with("process."));
        Self {
            store,
            descriptions: ours.map(|metric| describe(metric)).collect(),
        }
    }
}

impl Collector for StoreCollector {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<proto::MetricFamily> {
        let snapshot = self.store.snapshot();
        snapshot.families().into_iter().map(family).collect()
    }
}

fn describe(metric: &Metric) -> Desc {
    let labels = metric.labels.iter().map(|name| prometheus_label(name));
    Desc::new(
        metric.prometheus_name(),
        metric.help.to_owned(),
        labels.map(String::from).collect(),
        HashMap::new(),
    )
    .expect("the catalogue's names are valid")
}

// The types have private fields unless the application turns on the crate's `protobuf` feature.
// Only their setters are the same both ways.
fn family(family: Family) -> proto::MetricFamily {
    let metric = family.metric;
    let mut out = proto::MetricFamily::default();
    out.set_name(metric.prometheus_name());
    out.set_help(metric.help.to_owned());
    out.set_field_type(match metric.kind {
        Kind::Counter => proto::MetricType::COUNTER,
        Kind::Gauge => proto::MetricType::GAUGE,
        Kind::Histogram => proto::MetricType::HISTOGRAM,
    });
    let series = family.points.iter().map(|point| series(metric.kind, point));
    out.set_metric(series.collect());
    out
}

fn series(kind: Kind, point: &Point) -> proto::Metric {
    let labels = labels(point).map(|(name, value)| {
        let mut label = proto::LabelPair::default();
        label.set_name(name.into_owned());
        label.set_value(value.to_owned());
        label
    });
    let mut series = proto::Metric::from_label(labels.collect());
    match point.value {
        Value::Number(value) if kind == Kind::Counter => {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            series.set_counter(counter);
        }
        Value::Number(value) => {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            series.set_gauge(gauge);
        }
        Value::Histogram(counts) => series.set_histogram(histogram(counts)),
    }
    series
}

fn histogram(histogram: &Histogram) -> proto::Histogram {
    // The crate's encoder adds `+Inf` itself, and would spell ours `inf`.
    let finite = buckets(histogram).filter(|bucket| bucket.upper_bound.is_finite());
    let classic = finite.map(|bucket| {
        let mut out = proto::Bucket::default();
        out.set_upper_bound(bucket.upper_bound);
        out.set_cumulative_count(bucket.cumulative);
        out
    });
    let mut out = proto::Histogram::default();
    out.set_sample_count(histogram.count());
    out.set_sample_sum(histogram.sum_seconds());
    out.set_bucket(classic.collect());
    out
}
