//! Samples as OTLP requests. A pure function: nothing here reads a clock or a socket.

use std::{iter, time::SystemTime};

use inferometer_model::catalogue::{self, Kind, prometheus_label};
use inferometer_model::{Histogram, Identity};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{self as otlp, metric::Data};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use super::series::{Amount, Sample, seconds};

/// gRPC servers refuse 4 MiB by default and nginx 1 MiB. Small requests also keep memory low,
/// since only one at a time exists as a tree of messages.
pub(super) const MAX_REQUEST_BYTES: usize = 1_000_000;

/// More than the tags and lengths that enclose any message here.
const FRAMING_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Temporality {
    Cumulative,
    Delta,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Buckets {
    Explicit,
    Exponential,
}

#[derive(Clone, Debug)]
pub(crate) struct Encoding {
    pub temporality: Temporality,
    pub buckets: Buckets,
    /// The attributes of every resource. A service's own name replaces the one given here.
    pub resource: Identity,
}

pub(crate) struct Request {
    pub message: ExportMetricsServiceRequest,
    pub points: u64,
}

impl Encoding {
    /// Requests of at most [`MAX_REQUEST_BYTES`] that hold each sample once.
    pub fn requests(&self, mut samples: Vec<Sample<'_>>) -> impl Iterator<Item = Request> {
        // The sort is stable, so the samples of a metric stay together within a service.
        samples.sort_by_key(service_name);
        let mut samples = samples.into_iter().peekable();
        iter::from_fn(move || {
            let mut resources: Vec<(Option<&str>, Vec<otlp::Metric>)> = Vec::new();
            let (mut bytes, mut points) = (0, 0);
            while let Some(sample) = samples.peek() {
                let (service, data) = (service_name(sample), self.data(sample));
                let open = resources.last().filter(|(name, _)| *name == service);
                let new_resource = open.is_none();
                let new_metric = (open.and_then(|(_, metrics)| metrics.last()))
                    .is_none_or(|metric| metric.name != sample.metric.name)
                    .then(|| header(sample.metric));

                bytes += data.encoded_len();
                if let Some(metric) = &new_metric {
                    bytes += metric.encoded_len() + FRAMING_BYTES;
                }
                if new_resource {
                    bytes += self.resource(service).encoded_len() + FRAMING_BYTES;
                }
                if bytes > MAX_REQUEST_BYTES && points > 0 {
                    break;
                }

                if new_resource {
                    resources.push((service, Vec::new()));
                }
                let (_, metrics) = resources.last_mut()?;
                metrics.extend(new_metric);
                append(&mut metrics.last_mut()?.data, data);
                points += 1;
                samples.next();
            }
            let resource_metrics = (resources.into_iter())
                .map(|(service, metrics)| self.resource_metrics(service, metrics))
                .collect();
            (points > 0).then_some(Request {
                message: ExportMetricsServiceRequest { resource_metrics },
                points,
            })
        })
    }

    fn resource(&self, service: Option<&str>) -> Resource {
        let resource = self.resource.clone().with_service(service.unwrap_or(""));
        Resource {
            attributes: attributes(resource.iter()),
            ..Resource::default()
        }
    }

    fn resource_metrics(
        &self,
        service: Option<&str>,
        metrics: Vec<otlp::Metric>,
    ) -> otlp::ResourceMetrics {
        otlp::ResourceMetrics {
            resource: Some(self.resource(service)),
            // No scope: back ends make labels of its name and version, which a scrape lacks.
            scope_metrics: vec![otlp::ScopeMetrics {
                metrics,
                ..Default::default()
            }],
            ..Default::default()
        }
    }

    /// The data of a metric that has only this sample.
    fn data(&self, sample: &Sample<'_>) -> Data {
        let attributes = attributes(sample.point.labels());
        let start_time_unix_nano = unix_nanos(sample.start);
        let time_unix_nano = unix_nanos(sample.time);
        let aggregation_temporality = match self.temporality {
            Temporality::Cumulative => otlp::AggregationTemporality::Cumulative,
            Temporality::Delta => otlp::AggregationTemporality::Delta,
        } as i32;

        match (&sample.amount, self.buckets) {
            (&Amount::Number(number), _) => {
                let data_points = vec![otlp::NumberDataPoint {
                    attributes,
                    start_time_unix_nano,
                    time_unix_nano,
                    value: Some(number.into()),
                    ..Default::default()
                }];
                if sample.metric.kind == Kind::Gauge {
                    return Data::Gauge(otlp::Gauge { data_points });
                }
                Data::Sum(otlp::Sum {
                    data_points,
                    aggregation_temporality,
                    is_monotonic: true,
                })
            }
            (Amount::Histogram { counts, min, max }, Buckets::Explicit) => {
                Data::Histogram(otlp::Histogram {
                    aggregation_temporality,
                    data_points: vec![otlp::HistogramDataPoint {
                        attributes,
                        start_time_unix_nano,
                        time_unix_nano,
                        count: counts.count(),
                        sum: Some(counts.sum_seconds()),
                        min: *min,
                        max: *max,
                        explicit_bounds: counts.grid().bounds().to_vec(),
                        bucket_counts: counts.classic_counts(),
                        exemplars: exemplars(counts),
                        ..Default::default()
                    }],
                })
            }
            (Amount::Histogram { counts, min, max }, Buckets::Exponential) => {
                Data::ExponentialHistogram(otlp::ExponentialHistogram {
                    aggregation_temporality,
                    data_points: vec![otlp::ExponentialHistogramDataPoint {
                        attributes,
                        start_time_unix_nano,
                        time_unix_nano,
                        count: counts.count(),
                        sum: Some(counts.sum_seconds()),
                        min: *min,
                        max: *max,
                        scale: counts.grid().scale(),
                        zero_count: counts.zero_count(),
                        positive: Some(dense_buckets(counts)),
                        exemplars: exemplars(counts),
                        ..Default::default()
                    }],
                })
            }
        }
    }
}

fn service_name<'a>(sample: &Sample<'a>) -> Option<&'a str> {
    sample.point.identity?.get(Identity::SERVICE)
}

