//! What a step should cost at its load, going by the steps of an earlier period.
//!
//! Each load class has the level that its steps had. Within a class, time follows work by slopes
//! that the classes of a phase share. A load is familiar if that gives a precise enough answer, and
//! an unfamiliar one gets none.

pub(crate) mod matrix;
mod speed;

use std::array;

use inferometer_model::Phase;
use inferometer_model::costs::{Costs, StepGroup, TERMS, Term, Work};

use matrix::{Matrix, dot, times};
pub use speed::Speed;

/// For each term, a difference that is too small to matter. A term that has varied by less gets no
/// slope, and a step that differs in it by many times more is unfamiliar.
pub(crate) const RESOLUTION: [f64; TERMS] = [0.3, 0.3, 16.0, 256.0, 0.1, 16.0];
/// Work within this many standard deviations of a class's mean is like that which was seen.
const SEEN: f64 = 3.0;
/// Beyond that, a term may be this many times larger or smaller than the class's mean.
const REACH: f64 = 2.5;
/// The slopes may then account for at most this share of the expected time.
const MOST_SHIFT: f64 = 0.3;
/// More periods than this make a slope no surer, since its remaining error is not random.
const MOST_PERIODS: f64 = 100.0;

/// What it takes for a load to be familiar.
#[derive(Clone, Copy, Debug)]
pub struct Familiarity {
    /// The relative standard deviation by which speed differs from one period to another.
    pub noise: f64,
    pub least_periods: f64,
    pub least_steps: f64,
    /// The largest relative standard error of an expected time.
    pub most_error: f64,
}

/// The slopes that were fitted to some [`Costs`]. Each method must be given those costs, or later
/// ones that have only gained steps.
#[derive(Clone, Debug)]
pub struct CostModel {
    slopes: Vec<(Phase, Slopes)>,
    familiarity: Familiarity,
}

#[derive(Clone, Debug)]
struct Slopes {
    seconds_per_unit: Work,
    /// The inverse of the terms' covariance within classes.
    precision: Matrix<TERMS>,
    deviations: [f64; TERMS],
    /// The relative variance of one step about the fit.
    step_variance: f64,
    /// The relative variance of the time that the slopes give for one standard deviation of work.
    variance: f64,
}

/// What one step of a group should cost.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub seconds: f64,
    /// The part of that which the slopes added to the class's level.
    pub shift: f64,
    /// The part that the slopes give for all of its work.
    pub of_work: f64,
    /// Its relative variance.
    pub variance: f64,
    /// Whether the work is like that which the class has had, rather than within reach of it.
    pub is_seen: bool,
}

impl CostModel {
    pub fn fit(costs: &Costs, familiarity: Familiarity) -> Self {
        let of_phase = |&phase| Some((phase, Slopes::fit(costs, phase, familiarity.noise)?));
        Self {
            slopes: Phase::ALL.iter().filter_map(of_phase).collect(),
            familiarity,
        }
    }

    /// The seconds that one more unit of `term` adds to a step of `phase`, if that is known.
    pub fn slope(&self, phase: Phase, term: Term) -> Option<f64> {
        Some(self.slopes(phase)?.seconds_per_unit[term])
    }

    /// The relative standard deviation of one step of `phase` about the fit.
    pub fn jitter(&self, phase: Phase) -> Option<f64> {
        Some(self.slopes(phase)?.step_variance.sqrt())
    }

    /// What a step like those of `group` should cost, or `None` if its load is unfamiliar.
    pub fn expect(&self, costs: &Costs, group: &StepGroup) -> Option<Expected> {
        let (level, slopes) = (costs.get(group.class)?, self.slopes(group.class.phase)?);
        let needs = &self.familiarity;
        if level.periods < needs.least_periods || level.steps < needs.least_steps {
            return None;
        }
        let difference = array::from_fn(|term| group.work.0[term] - level.work.0[term]);
        let shift = dot(&slopes.seconds_per_unit.0, &difference);
        let seconds = level.seconds + shift;

        let distance_squared = dot(&times(&slopes.precision, &difference), &difference);
        let is_within_reach = || {
            (0..TERMS).all(|term| {
                let (seen, asked) = (level.work.0[term], group.work.0[term]);
                seen.max(asked) <= REACH * seen.min(asked) + SEEN * slopes.deviations[term]
            }) && shift.abs() <= MOST_SHIFT * seconds
        };
        let variance = slopes.step_variance / level.steps
            + needs.noise.powi(2) / level.periods
            + slopes.variance * distance_squared;
        let is_seen = distance_squared <= SEEN * SEEN;
        let is_familiar = seconds > level.seconds / REACH
            && variance <= needs.most_error.powi(2)
            && (is_seen || is_within_reach());
        is_familiar.then_some(Expected {
            seconds,
            shift,
            of_work: dot(&slopes.seconds_per_unit.0, &group.work.0),
            variance,
            is_seen,
        })
    }

    /// Compares those of the `current` steps whose load is familiar with what they should cost.
    pub fn speed(&self, costs: &Costs, current: &Costs) -> Speed {
        let mut speed = Speed::default();
        for group in current.groups() {
            speed.add_group(group, self.expect(costs, group));
        }
        speed
    }

    fn slopes(&self, phase: Phase) -> Option<&Slopes> {
        let found = self.slopes.iter().find(|(other, _)| *other == phase);
        found.map(|(_, slopes)| slopes)
    }
}

impl Slopes {
    fn fit(costs: &Costs, phase: Phase, noise: f64) -> Option<Self> {
        let (mut steps, mut classes, mut periods, mut squares) = (0.0, 0.0, 0.0_f64, 0.0);
        for group in costs.groups().iter().filter(|of| of.class.phase == phase) {
            (steps, classes) = (steps + group.steps, classes + 1.0);
            periods = periods.max(group.periods);
            squares += group.steps * group.seconds.powi(2);
        }
        if squares <= 0.0 {
            return None;
        }
        let freedom = f64::max(steps - classes, 1.0);
        let scatter = costs.scatter(phase).copied().unwrap_or_default();
        let mut covariance: Matrix<TERMS> =
            array::from_fn(|row| array::from_fn(|column| scatter[row][column] / freedom));
        // The ridge keeps terms that move together, or not at all, from getting wild slopes.
        for (term, row) in covariance.iter_mut().enumerate() {
            row[term] += 1e-3 * row[term] + RESOLUTION[term].powi(2);
        }
        let precision = matrix::inverse(covariance)?;
        let with_time = array::from_fn(|term| scatter[term][TERMS] / freedom);
        let seconds_per_unit = times(&precision, &with_time);

        let residual = scatter[TERMS][TERMS] / freedom - dot(&seconds_per_unit, &with_time);
        // With few steps, the slopes fit the noise too and leave too small a residual.
        let residual = residual.max(0.0) * freedom / (freedom - TERMS as f64).max(1.0);
        let step_variance = residual / (squares / steps);
        Some(Self {
            seconds_per_unit: Work(seconds_per_unit),
            precision,
            deviations: array::from_fn(|term| covariance[term][term].sqrt()),
            step_variance,
            variance: step_variance / freedom + noise.powi(2) / periods.min(MOST_PERIODS),
        })
    }
}
