//! How the load differs between the compared steps, and the most that this could do to each op.

use inferometer_model::costs::{Costs, StepGroup, Term};
use inferometer_model::window::Window;
use inferometer_model::{Clock, EventType, Gpu, Phase};

use super::mean;
use crate::attention::is_attention;
use crate::comparison::noise;
use crate::comparison::pair::Pair;
use crate::comparison::part::{How, Judged, Kind, Part};
use crate::cost::CostModel;
use crate::quotient;

/// Loads are the same if neither the tokens of a step nor its cost differ by more than this.
const SAME: f64 = 0.03;
/// Batches are padded, and kernels work in tiles, so work may grow this much faster than tokens.
const PADDING: f64 = 1.35;
/// The share by which the slopes may misjudge what contexts cost.
const MISFIT: f64 = 0.25;

/// Times are seconds of one step.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LoadShift {
    /// The base's step, and what the load and the speed each add to it.
    pub(super) base: f64,
    pub(super) of_load: f64,
    pub(super) of_speed: f64,
    /// The part of `of_load` that longer contexts add. The rest comes from more tokens.
    of_context: f64,
    /// What each side's stalls add. Any op may hold that.
    stalls: [f64; 2],
    /// The mean tokens that a step computes.
    tokens: [f64; 2],
    has_prompts: bool,
    is_speed_known: bool,
}

impl LoadShift {
    /// `speed` is the relative change in the speed of these steps, if it is known.
    pub(super) fn new(
        sides: [&Window; 2],
        costs: &[Costs; 2],
        pair: &Pair,
        speed: Option<f64>,
        model: &CostModel,
    ) -> Self {
        let means = |value: &dyn Fn(&StepGroup) -> f64| {
            [0, 1].map(|side| mean(&costs[side], pair.phases[side], value))
        };
        let rise = |[before, after]: [f64; 2]| after - before;
        let steps = pair.sides().map(|steps| steps.time.mean());
        let steady = means(&|group| group.seconds);
        let stalls = [0, 1].map(|side| {
            let all = mean(&sides[side].costs, pair.phases[side], |group| group.seconds);
            steps[side] * quotient(all - steady[side], all).max(0.0)
        });
        let [base, current] = [0, 1].map(|side| steps[side] - stalls[side]);
        let expected = current / (1.0 + speed.unwrap_or_default());

        let tokens = means(&|of| of.work[Term::PrefillTokens] + of.work[Term::DecodeSequences]);
        let contexts = [
            Term::DecodeContext,
            Term::PrefillContext,
            Term::PrefillAttention,
        ];
        let of_context = contexts.map(|term| {
            let slope = model.slope(pair.phases[1], term).unwrap_or_default();
            slope.max(0.0) * rise(means(&|group| group.work[term]))
        });
        let mut shift = Self {
            base,
            of_load: expected - base,
            of_speed: current - expected,
            of_context: of_context.iter().sum::<f64>() * quotient(base, steady[0]),
            stalls,
            tokens,
            has_prompts: matches!(pair.phases[1], Phase::Prefill | Phase::Mixed),
            is_speed_known: speed.is_some(),
        };
        if shift.has_same_tokens() {
            shift.of_context = shift.of_load;
        }
        shift
    }

    fn has_same_tokens(&self) -> bool {
        (self.tokens[1] - self.tokens[0]).abs() <= SAME * self.tokens[0]
    }

    pub(super) fn is_same_load(&self) -> bool {
        self.is_speed_known && self.has_same_tokens() && self.of_load.abs() <= SAME * self.base
    }

    /// The load as a cause, if there is more of it and that makes steps longer.
    pub(super) fn cause(&self, [before, after]: [&Costs; 2], phase: Phase) -> Option<Part> {
        let context = |of: &StepGroup| of.work[Term::DecodeContext] + of.work[Term::PrefillContext];
        let contexts = [before, after].map(|costs| mean(costs, phase, context));
        let name = match self.has_prompts {
            _ if self.of_load <= SAME * self.base => return None,
            false if self.tokens[1] > (1.0 + SAME) * self.tokens[0] => "batch size",
            true if self.tokens[1] > (1.0 + SAME) * self.tokens[0] => "prompt tokens",
            _ if contexts[1] > contexts[0] => "context length",
            _ => return None,
        };
        let time = [self.base, self.base + self.of_load];
        Some(Part {
            judged: Judged::Significant,
            ..Part::new(name, Kind::Load, Gpu::None, time)
        })
    }

