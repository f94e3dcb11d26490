//! Recognises the ops that are no part of any step: whole requests, and an engine's start-up.

use std::collections::BTreeSet;

use inferometer_model::window::{Durations, Op, OpId, Steps, Unit, Window};
use inferometer_model::{Clock, Phase};

/// A call may outlast the longest step by this factor, since the two are timed separately.
const OUTLASTS: f64 = 1.1;
/// An op with this share of the requests' count and length is a span around each of them.
pub const WHOLE_REQUEST: f64 = 0.98;

/// The spans that vLLM opens while it starts.
const START_UP: &[&str] = &[
    "API server setup",
    "Allocate KV cache",
    "AsyncMPClient init",
    "Capture model",
    "Compile graph",
    "CuTeDSL warmup",
    "DeepGemm warmup",
    "Download weights - HF",
    "EngineCoreProc init",
    "Executor init",
    "Inductor compilation",
    "Init device",
    "Initialize model",
    "Load model",
    "Load weights",
    "Loading (CPU)",
    "Loading (GPU)",
    "Overall Loading",
    "Prepare model",
    "SyncMPClient init",
    "Warmup (CPU)",
    "Warmup (GPU)",
    "Worker init",
];

fn is_request_or_start_up(op: &str) -> bool {
    // SGLang puts the server's role before `Req` where prefill and decode are disaggregated.
    let is_request = op == "llm_request" || op == "Req" || op.ends_with(" Req");
    is_request || START_UP.contains(&op)
}

/// Whether an op can be part of a step, going by its labels alone.
pub fn can_be_in_step(op: &str, phase: Phase) -> bool {
    phase != Phase::None || !is_request_or_start_up(op)
}

/// Whether `op` ran outside `steps`, although it has their phase.
pub(super) fn is_outside(steps: &Steps, id: &OpId, op: &Op) -> bool {
    // Only self time with a phase proves that an op ran within a step. A request's span has neither,
    // and start-up work has the same labels as the work of steps without a phase.
    let is_within = op.has_self_time && steps.phase != Phase::None;
    let outlasts_every_step = (steps.time.quantiles.filter(|_| steps.unit == Unit::Step))
        .is_some_and(|steps| op.own_seconds > OUTLASTS * steps.max * op.calls.count);
    !is_within
        && id.clock == Clock::Host
        && (is_request_or_start_up(&id.name) || outlasts_every_step)
}

/// Prometheus does not tell the longest step. There, a span around each request is recognised by
/// being called as often as `requests` and lasting as long, which is several steps.
pub(super) fn spans_requests(steps: &Steps, id: &OpId, op: &Op, requests: Durations) -> bool {
    (steps.unit, steps.phase, id.clock) == (Unit::Step, Phase::None, Clock::Host)
        && steps.time.quantiles.is_none()
        && requests.count > 0.0
        && op.calls.count > WHOLE_REQUEST * requests.count
        && op.calls.mean() > (WHOLE_REQUEST * requests.mean()).max(2.0 * steps.time.mean())
}

/// Tells the reader why steps have no parts, if all steps have a phase and no op has one.
pub fn note_on_missing_phases(
    window: &Window,
    phases_of_ops: impl Iterator<Item = Phase>,
) -> Option<String> {
    let are_outside = BTreeSet::from_iter(phases_of_ops) == BTreeSet::from([Phase::None])
        && !window.phases.is_empty()
        && !window.phases.contains_key(&Phase::None);
    let note = "The steps have phases and no op has one, so no op counts as part of a step. \
                Record ops within their step, or give their spans `inferometer.phase`.";
    are_outside.then(|| note.into())
}
