//! Tests of push, and the inputs and readers that they share.

mod backend;
mod catalogue;
mod delivery;
mod encode;
mod sdk;
mod settings;
mod wire;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use inferometer_model::{Counter, Event, Identity, Latency, Service, Snapshot, TokenType, Totals};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Export;
use opentelemetry_proto::tonic::metrics::v1::{
    Metric, NumberDataPoint, metric::Data, number_data_point,
};

use super::{PushHealth, Pusher, SettingError, series::Series, settings::Settings};

const SECOND: u64 = 1_000_000_000;
const DELTA: (&str, &str) = ("METRICS_TEMPORALITY_PREFERENCE", "delta");
const EXPONENTIAL: (&str, &str) = (
    "METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
    "base2_exponential_bucket_histogram",
);

/// Names that do not start with `OTEL_` get `OTEL_EXPORTER_OTLP_`. The last of a name wins.
fn try_pusher(variables: &[(&str, &str)]) -> Result<Option<Pusher>, SettingError> {
    Pusher::from_env(&|wanted| {
        let is_wanted =
            |name: &str| wanted == name || wanted == format!("OTEL_EXPORTER_OTLP_{name}");
        let found = variables.iter().rfind(|(name, _)| is_wanted(name));
        found.map(|&(_, value)| value.to_owned())
    })
}

fn settings(variables: &[(&str, &str)]) -> Settings {
    let variables = [&[("ENDPOINT", "http://localhost:4318")], variables].concat();
    try_pusher(&variables).unwrap().unwrap().settings
}

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

fn snapshot(taken: u64, totals: &Totals) -> Arc<Snapshot> {
    let identity = Identity::default().with_service("llm");
    let service = Service::new(identity, at(0), totals.clone());
    Arc::new(Snapshot::new(at(taken), vec![service]))
}

fn generate(totals: &mut Totals, tokens: u64, now: u64) {
    let counter = Counter::Tokens(TokenType::Output);
    totals.record(Event::Count(counter, tokens), at(now));
    for token in 0..tokens {
        let gap = Duration::from_millis(10 + token);
        totals.record(Event::Latency(Latency::InterToken, gap.into()), at(now));
    }
}

/// Adds `count` histograms with names of the greatest length.
fn add_stages(totals: &mut Totals, first: u64, count: u64, now: u64) {
    for n in first..first + count {
        let stage = Latency::Stage(format!("{n:0256}").into());
        let timing = Duration::from_millis(1).into();
        totals.record(Event::Latency(stage, timing), at(now));
    }
}

fn encode(snapshot: &Snapshot, variables: &[(&str, &str)]) -> Vec<Export> {
    let (encoding, series) = (settings(variables).encoding, Series::of(snapshot));
    let requests = encoding.requests(series.totals());
    requests.map(|request| request.message).collect()
}

fn metrics(requests: &[Export]) -> impl Iterator<Item = &Metric> {
    (requests.iter())
        .flat_map(|request| &request.resource_metrics)
        .flat_map(|resource| &resource.scope_metrics)
        .flat_map(|scope| &scope.metrics)
}

fn number(point: &NumberDataPoint) -> f64 {
    match point.value {
        Some(number_data_point::Value::AsDouble(number)) => number,
        other => panic!("{other:?} is not a double"),
    }
}

/// Each point of the token counter: its start and end in seconds, and its value.
fn tokens(requests: &[Export]) -> Vec<(u64, u64, f64)> {
    let points = metrics(requests).flat_map(|metric| match &metric.data {
        Some(Data::Sum(sum)) if metric.name == "inferometer.tokens" => &sum.data_points[..],
        _ => &[],
    });
    let read = |p: &NumberDataPoint| {
        let (start, end) = (p.start_time_unix_nano, p.time_unix_nano);
        (start / SECOND, end / SECOND, number(p))
    };
    points.map(read).collect()
}

/// The explicit buckets of all points of a metric, added up.
fn buckets(requests: &[Export], name: &str) -> Vec<u64> {
    let mut sums = Vec::new();
    for metric in metrics(requests).filter(|metric| metric.name == name) {
        let Some(Data::Histogram(histogram)) = &metric.data else {
            panic!("{name} is not an explicit histogram");
        };
        for point in &histogram.data_points {
            sums.resize(point.bucket_counts.len(), 0);
            (sums.iter_mut().zip(&point.bucket_counts)).for_each(|(sum, count)| *sum += count);
        }
    }
    sums
}

/// A health counter, by its reason or the end of its name.
fn count(health: &PushHealth, name: &str) -> u64 {
    let reading = health.readings().into_iter().find(|reading| {
        reading.metric.name.ends_with(name) || reading.labels.iter().any(|(_, v)| v == name)
    });
    reading.unwrap().value as u64
}
