//! What each op should take at a given load, and so which ops a slowdown is in.
//!
//! Ops are known only as sums over a tick. Each op's time per step is fitted to the tick's mean
//! step: its shape, and its own length, which carries the stairs of the matrix products. Asking the
//! fit about the length that the steps should have had gives what the op should have taken.

use std::array;
use std::collections::BTreeMap;

use inferometer_model::window::{Durations, Steps, Window};
use inferometer_model::{Clock, EventType, Gpu, Name, Phase, ShapeField, is_communication};
use serde::{Deserialize, Serialize};

use crate::attention::is_attention;
use crate::breakdown::{self, Layer, outside};
use crate::cost::matrix::{Matrix, dot, inverse, times};

/// A step's seconds, batch size, prefill tokens, prefill context and decode context.
const INPUTS: usize = 5;
type Inputs = [f64; INPUTS];
/// For each input, a difference that is too small to matter.
const RESOLUTION: Inputs = [1e-5, 0.05, 1.0, 16.0, 16.0];

/// An op is followed if it takes this share of a step, up to this many ops.
const LEAST_SHARE: f64 = 0.002;
const MOST_OPS: usize = 64;
/// The ticks that a fit needs, and those after which a new view stops learning by itself.
const LEAST_TICKS: f64 = 10.0;
const ENOUGH_TICKS: f64 = 60.0;
/// However steady an op is, its share is uncertain by this much of a step.
const LEAST_ERROR: f64 = 0.002;
/// This share of the variance about a fit is taken for its misfit, which more steps do not lessen.
const MISFIT: f64 = 0.2;
/// A sample in which the GPU idled for this many mean steps a step held a pause. Among so few
/// steps, one pause would bend the fit.
const PAUSED_SAMPLE: f64 = 1.0;

/// One way to split a step. The parts of different views are the same time, and are never added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct View {
    pub(super) layer: Layer,
    pub(super) clock: Clock,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Part {
    Op(Name, EventType),
    /// The time by which the slowest GPU's own work exceeds that of the median GPU.
    Straggler,
}

impl Part {
    pub(super) fn is_attention(&self) -> bool {
        matches!(self, Self::Op(op, _) if is_attention(op))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OpCosts(Vec<Fit>);

/// The sums for one view of one phase. Each tick is weighted by its steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Fit {
    phase: Phase,
    view: View,
    ticks: f64,
    steps: f64,
    inputs: Inputs,
    products: Matrix<INPUTS>,
    /// Sorted by part.
    parts: Vec<PartSums>,
    #[serde(skip)]
    slowest_gpu: Option<Gpu>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct PartSums {
    part: Part,
    seconds: f64,
    squares: f64,
    with_inputs: Inputs,
}

/// One part's seconds in a step of one phase.
pub(super) struct Compared<'a> {
    pub(super) phase: Phase,
    pub(super) view: View,
    pub(super) part: &'a Part,
    pub(super) observed: f64,
    pub(super) expected: f64,
    pub(super) variance: f64,
    /// What the whole step should have taken, and how much longer it took.
    pub(super) step: f64,
    pub(super) lost: f64,
}

impl Compared<'_> {
    pub(super) fn is_measured(&self) -> bool {
        is_measured(self.expected / self.step, self.observed / self.step)
    }
}

/// Whether a part with these shares of a step has a change that can be shown. One that is near the
/// least share was left out of some ticks, and so seems to have cost less than it did.
pub(super) fn is_measured(expected: f64, observed: f64) -> bool {
    expected.max(observed) >= 2.0 * LEAST_SHARE
}

