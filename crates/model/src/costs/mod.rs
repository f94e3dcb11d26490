//! What steps cost, by their load. These are the sums from which the analysis tells what a step of
//! a given shape should take, so that two periods can be compared at equal load.

#![allow(missing_docs, reason = "no part of the API, and many names say it all")]

mod load;
mod places;
mod run;

use std::array;

use serde::{Deserialize, Serialize};

use crate::{Phase, StepShape};
pub use load::{CONTEXT_BLOCK, LoadClass, TERMS, Term, Work, bounds};
use places::Places;
pub use run::{Run, Runs};

/// The terms of a step's work, followed by its seconds.
const VALUES: usize = TERMS + 1;

/// Sums of the products of each two values' distances from the means of their class.
pub type Scatter = [[f64; VALUES]; VALUES];

/// Steps of one load class. Their work, time and tokens are means.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepGroup {
    #[serde(flatten)]
    pub class: LoadClass,
    pub steps: f64,
    /// The separate periods that the steps come from. Steps of one period share their noise.
    pub periods: f64,
    pub work: Work,
    pub seconds: f64,
    /// The tokens that decoding sequences got.
    pub emitted: f64,
}

impl StepGroup {
    /// One step.
    #[inline]
    pub fn of(shape: &StepShape, seconds: f64) -> Self {
        Self {
            class: LoadClass::of(shape),
            steps: 1.0,
            periods: 1.0,
            work: Work::of(shape),
            seconds,
            emitted: shape.emitted().into(),
        }
    }

    /// The time of all its steps.
    pub fn total_seconds(&self) -> f64 {
        self.steps * self.seconds
    }

    /// Takes in `weight` steps with the means of `other`. A negative weight takes them out again.
    #[inline]
    fn absorb(&mut self, other: &Self, weight: f64, scatter: &mut Scatter) {
        let share = weight / (self.steps + weight);
        let distance: [f64; VALUES] = array::from_fn(|at| match at {
            TERMS => other.seconds - self.seconds,
            _ => other.work.0[at] - self.work.0[at],
        });
        for (row, along) in scatter.iter_mut().zip(distance) {
            let factor = along * share * self.steps;
            for (sum, across) in row.iter_mut().zip(distance) {
                *sum += factor * across;
            }
        }
        for (mean, distance) in self.work.0.iter_mut().zip(distance) {
            *mean += share * distance;
        }
        self.seconds += share * distance[TERMS];
        self.emitted += share * (other.emitted - self.emitted);
        self.steps += weight;
    }
}

/// The mean step of each load class, and for each phase how time varies with work within a class.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Costs {
    /// Sorted by class.
    classes: Vec<StepGroup>,
    #[serde(skip)]
    places: Places,
    scatter: Vec<(Phase, Scatter)>,
}

impl Costs {
    pub fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    pub fn groups(&self) -> &[StepGroup] {
        &self.classes
    }

    #[inline]
    pub fn get(&self, class: LoadClass) -> Option<&StepGroup> {
        self.places.find(class).ok().map(|at| &self.classes[at])
    }

    pub fn scatter(&self, phase: Phase) -> Option<&Scatter> {
        let found = self.scatter.iter().find(|(other, _)| *other == phase);
        found.map(|(_, scatter)| scatter)
    }

    pub fn steps(&self) -> f64 {
        self.classes.iter().map(|group| group.steps).sum()
    }

    pub fn seconds(&self) -> f64 {
        self.classes.iter().map(StepGroup::total_seconds).sum()
    }

    /// Brings the classes into the CPU's cache in one sweep, which is quicker than missing each in turn.
    pub fn prefetch(&self) {
        std::hint::black_box(self.seconds());
    }

    /// Adds steps of the same period.
    #[inline]
    pub fn add(&mut self, group: &StepGroup) {
        self.absorb(group, 0.0);
    }

    /// The same for a run of steps.
    #[inline]
    pub fn add_run(&mut self, run: &Run) {
        let mean = run.mean();
        self.add(&mean);
        if mean.steps > 1.0 {
            run.add_scatter_to(scatter_mut(&mut self.scatter, mean.class.phase));
        }
    }

    /// Adds those classes of a later period that `is_wanted` accepts.
    pub fn merge(&mut self, later: &Self, mut is_wanted: impl FnMut(&StepGroup) -> bool) {
        for group in later.classes.iter().filter(|group| is_wanted(group)) {
            self.absorb(group, group.periods);
        }
        self.add_scatter(later, 1.0);
    }

    /// Adds the classes of `other` that these costs lack.
    pub fn fill_from(&mut self, other: &Self) {
        for group in &other.classes {
            if self.get(group.class).is_none() {
                self.add(group);
            }
        }
    }

    /// The steps that were added after these costs were `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut rest = self.clone();
        rest.add_scatter(earlier, -1.0);
        rest.classes.retain_mut(|group| {
            let Some(before) = earlier.get(group.class) else {
                return true;
            };
            let has_more = group.steps > before.steps;
            if has_more {
                let scatter = scatter_mut(&mut rest.scatter, group.class.phase);
                group.absorb(before, -before.steps, scatter);
            }
            has_more
        });
        rest.places = places(&rest.classes);
        rest
    }

    #[inline]
    fn absorb(&mut self, group: &StepGroup, more_periods: f64) {
        match self.places.find(group.class) {
            Ok(at) => {
                let scatter = scatter_mut(&mut self.scatter, group.class.phase);
                self.classes[at].absorb(group, group.steps, scatter);
                self.classes[at].periods += more_periods;
            }
            Err(at) => {
                // Doubling would leave a third of every service's table unused.
                if self.classes.len() == self.classes.capacity() {
                    self.classes.reserve_exact(8);
                }
                self.classes.insert(at, *group);
                self.places.insert(group.class);
            }
        }
    }

    fn add_scatter(&mut self, other: &Self, sign: f64) {
        for (phase, more) in &other.scatter {
            let sums = scatter_mut(&mut self.scatter, *phase).as_flattened_mut();
            for (sum, more) in sums.iter_mut().zip(more.as_flattened()) {
                *sum += sign * more;
            }
        }
    }
}

fn places(groups: &[StepGroup]) -> Places {
    let mut places = Places::default();
    groups.iter().for_each(|group| places.insert(group.class));
    places
}

#[inline]
fn scatter_mut(all: &mut Vec<(Phase, Scatter)>, phase: Phase) -> &mut Scatter {
    let at = all.iter().position(|(other, _)| *other == phase);
    let at = at.unwrap_or_else(|| {
        all.reserve_exact(1);
        all.push((phase, Scatter::default()));
        all.len() - 1
    });
    &mut all[at].1
}

/// Costs as a file gives them.
#[derive(Deserialize)]
struct Unchecked {
    classes: Vec<StepGroup>,
    scatter: Vec<(Phase, Scatter)>,
}

impl TryFrom<Unchecked> for Costs {
    type Error = &'static str;

    fn try_from(Unchecked { classes, scatter }: Unchecked) -> Result<Self, Self::Error> {
        let is_possible = |group: &StepGroup| {
            group.class.tokens == bounds(group.class.tokens, LoadClass::PER_DOUBLING).1
                && group.steps > 0.0
                && group.periods > 0.0
                && group.seconds >= 0.0
        };
        if !classes.iter().all(is_possible) || scatter.len() > Phase::ALL.len() {
            return Err("a load class has impossible values");
        }
        if !classes.is_sorted_by(|a, b| a.class < b.class) {
            return Err("the load classes are out of order");
        }
        Ok(Self {
            places: places(&classes),
            classes,
            scatter,
        })
    }
}
