//! What a judge has learnt of one setup, and the rules by which it learns.
//!
//! A load class stops learning once it is well known. So the baseline stays where it was while a
//! service creeps away from it, and moves only when a change is adopted.

use std::mem;

use inferometer_model::costs::{Costs, StepGroup};
use inferometer_model::{Identity, Name, Phase};
use serde::{Deserialize, Serialize};

use super::conditions::Conditions;
use super::drift;
use super::judged::Batches;
use super::load::Usual;
use super::noise::{Level, Limits, Noise};
use super::ops::OpCosts;
use crate::cost::{CostModel, Familiarity, Speed};
use crate::latency::Traffic;
use crate::quotient;

/// The ticks with traffic that are learnt before any is judged: three minutes.
const LEARNING_TICKS: u32 = 18;
/// A class that has had steps in this many ticks is well known.
const WELL_KNOWN: f64 = 180.0;
/// A smaller speed-up could be a cool hour, so it is learnt gradually rather than adopted at once.
const CLEARLY_FASTER: f64 = 0.93;
/// The share of the usual conditions that each new tick makes up, for a memory of an hour.
const CONDITIONS_RATE: f64 = 1.0 / 360.0;

/// What a service is judged by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Steps,
    /// The time per output token of its requests, since it has no steps with a shape.
    Requests,
}

impl Basis {
    /// The part of a level that is always in doubt. A request's load is only estimated from the others.
    pub(super) fn doubt(self) -> f64 {
        match self {
            Self::Steps => 0.0,
            Self::Requests => 0.04,
        }
    }
}

/// What decides a step's cost, apart from its load. Pods and versions come and go within a setup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Setup {
    pub labels: Identity,
    /// The kind and number of its GPUs.
    pub hardware: Option<Name>,
    pub basis: Basis,
}

impl Setup {
    pub(super) fn of(identity: &Identity, hardware: Option<Name>, basis: Basis) -> Self {
        Self {
            labels: Self::lasting_labels(identity),
            hardware,
            basis,
        }
    }

    /// The labels that a service's next pod or version will have too.
    pub fn lasting_labels(identity: &Identity) -> Identity {
        let lasting = [Identity::SERVICE, Identity::MODEL, Identity::NAMESPACE];
        identity.clone().only(|key| lasting.contains(&key))
    }
}

/// Everything that outlives a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// The ticks that it was learnt from, and the end of the last.
    ticks: u32,
    pub(super) learnt: f64,
    /// The version that last ran at this speed.
    version: Option<Name>,
    /// How long the service has been slower since it last ran at this speed.
    pub(super) slow_seconds: f64,
    pub(super) costs: Costs,
    pub(super) noise: Noise,
    pub(super) ops: OpCosts,
    pub(super) conditions: Conditions,
    pub(super) usual: Usual,
}

impl Baseline {
    /// A number that changes whenever there is something new to store.
    pub fn revision(&self) -> f64 {
        self.learnt + self.slow_seconds
    }

    /// The one that a new service should start from: one that can judge, and then the fresher.
    pub(super) fn better<'a>(a: &'a Self, b: &'a Self) -> &'a Self {
        let rank = |of: &Self| (of.ticks.min(LEARNING_TICKS), of.revision());
        if rank(b) > rank(a) { b } else { a }
    }

    /// The version that was faster than `version`, if a slowdown came with the latter.
    pub(super) fn blame(&mut self, version: Option<&str>, came_with_it: bool) -> Option<Name> {
        let is_new = version.is_some() && self.version.as_deref() != version;
        if !(is_new && came_with_it) {
            // The slowdown is older than any later version, too.
            self.version = None;
        }
        self.version.clone()
    }
}

