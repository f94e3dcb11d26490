//! Reads the recorder's event log, as JSON Lines or as a trace whose `args` are those lines.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, UNIX_EPOCH};

use inferometer_model::{
    BatchClass, Call, Clock, Counter, Device, Event, EventType, Gpu, Latency, Memory, Name, OpKey,
    OpTotals, Operation, Phase, Route, Timing, TokenType, Totals,
};
use serde::Deserialize;

use super::{Format, Visit};
use crate::recording::{Recording, memory_levels};
use crate::{error::Cause, input::Input, json::Stream};
use inferometer_analysis::steps_by_gpu::StepsByGpu;

const FORMAT_VERSION: u32 = 1;

/// To save memory, events that end within this time of each other are kept only as their totals.
const WINDOW_NANOS: u64 = 20_000_000;

const UNCLOSED: &str = "The event log was not closed: its program was killed or is still running, \
                        so the last events may be missing.";

const OVERWRITTEN: &str = "The step's first events are missing: they had been overwritten when it \
                           was traced.";

pub(super) struct EventLog;

impl Format for EventLog {
    fn recognises(&self, input: &Input) -> bool {
        let start = &input.head()[..input.head().len().min(256)];
        input.is_json() && memchr::memmem::find(start, br#""inferometer_events":"#).is_some()
    }

    fn read(&mut self, input: Input, visit: Visit<'_>) -> Result<(), Cause> {
        read_runs(input, visit)
    }
}

/// A log can be appended to, so each header line starts another recording.
fn read_runs(input: Input, visit: Visit<'_>) -> Result<(), Cause> {
    #[derive(Deserialize)]
    struct TraceEvent {
        args: Option<Line>,
    }

    let mut run: Option<Run> = None;
    let mut take = |line: Line| {
        match line.inferometer_events {
            None => run.get_or_insert_default().add(line),
            Some(FORMAT_VERSION) => run
                .replace(Run::default())
                .map(Run::finish)
                .into_iter()
                .for_each(&mut *visit),
            Some(version) => {
                return Err(Cause::Invalid(format!(
                    "the event log has version {version}, and this inferometer reads version {FORMAT_VERSION}; upgrade it"
                )));
            }
        }
        Ok(())
    };
    let mut stream = Stream::new(input);
    let mut is_unclosed = false;
    while let Some(first) = stream.peek()? {
        if first != b'[' {
            take(stream.value()?)?;
            continue;
        }
        let mut is_after_event = false;
        let result = stream.array(|stream| {
            is_after_event = false;
            let event: TraceEvent = stream.value()?;
            is_after_event = true;
            event.args.map_or(Ok(()), &mut take)
        });
        match result {
            // The recorder writes whole events, so a file that ends inside one is still an error.
            Err(Cause::TruncatedJson(_)) if is_after_event => is_unclosed = true,
            result => result?,
        }
    }
    if let Some(run) = run.as_mut().filter(|_| is_unclosed) {
        run.recording.notes.insert(UNCLOSED.into());
    }
    run.map(Run::finish).into_iter().for_each(visit);
    Ok(())
}

/// Any line of the log, or its header.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    inferometer_events: Option<u32>,
    end_unix_nanos: i64,
    event: Kind,
    name: Option<Name>,
    provider: Option<Name>,
    event_type: EventType,
    gpu: Gpu,
    gpu_uuid: Option<Name>,
    clock: Clock,
    memory: Option<Memory>,
    peer_gpu: Option<u32>,
    phase: Phase,
    duration_nanos: u64,
    self_nanos: Option<u64>,
    bytes: Option<u64>,
    batch_size: u32,
    tokens: u64,
    count: u64,
    failed: bool,
    error_type: Option<Name>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Op,
    Instant,
    Error,
    Allocate,
    Free,
    Step,
    Stage,
    Prompt,
    FirstToken,
    Tokens,
    PerOutputToken,
    Request,
    Missed,
    /// A newer recorder may write more kinds within the same version of the format.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Default)]
struct Run {
    recording: Recording,
    window: Totals,
    /// The end of the window's first line, and the latest end in it.
    window_ends: Option<(i64, i64)>,
    /// The bytes in use, and their peak.
    memory: BTreeMap<Device, (u64, u64)>,
    /// As in a profiler's trace, every step of the process counts for every GPU that it uses.
    steps: StepsByGpu<true>,
}

impl Run {
    fn add(&mut self, line: Line) {
        let end = line.end_unix_nanos;
        match line.event {
            Kind::Unknown => return self.recording.count_dropped("unknown_event"),
            Kind::Missed if line.count == 0 => {
                self.recording.notes.insert(OVERWRITTEN.into());
                return;
            }
            Kind::Missed => {
                let missed = self.recording.dropped.entry("event_log_full").or_default();
                *missed = missed.saturating_add(line.count);
                return;
            }
            _ => {}
        }
        if self
            .window_ends
            .is_some_and(|(first, _)| end.abs_diff(first) > WINDOW_NANOS)
        {
            self.close_window();
        }
        let (_, latest) = self.window_ends.get_or_insert((end, end));
        *latest = end.max(*latest);
        let start = end.saturating_sub_unsigned(line.duration_nanos);
        let earliest = self.recording.precomputed_since.get_or_insert(start);
        *earliest = start.min(*earliest);
        self.count(line);
    }

