//! An incident, with all that explains it. It serialises as versioned JSON.

use std::fmt;
use std::hash::Hasher;

use inferometer_model::{Clock, EventType, Gpu, Identity, Name};
use serde::{Deserialize, Serialize};

use super::load::Usual;
use crate::breakdown::Layer;
use crate::latency::{Traffic, Waterfall};

/// The version of the JSON. Fields may be added within a version, and none changes its meaning.
pub const FORMAT_VERSION: u32 = 1;

/// An id is a metric's value too, so a float must hold it exactly.
const IDS: u64 = 1_000_000_000_000;

/// What `inferometer incidents` writes and an exporter serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incidents {
    #[serde(rename = "inferometer_incidents")]
    pub version: u32,
    /// Oldest first.
    pub incidents: Vec<Incident>,
    /// How much of each service could be judged, in sentences.
    #[serde(default)]
    pub notes: Vec<String>,
}

impl Incidents {
    pub fn new(mut incidents: Vec<Incident>, notes: Vec<String>) -> Self {
        incidents.sort_by(|a, b| a.start.total_cmp(&b.start));
        Self {
            version: FORMAT_VERSION,
            incidents,
            notes,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The same work takes longer.
    Slower,
    /// There is more work, or longer work.
    Load,
    /// Preemption, a colder prefix cache or fewer accepted drafts make more work of the same requests.
    Waste,
    Stalled,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Slower, Self::Load, Self::Waste, Self::Stalled];
}

/// What an incident's change is a change of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// The time of a step at equal load, or without steps that of a token.
    Step,
    TokenLatency,
    TimeToFirstToken,
    Progress,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Times are in Unix seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub id: u64,
    pub service: Name,
    /// The service's whole identity.
    pub labels: Identity,
    pub kind: Kind,
    pub signal: Signal,
    pub start: f64,
    pub noticed: f64,
    /// The last time at which it was seen to last.
    pub updated: f64,
    pub end: Option<f64>,
    /// 0.12 is 12% longer. For waste, it is the share that waste adds. A stall has none.
    pub change: Option<f64>,
    pub verdict: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub op: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Gpu>,
    /// The version that was faster, if the slowdown came with a new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_version: Option<Name>,
    /// Whether it ended by lasting long enough to be the new normal.
    #[serde(default)]
    pub accepted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub windows: Option<Windows>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_latency: Option<Waterfall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_to_first_token: Option<Waterfall>,
    /// The ops that changed most at equal load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ops: Vec<OpChange>,
    /// What a step should have taken, where steps are slower.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_seconds: Option<f64>,
}

/// The two times that an incident's explanation compares.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Windows {
    /// The base is the hour or so of traffic without incidents that ended then.
    pub base_end: f64,
    pub current_end: f64,
    /// The share of the current tokens that came at a familiar load.
    pub judged_share: f64,
}

/// One op's time in a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpChange {
    pub op: Name,
    pub event_type: EventType,
    pub clock: Clock,
    pub expected_seconds: f64,
    pub change_seconds: f64,
}

impl Incident {
    pub(super) fn new(labels: &Identity, kind: Kind, signal: Signal, start: f64, now: f64) -> Self {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(format!("{labels:?} {kind} {signal} {now}").as_bytes());
        Self {
            id: hasher.finish() % IDS,
            service: labels.get(Identity::SERVICE).unwrap_or_default().into(),
            labels: labels.clone(),
            kind,
            signal,
            start,
            noticed: now,
            updated: now,
            end: None,
            change: None,
            verdict: String::new(),
            cause: None,
            op: None,
            gpu: None,
            previous_version: None,
            accepted: false,
            windows: None,
            token_latency: None,
            time_to_first_token: None,
            ops: Vec::new(),
            expected_seconds: None,
        }
    }

    /// The same incident, over at `end`.
    pub fn ended(self, end: f64) -> Self {
        Self {
            end: Some(end.max(self.start)),
            ..self
        }
    }

    /// Each op's share of the time that steps lost, largest first. They are all of one view: that
    /// of the op which the verdict names, or else of the op that changed most.
    pub fn shares_of_ops(&self) -> Vec<(&Name, f64)> {
        let view = |op: &OpChange| (Layer::of(op.event_type), op.clock);
        let named = (self.ops.iter()).find(|op| Some(&op.op) == self.op.as_ref());
        let lost = self.change.zip(self.expected_seconds).map(|(a, b)| a * b);
        let (Some(first), Some(lost @ f64::MIN_POSITIVE..)) = (named.or(self.ops.first()), lost)
        else {
            return Vec::new();
        };
        let alike = self.ops.iter().filter(|op| view(op) == view(first));
        alike.map(|op| (&op.op, op.change_seconds / lost)).collect()
    }

    pub(super) fn accept(&mut self) {
        self.accepted = true;
    }

    /// Keeps the comparison of its traffic with the usual, which moves on once it is over.
    pub(super) fn keep_windows(&mut self, usual: &Usual, current: &Traffic, end: f64) {
        [self.token_latency, self.time_to_first_token] = usual.waterfalls(current);
        self.windows = Some(Windows {
            base_end: usual.end,
            current_end: end,
            judged_share: current.judged_share(),
        });
    }
}