/// Some ticks of a service.
#[derive(Default)]
pub(super) struct Period {
    pub(super) start: f64,
    pub(super) end: f64,
    pub(super) ticks: u32,
    /// Its steps, with the far too long ones cut short.
    pub(super) costs: Costs,
    /// The seconds that were cut off, and the steps that lost them.
    pub(super) paused_seconds: f64,
    pub(super) paused_steps: f64,
    pub(super) speeds: [Speed; Phase::ALL.len()],
    pub(super) traffic: Traffic,
    /// Only a single tick has these.
    pub(super) batches: Batches,
    pub(super) ops: OpCosts,
    pub(super) conditions: Conditions,
    /// The speed of each of its slices, from which noise is measured.
    pub(super) levels: Vec<Level>,
}

impl Period {
    /// Adds `later`, which loses its costs and its ops.
    pub(super) fn take_in(&mut self, later: &mut Self) {
        let (costs, ops) = (mem::take(&mut later.costs), mem::take(&mut later.ops));
        if self.ticks == 0 {
            (self.start, self.costs, self.ops) = (later.start, costs, ops);
        } else {
            self.costs.merge(&costs, |_| true);
            self.ops.merge(&ops);
        }
        self.end = later.end;
        self.ticks += later.ticks;
        self.paused_seconds += later.paused_seconds;
        self.paused_steps += later.paused_steps;
        for (speed, more) in self.speeds.iter_mut().zip(&later.speeds) {
            *speed += more;
        }
        self.traffic += &later.traffic;
        self.conditions.add(&later.conditions);
    }

    /// The speed of all its phases together.
    pub(super) fn speed(&self) -> Speed {
        self.speeds.iter().sum()
    }

    /// The time lost to pauses, as a share of the time of the steps without them.
    pub(super) fn pause_share(&self) -> f64 {
        let seconds = self.speeds.iter().map(|speed| speed.seconds).sum();
        quotient(self.paused_seconds, seconds)
    }

    pub(super) fn is_enough_to_learn(&self) -> bool {
        self.ticks >= LEARNING_TICKS
    }
}

/// A baseline, with what is derived from it.
pub(super) struct Learner {
    baseline: Baseline,
    model: CostModel,
    limits: Limits,
    most_jump: f64,
    levels_since_limits: usize,
}

impl Learner {
    pub(super) fn new(baseline: Baseline) -> Self {
        let limits = baseline.noise.limits();
        Self {
            model: fit(&baseline.costs, &limits),
            most_jump: drift::most_jump(&baseline.noise),
            baseline,
            limits,
            levels_since_limits: 0,
        }
    }

    #[inline]
    pub(super) fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    pub(super) fn baseline_mut(&mut self) -> &mut Baseline {
        &mut self.baseline
    }

    pub(super) fn into_baseline(self) -> Baseline {
        self.baseline
    }