    fn count(&mut self, line: Line) {
        let mut record = |event| self.window.record(event, UNIX_EPOCH);
        let duration = Duration::from_nanos(line.duration_nanos);
        let mut timing = Timing::from(duration);
        let name = line.name.clone().unwrap_or_else(|| Name::new(""));
        let operation = Operation {
            name: line.name,
            provider: line.provider,
        };
        let device = Device::new(line.gpu, line.gpu_uuid);
        let mut key = OpKey::new(name.clone(), line.event_type, line.gpu);
        (key.device, key.clock, key.phase) = (device.clone(), line.clock, line.phase);
        let generated = Event::Count(Counter::Tokens(TokenType::Output), line.tokens);

        match line.event {
            Kind::Op | Kind::Instant => {
                let mut call = Call::new(duration);
                call.self_time = line.self_nanos.map(Duration::from_nanos);
                call.route = Route::new(line.memory, line.peer_gpu);
                (call.bytes, call.failed) = (line.bytes, Some(line.failed));
                record(Event::Op(key, call));
            }
            Kind::Error => {
                let mut totals = OpTotals::default();
                totals.errors = Some(1);
                record(Event::Ops(key, totals));
            }
            Kind::Allocate | Kind::Free => {
                let bytes = line.bytes.unwrap_or_default();
                let (in_use, peak) = self.memory.entry(device.clone()).or_default();
                if matches!(line.event, Kind::Allocate) {
                    *in_use = in_use.saturating_add(bytes);
                    record(Event::Count(
                        Counter::Allocated(name, device.clone()),
                        bytes,
                    ));
                } else {
                    *in_use = in_use.saturating_sub(bytes);
                    record(Event::Count(Counter::Freed(name, device.clone()), bytes));
                }
                *peak = (*peak).max(*in_use);
                memory_levels(device, *in_use, *peak).for_each(record);
            }
            Kind::Step => {
                let class = BatchClass::of(line.batch_size);
                record(Event::Latency(Latency::Step(line.phase, class), timing));
                if line.batch_size > 0 {
                    record(Event::Count(
                        Counter::Sequences(line.phase),
                        line.batch_size.into(),
                    ));
                }
            }
            Kind::Stage => record(Event::Latency(Latency::Stage(name), timing)),
            Kind::Prompt => record(Event::Count(Counter::Tokens(TokenType::Input), line.tokens)),
            Kind::FirstToken => {
                record(Event::Latency(Latency::FirstToken(operation), timing));
                record(generated);
            }
            Kind::Tokens => {
                timing.count = line.tokens;
                record(Event::Latency(Latency::InterToken, timing));
                record(generated);
            }
            Kind::PerOutputToken => {
                record(Event::Latency(Latency::PerOutputToken(operation), timing))
            }
            Kind::Request => record(Event::Latency(
                Latency::Request(operation, line.error_type),
                timing,
            )),
            Kind::Missed | Kind::Unknown => {}
        }
    }

    fn close_window(&mut self) {
        if let Some((_, end)) = self.window_ends.take() {
            let mut events = Vec::from_iter(mem::take(&mut self.window).into_events());
            self.steps.add_to(&mut events);
            self.recording
                .precomputed
                .extend(events.into_iter().map(|event| (end, event)));
        }
    }

    fn finish(mut self) -> Recording {
        self.close_window();
        self.recording
    }
}
