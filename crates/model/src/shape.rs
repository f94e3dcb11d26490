//! The shape of a step: how much work it held, which decides what it should cost.

use serde::{Deserialize, Serialize};

use crate::{Phase, ShapeField};

/// The sequences and tokens of one step.
///
/// ```
/// use inferometer_model::{Phase, StepShape};
///
/// // The second 512 tokens of one prompt, beside 8 sequences that hold 2,400 tokens together.
/// let shape = StepShape::default().with_prefill(1, 512, 512).with_decode(8, 2400);
/// assert_eq!((shape.phase(), shape.batch_size()), (Phase::Mixed, 9));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StepShape {
    /// The sequences that read their prompt, or read it again after a preemption.
    pub prefill_sequences: u32,
    /// The tokens that were computed for them in this step.
    pub prefill_tokens: u32,
    /// The tokens that they had before it, from earlier chunks or the prefix cache.
    pub prefill_context: u32,
    /// The sequences that generated.
    pub decode_sequences: u32,
    /// The tokens that they had before this step, summed over them.
    pub decode_context: u32,
    /// Under speculative decoding, the positions that were computed for them, drafts included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decode_positions: Option<u32>,
    /// Under speculative decoding, the tokens that they emitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decode_tokens: Option<u32>,
}

impl StepShape {
    /// Sets the prefill: `sequences` compute `tokens` of their prompts, after `context` tokens.
    #[must_use]
    pub fn with_prefill(self, sequences: u32, tokens: u32, context: u32) -> Self {
        Self {
            prefill_sequences: sequences,
            prefill_tokens: tokens,
            prefill_context: context,
            ..self
        }
    }

    /// Sets the decode: `sequences` generate, and hold `context` tokens in total.
    #[must_use]
    pub fn with_decode(self, sequences: u32, context: u32) -> Self {
        Self {
            decode_sequences: sequences,
            decode_context: context,
            ..self
        }
    }

    /// Marks a step of speculative decoding, which computed `positions` and emitted `tokens`.
    #[must_use]
    pub fn with_speculation(self, positions: u32, tokens: u32) -> Self {
        Self {
            decode_positions: Some(positions),
            decode_tokens: Some(tokens),
            ..self
        }
    }

    /// The kind of step that has this shape.
    #[inline]
    pub fn phase(&self) -> Phase {
        Phase::of(self.prefill_sequences, self.decode_sequences)
    }

    /// The number of prefilling and decoding sequences.
    pub fn batch_size(&self) -> u32 {
        self.prefill_sequences.saturating_add(self.decode_sequences)
    }

    /// The positions that the model computed.
    #[doc(hidden)]
    #[inline]
    pub fn positions(&self) -> u32 {
        let decoding = self.decode_positions.unwrap_or(self.decode_sequences);
        self.prefill_tokens.saturating_add(decoding)
    }

    /// The tokens that the generating sequences got.
    #[inline]
    pub(crate) fn emitted(&self) -> u32 {
        self.decode_tokens.unwrap_or(self.decode_sequences)
    }

    /// Whether `other` computes the same, apart from the context of its generating sequences.
    #[inline]
    pub(crate) fn has_batch_of(&self, other: &Self) -> bool {
        // The field that changes most often comes first.
        self.decode_sequences == other.decode_sequences
            && self.prefill_tokens == other.prefill_tokens
            && self.prefill_sequences == other.prefill_sequences
            && self.prefill_context == other.prefill_context
            && self.decode_positions == other.decode_positions
    }

    /// A shape from its fields by name. It is `None` if it would have no sequence.
    #[doc(hidden)]
    pub fn from_fields(field: impl Fn(ShapeField) -> Option<u32>) -> Option<Self> {
        let or_zero = |name| field(name).unwrap_or_default();
        let shape = Self {
            prefill_sequences: or_zero(ShapeField::PrefillSequences),
            prefill_tokens: or_zero(ShapeField::PrefillTokens),
            prefill_context: or_zero(ShapeField::PrefillContext),
            decode_sequences: or_zero(ShapeField::DecodeSequences),
            decode_context: or_zero(ShapeField::DecodeContext),
            decode_positions: field(ShapeField::DecodePositions),
            decode_tokens: field(ShapeField::DecodeTokens),
        };
        (shape.batch_size() > 0).then_some(shape)
    }

    /// The fields that apply to it. A decode step has none of a prefill's.
    #[doc(hidden)]
    pub fn fields(self) -> impl Iterator<Item = (ShapeField, u32)> {
        let prefill = |value| (self.prefill_sequences > 0).then_some(value);
        let decode = |value| (self.decode_sequences > 0).then_some(value);
        [
            (
                ShapeField::PrefillSequences,
                prefill(self.prefill_sequences),
            ),
            (ShapeField::PrefillTokens, prefill(self.prefill_tokens)),
            (ShapeField::PrefillContext, prefill(self.prefill_context)),
            (ShapeField::DecodeSequences, decode(self.decode_sequences)),
            (ShapeField::DecodeContext, decode(self.decode_context)),
            (ShapeField::DecodePositions, self.decode_positions),
            (ShapeField::DecodeTokens, self.decode_tokens),
        ]
        .into_iter()
        .filter_map(|(field, value)| Some((field, value?)))
    }
}
