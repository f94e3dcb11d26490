//! Adds up the steps between two changes of a batch, so that a table is searched once for them all.

use std::slice;

use super::{CONTEXT_BLOCK, LoadClass, Scatter, StepGroup, TERMS, Term, Work};
use crate::{StepShape, TimedStep};

/// A run ends at a step whose time differs from its first's by this factor, so none hides a pause.
const ALIKE: f64 = 1.25;

/// Steps in the order that they ran.
#[derive(Clone, Debug, Default)]
pub struct Runs(Vec<Run>);

impl Runs {
    /// Makes room for so many runs in all.
    pub fn reserve(&mut self, runs: usize) {
        self.0.reserve_exact(runs.saturating_sub(self.len()));
    }

    pub fn extend(&mut self, steps: &[TimedStep]) {
        for step in steps {
            self.push(&step.shape, step.duration.as_secs_f64(), step.is_sampled);
        }
    }

    #[inline]
    pub fn push(&mut self, shape: &StepShape, seconds: f64, is_sampled: bool) {
        match self.0.last_mut() {
            Some(run) if run.is_continued_by(shape, seconds, is_sampled) => run.add(shape, seconds),
            _ => self.0.push(Run::new(shape, seconds, is_sampled)),
        }
    }

    pub fn iter(&self) -> slice::Iter<'_, Run> {
        self.0.iter()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// Successive steps of one batch that took about the same time, within one block of context.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// These two are of the first step.
    shape: StepShape,
    seconds: f64,
    class: LoadClass,
    is_sampled: bool,
    steps: u32,
    differences: Differences,
}

/// Sums of how each step differs from the first.
#[derive(Clone, Copy, Debug, Default)]
struct Differences {
    context: f64,
    seconds: f64,
    emitted: f64,
    context_squares: f64,
    products: f64,
    seconds_squares: f64,
}

impl Run {
    #[inline]
    fn new(shape: &StepShape, seconds: f64, is_sampled: bool) -> Self {
        Self {
            shape: *shape,
            seconds,
            class: LoadClass::of(shape),
            is_sampled,
            steps: 1,
            differences: Differences::default(),
        }
    }

    #[inline]
    fn is_continued_by(&self, shape: &StepShape, seconds: f64, is_sampled: bool) -> bool {
        let blocks = |of: &StepShape| of.decode_context.div_ceil(CONTEXT_BLOCK);
        self.shape.has_batch_of(shape)
            && blocks(&self.shape) == blocks(shape)
            && self.is_sampled == is_sampled
            && self.steps < u32::MAX
            && seconds <= ALIKE * self.seconds
            && self.seconds <= ALIKE * seconds
    }

    #[inline]
    fn add(&mut self, shape: &StepShape, seconds: f64) {
        let context = f64::from(shape.decode_context) - f64::from(self.shape.decode_context);
        let (seconds, sums) = (seconds - self.seconds, &mut self.differences);
        self.steps += 1;
        sums.context += context;
        sums.seconds += seconds;
        sums.emitted += f64::from(shape.emitted()) - f64::from(self.shape.emitted());
        sums.context_squares += context * context;
        sums.products += context * seconds;
        sums.seconds_squares += seconds * seconds;
    }

    #[inline]
    pub fn class(&self) -> LoadClass {
        self.class
    }

    /// The blocks of context that each step had: those of its decode or its prefill, whichever is more.
    #[inline]
    pub fn context_blocks(&self) -> u32 {
        (self.shape.decode_context.max(self.shape.prefill_context)).div_ceil(CONTEXT_BLOCK)
    }

    /// Whether the steps' kernels were traced as part of a sample.
    #[inline]
    pub fn is_sampled(&self) -> bool {
        self.is_sampled
    }

    #[inline]
    pub fn steps(&self) -> u32 {
        self.steps
    }

    #[inline]
    pub fn total_seconds(&self) -> f64 {
        f64::from(self.steps) * self.seconds + self.differences.seconds
    }

    #[inline]
    pub fn mean(&self) -> StepGroup {
        let (steps, sums) = (f64::from(self.steps), &self.differences);
        let (mut work, share) = (Work::of(&self.shape), steps.recip());
        work[Term::DecodeContext] += share * sums.context;
        StepGroup {
            class: self.class,
            steps,
            periods: 1.0,
            work,
            seconds: self.seconds + share * sums.seconds,
            emitted: f64::from(self.shape.emitted()) + share * sums.emitted,
        }
    }

    /// Its first step, and then the rest if there are any. The rest must not be split again.
    pub fn split_first(&self) -> impl Iterator<Item = Self> + use<> {
        let first = Self::new(&self.shape, self.seconds, self.is_sampled);
        // The first step has added nothing to the differences.
        let steps = self.steps - 1;
        std::iter::once(first).chain((steps > 0).then_some(Self { steps, ..*self }))
    }

    /// Adds how its steps differ from their own mean.
    #[inline]
    pub(super) fn add_scatter_to(&self, scatter: &mut Scatter) {
        let (context, share) = (Term::DecodeContext as usize, f64::from(self.steps).recip());
        let sums = &self.differences;
        let products = sums.products - share * sums.context * sums.seconds;
        scatter[context][context] += sums.context_squares - share * sums.context * sums.context;
        scatter[context][TERMS] += products;
        scatter[TERMS][context] += products;
        scatter[TERMS][TERMS] += sums.seconds_squares - share * sums.seconds * sums.seconds;
    }
}
