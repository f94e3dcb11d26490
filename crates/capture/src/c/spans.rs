//! Spans of ops and of stages.

use std::{ffi::c_char, time::Duration};

use inferometer_recorder::{Stage, internal::Stopwatch, is_enabled};

use super::call;
use super::labels::{self, inferometer_phase_t};
use super::open::{self, Open};
use super::ops::{OPS, inferometer_op_t};
use crate::handles::Handles;
use crate::nvtx::read_name;

static STAGES: Handles<Stage> = Handles::new();

/// One call of an op, timed on the host. It is valid until it is ended, on any thread.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct inferometer_span_t {
    pub(super) id: u64,
}

#[inline]
fn begin(op: inferometer_op_t, start: impl FnOnce() -> Stopwatch) -> inferometer_span_t {
    let id = call(|| {
        let op = OPS.get(op.id).filter(|_| is_enabled())?;
        Some(open::begin(|| Open::Span {
            op,
            stopwatch: start(),
            bytes: None,
            failed: false,
        }))
    });
    inferometer_span_t {
        id: id.unwrap_or_default(),
    }
}

/// Begins a span in the phase of this thread's step. If it also ends on this thread it has self
/// time, which leaves out all the spans that ended here meanwhile.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_span_begin(op: inferometer_op_t) -> inferometer_span_t {
    begin(op, Stopwatch::nested)
}

/// Begins a span for work that shares or changes threads, as goroutines and coroutines do. It has
/// the phase that it is given, and no self time.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_span_begin_detached(
    op: inferometer_op_t,
    phase: inferometer_phase_t,
) -> inferometer_span_t {
    begin(op, || Stopwatch::detached(labels::phase(phase)))
}

/// Has the span count as a transfer of `bytes`.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_span_set_bytes(span: inferometer_span_t, bytes: u64) {
    call(|| {
        open::update(span.id, |open| {
            if let Open::Span { bytes: place, .. } = open {
                *place = Some(bytes);
            }
        });
    });
}

/// Has the span count as an error too. It must still be ended.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_span_set_error(span: inferometer_span_t) {
    call(|| {
        open::update(span.id, |open| {
            if let Open::Span { failed, .. } = open {
                *failed = true;
            }
        });
    });
}

/// Ends a span, and counts it.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_span_end(span: inferometer_span_t) {
    call(|| {
        if let Some(Open::Span {
            op,
            stopwatch,
            bytes,
            failed,
        }) = open::end(span.id)
        {
            stopwatch.stop().record(op, bytes, failed);
        }
    });
}

/// A part of serving. It is valid for the life of the process, and in forked children.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct inferometer_stage_t {
    pub(super) id: u64,
}

/// One pass through a stage. It is valid until it is ended, on any thread.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct inferometer_stage_span_t {
    pub(super) id: u64,
}

/// Finds or registers a stage: "tokenization", "forward", "sampling", "constraints",
/// "detokenization" or one of your own. This takes a lock, so keep the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferometer_stage(name: *const c_char) -> inferometer_stage_t {
    // SAFETY: the header asks for null or a string that ends in a zero.
    let id = call(|| STAGES.handle(Stage::new(&unsafe { read_name(name) })));
    inferometer_stage_t { id }
}

/// Begins a pass. Reports give each stage's share of all stages' time, so they should not overlap.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_stage_begin(stage: inferometer_stage_t) -> inferometer_stage_span_t {
    call(|| {
        let stage = STAGES.get(stage.id).filter(|_| is_enabled());
        let id = stage.map_or(0, |stage| open::begin(|| Open::Stage(stage.start())));
        inferometer_stage_span_t { id }
    })
}

/// Ends a pass, and counts it.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_stage_end(span: inferometer_stage_span_t) {
    call(|| {
        if let Some(Open::Stage(span)) = open::end(span.id) {
            drop(span);
        }
    });
}

/// Counts a pass that was timed elsewhere.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_record_stage(stage: inferometer_stage_t, nanos: u64) {
    call(|| (STAGES.get(stage.id)).map(|stage| stage.record(Duration::from_nanos(nanos))));
}
