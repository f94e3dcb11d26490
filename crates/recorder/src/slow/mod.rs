//! Slow-step traces. A step's own thread only judges it and leaves a mark; whoever holds a
//! [`Watch`] later reads the step's events out of the ring of recent ones.

mod gather;
mod judge;
mod settings;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use inferometer_model::{DropReason, ShapeField, StepShape};
use once_cell::race::OnceBox;

pub use crate::log::write_step_trace;
pub use gather::Mark;
pub use settings::SlowSteps;

use crate::clock::{self, Ticks};
use crate::recent::{self, Record, Ring};
use crate::{internal, thread};
use judge::{Judge, Kind, Verdict};

/// More than the rate limit lets through in two minutes.
const MARKS: usize = 64;
const SHAPE_WORDS: usize = ShapeField::ALL.len();

struct State {
    judge: Judge,
    since: Ticks,
    /// A step's record, its usual time, and its shape.
    marks: Ring<{ 6 + SHAPE_WORDS }>,
}

static STATE: OnceBox<State> = OnceBox::new();

/// From now on, a step that is far slower than usual goes to the exporter as a trace of its ops.
///
/// Like [`keep_recent_ops`](crate::keep_recent_ops), which it calls, this takes 12 MiB and makes
/// each op write to memory that all threads share. `INFEROMETER_SLOW_STEPS=on` does the same
/// without a call, and `off` overrules one.
///
/// ```
/// use inferometer_recorder::{self as recorder, SlowSteps};
///
/// recorder::trace_slow_steps(SlowSteps::default().with_factor(5.0));
/// ```
pub fn trace_slow_steps(which: SlowSteps) {
    apply(Some(which));
}

/// Obeys the variables, once, and only if the program has not had them read already.
pub(crate) fn obey_environment() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.swap(true, Ordering::Relaxed) && STATE.get().is_none() {
        apply(None);
    }
}

fn apply(asked: Option<SlowSteps>) {
    let env = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
    let warn = |line| internal::warn(format_args!("{line}"));
    let Some(settings) = settings::resolve(asked, env, warn) else {
        return;
    };
    clock::calibrate();
    recent::keep_recent_ops();
    let state = STATE.get_or_init(|| {
        Box::new(State {
            judge: Judge::new(settings),
            since: Ticks::now(),
            marks: Ring::new(MARKS),
        })
    });
    state.judge.set(settings);
}

/// Judges a step that has just ended on this thread.
pub(crate) fn judge(step: &Record, shape: Option<StepShape>) {
    let Some(state) = STATE.get() else {
        return;
    };
    let now = || Duration::from_nanos(step.end.nanos_since(state.since));
    let batch_size = step.sample.amount.unwrap_or_default() as u32;
    let kind = Kind::of(step.slot.phase, batch_size, shape);
    match state.judge.step(kind, step.sample.nanos, now) {
        Verdict::Ordinary => {}
        Verdict::SlowTooOften => thread::count_drops(DropReason::SlowStepRateLimit, 1),
        Verdict::Slow { usual_nanos } => {
            let mut words = [u64::MAX; 6 + SHAPE_WORDS];
            words[..5].copy_from_slice(&step.pack());
            words[5] = usual_nanos;
            for (field, value) in shape.into_iter().flat_map(StepShape::fields) {
                words[6 + field as usize] = value.into();
            }
            state.marks.push(words);
        }
    }
}

/// Leaves the slow steps so far to the parent process.
pub(crate) fn forget_parent() {
    STATE.get().inspect(|state| state.marks.clear());
}

/// Sees each slow step once. This is how an exporter reads them.
#[derive(Debug)]
pub struct Watch {
    next: u64,
}

impl Watch {
    /// A watch that starts with the marks that are still held.
    pub fn new() -> Self {
        let next = STATE.get().map_or(0, |state| state.marks.held().start);
        Self { next }
    }

    /// The steps that were marked since the last call, oldest first.
    pub fn take(&mut self) -> Vec<Mark> {
        let Some(State { marks, .. }) = STATE.get() else {
            return Vec::new();
        };
        let held = marks.held();
        if held.start > self.next {
            thread::count_drops(DropReason::SlowStepUnsent, held.start - self.next);
            self.next = held.start;
        }
        // One that is being written waits for the next call.
        let whole = (self.next..held.end).map_while(|position| marks.get(position));
        let taken = Vec::from_iter(whole.map(|[a, b, c, d, e, usual_nanos, shape @ ..]| Mark {
            step: Record::unpack([a, b, c, d, e]),
            usual_nanos,
            shape: StepShape::from_fields(|field| shape[field as usize].try_into().ok()),
        }));
        self.next += taken.len() as u64;
        taken
    }
}

impl Default for Watch {
    fn default() -> Self {
        Self::new()
    }
}
