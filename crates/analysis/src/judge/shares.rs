//! Splits the time that a slowdown has cost among the ops.

use std::collections::BTreeMap;

use inferometer_model::Phase;

use super::baseline::{Baseline, Period};
use super::ops::{Compared, Part, View};
use crate::quotient;

pub(super) struct Shares {
    pub(super) parts: Vec<Share>,
    /// The share of the expected time by which steps only seem slower, because their contexts cost
    /// more than the slopes say.
    pub(super) misfit: f64,
}

/// One part's role in a slowdown.
#[derive(Clone, Debug)]
pub(super) struct Share {
    pub(super) view: View,
    pub(super) part: Part,
    /// Its share of the time that steps should take.
    pub(super) of_step: f64,
    /// Its share of the time that they lost, and the standard error of that.
    pub(super) of_slowdown: f64,
    pub(super) error: f64,
}

impl Shares {
    pub(super) fn of(slow: &Period, baseline: &Baseline) -> Self {
        let mut compared = slow.ops.compare(&baseline.ops, |phase| ratio(slow, phase));
        // Each view of a phase sees the same misfit, if it has attention's ops.
        let mut misfits = [0.0_f64; Phase::ALL.len()];
        for view in compared.chunk_by_mut(|a, b| (a.phase, a.view) == (b.phase, b.view)) {
            let phase = view[0].phase as usize;
            let misfit = take_misfit(view, slow.speeds[phase].doubt());
            if misfit.abs() > misfits[phase].abs() {
                misfits[phase] = misfit;
            }
        }
        let each = misfits.iter().zip(&slow.speeds);
        let misfit = each.map(|(misfit, speed)| misfit * speed.expected).sum();
        Self {
            parts: over_all_phases(&compared),
            misfit: quotient(misfit, slow.speed().expected),
        }
    }
}

/// How much longer the steps of `phase` take. Where only requests are judged, that is how much
/// longer their tokens take, which tells nothing about prefill.
fn ratio(slow: &Period, phase: Phase) -> Option<f64> {
    let of_requests = slow.speeds[Phase::None as usize].ratio();
    let of_steps = slow.speeds[phase as usize].ratio();
    let ratio = of_steps.or(of_requests.filter(|_| phase != Phase::Prefill))?;
    Some(ratio * (1.0 + slow.pause_share()))
}

/// An error in the cost of context shows as a change in attention. So a change in it that is within
/// `doubt` is taken out of the lost time, and returned. Both are shares of a step.
fn take_misfit(view: &mut [Compared], doubt: f64) -> f64 {
    let in_doubt = view.iter().filter(|of| of.part.is_attention());
    let seconds: f64 = in_doubt.map(|of| of.observed - of.expected).sum();
    let misfit = quotient(seconds, view[0].step);
    if misfit.abs() > doubt {
        return 0.0;
    }
    for of in view {
        of.lost -= seconds;
        if of.part.is_attention() {
            of.expected = of.observed;
        }
    }
    misfit
}

/// Each phase counts by how clearly it shows a part's share.
fn over_all_phases(compared: &[Compared]) -> Vec<Share> {
    let mut sums = BTreeMap::<(View, &Part), [f64; 3]>::new();
    for of in compared {
        let [weights, of_slowdown, of_step] = sums.entry((of.view, of.part)).or_default();
        *weights += of.lost * of.lost / of.variance;
        *of_slowdown += of.lost * (of.observed - of.expected) / of.variance;
        *of_step += of.lost * of.lost / of.variance * of.expected / of.step;
    }
    let share = |((view, part), [weights, of_slowdown, of_step]): ((_, &Part), [f64; 3])| Share {
        view,
        part: part.clone(),
        of_step: of_step / weights,
        of_slowdown: of_slowdown / weights,
        error: weights.sqrt().recip(),
    };
    sums.into_iter()
        .filter(|(_, sums)| sums[0] > 0.0)
        .map(share)
        .collect()
}
