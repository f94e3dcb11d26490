//! The sums of one period from which its latencies are split into factors.

use inferometer_model::costs::{Costs, StepGroup, Term};
use inferometer_model::window::{Durations, Window};
use inferometer_model::{Phase, SchedulerCount};

use crate::cost::CostModel;
use crate::quotient;

/// With less of the time judged than this, nothing is assumed about the speed of the other steps.
const REPRESENTATIVE: f64 = 0.25;

sums! {
    /// What tokens waited for. A *wait* is one decoding sequence's wait for one step, so sums over
    /// waits weigh each step by its batch, as token latency does.
    pub struct Traffic {
        steps,
        waits,
        /// The tokens that the waits yielded, which speculation makes more than one each.
        tokens,
        /// The seconds of the waits as measured, and at the usual speed.
        observed,
        expected,
        /// The waits for steps at a familiar load, and by how much they were longer than expected.
        judged_waits,
        excess,
        /// The waits for steps that only decode, and their seconds at the usual speed.
        decode_waits,
        decode_expected,
        /// Sums over the waits: of the batch size, the sequence's own context, and the seconds that
        /// one more token in each context would add to the step.
        batch,
        context,
        context_slope,
        prefill_tokens,
        /// The seconds that sequences spent in prefill steps, and how much of that was excess.
        prefill_seconds,
        prefill_judged_seconds,
        prefill_excess,
        /// The gaps between tokens as clients saw them.
        gaps,
        gap_seconds,
        first_tokens,
        first_token_seconds,
        queued,
        queue_seconds,
        prompt_tokens,
        preemptions,
        cache_queried,
        cache_hit,
    }
}

impl Traffic {
    /// The traffic of `window`, with speed as `model` of the `base` costs judges it.
    pub fn of(window: &Window, model: &CostModel, base: &Costs) -> Self {
        let expected = |group| Some(model.expect(base, group)?.seconds);
        let groups = window.costs.groups().iter();
        let groups = Vec::from_iter(groups.map(|group| (*group, expected(group))));
        let mut traffic = Self::of_steps(&groups, model);
        traffic.add_requests(window);
        traffic
    }

    /// The traffic of steps, each group with its expected seconds if its load is familiar.
    pub(crate) fn of_steps(groups: &[(StepGroup, Option<f64>)], model: &CostModel) -> Self {
        let (mut all, mut observed, mut expected) = (0.0, 0.0, 0.0);
        let (mut decoding_steps, mut decoding) = (0.0, 0.0);
        for (group, usual) in groups {
            all += group.total_seconds();
            if let Some(usual) = usual {
                observed += group.total_seconds();
                expected += group.steps * usual;
            }
            if group.class.phase == Phase::Decode {
                decoding_steps += group.steps;
                decoding += group.steps * group.work[Term::DecodeSequences];
            }
        }
        let assumed_ratio = match observed > REPRESENTATIVE * all {
            true => observed / expected,
            false => 1.0,
        };
        // An engine that never mixes phases makes the decoding sequences wait for each prefill.
        let mixes = groups.iter().any(|(of, _)| of.class.phase == Phase::Mixed);
        let running = quotient(decoding, decoding_steps) * f64::from(!mixes);

        let mut traffic = Self::default();
        for (group, usual) in groups {
            let expected = usual.unwrap_or(group.seconds / assumed_ratio);
            traffic.add_steps(group, expected, usual.is_some(), running, model);
        }
        traffic
    }

    fn add_steps(
        &mut self,
        group: &StepGroup,
        expected: f64,
        is_judged: bool,
        running: f64,
        model: &CostModel,
    ) {
        let (phase, work) = (group.class.phase, &group.work);
        let batch = work[Term::DecodeSequences];
        let slope = |term| model.slope(phase, term).unwrap_or_default();
        let excess = (group.seconds - expected) * f64::from(is_judged);
        // Without a phase, the group holds single tokens of requests rather than whole steps.
        let waits = group.steps * if phase == Phase::None { 1.0 } else { batch };
        let held_up = match phase {
            Phase::Prefill => group.steps * (running - work[Term::PrefillSequences]).max(0.0),
            _ => waits,
        };
        self.steps += group.steps;
        self.waits += waits;
        self.tokens += group.steps * group.emitted;
        self.observed += held_up * group.seconds;
        self.expected += held_up * expected;
        self.judged_waits += waits * f64::from(is_judged);
        self.excess += held_up * excess;
        self.batch += waits * batch;
        self.context += waits * quotient(work[Term::DecodeContext], batch);
        self.context_slope += waits * batch * slope(Term::DecodeContext).max(0.0);
        self.prefill_tokens += group.steps * work[Term::PrefillTokens];

        if matches!(phase, Phase::Decode | Phase::None) {
            use Term::*;
            let prefills = [PrefillSequences, PrefillTokens, PrefillAttention];
            let prefills: f64 = prefills.map(|term| slope(term) * work[term]).iter().sum();
            self.decode_waits += waits;
            self.decode_expected += waits * (expected - prefills.clamp(0.0, expected));
        } else {
            let prefilling = group.steps * work[Term::PrefillSequences];
            self.prefill_seconds += prefilling * group.seconds;
            self.prefill_judged_seconds += prefilling * group.seconds * f64::from(is_judged);
            self.prefill_excess += prefilling * excess;
        }
    }

    /// Adds what `window` has of requests and of the scheduler.
    pub(crate) fn add_requests(&mut self, window: &Window) {
        let add = |(count, seconds): (&mut f64, &mut f64), more: Option<Durations>| {
            let more = more.unwrap_or_default();
            (*count, *seconds) = (*count + more.count, *seconds + more.seconds);
        };
        let requests = &window.requests;
        let gaps = (&mut self.gaps, &mut self.gap_seconds);
        add(gaps, requests.inter_token_latency);
        let first_tokens = (&mut self.first_tokens, &mut self.first_token_seconds);
        add(first_tokens, requests.time_to_first_token);
        let queue = (&mut self.queued, &mut self.queue_seconds);
        add(queue, window.stages.get("queue").copied());
        self.prompt_tokens += requests.input_tokens.unwrap_or_default();

        let count = |of| window.scheduler.get(&of).copied().unwrap_or_default();
        self.preemptions += count(SchedulerCount::Preemptions);
        self.cache_queried += count(SchedulerCount::PrefixCacheQueried);
        self.cache_hit += count(SchedulerCount::PrefixCacheHit);
    }

    /// The share of the waits whose speed is known.
    pub fn judged_share(&self) -> f64 {
        quotient(self.judged_waits, self.waits)
    }

    /// The mean gap between tokens or, where clients' gaps are not known, a token's wait for steps.
    pub fn token_latency(&self) -> Option<f64> {
        match self.gap_seconds > 0.0 {
            true => Some(self.gap_seconds / self.gaps),
            false => (self.tokens > 0.0).then(|| self.observed / self.tokens),
        }
    }

    /// The share of that latency which would be left at the usual speed, if enough was judged.
    pub fn expected_share(&self) -> Option<f64> {
        let is_known = self.tokens > 0.0 && self.judged_share() > REPRESENTATIVE;
        let latency = self
            .token_latency()
            .filter(|&latency| is_known && latency > 0.0)?;
        Some(1.0 - (self.observed - self.expected) / self.tokens / latency)
    }

    /// The share of prompt tokens that the prefix cache had, if it was asked.
    pub(super) fn hit_rate(&self) -> Option<f64> {
        (self.cache_queried > 0.0).then(|| self.cache_hit / self.cache_queried)
    }
}
