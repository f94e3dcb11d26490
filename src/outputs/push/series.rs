//! What a push holds: every series as it stands, or what each has gained since an older snapshot.

use std::time::{Duration, SystemTime};
use std::{borrow::Cow, collections::HashMap};

use inferometer_model::catalogue::{Kind, Metric};
use inferometer_model::{Family, Histogram, Point, Snapshot, Value};

/// What one series counted from `start` to `time`.
pub(crate) struct Sample<'a> {
    pub metric: &'static Metric,
    pub point: &'a Point<'a>,
    pub start: SystemTime,
    pub time: SystemTime,
    pub amount: Amount<'a>,
}

pub(crate) enum Amount<'a> {
    Number(f64),
    /// `min` and `max` are in seconds, and absent where the interval's own are not known.
    Histogram {
        counts: Cow<'a, Histogram>,
        min: Option<f64>,
        max: Option<f64>,
    },
}

/// The series of one snapshot.
pub(crate) struct Series<'a> {
    taken: SystemTime,
    families: Vec<Family<'a>>,
}

/// A series that starts again is another series, so its start is part of the key.
type Key<'a> = (&'static str, SystemTime, Vec<(&'a str, &'a str)>);

impl<'a> Series<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        Self {
            taken: snapshot.taken,
            families: snapshot.families(),
        }
    }

    /// Each series from its start.
    pub fn totals(&self) -> Vec<Sample<'_>> {
        let samples = self.points().map(|(metric, point)| Sample {
            metric,
            point,
            start: point.since.min(self.taken),
            time: self.taken,
            amount: whole(point.value),
        });
        samples.collect()
    }

    /// The gauges, the series that are new after `earlier`, and the gains of the others.
    pub fn since(&self, earlier: &Series<'_>) -> Vec<Sample<'_>> {
        let before = earlier.index();
        let mut samples = self.totals();
        samples.retain_mut(|sample| {
            if sample.metric.kind == Kind::Gauge {
                return true;
            }
            sample.start = sample.start.max(earlier.taken).min(sample.time);
            let Some(&before) = before.get(&key(sample.metric, sample.point)) else {
                return true;
            };
            let gained = gain(sample.point.value, before);
            gained.map(|amount| sample.amount = amount).is_some()
        });
        samples
    }

    /// Like [`Self::since`], for only the counters and histograms that `later` no longer has.
    pub fn ended(&self, earlier: &Series<'_>, later: &Series<'_>) -> Vec<Sample<'_>> {
        let alive = later.index();
        let mut samples = self.since(earlier);
        samples.retain(|sample| {
            sample.metric.kind != Kind::Gauge
                && !alive.contains_key(&key(sample.metric, sample.point))
        });
        samples
    }

    fn points(&self) -> impl Iterator<Item = (&'static Metric, &Point<'_>)> {
        (self.families.iter())
            .flat_map(|family| family.points.iter().map(|point| (family.metric, point)))
    }

    fn index(&self) -> HashMap<Key<'_>, Value<'_>> {
        let entries = (self.points()).map(|(metric, point)| (key(metric, point), point.value));
        entries.collect()
    }
}

fn key<'a>(metric: &'static Metric, point: &'a Point<'_>) -> Key<'a> {
    (metric.name, point.since, point.labels().collect())
}

fn whole(value: Value<'_>) -> Amount<'_> {
    match value {
        Value::Number(number) => Amount::Number(number),
        Value::Histogram(histogram) => Amount::Histogram {
            counts: Cow::Borrowed(histogram),
            min: histogram.min().map(seconds),
            max: histogram.max().map(seconds),
        },
    }
}

/// None if nothing was added. A value that fell has started again, as Prometheus would read it.
fn gain<'a>(now: Value<'a>, before: Value<'_>) -> Option<Amount<'a>> {
    match (now, before) {
        (Value::Number(now), Value::Number(before)) if now >= before => {
            (now > before).then_some(Amount::Number(now - before))
        }
        (Value::Histogram(now), Value::Histogram(before)) if now.count() >= before.count() => {
            // An extreme is known to lie in the interval only if it moved.
            let moved = |now: Option<_>, before| now.filter(|_| now != before);
            (now.count() > before.count()).then(|| Amount::Histogram {
                counts: Cow::Owned(now.since(before)),
                min: moved(now.min(), before.min()).map(seconds),
                max: moved(now.max(), before.max()).map(seconds),
            })
        }
        _ => Some(whole(now)),
    }
}

/// Rounds once, as the classic bounds do, so that an extreme on a bound equals it.
pub(super) fn seconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e9
}
