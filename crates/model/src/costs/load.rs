//! A step's load: the class that fixes most of its cost, and the work that varies within a class.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::{Phase, StepShape};

/// Where contexts are sorted into classes, they are counted in blocks of this many tokens.
pub const CONTEXT_BLOCK: u32 = 1024;

/// Steps of one phase that compute about as many tokens.
///
/// Cost is a staircase in tokens, since graphs are padded and kernels work in tiles. So each class
/// has a level of its own, and nothing is interpolated between classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LoadClass {
    /// [`Phase::None`] stands for the tokens of a service that has only requests.
    pub phase: Phase,
    /// The most tokens that a step of the class computes.
    pub tokens: u32,
}

impl LoadClass {
    /// The classes between a number of tokens and twice that number.
    pub const PER_DOUBLING: u32 = 8;
    /// Every [`key`](Self::key) is below this.
    pub(super) const KEYS: usize = Phase::ALL.len() << u8::BITS;

    #[inline]
    pub fn of(shape: &StepShape) -> Self {
        Self {
            phase: shape.phase(),
            tokens: bounds(shape.positions(), Self::PER_DOUBLING).1,
        }
    }

    /// A small number that sorts as the class does: its phase, doubling and place in that.
    #[inline]
    pub fn key(self) -> u16 {
        let doublings = ((self.tokens / Self::PER_DOUBLING) | 1).ilog2();
        let rank = doublings * Self::PER_DOUBLING + (self.tokens.saturating_sub(1) >> doublings);
        (self.phase as u16) << u8::BITS | (rank as u16 + u16::from(self.tokens > 0))
    }
}

/// The lowest and the highest number of the range that holds `number`, where each doubling has
/// `per_doubling` ranges. That must be a power of two. Ranges end on round numbers, as stairs do.
///
/// ```
/// use inferometer_model::costs::bounds;
///
/// assert_eq!([5, 17, 256, 257].map(|n| bounds(n, 8)), [(5, 5), (17, 18), (241, 256), (257, 288)]);
/// ```
#[inline]
pub fn bounds(number: u32, per_doubling: u32) -> (u32, u32) {
    if number <= 2 * per_doubling {
        return (number, number);
    }
    let width = 1 << ((number - 1).ilog2() - per_doubling.ilog2());
    let lowest = ((number - 1) & !(width - 1)) + 1;
    (lowest, lowest.saturating_add(width - 1))
}

/// One kind of work, in which a step's time is close to linear within its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    PrefillSequences,
    PrefillTokens,
    PrefillContext,
    /// The pairs of tokens that attention compares in prefill.
    PrefillAttention,
    DecodeSequences,
    DecodeContext,
}

pub const TERMS: usize = 6;

/// The amount of each [`Term`], in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work(pub [f64; TERMS]);

impl Work {
    #[inline]
    pub fn of(shape: &StepShape) -> Self {
        let sequences = f64::from(shape.prefill_sequences);
        let (tokens, context) = (shape.prefill_tokens.into(), shape.prefill_context.into());
        Self([
            sequences,
            tokens,
            context,
            Self::prefill_attention(sequences, tokens, context),
            shape.decode_sequences.into(),
            shape.decode_context.into(),
        ])
    }

    /// A shape does not say how its tokens are split, so the sequences are taken to be alike.
    #[inline]
    pub fn prefill_attention(sequences: f64, tokens: f64, context: f64) -> f64 {
        tokens * (context + tokens / 2.0) / sequences.max(1.0)
    }
}

impl Index<Term> for Work {
    type Output = f64;

    #[inline]
    fn index(&self, term: Term) -> &f64 {
        &self.0[term as usize]
    }
}

impl IndexMut<Term> for Work {
    #[inline]
    fn index_mut(&mut self, term: Term) -> &mut f64 {
        &mut self.0[term as usize]
    }
}
