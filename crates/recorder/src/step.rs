//! Steps: the passes of an engine over a batch, which give their phase to the ops inside them.

use std::{cell::Cell, marker::PhantomData, time::Duration};

use inferometer_model::{BatchClass, Phase};

use crate::cell::Sample;
use crate::clock::{self, Ticks};
use crate::nvtx::{self, Range};
use crate::registry::{Id, Slot};
use crate::switch::Flag;
use crate::thread::{self, THREAD};
use crate::{is_enabled, recent};

thread_local! {
    static OPEN_STEPS: Cell<u32> = const { Cell::new(0) };
    static STARTED_STEPS: Cell<u64> = const { Cell::new(0) };
    /// The number of the step that gives this thread its phase.
    static CURRENT: Cell<u64> = const { Cell::new(0) };
}

/// Times a step until it is dropped. Ops that start on this thread meanwhile have its phase.
#[derive(Debug)]
#[must_use = "a step ends when it is dropped"]
pub struct Step {
    open: Option<Open>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

#[derive(Debug)]
struct Open {
    phase: Phase,
    batch_size: u32,
    start: Ticks,
    number: u64,
    outer: (u64, Phase),
}

impl Step {
    /// Starts a step over `batch_size` sequences. Zero means that the size is not known.
    pub fn start(phase: Phase, batch_size: u32) -> Self {
        let open = is_enabled().then(|| {
            recent::prepare();
            let number = STARTED_STEPS.get() + 1;
            STARTED_STEPS.set(number);
            OPEN_STEPS.set(OPEN_STEPS.get().saturating_add(1));
            let outer = make_current((number, phase));
            if Flag::Nvtx.is_set() {
                nvtx::begin(Range::Step(phase, batch_size));
            }
            Open {
                phase,
                batch_size,
                number,
                outer,
                start: Ticks::now(),
            }
        });
        Self {
            open,
            _stays_on_its_thread: PhantomData,
        }
    }

    /// Counts a step that was timed elsewhere, such as one that spans `.await`.
    pub fn record(phase: Phase, batch_size: u32, duration: Duration) {
        if is_enabled() {
            recent::prepare();
            record(phase, batch_size, clock::nanos(duration), Ticks::now());
        }
    }
}

/// Counts a step that ended when [`now`](clock::now) gave `end`.
pub fn record_past_step(phase: Phase, batch_size: u32, duration: Duration, end: Duration) {
    if is_enabled() {
        let end = Ticks::at(end);
        recent::prepare();
        record(phase, batch_size, clock::nanos(duration), end);
    }
}

/// Returns the step that was current before.
fn make_current((number, phase): (u64, Phase)) -> (u64, Phase) {
    (
        CURRENT.replace(number),
        THREAD.with(|thread| thread.set_phase(phase)),
    )
}

fn record(phase: Phase, batch_size: u32, nanos: u64, end: Ticks) {
    let slot = Slot {
        id: Id::step(BatchClass::of(batch_size)),
        phase,
    };
    let amount = (batch_size > 0).then_some(batch_size.into());
    thread::record(
        slot,
        Sample {
            amount,
            ..Sample::of(nanos)
        },
        end,
    );
}

impl Drop for Step {
    fn drop(&mut self) {
        let Some(open) = &self.open else {
            return;
        };
        let end = Ticks::now();
        if Flag::Nvtx.is_set() {
            nvtx::end(Range::Step(open.phase, open.batch_size));
        }
        // In `step = Step::start(..)` the old step ends after the new one starts, and must leave
        // the new phase alone.
        OPEN_STEPS.set(OPEN_STEPS.get().saturating_sub(1));
        if OPEN_STEPS.get() == 0 {
            make_current((0, Phase::None));
        } else if CURRENT.get() == open.number {
            make_current(open.outer);
        }
        record(
            open.phase,
            open.batch_size,
            end.nanos_since(open.start),
            end,
        );
    }
}
