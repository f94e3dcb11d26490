//! The time that steps took beside the time that they should have taken, and how sure that is.

use inferometer_model::Phase;
use inferometer_model::costs::StepGroup;

use super::Expected;
use crate::quotient;

/// Cost is only close to linear, so this share of what the slopes add or take away is in doubt.
/// Among work that was seen, it is half as much.
const MISFIT: f64 = 0.25;
/// A request's load is only estimated. Once that load makes up this share of a token's time, the
/// engine is saturated, and [`SATURATED_DOUBT`] of the time beyond it is in doubt.
const SATURATED: f64 = 0.75;
const SATURATED_DOUBT: f64 = 0.5;

/// How much more of the slopes' part is in doubt, for each share of the step that it makes up.
fn curvature(phase: Phase) -> f64 {
    match phase {
        // Such a class holds batches of any size, and attention is far from linear in those. At 2,048
        // tokens each, 128 sequences take an RTX 4090 2.8 times as long as 64.
        Phase::Mixed => 2.5,
        // The slopes of requests are shared by batches of all sizes.
        Phase::None => 0.15,
        _ => 0.0,
    }
}

sums! {
    /// The time that steps took, beside the time that they should have taken at their load.
    pub struct Speed {
        /// All steps, and their time.
        steps,
        seconds,
        /// The steps whose load is familiar. The rest is about these alone.
        judged_steps,
        observed,
        expected,
        /// The seconds of `expected` that the slopes put in doubt. They have the sign of what the
        /// slopes added, so that lighter and heavier steps cancel.
        misfit,
        /// The seconds that saturation puts in doubt.
        saturation,
    }
}

impl Speed {
    pub fn add_group(&mut self, group: &StepGroup, expected: Option<Expected>) {
        self.steps += group.steps;
        self.seconds += group.total_seconds();
        let Some(expected) = expected else { return };
        self.judged_steps += group.steps;
        self.observed += group.total_seconds();
        self.expected += group.steps * expected.seconds;

        let phase = group.class.phase;
        let linear = if expected.is_seen {
            MISFIT / 2.0
        } else {
            MISFIT
        };
        let curved = curvature(phase) * quotient(expected.shift.abs(), expected.seconds);
        self.misfit += group.steps * expected.shift * (linear + curved);
        if phase == Phase::None {
            let beyond = expected.of_work.min(expected.seconds) - SATURATED * expected.seconds;
            self.saturation += group.steps * SATURATED_DOUBT * beyond.max(0.0);
        }
    }

    /// How many times longer the steps took than they should, if any were judged.
    pub fn ratio(&self) -> Option<f64> {
        (self.expected > 0.0).then(|| self.observed / self.expected)
    }

    /// How far the ratio may be off because of the load.
    pub fn doubt(&self) -> f64 {
        quotient(self.misfit.abs() + self.saturation, self.expected)
    }

    /// The share of the steps' time that was judged.
    pub fn judged_share(&self) -> f64 {
        quotient(self.observed, self.seconds)
    }
}
