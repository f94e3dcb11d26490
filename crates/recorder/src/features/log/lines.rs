//! What the event log says of each event, and its form as JSON Lines.

use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use inferometer_model::{Clock, Counter, Device, EventType, Latency, Phase, Route};
use serde::Serialize;

use super::{Entry, Kind};
use crate::core::clock::Ticks;
use crate::core::registry::{self, Series};

/// Fields and kinds of event may be added within a version, and none changes its meaning.
pub(super) const FORMAT_VERSION: u32 = 1;

/// Both clocks at one moment.
#[derive(Clone, Copy)]
pub(crate) struct WallClock {
    ticks: Ticks,
    pub(super) unix_nanos: u64,
}

impl WallClock {
    pub(crate) fn now() -> Self {
        let unix = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Self {
            ticks: Ticks::now(),
            unix_nanos: unix.as_nanos() as u64,
        }
    }

    pub(crate) fn at(&self, ticks: Ticks) -> u64 {
        let later = self
            .unix_nanos
            .saturating_add(ticks.nanos_since(self.ticks));
        later.saturating_sub(self.ticks.nanos_since(ticks))
    }
}

#[derive(Default, Serialize)]
pub(super) struct Line<'a> {
    pub(super) end_unix_nanos: u64,
    pub(super) event: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) provider: Option<&'a str>,
    #[serde(flatten)]
    pub(super) op: Option<OpFields<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) phase: Option<Phase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) thread: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) duration_nanos: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) self_nanos: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) batch_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) failed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) error_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) note: Option<&'a str>,
}

#[derive(Serialize)]
pub(super) struct OpFields<'a> {
    pub(super) event_type: EventType,
    #[serde(flatten)]
    pub(super) device: &'a Device,
    pub(super) clock: Clock,
    #[serde(flatten)]
    pub(super) route: Route,
}

pub(super) fn write_header(out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        r#"{{"inferometer_events":{FORMAT_VERSION},"pid":{}}}"#,
        std::process::id()
    )
}

/// The line that stands for `count` events for which the queue had no room.
pub(super) fn missed(count: u64, clock: &WallClock) -> Line<'static> {
    Line {
        end_unix_nanos: clock.at(Ticks::now()),
        event: "missed",
        count: Some(count),
        ..Line::default()
    }
}

pub(super) fn describe<'a>(entry: &'a Entry, clock: &WallClock) -> Option<Line<'a>> {
    let Entry { kind, record, note } = entry;
    let sample = &record.sample;
    let mut line = Line {
        end_unix_nanos: clock.at(record.end),
        thread: record.thread,
        duration_nanos: (sample.count > 0).then_some(sample.nanos),
        self_nanos: sample.self_nanos,
        failed: sample.failed.then_some(true),
        note: note.as_deref(),
        ..Line::default()
    };
    let entry = registry::lock().entry(record.slot.id);
    match &entry.series {
        Series::Op(key, route) => {
            line.event = match kind {
                Kind::Allocate => "allocate",
                Kind::Free => "free",
                Kind::Sample if note.is_some() => "instant",
                Kind::Sample if sample.count == 0 => "error",
                Kind::Sample => "op",
            };
            let (event_type, clock) = (key.event_type, key.clock);
            line.op = Some(OpFields {
                event_type,
                device: &key.device,
                clock,
                route: *route,
            });
            (line.name, line.phase) = (Some(&*key.name), Some(record.slot.phase));
            line.bytes = sample.amount;
        }
        Series::Step(_) => {
            line.event = "step";
            (line.phase, line.batch_size) = (Some(record.slot.phase), sample.amount);
        }
        Series::Latency(key) => {
            line.tokens = sample.amount;
            let operation;
            (line.event, operation) = match key {
                Latency::Stage(name) => {
                    line.name = Some(name);
                    ("stage", None)
                }
                Latency::InterToken => ("tokens", None),
                Latency::FirstToken(of) => ("first_token", Some(of)),
                Latency::PerOutputToken(of) => ("per_output_token", Some(of)),
                Latency::Request(of, error) => {
                    line.error_type = error.as_deref();
                    ("request", Some(of))
                }
                _ => return None,
            };
            if let Some(of) = operation {
                (line.name, line.provider) = (of.name.as_deref(), of.provider.as_deref());
            }
        }
        Series::Counter(Counter::Tokens(_)) => {
            (line.event, line.tokens) = ("prompt", sample.amount)
        }
        Series::Counter(_) | Series::PerPhase(_) => return None,
    }
    Some(line)
}

pub(super) fn write(out: &mut impl Write, line: &Line<'_>) -> io::Result<()> {
    // One write a line, so that the buffer empties only between lines and others' output on the
    // same stream cannot land inside one.
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    out.write_all(&bytes)
}