impl OpCosts {
    /// One tick. A service that marks no steps needs its mean `batch` to tell how many it ran.
    pub(super) fn of(window: &Window, batch: Option<f64>) -> Self {
        let unmarked = batch.filter(|_| window.phases.is_empty());
        let unmarked = unmarked.and_then(|batch| unmarked_steps(window, batch));
        let phases = window.phases.values().chain(&unmarked);
        let mut fits = Vec::new();
        for steps in phases.filter(|steps| steps.time.seconds > 0.0) {
            let field = |field| steps.mean_shape.get(&field).copied().unwrap_or_default();
            let inputs = [
                steps.time.mean(),
                steps.mean_batch.unwrap_or_default(),
                field(ShapeField::PrefillTokens),
                field(ShapeField::PrefillContext),
                field(ShapeField::DecodeContext),
            ];
            for split in breakdown::break_down(steps) {
                // Sampled kernels follow the length of their own steps, whose shape is not known.
                let mut inputs = inputs;
                if split.sampled_steps.is_some() {
                    if split.rest.unattributed_seconds > PAUSED_SAMPLE * inputs[0] {
                        continue;
                    }
                    inputs[0] = split.rest.step_seconds;
                }
                let count = split.sampled_steps.unwrap_or(split.steps) as f64;
                let parts = split.parts.into_iter().take(MOST_OPS);
                let parts = parts.filter(|part| part.seconds >= LEAST_SHARE * inputs[0]);
                let parts = parts.map(|part| (Part::Op(part.op, part.event_type), part.seconds));
                let (layer, clock) = (split.layer, split.clock);
                let has_gpus = layer == Layer::Step && split.gpus > Some(1);
                let straggler = has_gpus.then(|| straggler(steps)).flatten();
                let parts = parts.chain(straggler.map(|(_, seconds)| (Part::Straggler, seconds)));
                let view = View { layer, clock };
                let mut fit = Fit::of(steps.phase, view, count, inputs, parts);
                fit.slowest_gpu = straggler.map(|(gpu, _)| gpu);
                fits.extend(Some(fit).filter(|fit| fit.steps > 0.0));
            }
        }
        Self(fits)
    }

    pub(super) fn merge(&mut self, later: &Self) {
        for more in &later.0 {
            match self.0.iter_mut().find(|fit| fit.is_like(more)) {
                Some(fit) => fit.merge(more),
                None => self.0.push(more.clone()),
            }
        }
    }

    /// Whether `other` has a view that is hardly known here, as when capture has just been turned on.
    pub(super) fn lacks_any_of(&self, other: &Self) -> bool {
        let is_known = |of: &Fit| {
            self.0
                .iter()
                .any(|fit| fit.is_like(of) && fit.ticks >= ENOUGH_TICKS)
        };
        !other
            .0
            .iter()
            .filter(|of| of.phase != Phase::Prefill)
            .all(is_known)
    }

    pub(super) fn slowest_gpu(&self) -> Option<Gpu> {
        let most = self.0.iter().filter(|fit| fit.slowest_gpu.is_some());
        most.max_by(|a, b| a.steps.total_cmp(&b.steps))?.slowest_gpu
    }

    /// Sets each part against what it should have taken, where `ratio` tells how much longer a
    /// phase's steps take. The parts of one view of a phase come together.
    pub(super) fn compare<'a>(
        &'a self,
        usual: &'a Self,
        ratio: impl Fn(Phase) -> Option<f64>,
    ) -> Vec<Compared<'a>> {
        let mut all = Vec::new();
        for fit in &self.0 {
            let learnt = usual
                .0
                .iter()
                .find(|of| of.is_like(fit) && of.ticks >= LEAST_TICKS);
            let (Some(learnt), Some(ratio)) = (learnt, ratio(fit.phase)) else {
                continue;
            };
            let mut inputs = fit.inputs.map(|sum| sum / fit.steps);
            let lost = inputs[0] - inputs[0] / ratio;
            inputs[0] -= lost;
            let Some(predict) = learnt.predictor(inputs, fit.steps) else {
                continue;
            };
            let gone = learnt.parts.iter().filter(|of| fit.get(&of.part).is_none());
            for part in fit.parts.iter().chain(gone).map(|of| &of.part) {
                let (expected, variance) = learnt.get(part).map_or((0.0, 0.0), &predict);
                all.push(Compared {
                    phase: fit.phase,
                    view: fit.view,
                    part,
                    observed: fit.get(part).map_or(0.0, |of| of.seconds / fit.steps),
                    expected,
                    variance: variance + (LEAST_ERROR * inputs[0]).powi(2),
                    step: inputs[0],
                    lost,
                });
            }
        }
        all
    }
}

impl Fit {
    fn of(
        phase: Phase,
        view: View,
        steps: f64,
        inputs: Inputs,
        parts: impl Iterator<Item = (Part, f64)>,
    ) -> Self {
        let weighted = inputs.map(|input| steps * input);
        let mut parts = Vec::from_iter(parts.map(|(part, seconds)| PartSums {
            part,
            seconds: steps * seconds,
            squares: steps * seconds * seconds,
            with_inputs: weighted.map(|input| input * seconds),
        }));
        parts.sort_unstable_by(|a, b| a.part.cmp(&b.part));
        Self {
            phase,
            view,
            ticks: 1.0,
            steps,
            inputs: weighted,
            products: inputs.map(|along| weighted.map(|across| along * across)),
            parts,
            slowest_gpu: None,
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.phase, self.view) == (other.phase, other.view)
    }

    fn get(&self, part: &Part) -> Option<&PartSums> {
        let at = self.parts.binary_search_by(|of| of.part.cmp(part));
        at.ok().map(|at| &self.parts[at])
    }

