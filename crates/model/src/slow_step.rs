//! One step that took far longer than usual, with its events, as a recorder hands it over.
//!
//! It travels as JSON. Fields may be added within a version, and a reader skips those that it does
//! not know.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Clock, Device, EventType, Identity, MAX_DURATION, Name, Phase, Route, StepShape};

/// The route, under the exporter's OTLP/HTTP address.
pub const PATH: &str = "/v1/inferometer/slow-step";

/// The version of the format.
pub const VERSION: u32 = 1;

/// The most events of one step.
pub const MAX_EVENTS: usize = 4096;

/// The longest message. A step of [`MAX_EVENTS`] with the longest plain names takes about half.
pub const MAX_BYTES: usize = 4 << 20;

const MAX_ATTRIBUTES: usize = 128;

/// A slow step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlowStep {
    /// The id of its trace, which is never zero.
    #[serde(with = "hex")]
    pub id: u128,
    /// The process's resource attributes.
    pub identity: Identity,
    /// The id of the process.
    pub process: u32,
    /// The recorder's number for the thread that ended it.
    pub thread: Option<u32>,
    /// Its kind.
    pub phase: Phase,
    /// Its sequences, if they are known.
    pub batch_size: Option<u32>,
    /// Its shape, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<StepShape>,
    /// When it ended.
    pub end_unix_nanos: u64,
    /// How long it took.
    pub duration_nanos: u64,
    /// How long steps like it had been taking.
    pub usual_nanos: u64,
    /// The inter-token latency that it caused, if a request waited through it.
    pub token_gap_nanos: Option<u64>,
    /// Its earliest events had been overwritten when they were read. How many is not known.
    pub lacks_start: bool,
    /// How many of its shortest events are left out, to stay within [`MAX_EVENTS`].
    pub left_out: u64,
    /// Its ops and stages, in the order that they ended.
    pub events: Vec<StepEvent>,
}

/// An op or a stage within a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepEvent {
    /// The name of the op or stage.
    pub name: Name,
    /// Absent for a stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op: Option<StepOp>,
    /// The recorder's number for its thread.
    pub thread: Option<u32>,
    /// When it ended.
    pub end_unix_nanos: u64,
    /// How long it took.
    pub duration_nanos: u64,
}

/// What only an op has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepOp {
    /// The kind of work.
    pub event_type: EventType,
    /// Where it ran.
    pub device: Device,
    /// What timed it.
    pub clock: Clock,
    /// The phase that its series has.
    pub phase: Phase,
    /// The kind of memory and the peer GPU, for a copy.
    pub route: Route,
    /// The time that no nested span accounts for. Only spans have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_nanos: Option<u64>,
    /// The bytes that it moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// It ended in an error.
    pub failed: bool,
}

/// Why a body is not a slow step. No message quotes the body.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// It is in a version that this build does not read.
    #[error("the step is in version {0}, and this exporter reads version {VERSION}; upgrade it")]
    Version(u32),
    /// It is cut short, too large, or holds impossible values.
    #[error("this is not a slow step from an inferometer recorder: {0}")]
    Malformed(String),
}

#[derive(Serialize, Deserialize)]
struct Message<T> {
    inferometer_slow_step: u32,
    step: T,
}

impl StepEvent {
    /// When it began.
    pub fn start_unix_nanos(&self) -> u64 {
        self.end_unix_nanos.saturating_sub(self.duration_nanos)
    }
}

impl SlowStep {
    /// When it began.
    pub fn start_unix_nanos(&self) -> u64 {
        self.end_unix_nanos.saturating_sub(self.duration_nanos)
    }

    /// Whether any of its events are missing.
    pub fn is_incomplete(&self) -> bool {
        self.lacks_start || self.left_out > 0
    }

    /// The op with the most self time, if that could account for half of what the step took beyond
    /// the usual. Other threads count only if the step's own has no op, since they may be busy with
    /// steps of their own.
    pub fn top_op(&self) -> Option<&Name> {
        let mut times = BTreeMap::<_, u64>::new();
        for event in &self.events {
            if let Some(op) = &event.op {
                let time = (times.entry((event.thread == self.thread, &event.name))).or_default();
                *time = time.saturating_add(op.self_nanos.unwrap_or(event.duration_nanos));
            }
        }
        let top = (times.into_iter()).max_by_key(|&((is_own, _), time)| (is_own, time));
        let excess = self.duration_nanos.saturating_sub(self.usual_nanos);
        top.and_then(|((_, name), time)| (time >= excess / 2).then_some(name))
    }

    /// The body of a request.
    pub fn encode(&self) -> Vec<u8> {
        let message = Message {
            inferometer_slow_step: VERSION,
            step: self,
        };
        serde_json::to_vec(&message).expect("every key is text")
    }

    /// Reads a body.
    ///
    /// # Errors
    /// If any part of it is malformed or past a limit.
    pub fn decode(body: &[u8]) -> Result<Self, DecodeError> {
        let malformed = |cause: String| Err(DecodeError::Malformed(cause));
        if body.len() > MAX_BYTES {
            return malformed(format!("it is longer than {MAX_BYTES} bytes"));
        }
        match parse::<serde::de::IgnoredAny>(body)?.inferometer_slow_step {
            VERSION => {}
            other => return Err(DecodeError::Version(other)),
        }
        let step = parse::<Self>(body)?.step;
        let durations = [step.duration_nanos, step.usual_nanos].into_iter();
        let mut durations = (durations.chain(step.token_gap_nanos))
            .chain(step.events.iter().map(|event| event.duration_nanos));
        if step.id == 0 {
            malformed("its id is zero".into())
        } else if step.events.len() > MAX_EVENTS {
            malformed(format!("it has more than {MAX_EVENTS} events"))
        } else if step.identity.iter().count() > MAX_ATTRIBUTES {
            malformed(format!("it has more than {MAX_ATTRIBUTES} attributes"))
        } else if durations.any(|nanos| Duration::from_nanos(nanos) > MAX_DURATION) {
            malformed(format!("a duration is above {MAX_DURATION:?}"))
        } else {
            Ok(step)
        }
    }
}

fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<Message<T>, DecodeError> {
    serde_json::from_slice(body).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        DecodeError::Malformed(format!("it cannot be read at line {line}, column {column}"))
    })
}

/// JSON's numbers do not hold 128 bits.
mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(id: &u128, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&format_args!("{id:032x}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u128, D::Error> {
        u128::from_str_radix(&String::deserialize(from)?, 16).map_err(Error::custom)
    }
}

/// A token bucket that limits how often slow steps are traced. Its state is one number, so that it
/// fits an atomic: the time in nanoseconds at which the bucket is full again, initially zero.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    /// How many may come at once.
    pub burst: u64,
    /// The time in which the bucket gains room for one more.
    pub interval: Duration,
}

impl Rate {
    /// The new state after admitting one more at `now`, or `None` if the limit is reached.
    pub fn admit(self, full_at: u64, now: Duration) -> Option<u64> {
        let (now, interval) = (now.as_nanos() as u64, self.interval.as_nanos() as u64);
        let full_at = full_at.max(now) + interval;
        (full_at - now <= self.burst * interval).then_some(full_at)
    }
}
