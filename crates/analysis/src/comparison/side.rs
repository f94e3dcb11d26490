//! One side of a comparison: a recording, a saved report or a window of time, as plain numbers.
//!
//! Times are in seconds. Counts are floats, since a rate over a window gives no whole number. What
//! was not measured is `None`.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_model::{Clock, EventType, Gpu, Launch, Memory, Name, Phase};

use super::noise::in_quadrature;

#[derive(Clone, Debug, Default)]
pub struct Side {
    /// What the user knows it by, such as a path, a version or a window.
    pub label: String,
    /// Empty where there are only requests.
    pub phases: BTreeMap<Phase, Steps>,
    pub requests: Requests,
    pub stages: BTreeMap<Name, Calls>,
    pub sensors: BTreeMap<Gpu, Sensors>,
    pub host_cpu: HostCpu,
    /// What the reader should know of this side, in sentences.
    pub notes: Vec<String>,
}

/// The steps of one phase, and the work in them.
#[derive(Clone, Debug, Default)]
pub struct Steps {
    pub unit: Unit,
    pub time: Calls,
    pub mean_batch: Option<f64>,
    pub ops: BTreeMap<OpId, Op>,
    /// A GPU that has ops and no entry here is busy for their sum, and idle for the rest of a step.
    pub gpus: BTreeMap<Gpu, GpuTime>,
    /// The steps that fed each GPU, where workers mark their own. One without an entry had all.
    pub fed: BTreeMap<Gpu, Calls>,
    /// In a recording, each op's calls in every phase and outside steps.
    pub recorded_calls: BTreeMap<OpId, f64>,
    /// Those of these steps on which the model's modules were timed, with the modules as their ops.
    pub sampled: Option<Box<Steps>>,
}

/// What counts as a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[default]
    Step,
    Request,
    /// The whole of a recording that has no step marks.
    Recording,
}

/// The durations of one thing that happened many times.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    pub count: f64,
    pub mean: f64,
    pub stddev: Option<f64>,
    /// The least, the median, the 95th percentile and the greatest.
    pub quantiles: Option<[f64; 4]>,
    /// How much `mean` differs from run to run when nothing has changed, as a standard deviation.
    pub noise: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpId {
    pub name: Name,
    pub event_type: EventType,
    pub gpu: Gpu,
    pub clock: Clock,
}

/// One op in the steps of one phase.
#[derive(Clone, Debug, Default)]
pub struct Op {
    /// Its calls in all steps, with whatever is nested in them.
    pub calls: Calls,
    /// Their time less that of the work nested in them, in all steps.
    pub own_seconds: f64,
    /// What they moved, by the kind of memory.
    pub bytes: BTreeMap<Memory, f64>,
    /// In a recording, the mean self time of a call of each geometry, and their share of the calls.
    pub geometries: BTreeMap<Launch, (f64, f64)>,
    /// How much its own time per step differs from run to run, as a standard deviation.
    pub noise: Option<f64>,
}

/// One GPU in the steps of one phase. Times are for each step.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuTime {
    /// The steps that fed it. Where each rank marks its own, these are fewer than the phase's.
    pub steps: f64,
    /// Less than the sum of its ops where they overlap.
    pub busy: f64,
    pub idle: f64,
    /// How much `idle` differs from run to run, as a standard deviation.
    pub idle_noise: Option<f64>,
    /// In a recording, what `idle` is made of.
    pub gaps: Option<Gaps>,
    /// In a recording, the tokens of prompts that a step reads.
    pub prompt_tokens: Option<f64>,
}

/// The stretches in which a GPU was idle. Times are for each step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gaps {
    /// The root of the sum of their squares, which is large where a few long ones make the sum.
    pub root_sum_square: f64,
    /// The idle time between the recording's first device work and its last, in steps or not.
    pub between_work: f64,
    pub between_work_root_sum_square: f64,
    /// The idle time right before the work that the steps launched, whenever that ran.
    pub before_launched: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Requests {
    pub duration: Option<Calls>,
    pub time_to_first_token: Option<Calls>,
    /// From one token to the next, or each request's mean of that.
    pub token_latency: Option<Calls>,
    /// Of all requests together.
    pub input_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
}

/// What a GPU said of itself.
#[derive(Clone, Debug, Default)]
pub struct Sensors {
    /// The part of the time in which it was held back, from 0 to 1.
    pub throttled: Option<f64>,
    pub throttle_reasons: BTreeSet<String>,
    pub clock_hertz: Option<f64>,
}

/// What held up the processes, in all of `elapsed` and summed over them.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostCpu {
    pub elapsed: Option<f64>,
    pub wait: Option<f64>,
    pub throttled: Option<f64>,
    /// The time in which one thread used a whole core.
    pub saturated: Option<f64>,
}

impl Side {
    /// A sentence for a side whose steps all have a phase, if it has ops and none of them has one.
    pub fn note_on_missing_phases(&self, of_ops: impl Iterator<Item = Phase>) -> Option<String> {
        let are_outside = BTreeSet::from_iter(of_ops) == BTreeSet::from([Phase::None])
            && !self.phases.is_empty()
            && !self.phases.contains_key(&Phase::None);
        let note = "The steps have phases and no op has one, so no op counts as part of a step. \
                    Record ops within their step, or give their spans `inferometer.phase`.";
        are_outside.then(|| note.into())
    }
}

impl Steps {
    /// Keeps `modules`, which were timed on `count` of these steps, apart from the ops.
    pub fn set_sampled(&mut self, count: f64, modules: BTreeMap<OpId, Op>) {
        self.sampled = (count > 0.0 && !modules.is_empty()).then(|| {
            Box::new(Self {
                time: Calls { count, ..self.time },
                ops: modules,
                ..Self::default()
            })
        });
    }

    /// The steps that the work on `gpu` is shared among.
    pub fn feeding(&self, gpu: Gpu) -> &Calls {
        self.fed.get(&gpu).unwrap_or(&self.time)
    }

    /// How many steps an op's calls are shared among.
    pub fn count_for(&self, id: &OpId) -> f64 {
        let timed = self.gpus.get(&id.gpu).filter(|_| id.clock == Clock::Device);
        timed.map_or(self.feeding(id.gpu).count, |gpu| gpu.steps)
    }
}

impl Calls {
    pub fn total(&self) -> f64 {
        self.count * self.mean
    }

    /// The median and the 95th percentile remain those of the larger set.
    pub fn add(&mut self, more: &Self) {
        let [small, large] = match self.count < more.count {
            true => [*self, *more],
            false => [*more, *self],
        };
        *self = large;
        if small.count > 0.0 {
            self.count += small.count;
            self.mean = (small.total() + large.total()) / self.count;
            let squares =
                |of: Self| Some(of.count * (of.stddev?.powi(2) + (of.mean - self.mean).powi(2)));
            let squares = squares(small).zip(squares(large));
            self.stddev = squares.map(|(a, b)| ((a + b) / self.count).sqrt());
            self.quantiles = (small.quantiles.zip(large.quantiles))
                .map(|(a, b)| [a[0].min(b[0]), b[1], b[2], a[3].max(b[3])]);
        }
    }
}

impl Op {
    pub fn add(&mut self, more: &Self) {
        self.calls.add(&more.calls);
        self.own_seconds += more.own_seconds;
        self.noise = self
            .noise
            .into_iter()
            .chain(more.noise)
            .reduce(in_quadrature);

        for (&memory, bytes) in &more.bytes {
            *self.bytes.entry(memory).or_default() += bytes;
        }
    }
}
