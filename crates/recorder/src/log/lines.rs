//! The event log as JSON Lines.

use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use inferometer_model::{Clock, Counter, Device, EventType, Latency, Phase, Route};
use serde::Serialize;

use super::{Kind, Record};
use crate::clock::Ticks;
use crate::registry::{self, Series};

/// Fields and kinds of event may be added within a version, and none changes its meaning.
const FORMAT_VERSION: u32 = 1;

/// Both clocks at one moment.
pub(super) struct WallClock {
    ticks: Ticks,
    unix_nanos: u64,
}

impl WallClock {
    pub(super) fn now() -> Self {
        let unix = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Self {
            ticks: Ticks::now(),
            unix_nanos: unix.as_nanos() as u64,
        }
    }

    fn at(&self, ticks: Ticks) -> u64 {
        let later = self
            .unix_nanos
            .saturating_add(ticks.nanos_since(self.ticks));
        later.saturating_sub(self.ticks.nanos_since(ticks))
    }
}

#[derive(Default, Serialize)]
struct Line<'a> {
    end_unix_nanos: u64,
    event: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(flatten)]
    op: Option<OpFields<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    phase: Option<Phase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_nanos: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_nanos: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'a str>,
}

#[derive(Serialize)]
struct OpFields<'a> {
    event_type: EventType,
    #[serde(flatten)]
    device: &'a Device,
    clock: Clock,
    #[serde(flatten)]
    route: Route,
}

pub(super) fn write_header(out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        r#"{{"inferometer_events":{FORMAT_VERSION},"pid":{}}}"#,
        std::process::id()
    )
}

pub(super) fn write(out: &mut impl Write, record: &Record, clock: &WallClock) -> io::Result<()> {
    let sample = &record.sample;
    let mut line = Line {
        end_unix_nanos: clock.at(record.end),
        thread: record.thread,
        duration_nanos: (sample.count > 0).then_some(sample.nanos),
        self_nanos: sample.self_nanos,
        failed: sample.failed.then_some(true),
        note: record.note.as_deref(),
        ..Line::default()
    };
    let entry = registry::lock().entry(record.slot.id);
    match &entry.series {
        Series::Op(key, route) => {
            line.event = match record.kind {
                Kind::Allocate => "allocate",
                Kind::Free => "free",
                Kind::Sample if record.note.is_some() => "instant",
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
            (line.event, line.name, line.error_type) = match key {
                Latency::Stage(name) => ("stage", Some(&**name), None),
                Latency::InterToken => ("tokens", None, None),
                Latency::FirstToken(of) => ("first_token", of.name.as_deref(), None),
                Latency::Request(of, error) => ("request", of.name.as_deref(), error.as_deref()),
                // Derived from the lines above.
                _ => return Ok(()),
            };
        }
        Series::Counter(Counter::Tokens(_)) => {
            (line.event, line.tokens) = ("prompt", sample.amount)
        }
        Series::Counter(_) => return Ok(()),
    }
    // One write a line, so that the buffer empties only between lines and others' output on the
    // same stream cannot land inside one.
    let mut bytes = serde_json::to_vec(&line)?;
    bytes.push(b'\n');
    out.write_all(&bytes)
}
