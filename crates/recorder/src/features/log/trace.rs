//! The event log in Chrome's trace format, which Perfetto opens. Each event's `args` are its line.

use std::io::{self, Write};
use std::{fmt, process};

use inferometer_model::MAX_DURATION;

use super::lines::{FORMAT_VERSION, Line, WallClock};

/// Writes an array, because Perfetto opens one even if a killed program left out its `]`.
pub(super) struct Trace {
    /// Read once: a correction of the wall clock would move spans out of those around them.
    pub(super) clock: WallClock,
    /// The Unix time of `ts` 0. Viewers read `ts` as a float, which cannot hold a Unix time to the
    /// nanosecond, and drop an event that starts below zero.
    origin: u64,
    process: u32,
    async_events: u64,
}

impl Trace {
    pub(super) fn new() -> Self {
        let now = WallClock::now().unix_nanos;
        let origin = now.saturating_sub(2 * MAX_DURATION.as_nanos() as u64);
        Self::of(process::id(), origin)
    }

    /// For the events of `process` that start at `origin` or later.
    pub(super) fn of(process: u32, origin: u64) -> Self {
        Self {
            origin,
            clock: WallClock::now(),
            process,
            async_events: 0,
        }
    }

    pub(super) fn write_header(&self, out: &mut impl Write) -> io::Result<()> {
        let pid = self.process;
        write!(
            out,
            r#"[{{"ph":"M","name":"inferometer","pid":{pid},"args":{{"inferometer_events":{FORMAT_VERSION}}}}}"#
        )
    }

    pub(super) fn write_footer(out: &mut impl Write) -> io::Result<()> {
        out.write_all(b"\n]\n")
    }

    pub(super) fn write(&mut self, out: &mut impl Write, line: &Line<'_>) -> io::Result<()> {
        let name = match (line.event, line.name, line.phase) {
            ("op" | "instant" | "stage", Some(name), _) => name.into(),
            (event, Some(name), _) => format!("{event} {name}"),
            (event, None, Some(phase)) => format!("{event} {phase}"),
            (event, None, None) => event.into(),
        };
        let (name, args) = (serde_json::to_string(&name)?, serde_json::to_string(line)?);
        // Perfetto takes thread 0 for the kernel's idle task.
        let tid = line.thread.map_or(1, |thread| thread.saturating_add(1));
        let (cat, pid) = (line.event, self.process);
        let head = format!(",\n{{\"name\":{name},\"cat\":\"{cat}\",\"pid\":{pid},\"tid\":{tid}");

        let end = line.end_unix_nanos.saturating_sub(self.origin);
        // The time per output token is a mean, so it is drawn as an instant.
        let nanos = line
            .duration_nanos
            .filter(|_| line.event != "per_output_token")
            .unwrap_or(0)
            .min(end);
        let (start, end, dur) = (Micros(end - nanos), Micros(end), Micros(nanos));
        let text = if line.self_nanos.is_some() {
            format!(r#"{head},"ph":"X","ts":{start},"dur":{dur},"args":{args}}}"#)
        } else if nanos == 0 {
            format!(r#"{head},"ph":"i","s":"t","ts":{end},"args":{args}}}"#)
        } else {
            // Only spans are sure to nest, and a viewer drops what overlaps on a thread's row.
            self.async_events += 1;
            let id = format_args!(r#""id2":{{"local":"{:#x}"}}"#, self.async_events);
            format!(
                r#"{head},"ph":"b",{id},"ts":{start},"args":{args}}}{head},"ph":"e",{id},"ts":{end}}}"#
            )
        };
        // One write, so that the file always ends after a whole event.
        out.write_all(text.as_bytes())
    }
}

/// Shows nanoseconds as microseconds.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}
