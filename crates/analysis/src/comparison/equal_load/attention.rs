//! Where attention's ops are timed, they tell what longer contexts cost, even if the base never had
//! such contexts.

use inferometer_model::costs::{Costs, StepGroup, Term};
use inferometer_model::window::Window;
use inferometer_model::{Clock, Phase};

use super::{groups, mean};
use crate::attention::is_attention;
use crate::breakdown::{Breakdown, break_down};

pub(super) const NOTE: &str = "The base had no such contexts, so the change in attention is taken \
                               for load, as far as it is in proportion to them.";

/// Contexts that differ by less are no reason for an unfamiliar load.
const LEAST_CHANGE: f64 = 0.02;

/// The base's costs, with decode steps added as they would have been at the current contexts.
pub(super) fn extend_to_current_contexts(sides: [&Window; 2], costs: &[Costs; 2]) -> Option<Costs> {
    let [before, after] = attention_seconds(sides)?;
    let context = |group: &StepGroup| group.work[Term::DecodeContext];
    let [short, long] = (costs.each_ref()).map(|costs| mean(costs, Phase::Decode, context));
    if short.min(long) <= 0.0 || (long / short - 1.0).abs() < LEAST_CHANGE {
        return None;
    }
    let slope = ((after - before) / (long - short))
        .min(before / short)
        .max(0.0);
    let mut extended = costs[0].clone();
    for current in groups(&costs[1], Some(Phase::Decode)) {
        if let Some(base) = costs[0].get(current.class) {
            let mut moved = *base;
            moved.work[Term::DecodeContext] = context(current);
            moved.seconds += slope * (context(current) - context(base));
            if moved.seconds > 0.0 {
                extended.add(&moved);
            }
        }
    }
    Some(extended)
}

/// Attention's time in a decode step of each side, by the first view that has it on both.
fn attention_seconds(sides: [&Window; 2]) -> Option<[f64; 2]> {
    let [base, current] = sides.map(|side| side.phases.get(&Phase::Decode).map(break_down));
    let (base, current) = (base?, current?);
    let seconds = |view: &Breakdown| {
        let parts = view.parts.iter().filter(|part| is_attention(&part.op));
        parts.map(|part| part.seconds).reduce(|a, b| a + b)
    };
    // Beside kernels, the host times only their launches.
    let has_kernels = base.iter().any(|view| view.clock == Clock::Device);
    let mut views = (base.iter()).filter(|view| (view.clock == Clock::Device) == has_kernels);
    views.find_map(|old| {
        let new = (current.iter()).find(|new| (new.layer, new.clock) == (old.layer, old.clock))?;
        Some([seconds(old)?, seconds(new)?])
    })
}
