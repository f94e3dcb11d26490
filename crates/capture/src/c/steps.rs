//! Steps, and the phase that they give to the thread that began them.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use inferometer_recorder::{Phase, Step, StepShape, internal, is_enabled};

use super::call;
use super::labels::{self, inferometer_phase_t};
use super::open::{self, Open};
use crate::nvtx;

/// With more open on a thread, the oldest is still counted, but gives no phase again.
const MAX_NESTED: usize = 16;

thread_local! {
    /// The steps that this thread began, oldest first.
    static BEGUN: RefCell<Vec<(u64, Phase)>> = const { RefCell::new(Vec::new()) };
    /// The one of them that gives the phase, or zero.
    static CURRENT: Cell<u64> = const { Cell::new(0) };
}

/// One pass of the engine over a batch. It is valid until it is ended, on any thread.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct inferometer_step_t {
    pub(super) id: u64,
}

/// The sequences and tokens of a step. Leave at 0 what does not apply.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct inferometer_shape_t {
    /// The sequences that read their prompt.
    pub prefill_sequences: u32,
    /// The tokens that are computed for them in this step.
    pub prefill_tokens: u32,
    /// The tokens that they had before it.
    pub prefill_context: u32,
    /// The sequences that generate.
    pub decode_sequences: u32,
    /// The tokens that they had before this step, summed over them.
    pub decode_context: u32,
    /// Under speculative decoding, the positions that are computed for them, drafts included.
    pub decode_positions: u32,
    /// Under speculative decoding, the tokens that they emitted.
    pub decode_tokens: u32,
}

impl From<inferometer_shape_t> for StepShape {
    fn from(of: inferometer_shape_t) -> Self {
        let shape = Self::default()
            .with_prefill(of.prefill_sequences, of.prefill_tokens, of.prefill_context)
            .with_decode(of.decode_sequences, of.decode_context);
        match of.decode_positions {
            0 => shape,
            positions => shape.with_speculation(positions, of.decode_tokens),
        }
    }
}

/// Notices that this thread's step has ended, here or on a thread that cannot change our phase.
#[inline]
pub(super) fn follow() {
    let current = CURRENT.get();
    if current != 0 && !open::is_open(current) {
        announce(None);
    }
}

fn announce(new: Option<(u64, Phase)>) {
    let newest = BEGUN.try_with(|begun| {
        let mut begun = begun.borrow_mut();
        begun.retain(|&(step, _)| open::is_open(step));
        begun.extend(new);
        if begun.len() > MAX_NESTED {
            begun.remove(0);
        }
        begun.last().copied()
    });
    let (step, phase) = newest.ok().flatten().unzip();
    CURRENT.set(step.unwrap_or_default());
    nvtx::set_own_step(phase);
}

fn begin(phase: Phase, batch_size: u32) -> inferometer_step_t {
    let id = is_enabled().then(|| open::begin(|| Open::Step(phase, batch_size, internal::now())));
    inferometer_step_t {
        id: id.unwrap_or_default(),
    }
}

/// Begins a step over `batch_size` sequences, or 0 if that is not known. It gives its phase to the
/// ops, NVTX ranges and captured GPU work that this thread starts. If another thread ends it, this
/// one keeps the phase until its own next call of a function in this header.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_step_begin(
    phase: inferometer_phase_t,
    batch_size: u32,
) -> inferometer_step_t {
    call(|| {
        let phase = labels::phase(phase);
        let step = begin(phase, batch_size);
        if step.id != 0 {
            announce(Some((step.id, phase)));
        }
        step
    })
}

/// Begins a step that gives its phase to nothing, for work that shares or changes threads.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_step_begin_detached(
    phase: inferometer_phase_t,
    batch_size: u32,
) -> inferometer_step_t {
    call(|| begin(labels::phase(phase), batch_size))
}

fn end(step: inferometer_step_t, shape: Option<StepShape>) {
    if let Some(Open::Step(phase, batch_size, start)) = open::end(step.id) {
        let end = internal::now();
        Step::record_past((phase, batch_size, shape), end.saturating_sub(start), end);
    }
    follow();
}

/// Ends a step, and counts it.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_step_end(step: inferometer_step_t) {
    call(|| end(step, None));
}

/// Ends a step, and counts it with its shape.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_step_end_shaped(
    step: inferometer_step_t,
    shape: inferometer_shape_t,
) {
    call(|| end(step, Some(shape.into())));
}

/// Counts a step that was timed elsewhere, and has just ended.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_record_step(phase: inferometer_phase_t, batch_size: u32, nanos: u64) {
    let duration = Duration::from_nanos(nanos);
    call(|| Step::record(labels::phase(phase), batch_size, duration));
}

/// The same for a step of `shape`, which gives its phase and batch size.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_record_shaped_step(shape: inferometer_shape_t, nanos: u64) {
    call(|| Step::record_shaped(shape.into(), Duration::from_nanos(nanos)));
}
