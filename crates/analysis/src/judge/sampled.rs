//! Keeps the steps whose kernels were traced from being learnt or judged, since tracing may slow them.

use std::mem;

use inferometer_model::costs::Run;

/// Where this share of the steps is sampled, there are no others to go by.
const NEARLY_ALL: f64 = 0.9;
/// That must have held for so many ticks and steps. Capture traces a program's first 500 steps,
/// and a baseline that began with those would be too slow and too noisy for hours.
const LEAST_TICKS: u32 = 6;
const LEAST_STEPS: f64 = 500.0;

#[derive(Default)]
pub(super) struct SampledSteps {
    in_tick: f64,
    sampled_in_tick: f64,
    /// The ticks on end in which nearly all steps were sampled, and their steps.
    streak: (u32, f64),
}

impl SampledSteps {
    /// Counts some steps, and says whether they are to be judged.
    #[inline]
    pub(super) fn admit(&mut self, run: &Run) -> bool {
        let steps = f64::from(run.steps());
        self.in_tick += steps;
        self.sampled_in_tick += steps * f64::from(run.is_sampled());
        !run.is_sampled() || self.are_admitted()
    }

    fn are_admitted(&self) -> bool {
        self.streak.0 >= LEAST_TICKS && self.streak.1 >= LEAST_STEPS
    }

    /// Ends a tick, and returns how many of its steps each admitted one stands for.
    pub(super) fn finish_tick(&mut self) -> f64 {
        let (all, sampled) = (
            mem::take(&mut self.in_tick),
            mem::take(&mut self.sampled_in_tick),
        );
        let admitted = if self.are_admitted() {
            all
        } else {
            all - sampled
        };
        if sampled < NEARLY_ALL * all {
            self.streak = (0, 0.0);
        } else if all > 0.0 {
            self.streak = (self.streak.0.saturating_add(1), self.streak.1 + all);
        }
        if admitted > 0.0 { all / admitted } else { 1.0 }
    }
}
