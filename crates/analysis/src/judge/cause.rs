//! The verdict on a slowdown. It names a cause only where the evidence carries it.

use inferometer_model::{Clock, EventType, Gpu, Identity, Name};

use super::baseline::{Baseline, Period};
use super::ops::{Part, View, is_measured};
use super::shares::{Share, Shares};
use super::{Incident, OpChange};
use crate::breakdown::Layer;
use crate::report::table::{percent, seconds};

/// A part is named if it has most of the lost time, and this share even at the end of its error.
const SURE_SHARE: f64 = 0.35;
const Z: f64 = 3.0;
/// It must also have grown this many times as fast as the rest of the step. When everything slows
/// alike, the largest op has most of the lost time and is no cause.
const STANDS_OUT: f64 = 2.5;
/// A part with more than this many times the lost time took over the work of others.
const MOST_SHARE: f64 = 2.0;
/// Pauses hit at most this share of the steps.
const MINORITY: f64 = 0.25;
/// A slowdown is over once less than this is left of it beside the misfit.
const LEAST_CHANGE: f64 = 0.015;
/// The doubt is the usual size of a misfit, and the worst are this many times larger.
const WORST_MISFIT: f64 = 2.0;
const MOST_LISTED: usize = 12;

/// The views in which a cause is sought, finest first.
const VIEWS: [(Layer, Clock); 4] = [
    (Layer::Step, Clock::Device),
    (Layer::Model, Clock::Device),
    (Layer::Model, Clock::Host),
    (Layer::Step, Clock::Host),
];

struct Reason {
    cause: &'static str,
    clause: String,
    op: Option<Name>,
    gpu: Option<Gpu>,
}

impl Reason {
    fn new(cause: &'static str, clause: String, gpu: Option<Gpu>) -> Self {
        Self {
            cause,
            clause,
            op: None,
            gpu,
        }
    }
}

/// Gives `incident` its size and verdict. `slow` holds its ticks, and `unit` is what they time.
/// Returns `false`, and leaves the incident as it was, if the load explains nearly all of `change`.
pub(super) fn explain(
    incident: &mut Incident,
    change: f64,
    slow: &Period,
    baseline: &Baseline,
    unit: &str,
) -> bool {
    let speed = slow.speed();
    let expected = crate::quotient(speed.expected, speed.judged_steps);
    let Shares {
        parts: shares,
        misfit,
    } = Shares::of(slow, baseline);
    let change = change - misfit;
    if change < LEAST_CHANGE {
        return false;
    }
    let lost = change * expected;
    let leader = leader(&shares);
    let of_op = leader.and_then(|share| of_op(share, lost, unit));
    // A part of a step on the host, such as `forward`, says less than a lack of CPU does.
    let (of_fine_op, of_coarse_op) = match leader.map(|share| share.view) {
        Some(View {
            layer: Layer::Step,
            clock: Clock::Host,
        }) => (None, of_op),
        _ => (of_op, None),
    };
    let throttling = slow.conditions.throttling(&baseline.conditions);
    let starved = (slow.conditions).starved_cpu(&baseline.conditions, change / (1.0 + change));
    let reasons = [
        throttling.map(|(gpu, clause)| Reason::new("throttling", clause, Some(gpu))),
        of_straggler(&shares, slow, lost).or(of_fine_op),
        starved.map(|clause| Reason::new("cpu", clause, None)),
        of_pauses(slow, change).or(of_coarse_op),
    ];
    let reasons = Vec::from_iter(reasons.into_iter().flatten().take(2));

    let why = match Vec::from_iter(reasons.iter().map(|of| &*of.clause)).join(", and ") {
        clauses if !clauses.is_empty() => format!(", because {clauses}"),
        _ if shares.is_empty() => "; no ops were recorded that could say why".into(),
        _ => "; no one op explains most of it".into(),
    };
    let [before, after] = [expected, expected + lost].map(seconds);
    let (size, version) = (percent(change), incident.labels.get(Identity::VERSION));
    let longer = super::print::longer(change);
    incident.verdict = match incident.previous_version.as_ref().zip(version) {
        Some((old, new)) => format!(
            "Version {new} is {size} slower than {old} at the same load ({before} to {after} a {unit}){why}."
        ),
        None => {
            format!("A {unit} takes {longer} usual at the same load ({before} to {after}){why}.")
        }
    };
    incident.change = Some(change);
    incident.cause = Some(reasons.first().map_or("unknown", |of| of.cause).into());
    incident.op = reasons.iter().find_map(|of| of.op.clone());
    incident.gpu = reasons.iter().find_map(|of| of.gpu);
    incident.ops = listed(&shares, expected, lost);
    incident.expected_seconds = Some(expected);
    incident.keep_windows(&baseline.usual, &slow.traffic, slow.end);
    true
}

