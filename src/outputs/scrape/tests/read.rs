//! Reads each output back into plain samples, as a back end would.

use std::collections::BTreeMap;

use inferometer_model::catalogue;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{Metric, metric::Data, number_data_point};
use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model as proto;
use prost::Message;

pub type Labels = BTreeMap<String, String>;

/// Values by name and labels. A native bucket is `NAME_native` with Prometheus's index, or
/// `zero`, as its `index` label.
#[derive(Debug, Default, PartialEq)]
pub struct Samples(pub BTreeMap<(String, Labels), f64>);

impl Samples {
    fn insert(&mut self, name: String, labels: Labels, value: f64) {
        let before = self.0.insert((name.clone(), labels), value);
        assert_eq!(before, None, "a series of {name} came twice");
    }

    fn insert_part(&mut self, name: String, labels: &Labels, part: (&str, String), value: u64) {
        let mut labels = labels.clone();
        labels.insert(part.0.into(), part.1);
        self.insert(name, labels, value as f64);
    }

    fn totals(&mut self, name: &str, labels: &Labels, count: u64, sum: f64) {
        self.insert(format!("{name}_count"), labels.clone(), count as f64);
        self.insert(format!("{name}_sum"), labels.clone(), sum);
    }

    fn classic(&mut self, name: &str, labels: &Labels, bound: f64, cumulative: u64) {
        let part = ("le", bound.to_string());
        self.insert_part(format!("{name}_bucket"), labels, part, cumulative);
    }

    fn native(&mut self, name: &str, labels: &Labels, index: impl ToString, count: u64) {
        if count > 0 {
            let part = ("index", index.to_string());
            self.insert_part(format!("{name}_native"), labels, part, count);
        }
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        let kept = self.0.iter().filter(|((name, _), _)| keep(name));
        Self(kept.map(|(key, value)| (key.clone(), *value)).collect())
    }
}

/// Text 0.0.4 or OpenMetrics.
pub fn text(page: &[u8]) -> Samples {
    let mut samples = Samples::default();
    let lines = str::from_utf8(page).unwrap().split_terminator('\n');
    for line in lines.filter(|line| !line.starts_with('#')) {
        let (name, mut rest) = line.split_at(line.find(['{', ' ']).unwrap());
        let mut labels = Labels::new();
        while let Some(label) = rest.strip_prefix(['{', ',']) {
            let (key, quoted) = label.split_once("=\"").unwrap();
            let (mut value, after) = unquote(quoted);
            if key == "le" {
                value = value.parse::<f64>().unwrap().to_string();
            }
            labels.insert(key.into(), value);
            rest = after;
        }
        let value = rest.split(' ').nth(1).unwrap().parse().unwrap();
        samples.insert(name.into(), labels, value);
    }
    samples
}

/// The text up to the closing quote, and what follows it.
fn unquote(quoted: &str) -> (String, &str) {
    let (mut value, mut chars) = (String::new(), quoted.chars());
    loop {
        value.push(match chars.next().expect("a closing quote") {
            '"' => return (value, chars.as_str()),
            '\\' => match chars.next() {
                Some('n') => '\n',
                Some(escaped @ ('\\' | '"')) => escaped,
                other => panic!("the formats have no escape {other:?}"),
            },
            plain => plain,
        });
    }
}

pub fn families(mut page: &[u8]) -> Vec<proto::MetricFamily> {
    let mut families = Vec::new();
    while !page.is_empty() {
        families.push(proto::MetricFamily::decode_length_delimited(&mut page).unwrap());
    }
    families
}

pub fn protobuf(page: &[u8]) -> Samples {
    let mut samples = Samples::default();
    for family in families(page) {
        let name = &family.name;
        for series in family.metric {
            let pairs = series.label.into_iter();
            let labels: Labels = pairs.map(|label| (label.name, label.value)).collect();
            let Some(histogram) = series.histogram else {
                let (counter, gauge) = (series.counter, series.gauge);
                let value = counter.map(|c| c.value).or(gauge.map(|g| g.value));
                samples.insert(name.clone(), labels, value.unwrap());
                continue;
            };
            samples.totals(name, &labels, histogram.sample_count, histogram.sample_sum);
            for bucket in histogram.bucket {
                samples.classic(name, &labels, bucket.upper_bound, bucket.cumulative_count);
            }
            samples.native(name, &labels, "zero", histogram.zero_count);
            let (mut index, mut count) = (0, 0);
            let mut deltas = histogram.positive_delta.into_iter();
            for span in histogram.positive_span {
                index += span.offset;
                for _ in 0..span.length {
                    count += deltas.next().unwrap();
                    samples.native(name, &labels, index, count.try_into().unwrap());
                    index += 1;
                }
            }
            assert_eq!(deltas.next(), None);
        }
    }
    samples
}

pub fn otlp(metrics: impl Iterator<Item = Metric>) -> Samples {
    let mut samples = Samples::default();
    for metric in metrics {
        let entry = catalogue::ALL.iter().find(|m| m.name == metric.name);
        let name = &entry.unwrap().prometheus_name();
        let mut numbers = Vec::new();
        match metric.data.unwrap() {
            Data::Sum(sum) => numbers = sum.data_points,
            Data::Gauge(gauge) => numbers = gauge.data_points,
            Data::Histogram(histogram) => {
                for point in histogram.data_points {
                    let labels = otlp_labels(point.attributes);
                    samples.totals(name, &labels, point.count, point.sum.unwrap());
                    let bounds = point.explicit_bounds.into_iter().chain([f64::INFINITY]);
                    for (n, bound) in bounds.enumerate() {
                        let cumulative = point.bucket_counts[..=n].iter().sum();
                        samples.classic(name, &labels, bound, cumulative);
                    }
                }
            }
            Data::ExponentialHistogram(histogram) => {
                for point in histogram.data_points {
                    let labels = otlp_labels(point.attributes);
                    samples.totals(name, &labels, point.count, point.sum.unwrap());
                    samples.native(name, &labels, "zero", point.zero_count);
                    let buckets = point.positive.unwrap();
                    for (index, count) in (buckets.offset + 1..).zip(buckets.bucket_counts) {
                        samples.native(name, &labels, index, count);
                    }
                }
            }
            Data::Summary(_) => panic!("{name} is a summary"),
        }
        for point in numbers {
            let value = match point.value.unwrap() {
                number_data_point::Value::AsDouble(value) => value,
                number_data_point::Value::AsInt(value) => value as f64,
            };
            samples.insert(name.clone(), otlp_labels(point.attributes), value);
        }
    }
    samples
}

fn otlp_labels(attributes: Vec<KeyValue>) -> Labels {
    let label = |attribute: KeyValue| match attribute.value.unwrap().value {
        Some(any_value::Value::StringValue(value)) => (attribute.key.replace('.', "_"), value),
        other => panic!("{} is {other:?}", attribute.key),
    };
    attributes.into_iter().map(label).collect()
}
