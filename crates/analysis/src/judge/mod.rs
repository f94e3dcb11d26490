//! The judge: learns what a service's steps should cost at each load, and raises an [`Incident`]
//! when they cost more, when load or waste slows its tokens, or when it stalls.
//!
//! A [`Judge`] takes steps and requests as they come, and is advanced once a [`TICK`] with the
//! [`Window`] of that time. It compares the tick with its [`Baseline`], shows the result to three
//! detectors, and learns from the tick unless one of them finds it unusual. Times are Unix seconds.

mod baseline;
mod cause;
mod conditions;
mod drift;
mod incident;
mod intake;
mod judged;
mod judges;
mod load;
pub mod load_classes;
mod load_verdict;
mod noise;
mod ops;
mod print;
mod requests;
mod sampled;
mod shares;
mod slices;
mod slowdown;
mod stall;
mod step_log;

use std::mem;

use inferometer_model::costs::Runs;
use inferometer_model::window::Window;
use inferometer_model::{Identity, Name, TimedRequest};

pub use baseline::{Baseline, Basis, Setup};
use baseline::{Learner, Period};
pub use incident::{FORMAT_VERSION, Incident, Incidents, Kind, OpChange, Signal};
use intake::Intake;
pub use judged::{BatchCost, ExpectedOps, Judged};
pub use judges::Judges;
use load::LoadDetector;
pub use print::InFull;
use slowdown::{SlowdownDetector, State};
use stall::StallDetector;
pub use step_log::StepLogJudge;

/// The seconds from one call of [`Judges::advance`] to the next.
pub const TICK: f64 = 10.0;

/// An incident that has lasted this many seconds is the new normal.
const DAY: f64 = 86_400.0;
/// An incident ends when its service has had no traffic for this many seconds.
const IDLE: f64 = 300.0;
/// Unusual ticks are learnt after this many, by when they would have become an incident.
const MOST_HELD: u32 = 90;
/// A setup must differ for this many ticks on end, since a GPU's records can be late.
const SETUP_PATIENCE: u32 = 3;

sums! {
    /// What a judge has seen since it began. Without steps, each request counts as up to one.
    pub struct Counts {
        learning_steps,
        unfamiliar_steps,
        judged_steps,
        /// The seconds that the judged steps took, and that they should have taken.
        observed,
        expected,
    }
}

/// The judge of one service.
pub struct Judge {
    identity: Identity,
    /// `None` until the first tick with traffic.
    setup: Option<Setup>,
    ticks_in_other_setup: u32,
    intake: Intake,
    learner: Learner,
    /// The ticks that have not been learnt. During a slowdown, these are its ticks.
    held: Period,
    slowdowns: SlowdownDetector,
    loads: LoadDetector,
    stalls: StallDetector,
    slower: Option<Incident>,
    last_traffic: f64,
    counts: Counts,
    ended: Vec<Incident>,
}

impl Judge {
    fn new(identity: Identity) -> Self {
        Self {
            identity,
            setup: None,
            ticks_in_other_setup: 0,
            intake: Intake::default(),
            learner: Learner::new(Baseline::default()),
            held: Period::default(),
            slowdowns: SlowdownDetector::default(),
            loads: LoadDetector::default(),
            stalls: StallDetector::default(),
            slower: None,
            last_traffic: 0.0,
            counts: Counts::default(),
            ended: Vec::new(),
        }
    }

    pub fn add_steps(&mut self, steps: &Runs) {
        let learnt = &self.learner.baseline().costs;
        learnt.prefetch();
        steps
            .iter()
            .for_each(|run| self.intake.add_run(run, learnt));
    }

