//! Text 0.0.4 and OpenMetrics 1.0, both written by `prometheus-client`.

use std::sync::{Arc, mpsc};
use std::{borrow::Cow, fmt, io, time::UNIX_EPOCH};

use inferometer_model::catalogue::Kind;
use inferometer_model::{Exemplar, Family, Histogram, Point, Snapshot, Value};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text, text as openmetrics,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::{Registry, Unit};

use super::{buckets, exemplar_labels, labels};

pub(super) fn encode_text(snapshot: &Arc<Snapshot>, out: impl io::Write) -> io::Result<()> {
    let mut out = Output::new(out);
    let result = prometheus_text::encode(&mut out, &registry(snapshot, None));
    out.finish(result)
}

pub(super) fn encode_openmetrics(snapshot: &Arc<Snapshot>, out: impl io::Write) -> io::Result<()> {
    let (sender, exemplars) = mpsc::channel();
    let mut out = WithExemplars {
        out: Output::new(out),
        line: String::new(),
        exemplars,
    };
    let result = openmetrics::encode(&mut out, &registry(snapshot, Some(sender)));
    out.out.finish(result)
}

fn registry(snapshot: &Arc<Snapshot>, exemplars: Option<ExemplarSender>) -> Registry {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Exposition {
        snapshot: Arc::clone(snapshot),
        exemplars,
    }));
    registry
}

/// Takes one item for each bucket, ahead of the bucket's line.
type ExemplarSender = mpsc::Sender<Option<Exemplar>>;

#[derive(Debug)]
struct Exposition {
    snapshot: Arc<Snapshot>,
    exemplars: Option<ExemplarSender>,
}

impl Collector for Exposition {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        (self.snapshot.families().into_iter())
            .try_for_each(|family| self.encode_family(&family, &mut encoder))
    }
}

impl Exposition {
    fn encode_family(&self, family: &Family, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let metric = family.metric;
        let metric_type = match metric.kind {
            Kind::Counter => MetricType::Counter,
            Kind::Gauge => MetricType::Gauge,
            Kind::Histogram => MetricType::Histogram,
        };
        // The encoder appends the unit itself.
        let (name, unit) = (metric.family_name(), metric.prometheus_unit());
        let stem = unit.and_then(|unit| name.strip_suffix(unit)?.strip_suffix('_'));
        let unit = stem.and(unit).map(|unit| Unit::Other(unit.to_owned()));
        let stem = stem.unwrap_or(&name);
        let mut encoder =
            encoder.encode_descriptor(stem, metric.help, unit.as_ref(), metric_type)?;

        let mut joined = String::new();
        for point in &family.points {
            let labels = as_one_label(point, &mut joined);
            let labels = labels.as_slice();
            let mut encoder = encoder.encode_family(&labels)?;
            match point.value {
                Value::Number(number) => encode_number(metric.kind, number, &mut encoder)?,
                Value::Histogram(histogram) => self.encode_histogram(histogram, &mut encoder)?,
            }
        }
        Ok(())
    }

    fn encode_histogram(&self, histogram: &Histogram, encoder: &mut MetricEncoder) -> fmt::Result {
        let mut counts = Vec::with_capacity(histogram.grid().bounds().len() + 1);
        for bucket in buckets(histogram) {
            counts.push((bucket.upper_bound, bucket.count));
            if let Some(exemplars) = &self.exemplars {
                exemplars.send(bucket.exemplar).map_err(|_| fmt::Error)?;
            }
        }
        let (sum, count) = (histogram.sum_seconds(), histogram.count());
        encoder.encode_histogram::<NoLabelSet>(sum, count, &counts, None)
    }
}

/// The labels of `point` as a single pair, with all the others spelled out in front of the last
/// one's name. The encoder copies a name as it is. Given a list, it would spell each label anew for
/// each of a histogram's lines, which doubles the cost of a scrape.
fn as_one_label<'a>(point: &'a Point<'_>, joined: &'a mut String) -> Option<(&'a str, &'a str)> {
    joined.clear();
    let mut last_value = None;
    for (name, value) in labels(point) {
        if let Some(earlier) = last_value.replace(value) {
            joined.extend(["=\"", &escaped(earlier), "\","]);
        }
        joined.push_str(&name);
    }
    Some((joined, last_value?))
}

fn escaped(value: &str) -> Cow<'_, str> {
    if memchr::memchr3(b'\\', b'"', b'\n', value.as_bytes()).is_none() {
        return value.into();
    }
    let value = value.replace('\\', r"\\").replace('"', r#"\""#);
    value.replace('\n', r"\n").into()
}

/// Writes a whole number without a decimal point.
fn encode_number(kind: Kind, number: f64, encoder: &mut MetricEncoder) -> fmt::Result {
    let whole = number as u64;
    match (kind, whole as f64 == number) {
        (Kind::Counter, true) => encoder.encode_counter::<NoLabelSet, _, f64>(&whole, None),
        (Kind::Counter, false) => encoder.encode_counter::<NoLabelSet, _, f64>(&number, None),
        (_, true) => encoder.encode_gauge(&whole),
        (_, false) => encoder.encode_gauge(&number),
    }
}

/// Adds exemplars to the bucket lines that pass through. `prometheus-client` takes only exemplars
/// that its own histograms have observed, since nothing outside it can construct one.
struct WithExemplars<W> {
    out: W,
    line: String,
    exemplars: mpsc::Receiver<Option<Exemplar>>,
}

impl<W: fmt::Write> fmt::Write for WithExemplars<W> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        // A line break in a label is escaped, so each one here ends a line.
        while let Some((end_of_line, rest)) = text.split_once('\n') {
            self.line.push_str(end_of_line);
            if is_bucket(&self.line)
                && let Ok(Some(exemplar)) = self.exemplars.try_recv()
            {
                write_exemplar(&exemplar, &mut self.line)?;
            }
            self.line.push('\n');
            self.out.write_str(&self.line)?;
            self.line.clear();
            text = rest;
        }
        self.line.push_str(text);
        Ok(())
    }
}

fn is_bucket(line: &str) -> bool {
    (line.split_once('{')).is_some_and(|(name, _)| name.ends_with("_bucket"))
}

fn write_exemplar(exemplar: &Exemplar, line: &mut impl fmt::Write) -> fmt::Result {
    let [(trace, trace_id), (span, span_id)] = exemplar_labels(exemplar);
    let value = exemplar.value.as_secs_f64();
    let time = exemplar.time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let (seconds, millis) = (time.as_secs(), time.subsec_millis());
    write!(
        line,
        r#" # {{{trace}="{trace_id}",{span}="{span_id}"}} {value} {seconds}.{millis:03}"#
    )
}

/// A byte sink as a text sink. It keeps the cause of a failure, which `fmt::Error` cannot carry.
struct Output<W: io::Write> {
    out: io::BufWriter<W>,
    error: Option<io::Error>,
}

impl<W: io::Write> Output<W> {
    fn new(out: W) -> Self {
        Self {
            out: io::BufWriter::with_capacity(32 << 10, out),
            error: None,
        }
    }

    fn finish(self, result: fmt::Result) -> io::Result<()> {
        result.map_err(|error| self.error.unwrap_or_else(|| io::Error::other(error)))?;
        self.out.into_inner()?;
        Ok(())
    }
}

impl<W: io::Write> fmt::Write for Output<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        io::Write::write_all(&mut self.out, text.as_bytes()).map_err(|error| {
            self.error = Some(error);
            fmt::Error
        })
    }
}
