//! A slow step as an event log of its own, in the trace format.

use std::io::{self, Write};

use inferometer_model::slow_step::{SlowStep, StepEvent};

use super::lines::{Line, OpFields};
use super::trace::Trace;

/// Writes a trace that Perfetto opens and `inferometer report` reads.
///
/// # Errors
/// Those of `out`.
pub fn write_step_trace(step: &SlowStep, mut out: impl Write) -> io::Result<()> {
    let starts = step.events.iter().map(StepEvent::start_unix_nanos);
    let mut trace = Trace::of(step.process, starts.fold(step.start_unix_nanos(), u64::min));
    trace.write_header(&mut out)?;

    let missed = |count, note| Line {
        end_unix_nanos: step.start_unix_nanos(),
        event: "missed",
        thread: step.thread,
        count,
        note: Some(note),
        ..Line::default()
    };
    let overwritten = missed(None, "the step's first events were overwritten");
    let left_out = missed(
        Some(step.left_out),
        "the step's shortest events are left out",
    );
    let whole = Line {
        end_unix_nanos: step.end_unix_nanos,
        event: "step",
        phase: Some(step.phase),
        thread: step.thread,
        duration_nanos: Some(step.duration_nanos),
        batch_size: step.batch_size.map(u64::from),
        ..Line::default()
    };
    (step.lacks_start.then_some(overwritten).into_iter())
        .chain((step.left_out > 0).then_some(left_out))
        .chain(step.events.iter().map(line))
        .chain([whole])
        .try_for_each(|line| trace.write(&mut out, &line))?;
    Trace::write_footer(&mut out)
}

fn line(event: &StepEvent) -> Line<'_> {
    let stage = Line {
        end_unix_nanos: event.end_unix_nanos,
        event: "stage",
        name: Some(&event.name),
        thread: event.thread,
        duration_nanos: Some(event.duration_nanos),
        ..Line::default()
    };
    let Some(op) = &event.op else {
        return stage;
    };
    Line {
        event: "op",
        op: Some(OpFields {
            event_type: op.event_type,
            device: &op.device,
            clock: op.clock,
            route: op.route,
        }),
        phase: Some(op.phase),
        self_nanos: op.self_nanos,
        bytes: op.bytes,
        failed: op.failed.then_some(true),
        ..stage
    }
}