    /// Gives each of one view's `parts` the share of its change that load could have made. A part
    /// with no clear change beyond that is judged to follow the load.
    pub(super) fn judge(&self, parts: &mut [&mut Part], has_speed_changed: bool) {
        let has_attention = parts.iter().any(|part| is_attention(&part.op));
        // Where attention is not timed by itself, it lies within some other part.
        let holds_attention = |part: &Part| {
            !has_attention
                || is_attention(&part.op)
                || matches!(part.kind, Kind::Spread | Kind::Op(EventType::Graph, _))
        };
        for part in parts.iter_mut().filter(|part| part.is_significant()) {
            let [least, most] = match has_speed_changed || self.is_same_load() {
                true => self.reach(part, holds_attention(part)),
                false => [f64::NEG_INFINITY, f64::INFINITY],
            };
            part.load = part.change.max(least).min(most);
            let clock = match part.kind {
                Kind::Op(_, clock) => clock,
                _ => Clock::Device,
            };
            let drift = noise::drift(clock) * (part.before + part.load);
            if part.load.abs() > 0.25 * part.change.abs() && part.beyond_load().abs() <= drift {
                part.judged = Judged::Load;
            }
        }
        if has_speed_changed && self.of_load > 0.0 {
            self.count_load_once(parts, holds_attention);
        }
    }

    /// Each part was given all that the load could have done to it, and together that is too much.
    /// A part that has slowed even so keeps only what the others leave, or grows as they do.
    fn count_load_once(&self, parts: &mut [&mut Part], holds_attention: impl Fn(&Part) -> bool) {
        let followers = || parts.iter().filter(|part| part.judged == Judged::Load);
        let left = self.of_load + self.stalls[1] - followers().map(|of| of.load).sum::<f64>();
        let peers = || followers().filter(|part| !holds_attention(part));
        let growth = quotient(
            peers().map(|of| of.load).sum(),
            peers().map(|of| of.before).sum(),
        );
        let has_slowed = |part: &Part| part.is_significant() && part.beyond_load() > 0.0;
        for part in parts.iter_mut().filter(|part| !holds_attention(part)) {
            if growth > 0.0 && has_slowed(part) {
                part.load = part.load.min(left.max(growth * part.before));
            }
        }
    }

    /// The least and the most that the load could have added to `part`.
    fn reach(&self, part: &Part, holds_attention: bool) -> [f64; 2] {
        let (mut least, mut most) = (-self.stalls[0], self.stalls[1]);
        let mut doubt = 0.0;
        if !self.has_same_tokens() {
            // Other tokens call other kernels, and leave other gaps between them.
            let how = part.calls.map(|calls| calls.how);
            let has_same_calls = matches!(how, Some(How::SlowerCalls | How::FasterCalls));
            if !has_same_calls && part.kind != Kind::Spread && part.kind != Kind::Idle {
                return [f64::NEG_INFINITY, f64::INFINITY];
            }
            doubt = MISFIT * self.of_context.abs();
            let (of_tokens, ratio) = (
                self.of_load - self.of_context,
                self.tokens[1] / self.tokens[0],
            );
            let [fall, rise] = match part.kind {
                Kind::Idle => [f64::NEG_INFINITY, f64::INFINITY],
                _ if holds_attention => [f64::NEG_INFINITY, f64::INFINITY],
                _ => [ratio.min(1.0) / PADDING, ratio.max(1.0) * PADDING]
                    .map(|factor| part.before * (factor - 1.0)),
            };
            least += (of_tokens - doubt).max(fall).min(0.0);
            most += (of_tokens + doubt).min(rise).max(0.0);
        }
        if holds_attention {
            least += (self.of_context - doubt).min(0.0);
            most += (self.of_context + doubt).max(0.0);
        }
        [least, most]
    }
}
