//! Gathers the steps or requests of one tick, and compares them with the baseline when it ends.

use std::mem;

use inferometer_model::TimedRequest;
use inferometer_model::costs::{Costs, LoadClass, Run, StepGroup, TERMS, Term};
use inferometer_model::window::Window;

use super::baseline::{Basis, Learner, Period};
use super::conditions::Conditions;
use super::judged::Batches;
use super::ops::OpCosts;
use super::sampled::SampledSteps;
use super::{TICK, requests::Timeline};
use crate::cost::RESOLUTION;
use crate::latency::Traffic;

/// What a step takes beyond this many times its class's mean is a pause. Pauses are judged, but kept
/// out of the costs, where one of them would make its class look slow for good.
const PAUSE: f64 = 2.0;
/// A service is judged by its requests once this many ticks have had requests and no steps.
const TICKS_WITHOUT_STEPS: u32 = 6;

#[derive(Default)]
pub(super) struct Intake {
    costs: Costs,
    paused_seconds: f64,
    paused_steps: f64,
    /// The classes whose first step has been left out, sorted. It often compiles a kernel.
    warmed_up: Vec<LoadClass>,
    sampled: SampledSteps,
    has_steps: bool,
    has_requests: bool,
    /// Counts down while requests come without steps.
    trust_in_steps: u32,
    timeline: Option<Box<Timeline>>,
    last_end: Option<f64>,
}

impl Intake {
    pub(super) fn add_run(&mut self, run: &Run, learnt: &Costs) {
        // Steps that are not judged still show that the service is at work.
        self.has_steps = true;
        if self.sampled.admit(run) && !self.add_if_usual(run, learnt) {
            // Once the first step is in, the rest may be usual for this tick.
            for part in run.split_first() {
                if !self.add_if_usual(&part, learnt) {
                    self.add_new_or_long(&part, learnt);
                }
            }
        }
    }

    /// Adds a run if its class, in this tick or as learnt, shows that it holds no pause.
    #[inline]
    fn add_if_usual(&mut self, run: &Run, learnt: &Costs) -> bool {
        let (class, seconds) = (run.class(), run.total_seconds() / f64::from(run.steps()));
        let is_usual_in = |costs: &Costs| {
            (costs.get(class)).is_some_and(|usual| seconds <= PAUSE * usual.seconds)
        };
        let is_usual = is_usual_in(&self.costs) || is_usual_in(learnt);
        if is_usual {
            self.costs.add_run(run);
        }
        is_usual
    }

    fn add_new_or_long(&mut self, run: &Run, learnt: &Costs) {
        let mut mean = run.mean();
        let Some(usual) = learnt.get(mean.class).or(self.costs.get(mean.class)) else {
            return match self.warmed_up.binary_search(&mean.class) {
                Ok(_) => self.costs.add_run(run),
                Err(at) => self.warmed_up.insert(at, mean.class),
            };
        };
        // More work may take longer in proportion, and that is no pause.
        let work = |of: &StepGroup, term: usize| of.work.0[term] + RESOLUTION[term];
        let growths = (0..TERMS).map(|term| work(&mean, term) / work(usual, term));
        let most = PAUSE * usual.seconds * growths.fold(1.0, f64::max);
        if mean.seconds <= most {
            return self.costs.add_run(run);
        }
        self.paused_seconds += mean.steps * (mean.seconds - most);
        self.paused_steps += mean.steps;
        mean.seconds = most;
        self.costs.add(&mean);
    }

    pub(super) fn add_request(&mut self, request: &TimedRequest) {
        self.has_requests = true;
        if !self.goes_by_steps() {
            self.timeline.get_or_insert_default().add(request);
        }
    }

    pub(super) fn has_steps(&self) -> bool {
        self.has_steps
    }

    fn goes_by_steps(&self) -> bool {
        self.has_steps || self.trust_in_steps > 0
    }

    /// What this tick's traffic is judged by, if it has had any.
    pub(super) fn basis(&self) -> Option<Basis> {
        match (self.has_steps, self.has_requests && !self.goes_by_steps()) {
            (true, _) => Some(Basis::Steps),
            (false, true) => Some(Basis::Requests),
            (false, false) => None,
        }
    }

    /// What its costs come from, also in a tick without traffic.
    pub(super) fn basis_of_costs(&self) -> Basis {
        if self.timeline.is_some() {
            Basis::Requests
        } else {
            Basis::Steps
        }
    }

    /// What its costs are the times of, in a verdict.
    pub(super) fn unit(&self) -> &'static str {
        if self.timeline.is_some() {
            "token"
        } else {
            "step"
        }
    }

    /// The tick that ends `now`, unless it has nothing to judge.
    pub(super) fn finish_tick(
        &mut self,
        now: f64,
        window: &Window,
        learner: &Learner,
    ) -> Option<Period> {
        let has_requests = mem::take(&mut self.has_requests);
        let stands_for = self.sampled.finish_tick();
        if mem::take(&mut self.has_steps) {
            (self.trust_in_steps, self.timeline) = (TICKS_WITHOUT_STEPS, None);
        } else if has_requests {
            self.trust_in_steps = self.trust_in_steps.saturating_sub(1);
        }
        // A request is judged a while after its end, when those beside it have ended too.
        let delay = (self.timeline.as_mut()).map_or(0.0, |of| of.drain(now, &mut self.costs));
        let start = self.last_end.replace(now).unwrap_or(now - TICK);
        if self.costs.is_empty() {
            return None;
        }
        let mut tick = Period {
            start: start.clamp(now - 2.0 * TICK, now) - delay,
            end: now - delay,
            ticks: 1,
            costs: mem::take(&mut self.costs),
            paused_seconds: mem::take(&mut self.paused_seconds),
            paused_steps: mem::take(&mut self.paused_steps),
            ..Period::default()
        };

        let (model, learnt) = (learner.model(), &learner.baseline().costs);
        let with_pauses = 1.0 + crate::quotient(tick.paused_seconds, tick.costs.seconds());
        let mut groups = Vec::with_capacity(tick.costs.groups().len());
        for mut group in tick.costs.groups().iter().copied() {
            let expected = model.expect(learnt, &group);
            tick.speeds[group.class.phase as usize].add_group(&group, expected);
            group.seconds *= with_pauses;
            // Traffic is set against the window's counts, which are of all steps.
            group.steps *= stands_for;
            groups.push((group, expected.map(|expected| expected.seconds)));
        }
        tick.batches = Batches::of(&groups);
        tick.traffic = Traffic::of_steps(&groups, model);
        tick.traffic.add_requests(window);

        let mut batch = None;
        if self.timeline.is_some() {
            // The window's gaps are of a later time than the requests that are judged.
            (tick.traffic.gaps, tick.traffic.gap_seconds) = (0.0, 0.0);
            let sequences = |of: &StepGroup| of.steps * of.work[Term::DecodeSequences];
            batch =
                Some(tick.costs.groups().iter().map(sequences).sum::<f64>() / tick.costs.steps());
        }
        tick.ops = OpCosts::of(window, batch);
        tick.conditions = Conditions::of(window, now - start);
        Some(tick)
    }
}