/// The share of the lost time that is certain, if one op has nearly all of that, and is too small a
/// part of a step to have it by chance.
pub(super) fn certain_if_in_one_op(slow: &Period, baseline: &Baseline) -> Option<f64> {
    let (shares, speed) = (Shares::of(slow, baseline), slow.speed());
    let op = leader(&shares.parts)?;
    // What is in doubt would show in attention, so that op's evidence cannot settle it.
    let uncertain = match op.part.is_attention() {
        true => WORST_MISFIT * speed.doubt(),
        false => shares.misfit.max(0.0),
    };
    let lost = speed.ratio()? * (1.0 + slow.pause_share()) - 1.0;
    let certain = 1.0 - crate::quotient(uncertain, lost);
    (op.of_slowdown - Z * op.error > op.of_step.max(0.3) * 2.0).then_some(certain)
}

fn is_most(share: &Share) -> bool {
    share.of_slowdown > 0.5 && share.of_slowdown - Z * share.error > SURE_SHARE
}

/// The op that the slowdown is in, in the finest view that has one.
fn leader(shares: &[Share]) -> Option<&Share> {
    let growth = |share: &Share| share.of_slowdown / share.of_step.max(1e-9);
    let leads = |share: &&Share| {
        let of_the_rest = (1.0 - share.of_slowdown) / (1.0 - share.of_step).max(1e-9);
        is_most(share) && share.of_slowdown < MOST_SHARE && growth(share) > STANDS_OUT * of_the_rest
    };
    let mut is_on_gpu = false;
    for (layer, clock) in VIEWS {
        // The host's calls grow when they wait for the GPU, and are then no cause.
        if is_on_gpu && clock == Clock::Host {
            break;
        }
        let is_here = |of: &&Share| of.view == View { layer, clock } && of.part != Part::Straggler;
        let ops = || shares.iter().filter(is_here);
        // Of spans that lie within each other, the innermost has grown most.
        let fastest = ops()
            .filter(leads)
            .max_by(|a, b| growth(a).total_cmp(&growth(b)));
        if fastest.is_some() {
            return fastest;
        }
        is_on_gpu |= clock == Clock::Device && ops().map(|of| of.of_slowdown).sum::<f64>() > 0.5;
    }
    None
}

fn of_op(share: &Share, lost: f64, unit: &str) -> Option<Reason> {
    let Part::Op(op, event_type) = &share.part else {
        return None;
    };
    let (cause, what) = match event_type {
        EventType::Module => ("module", format!("the module `{op}`")),
        _ => ("op", format!("`{op}`")),
    };
    let clause = format!(
        "{what} takes {} more a {unit}",
        seconds(share.of_slowdown * lost)
    );
    Some(Reason {
        op: Some(op.clone()),
        ..Reason::new(cause, clause, None)
    })
}

fn of_straggler(shares: &[Share], slow: &Period, lost: f64) -> Option<Reason> {
    let share = shares
        .iter()
        .find(|of| of.part == Part::Straggler && is_most(of))?;
    let (gpu, more) = (slow.ops.slowest_gpu()?, seconds(share.of_slowdown * lost));
    let clause = format!("the work of GPU {gpu} takes {more} more than that of the others");
    Some(Reason::new("gpu", clause, Some(gpu)))
}

fn of_pauses(slow: &Period, change: f64) -> Option<Reason> {
    let hit = slow.paused_steps / slow.costs.steps();
    (slow.pause_share() > change / 2.0 && hit < MINORITY).then(|| {
        let each = seconds(slow.paused_seconds / slow.paused_steps);
        let clause = format!(
            "one step in {:.0} is held up, by {each} or more",
            hit.recip()
        );
        Reason::new("pauses", clause, None)
    })
}

/// The ops that changed most, view by view.
fn listed(shares: &[Share], expected: f64, lost: f64) -> Vec<OpChange> {
    let observed = |share: &Share| share.of_step + share.of_slowdown * lost / expected;
    let mut shares = Vec::from_iter(shares);
    shares.retain(|share| is_measured(share.of_step, observed(share)));
    shares.sort_by(|a, b| b.of_slowdown.abs().total_cmp(&a.of_slowdown.abs()));
    let change = |share: &Share| match &share.part {
        Part::Op(op, event_type) => Some(OpChange {
            op: op.clone(),
            event_type: *event_type,
            clock: share.view.clock,
            expected_seconds: share.of_step * expected,
            change_seconds: share.of_slowdown * lost,
        }),
        Part::Straggler => None,
    };
    (shares.into_iter().filter_map(change).take(MOST_LISTED)).collect()
}