    pub(super) fn model(&self) -> &CostModel {
        &self.model
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The least level of a sudden slowdown that the shortest scale shows.
    pub(super) fn least_noticed(&self) -> f64 {
        self.limits[0].threshold.max(self.most_jump)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.baseline.ticks >= LEARNING_TICKS && self.baseline.noise.is_measured()
    }

    pub(super) fn progress(&self) -> f64 {
        let ticks = self
            .baseline
            .ticks
            .min(LEARNING_TICKS - u32::from(!self.is_ready()));
        f64::from(ticks) / f64::from(LEARNING_TICKS)
    }

    pub(super) fn longest_step(&self) -> f64 {
        let groups = self.baseline.costs.groups().iter();
        groups.map(|group| group.seconds).fold(0.0, f64::max)
    }

    /// Learns from `period` and empties it. Well-known loads stay as they are.
    pub(super) fn learn(&mut self, period: &mut Period) {
        let (costs, model) = (&self.baseline.costs, &self.model);
        let is_news = |group: &StepGroup| {
            costs.get(group.class).is_none_or(|level| {
                level.periods < WELL_KNOWN
                    || !model.expect(costs, group).is_some_and(|of| of.is_seen)
            })
        };
        let news = Vec::from_iter(period.costs.groups().iter().map(is_news));
        self.learn_classes(period, &news);
    }

    /// The same for a period which shows that `version` runs at the baseline's speed.
    pub(super) fn learn_as_normal(&mut self, period: &mut Period, version: Option<&str>) {
        self.learn(period);
        self.baseline.slow_seconds = 0.0;
        if self.baseline.version.as_deref() != version {
            self.baseline.version = version.map(Name::new);
        }
    }

    /// Makes a faster `period` the norm. Other loads keep their old cost, which is at worst too high.
    pub(super) fn adopt_speed_up(&mut self, period: &mut Period) {
        if period
            .speed()
            .ratio()
            .is_some_and(|ratio| ratio > CLEARLY_FASTER)
        {
            return self.learn_classes(period, &vec![true; period.costs.groups().len()]);
        }
        let old = self.replace(period);
        self.baseline.costs.fill_from(&old);
        self.model = fit(&self.baseline.costs, &self.limits);
    }

    /// Makes a slower `period` the norm. Other loads are forgotten, since their cost is too low.
    pub(super) fn adopt_slowdown(&mut self, period: &mut Period, version: Option<&str>) {
        self.baseline.noise.expect_pauses(period.pause_share());
        self.replace(period);
        self.baseline.version = version.map(Name::new);
        *self = Self::new(mem::take(&mut self.baseline));
    }

    fn replace(&mut self, period: &mut Period) -> Costs {
        let (period, baseline) = (mem::take(period), &mut self.baseline);
        baseline.learnt = period.end;
        baseline.slow_seconds = 0.0;
        baseline.ops = period.ops;
        baseline.conditions = period.conditions;
        baseline.usual.start_again();
        mem::replace(&mut baseline.costs, period.costs)
    }

    fn learn_classes(&mut self, period: &mut Period, are_news: &[bool]) {
        let (period, baseline) = (mem::take(period), &mut self.baseline);
        baseline.ticks = baseline.ticks.saturating_add(period.ticks);
        baseline.learnt = period.end;
        let fading = (1.0 - CONDITIONS_RATE).powi(period.ticks as i32);
        baseline.conditions.fade(fading);
        baseline.conditions.add(&period.conditions);

        let groups = period.costs.groups().iter().zip(are_news);
        let news = groups.map(|(group, &is_news)| group.total_seconds() * f64::from(is_news));
        let news = quotient(news.sum(), period.costs.seconds());
        // Ops are learnt from the same time as steps, so that both have the same speed.
        let is_new_to_ops = news > 0.25 || baseline.ops.lacks_any_of(&period.ops);
        if is_new_to_ops && period.pause_share() < 0.1 {
            baseline.ops.merge(&period.ops);
        }
        if news > 0.0 {
            let mut are_news = are_news.iter();
            (baseline.costs).merge(&period.costs, |_| are_news.next() == Some(&true));
        }

        baseline.noise.add(&period.levels);
        self.levels_since_limits += period.levels.len();
        let is_noise_due = baseline.noise.is_worth_measuring(self.levels_since_limits);
        if is_noise_due {
            (self.limits, self.levels_since_limits) = (baseline.noise.limits(), 0);
            self.most_jump = drift::most_jump(&baseline.noise);
        }
        if news > 0.0 || is_noise_due {
            self.model = fit(&baseline.costs, &self.limits);
        }
    }
}

fn fit(costs: &Costs, limits: &Limits) -> CostModel {
    let noise = limits[0].deviation.max(0.005);
    // Before noise is measured, steps are compared however roughly, since that is how it is measured.
    let most_error = match limits[0].deviation {
        0.0 => 0.1,
        _ => (noise / 2.5).max(0.02),
    };
    let familiarity = Familiarity {
        noise,
        least_periods: 3.0,
        least_steps: 5.0,
        most_error,
    };
    CostModel::fit(costs, familiarity)
}
