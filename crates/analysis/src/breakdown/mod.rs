//! Splits the mean step of one phase into its parts and a rest, which sum to the step.
//!
//! The same time can be seen in several ways, which are never added: by the host's clock or by the
//! device's, and as the parts of the step or as the modules of the model.

mod outside;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use inferometer_model::{Clock, EventType, Gpu, Name, Phase};
pub use outside::is_request_or_start_up;

/// A call may outlast the longest step by this factor, since the two are timed separately.
const OUTLASTS: f64 = 1.1;
/// Sums of floats are not exact, so an excess below this share of a step is no overlap.
const ROUNDING: f64 = 1e-9;

/// A number of steps, and the time that they took together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StepTotal {
    /// How many steps.
    pub count: f64,
    /// Their time.
    pub seconds: f64,
}

/// The steps of one phase.
#[derive(Clone, Debug, Default)]
pub struct Steps {
    /// Their phase.
    pub phase: Phase,
    /// All of them.
    pub all: StepTotal,
    /// The time of the longest, where it is known.
    pub longest_seconds: Option<f64>,
    /// The number of those on which the model's modules were timed.
    pub sampled: f64,
    /// Those that fed each GPU, where workers mark their own. A GPU without an entry had all.
    pub by_gpu: Vec<(Gpu, StepTotal)>,
}

/// The calls of one op.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    /// Its name.
    pub op: &'a Name,
    /// The kind of work.
    pub event_type: EventType,
    /// Where it ran.
    pub gpu: Gpu,
    /// What timed it.
    pub clock: Clock,
    /// The phase that it was recorded with.
    pub phase: Phase,
    /// How many calls.
    pub calls: f64,
    /// Their self time where they have one, and else their total.
    pub seconds: f64,
    /// Whether `seconds` is self time.
    pub has_self_time: bool,
}

/// The level of detail at which a step is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Layer {
    /// The ops that are timed in every step.
    Step,
    /// The model's modules. They lie within those ops, and are timed on a sample of steps.
    Model,
}

/// The mean step of one phase, as one clock saw it at one level of detail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// The steps' phase.
    pub phase: Phase,
    /// The level of detail.
    pub layer: Layer,
    /// What timed the parts.
    pub clock: Clock,
    /// The steps whose time the parts are a mean of. For the model, those are the sampled ones.
    pub steps: u64,
    /// By the device's clock, the number of GPUs that the parts are a mean over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<usize>,
    /// The parts, longest first.
    pub parts: Vec<Part>,
    /// The step, and how the parts differ from it.
    #[serde(flatten)]
    pub rest: Rest,
}

/// One op's time in a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// Its name.
    pub op: Name,
    /// The kind of work.
    pub event_type: EventType,
    /// Its self time where it has one, and else its total.
    pub seconds: f64,
    /// How often it is called.
    pub calls: f64,
    /// Its share of the step, where 1 is the whole step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
}

/// How the sum of a step's parts differs from the step. At least one of the two differences is zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rest {
    /// The mean step.
    pub step_seconds: f64,
    /// The time of the step that is in no part.
    pub unattributed_seconds: f64,
    /// The time by which the parts exceed the step, as when they run side by side.
    pub overlap_seconds: f64,
}

impl Rest {
    /// The rest of a step whose parts sum to `parts_seconds`.
    #[doc(hidden)]
    pub fn new(step_seconds: f64, parts_seconds: f64) -> Self {
        let beyond_rounding = |seconds: f64| match seconds > ROUNDING * step_seconds {
            true => seconds,
            false => 0.0,
        };
        Self {
            step_seconds,
            unattributed_seconds: beyond_rounding(step_seconds - parts_seconds),
            overlap_seconds: beyond_rounding(parts_seconds - step_seconds),
        }
    }

    /// The share of the step that `seconds` are, unless the step took no time.
    pub fn share(&self, seconds: f64) -> Option<f64> {
        (self.step_seconds > 0.0).then(|| seconds / self.step_seconds)
    }
}

impl Layer {
    /// The layer that work of this type belongs to.
    #[doc(hidden)]
    pub fn of(event_type: EventType) -> Self {
        match event_type {
            EventType::Module => Self::Model,
            _ => Self::Step,
        }
    }
}

