//! Adds up the steps between two changes of a batch, which is several times cheaper than one by one.

use super::{Scatter, StepGroup, TERMS, Term};
use crate::StepShape;

/// Successive steps that differ only in their context, their time and the tokens that they emit.
#[derive(Clone, Debug)]
pub struct Run {
    shape: StepShape,
    first: StepGroup,
    /// The rest are sums of how each step differs from the first.
    steps: f64,
    context: f64,
    seconds: f64,
    emitted: f64,
    context_squares: f64,
    products: f64,
    seconds_squares: f64,
}

impl Run {
    /// Begins with one step, which has this `shape`.
    #[inline]
    pub fn new(shape: &StepShape, first: StepGroup) -> Self {
        Self {
            shape: *shape,
            first,
            steps: 1.0,
            context: 0.0,
            seconds: 0.0,
            emitted: 0.0,
            context_squares: 0.0,
            products: 0.0,
            seconds_squares: 0.0,
        }
    }

    /// Adds a step if it belongs to the run, and returns whether it does.
    #[inline]
    pub fn extend(&mut self, shape: &StepShape, seconds: f64) -> bool {
        let belongs = self.shape.has_batch_of(shape);
        if belongs {
            let context = f64::from(shape.decode_context) - self.first.work[Term::DecodeContext];
            let seconds = seconds - self.first.seconds;
            self.steps += 1.0;
            self.context += context;
            self.seconds += seconds;
            self.emitted += f64::from(shape.emitted()) - self.first.emitted;
            self.context_squares += context * context;
            self.products += context * seconds;
            self.seconds_squares += seconds * seconds;
        }
        belongs
    }

    #[inline]
    pub(super) fn mean(&self) -> StepGroup {
        let (mut mean, share) = (self.first, self.steps.recip());
        mean.steps = self.steps;
        mean.work[Term::DecodeContext] += share * self.context;
        mean.seconds += share * self.seconds;
        mean.emitted += share * self.emitted;
        mean
    }

    /// Adds how its steps differ from their own mean.
    #[inline]
    pub(super) fn add_scatter_to(&self, scatter: &mut Scatter) {
        let (context, share) = (Term::DecodeContext as usize, self.steps.recip());
        let products = self.products - share * self.context * self.seconds;
        scatter[context][context] += self.context_squares - share * self.context * self.context;
        scatter[context][TERMS] += products;
        scatter[TERMS][context] += products;
        scatter[TERMS][TERMS] += self.seconds_squares - share * self.seconds * self.seconds;
    }
}
