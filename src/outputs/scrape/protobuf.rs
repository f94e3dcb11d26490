//! Prometheus's delimited protobuf, the one format with native histograms and start times.

use std::io;

use inferometer_model::catalogue::Kind;
use inferometer_model::{Exemplar, Family, Histogram, Point, Snapshot, Value};
use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model as proto;
use prost::Message;

use super::{buckets, exemplar_labels, labels};

pub(super) fn encode(snapshot: &Snapshot, mut out: impl io::Write) -> io::Result<()> {
    let (mut message, mut length) = (Vec::new(), Vec::new());
    for family in snapshot.families() {
        message.clear();
        length.clear();
        encode_family(&family, &mut message)?;
        prost::encode_length_delimiter(message.len(), &mut length)?;
        out.write_all(&length)?;
        out.write_all(&message)?;
    }
    Ok(())
}

/// Protobuf messages laid end to end read as one, with their lists joined. So only one series at
/// a time exists as a structure, which is several times the size of its bytes.
fn encode_family(family: &Family, message: &mut Vec<u8>) -> Result<(), prost::EncodeError> {
    let metric = family.metric;
    let metric_type = match metric.kind {
        Kind::Counter => proto::MetricType::Counter,
        Kind::Gauge => proto::MetricType::Gauge,
        Kind::Histogram => proto::MetricType::Histogram,
    };
    let heading = proto::MetricFamily {
        name: metric.prometheus_name(),
        help: metric.help.to_owned(),
        r#type: metric_type.into(),
        unit: metric.prometheus_unit().unwrap_or_default().to_owned(),
        metric: Vec::new(),
    };
    heading.encode(message)?;
    family.points.iter().try_for_each(|point| {
        let part = proto::MetricFamily {
            metric: vec![series(metric.kind, point)],
            ..Default::default()
        };
        part.encode(message)
    })
}

fn series(kind: Kind, point: &Point) -> proto::Metric {
    let mut series = proto::Metric {
        label: labels(point).map(label).collect(),
        ..Default::default()
    };
    let start_timestamp = Some(point.since.into());
    match point.value {
        Value::Number(value) if kind == Kind::Counter => {
            series.counter = Some(proto::Counter {
                value,
                start_timestamp,
                exemplar: None,
            });
        }
        Value::Number(value) => series.gauge = Some(proto::Gauge { value }),
        Value::Histogram(counts) => {
            series.histogram = Some(proto::Histogram {
                start_timestamp,
                ..histogram(counts)
            });
        }
    }
    series
}

fn label((name, value): (impl Into<String>, impl Into<String>)) -> proto::LabelPair {
    proto::LabelPair {
        name: name.into(),
        value: value.into(),
    }
}

fn histogram(histogram: &Histogram) -> proto::Histogram {
    let (positive_span, positive_delta) = native_buckets(&histogram.exponential_counts());
    let classic = Vec::from_iter(buckets(histogram).map(|bucket| proto::Bucket {
        cumulative_count: bucket.cumulative,
        upper_bound: bucket.upper_bound,
        exemplar: bucket.exemplar.as_ref().map(exemplar),
        ..Default::default()
    }));
    let exemplars = classic.iter().filter_map(|bucket| bucket.exemplar.clone());
    proto::Histogram {
        sample_count: histogram.count(),
        sample_sum: histogram.sum_seconds(),
        exemplars: exemplars.collect(),
        bucket: classic,
        schema: histogram.grid().scale(),
        zero_count: histogram.zero_count(),
        positive_span,
        positive_delta,
        ..Default::default()
    }
}

/// The runs of adjacent buckets, and each count as its difference from the one before.
fn native_buckets(counts: &[(i32, u64)]) -> (Vec<proto::BucketSpan>, Vec<i64>) {
    let mut spans: Vec<proto::BucketSpan> = Vec::new();
    let mut deltas = Vec::with_capacity(counts.len());
    let (mut next_index, mut last_count) = (0, 0u64);
    for &(otel_index, count) in counts {
        let index = otel_index + 1;
        match spans.last_mut() {
            Some(span) if index == next_index => span.length += 1,
            _ => spans.push(proto::BucketSpan {
                offset: index - next_index,
                length: 1,
            }),
        }
        deltas.push(count.wrapping_sub(last_count).cast_signed());
        (next_index, last_count) = (index + 1, count);
    }
    // Prometheus takes a histogram without any span for a classic one.
    if spans.is_empty() {
        spans.push(proto::BucketSpan::default());
    }
    (spans, deltas)
}

fn exemplar(exemplar: &Exemplar) -> proto::Exemplar {
    proto::Exemplar {
        label: exemplar_labels(exemplar).map(label).into(),
        value: exemplar.value.as_secs_f64(),
        timestamp: Some(exemplar.time.into()),
    }
}