impl Steps {
    /// The number of steps that `work` is shared among, or `None` if it is no part of these steps.
    pub fn count_for(&self, work: &Work) -> Option<f64> {
        // Only self time with a phase shows that an op ran within a step. A request's span has
        // neither, and start-up work cannot be told by its phase from that of steps without one.
        let is_placed = work.has_self_time && work.phase != Phase::None;
        let outlasts = |longest: f64| work.seconds > OUTLASTS * longest * work.calls;
        let is_outside = !is_placed
            && work.clock == Clock::Host
            && (is_request_or_start_up(work.op) || self.longest_seconds.is_some_and(outlasts));
        let count = match Layer::of(work.event_type) {
            Layer::Step => self.feeding(work.gpu).count,
            Layer::Model => self.sampled,
        };
        (work.phase == self.phase && !is_outside && count > 0.0).then_some(count)
    }

    /// Splits the mean step once for each layer and clock that has any of `work`. Work that is no
    /// part of these steps is left out. The step's own layer comes first, and in it the device.
    pub fn break_down<'a>(&self, work: impl IntoIterator<Item = Work<'a>>) -> Vec<Breakdown> {
        let mut groups = BTreeMap::<_, Vec<Work>>::new();
        for work in work {
            if work.calls > 0.0 && self.count_for(&work).is_some() {
                let key = (Layer::of(work.event_type), work.clock == Clock::Host);
                groups.entry(key).or_default().push(work);
            }
        }
        (groups.into_iter())
            .map(|((layer, _), work)| self.split(layer, work[0].clock, &work))
            .collect()
    }

    fn split(&self, layer: Layer, clock: Clock, work: &[Work]) -> Breakdown {
        // GPUs work side by side, so each has the whole of its steps to fill.
        let gpus = BTreeSet::from_iter(work.iter().map(|work| work.gpu));
        let filled = match clock {
            Clock::Device => gpus.iter().map(|&gpu| self.feeding(gpu)).sum(),
            _ => self.all,
        };
        let (steps, divisor) = match layer {
            Layer::Step => (self.all.count, filled.count),
            Layer::Model => (self.sampled, self.sampled),
        };
        let step_seconds = filled.seconds / filled.count;
        let parts = rank(work.iter().copied(), divisor, step_seconds);
        Breakdown {
            phase: self.phase,
            layer,
            clock,
            steps: steps.round() as u64,
            gpus: (clock == Clock::Device).then_some(gpus.len()),
            rest: Rest::new(step_seconds, parts.iter().map(|part| part.seconds).sum()),
            parts,
        }
    }

    /// Where no GPU has steps of its own, as when a scheduler marks them, each had all. GPUs that
    /// share an index count as one.
    fn feeding(&self, gpu: Gpu) -> StepTotal {
        let own = || self.by_gpu.iter().filter(|(other, _)| *other == gpu);
        let fed: StepTotal = own().map(|&(_, fed)| fed).sum();
        let is_known = own().next().is_some() && self.by_gpu.iter().any(|(_, of)| of.count > 0.0);
        match is_known && fed.count < self.all.count {
            true => fed,
            false => self.all,
        }
    }
}

impl std::iter::Sum for StepTotal {
    fn sum<I: Iterator<Item = Self>>(totals: I) -> Self {
        totals.fold(Self::default(), |sum, more| Self {
            count: sum.count + more.count,
            seconds: sum.seconds + more.seconds,
        })
    }
}

/// Adds `work` up by name and type, longest first. Times and calls are divided by `divisor`, and
/// shares are of `whole_seconds`.
pub fn rank<'a>(
    work: impl IntoIterator<Item = Work<'a>>,
    divisor: f64,
    whole_seconds: f64,
) -> Vec<Part> {
    let mut sums = BTreeMap::<_, (f64, f64)>::new();
    for work in work {
        let (seconds, calls) = sums.entry((work.op, work.event_type)).or_default();
        *seconds += work.seconds;
        *calls += work.calls;
    }
    let mut parts: Vec<Part> = (sums.into_iter())
        .map(|((op, event_type), (seconds, calls))| Part {
            op: op.clone(),
            event_type,
            seconds: seconds / divisor,
            calls: calls / divisor,
            share: (whole_seconds > 0.0).then(|| seconds / divisor / whole_seconds),
        })
        .collect();
    parts.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    parts
}