fn header(metric: &catalogue::Metric) -> otlp::Metric {
    otlp::Metric {
        name: metric.name.into(),
        description: metric.help.into(),
        unit: metric.unit.into(),
        ..Default::default()
    }
}

fn append(data: &mut Option<Data>, more: Data) {
    match (data, more) {
        (Some(Data::Gauge(data)), Data::Gauge(more)) => data.data_points.extend(more.data_points),
        (Some(Data::Sum(data)), Data::Sum(more)) => data.data_points.extend(more.data_points),
        (Some(Data::Histogram(data)), Data::Histogram(more)) => {
            data.data_points.extend(more.data_points);
        }
        (Some(Data::ExponentialHistogram(data)), Data::ExponentialHistogram(more)) => {
            data.data_points.extend(more.data_points);
        }
        (data, first) => *data = Some(first),
    }
}

/// Of several keys that would become the same Prometheus label, only the first is kept.
fn attributes<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<KeyValue> {
    let mut labels = Vec::new();
    let distinct = pairs.filter(|(key, _)| {
        let label = prometheus_label(key);
        let is_new = !labels.contains(&label);
        labels.push(label);
        is_new
    });
    let attributes = distinct.map(|(key, value)| KeyValue {
        key: key.into(),
        value: Some(AnyValue {
            value: Some(any_value::Value::StringValue(value.into())),
        }),
        ..Default::default()
    });
    attributes.collect()
}

fn dense_buckets(histogram: &Histogram) -> otlp::exponential_histogram_data_point::Buckets {
    let sparse = histogram.exponential_counts();
    let offset = sparse.first().map_or(0, |&(index, _)| index);
    let mut bucket_counts = Vec::new();
    for (index, count) in sparse {
        bucket_counts.resize((index - offset) as usize, 0);
        bucket_counts.push(count);
    }
    otlp::exponential_histogram_data_point::Buckets {
        offset,
        bucket_counts,
    }
}

fn exemplars(histogram: &Histogram) -> Vec<otlp::Exemplar> {
    let exemplars = histogram.exemplars().iter();
    let exemplars = exemplars.map(|(_, exemplar)| otlp::Exemplar {
        time_unix_nano: unix_nanos(exemplar.time),
        trace_id: exemplar.trace.trace_id.to_be_bytes().into(),
        span_id: exemplar.trace.span_id.to_be_bytes().into(),
        value: Some(seconds(exemplar.value).into()),
        ..Default::default()
    });
    exemplars.collect()
}

fn unix_nanos(time: SystemTime) -> u64 {
    let elapsed = time.duration_since(SystemTime::UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_nanos() as u64)
}
