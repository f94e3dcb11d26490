//! Everything that was known at one moment, for outputs to read.

use std::{sync::Arc, time::SystemTime};

use crate::catalogue::Metric;
use crate::{Clock, Gpu, Identity, OpKey, Phase, Totals};

/// An immutable view of all series.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// When it was taken.
    pub taken: SystemTime,
    /// What each service has measured.
    pub services: Vec<Service>,
    /// Numbers that belong to no service, such as the exporter's own health.
    #[doc(hidden)]
    pub readings: Vec<Reading>,
    /// The counters and histograms that began after this time are shown at zero.
    #[doc(hidden)]
    pub zero_after: Option<SystemTime>,
}

impl Snapshot {
    /// A snapshot of `services`, with no readings.
    #[doc(hidden)]
    pub fn new(taken: SystemTime, services: Vec<Service>) -> Self {
        Self {
            taken,
            services,
            readings: Vec::new(),
            zero_after: None,
        }
    }
}

/// The totals of all producers that share an identity.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Service {
    /// Its labels.
    pub identity: Identity,
    /// When counting started.
    pub since: SystemTime,
    /// When any of its producers last showed that it is there, with or without work.
    #[doc(hidden)]
    pub last_seen: SystemTime,
    /// What it has measured.
    #[doc(hidden)]
    pub totals: Arc<Totals>,
    /// Time per step as counters, which an exporter derives from `totals`.
    #[doc(hidden)]
    pub breakdown: Vec<BreakdownSeries>,
    /// What an exporter's judge says of it.
    #[doc(hidden)]
    pub readings: Vec<Reading>,
}

impl Service {
    /// A service that has counted `totals` from `since` on.
    #[doc(hidden)]
    pub fn new(identity: Identity, since: SystemTime, totals: impl Into<Arc<Totals>>) -> Self {
        Self {
            identity,
            since,
            last_seen: since,
            totals: totals.into(),
            breakdown: Vec::new(),
            readings: Vec::new(),
        }
    }
}

/// One series of a service's time per step.
#[derive(Clone, Debug)]
pub struct BreakdownSeries {
    /// Its metric and labels.
    pub counter: BreakdownCounter,
    /// When it started from zero.
    pub since: SystemTime,
    /// The value, in the metric's unit.
    pub value: f64,
}

/// The metric and labels of a [`BreakdownSeries`]. The text is the `layer` label.
#[derive(Clone, Debug)]
pub enum BreakdownCounter {
    /// An op's time within steps.
    OpTime(OpKey, &'static str),
    /// The steps that such time is divided by. Without a GPU, they hold for work on any.
    Steps(&'static str, Clock, Option<Gpu>, Phase),
    /// The time of the steps that the host's ops are divided by.
    StepTime(Phase),
}

/// The value of one counter or gauge that is kept outside any [`Totals`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reading {
    /// What was read.
    pub metric: &'static Metric,
    /// Values for some of the metric's labels.
    pub labels: Vec<(&'static str, String)>,
    /// When a counter started from zero.
    pub since: SystemTime,
    /// The value, in the metric's unit.
    pub value: f64,
}

impl Reading {
    /// A reading with no labels.
    pub fn new(metric: &'static Metric, since: SystemTime, value: f64) -> Self {
        Self {
            metric,
            labels: Vec::new(),
            since,
            value,
        }
    }

    /// The value of a label, unless it is missing or empty.
    pub fn label(&self, name: &str) -> Option<&str> {
        let (_, value) = self.labels.iter().find(|(key, _)| *key == name)?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    /// The same with one more label.
    pub fn with(mut self, label: &'static str, value: impl Into<String>) -> Self {
        self.labels.push((label, value.into()));
        self
    }
}