    pub fn add_request(&mut self, request: &TimedRequest) {
        self.intake.add_request(request);
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// What it has learnt, and of which setup.
    pub fn baseline(&self) -> Option<(&Setup, &Baseline)> {
        Some((self.setup.as_ref()?, self.learner.baseline()))
    }

    /// The smallest slowdown that it would notice within two minutes, once it has learnt enough.
    pub fn threshold(&self) -> Option<f64> {
        let doubt = self.intake.basis_of_costs().doubt();
        let threshold = (self.learner.least_noticed() + doubt).exp_m1();
        self.learner.is_ready().then_some(threshold)
    }

    /// The share of the first learning that is done, which is 1 once it judges.
    pub fn progress(&self) -> f64 {
        self.learner.progress()
    }

    pub fn open_incidents(&self) -> impl Iterator<Item = &Incident> {
        (self.stalls.incident().into_iter())
            .chain(&self.slower)
            .chain(self.loads.incident())
    }

    /// The setup that the service has moved to, if its baseline must be changed for that one's.
    fn new_setup(&mut self, hardware: Option<&Name>) -> Option<Setup> {
        let basis = self.intake.basis()?;
        let is_same = self.setup.as_ref().is_some_and(|setup| {
            // A tick without the GPUs' records says nothing about them.
            setup.basis == basis && (hardware.is_none() || setup.hardware.as_ref() == hardware)
        });
        self.ticks_in_other_setup = if is_same {
            0
        } else {
            self.ticks_in_other_setup + 1
        };
        let is_due = self.setup.is_none() || self.ticks_in_other_setup >= SETUP_PATIENCE;
        is_due.then(|| Setup::of(&self.identity, hardware.cloned(), basis))
    }

    /// Starts on `setup`, and returns what was learnt of the one before.
    fn begin(&mut self, setup: Setup, baseline: Baseline) -> Option<(Setup, Baseline)> {
        self.end_incidents();
        self.slowdowns = SlowdownDetector::default();
        self.ticks_in_other_setup = 0;
        let before = mem::replace(&mut self.learner, Learner::new(baseline));
        Some((self.setup.replace(setup)?, before.into_baseline()))
    }

    fn advance(&mut self, now: f64, window: &Window) -> Option<Judged> {
        let has_steps = self.intake.has_steps();
        let longest_step = || self.learner.longest_step();
        let stall = (self.stalls).advance(&self.identity, now, window, has_steps, longest_step);
        self.ended.extend(stall);

        let tick = self.intake.finish_tick(now, window, &self.learner);
        let Some(mut tick) = tick.filter(|_| self.ticks_in_other_setup == 0) else {
            if now - self.last_traffic > IDLE {
                self.end_incidents();
            }
            return None;
        };
        self.last_traffic = now;
        let is_ready = self.learner.is_ready();
        self.count(&tick);

        self.judge_speed(&mut tick, now);
        let is_slower = self.slower.is_some();
        let usual = &mut self.learner.baseline_mut().usual;
        let load = (self.loads).advance(&self.identity, &tick, now, usual, is_slower);
        self.ended.extend(load);
        is_ready.then(|| tick.into())
    }

    fn count(&mut self, tick: &Period) {
        let speed = tick.speed();
        if !self.learner.is_ready() {
            self.counts.learning_steps += speed.steps;
            return;
        }
        self.counts += &Counts {
            learning_steps: 0.0,
            unfamiliar_steps: (speed.steps - speed.judged_steps).max(0.0),
            judged_steps: speed.judged_steps,
            observed: speed.observed * (1.0 + tick.pause_share()),
            expected: speed.expected * (1.0 + self.learner.limits()[0].usual_pauses),
        };
    }

    fn judge_speed(&mut self, tick: &mut Period, now: f64) {
        let slice = self.slowdowns.add(tick, self.intake.basis_of_costs());
        let limits = *self.learner.limits();
        if let Some(end) = self.slowdowns.take_end(tick.end, &limits) {
            self.end_slower(end);
        }
        self.held.take_in(tick);
        if self.slower.is_none() {
            self.held.levels.extend(slice);
        }

        let version = self.identity.get(Identity::VERSION);
        let baseline = self.learner.baseline();
        let one_op = || cause::certain_if_in_one_op(&self.held, baseline);
        let state = match self.learner.is_ready() {
            true => self.slowdowns.state(&limits, &baseline.noise, one_op),
            false => State::Learning,
        };
        match state {
            State::Learning => self.learner.learn_as_normal(&mut self.held, version),
            State::Calm { is_proven: true } => {
                self.learner.learn_as_normal(&mut self.held, version)
            }
            State::Calm { is_proven: false } => self.learner.learn(&mut self.held),
            State::Unusual { .. } if self.held.ticks < MOST_HELD => {}
            State::Unusual { is_faster: true } => self.learner.adopt_speed_up(&mut self.held),
            State::Unusual { is_faster: false } => self.learner.learn(&mut self.held),
            State::Slower(slowdown) => {
                let baseline = self.learner.baseline_mut();
                let incident = self.slower.get_or_insert_with(|| {
                    let (start, signal) = (slowdown.start, Signal::Step);
                    let mut new = Incident::new(&self.identity, Kind::Slower, signal, start, now);
                    new.previous_version = baseline.blame(version, slowdown.was_there_at_first);
                    new
                });
                incident.updated = now;
                let unit = self.intake.unit();
                if let Some(change) = slowdown.change
                    && !cause::explain(incident, change, &self.held, baseline, unit)
                {
                    // One that never had a size was none.
                    self.slower.take_if(|incident| incident.change.is_none());
                    self.slowdowns.forget();
                    return self.end_slower(now);
                }
                baseline.slow_seconds += tick.end - tick.start;
                if baseline.slow_seconds >= DAY && self.held.is_enough_to_learn() {
                    incident.accept();
                    self.learner.adopt_slowdown(&mut self.held, version);
                    self.slowdowns.forget();
                    self.end_slower(now);
                }
            }
        }
    }

    fn end_slower(&mut self, end: f64) {
        if let Some(incident) = self.slower.take() {
            self.ended.push(incident.ended(end));
            self.held = Period::default();
        }
    }

    /// Ends the incidents that need traffic to go on, at the last time that there was any.
    fn end_incidents(&mut self) {
        self.end_slower(self.last_traffic);
        self.ended.extend(self.loads.end(self.last_traffic));
        self.held = Period::default();
        self.slowdowns.forget();
    }
}