    fn merge(&mut self, later: &Self) {
        let add = |sums: &mut [f64], more: &[f64]| {
            (sums.iter_mut().zip(more)).for_each(|(sum, more)| *sum += more);
        };
        (self.ticks, self.steps) = (self.ticks + later.ticks, self.steps + later.steps);
        add(&mut self.inputs, &later.inputs);
        add(
            self.products.as_flattened_mut(),
            later.products.as_flattened(),
        );
        self.slowest_gpu = later.slowest_gpu;
        for more in &later.parts {
            match self.parts.binary_search_by(|of| of.part.cmp(&more.part)) {
                Ok(at) => {
                    let sums = &mut self.parts[at];
                    sums.seconds += more.seconds;
                    sums.squares += more.squares;
                    add(&mut sums.with_inputs, &more.with_inputs);
                }
                Err(at) => self.parts.insert(at, more.clone()),
            }
        }
        if self.parts.len() > MOST_OPS + 1 {
            self.parts.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
            self.parts.truncate(MOST_OPS + 1);
            self.parts.sort_by(|a, b| a.part.cmp(&b.part));
        }
    }

    /// Gives a part's expected seconds in a step with `inputs`, and the variance by which the mean
    /// of so many `steps` differs from that when nothing has changed.
    fn predictor(&self, inputs: Inputs, steps: f64) -> Option<impl Fn(&PartSums) -> (f64, f64)> {
        let means = self.inputs.map(|sum| sum / self.steps);
        let mut covariance: Matrix<INPUTS> = array::from_fn(|row| {
            array::from_fn(|column| {
                self.products[row][column] / self.steps - means[row] * means[column]
            })
        });
        for (input, row) in covariance.iter_mut().enumerate() {
            row[input] += 1e-4 * row[input] + RESOLUTION[input].powi(2);
        }
        let precision = inverse(covariance)?;
        let difference = array::from_fn(|input| inputs[input] - means[input]);
        let leverage = 1.0 + dot(&times(&precision, &difference), &difference);
        Some(move |part: &PartSums| {
            let mean = part.seconds / self.steps;
            let with_inputs =
                array::from_fn(|at| part.with_inputs[at] / self.steps - mean * means[at]);
            let slopes = times(&precision, &with_inputs);
            let residual = part.squares / self.steps - mean * mean - dot(&slopes, &with_inputs);
            let of_a_step = residual.max(0.0) * self.steps / (self.ticks - INPUTS as f64 - 1.0);
            let expected = mean + dot(&slopes, &difference);
            (
                expected.max(0.0),
                of_a_step * (1.0 / steps + (leverage + MISFIT * self.ticks) / self.steps),
            )
        })
    }
}

/// The GPU with most work of its own in a step, and by how many seconds it exceeds the median GPU.
/// Collectives are left out, since the others wait for it in them.
fn straggler(steps: &Steps) -> Option<(Gpu, f64)> {
    let mut work = BTreeMap::<Gpu, f64>::new();
    for (id, op) in steps.ops.iter().filter(|(id, _)| id.clock == Clock::Device) {
        if Layer::of(id.event_type) == Layer::Step
            && !is_communication(&id.name)
            && let Some(count) = breakdown::count_for(steps, id, op)
        {
            *work.entry(id.gpu).or_default() += op.own_seconds / count;
        }
    }
    let mut work = Vec::from_iter(work);
    work.sort_by(|a, b| a.1.total_cmp(&b.1));
    let &(gpu, most) = work.last()?;
    Some((gpu, most - work[(work.len() - 1) / 2].1))
}

/// The steps that a service must have run to give its tokens, with all its ops but those of prefill.
fn unmarked_steps(window: &Window, batch: f64) -> Option<Steps> {
    let count = window.requests.output_tokens? / batch;
    let each = window.requests.time_per_output_token?.mean();
    let mut steps = Steps {
        time: Durations::new(count, count * each),
        mean_batch: Some(batch),
        ..Steps::default()
    };
    steps.sample_by_time(&window.sampled_seconds, window.sampling_seconds());
    for (&phase, ops) in window
        .ops_without_steps
        .iter()
        .filter(|(of, _)| **of != Phase::Prefill)
    {
        // A span around a whole request lasts for many tokens.
        let is_short =
            |op: &inferometer_model::window::Op| op.own_seconds <= 2.0 * each * op.calls.count;
        for (id, op) in ops
            .iter()
            .filter(|(id, op)| outside::can_be_in_step(&id.name, phase) && is_short(op))
        {
            steps.ops.entry(id.clone()).or_default().add(op);
        }
    }
    Some(steps)
}
