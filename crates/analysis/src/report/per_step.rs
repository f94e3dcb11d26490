//! A report's time per step and per token. Both follow from its rows of steps and ops, so a report
//! that was saved without them has them too.

use std::collections::BTreeMap;

use super::{OpLabels, OpRow, Report, StepRow, TokenRow};
use crate::breakdown::{Breakdown, Layer, StepTotal, Steps, Work};
use inferometer_model::{Gpu, Phase};

impl StepRow {
    /// These steps, as the breakdown takes them.
    #[doc(hidden)]
    pub fn steps(&self) -> Steps {
        let total = |count: u64, seconds| StepTotal {
            count: count as f64,
            seconds,
        };
        let by_gpu = self.gpus.iter();
        Steps {
            phase: self.phase,
            all: total(self.duration.count, self.duration.total_seconds),
            longest_seconds: Some(self.duration.max_seconds),
            sampled: self.sampled_steps.unwrap_or_default() as f64,
            by_gpu: by_gpu
                .map(|fed| (fed.device.gpu, total(fed.count, fed.total_seconds)))
                .collect(),
        }
    }
}

impl OpRow {
    /// Its calls in steps where the source tells them from the others, and else all its calls.
    #[doc(hidden)]
    pub fn work(&self) -> Work<'_> {
        let (duration, self_seconds) = match self.in_steps {
            Some(calls) => (calls.duration, calls.self_seconds),
            None => (self.duration, self.self_seconds),
        };
        Work {
            op: &self.labels.op,
            event_type: self.labels.event_type,
            gpu: self.labels.device.gpu,
            clock: self.labels.clock,
            phase: self.phase,
            calls: duration.count as f64,
            seconds: self_seconds.unwrap_or(duration.total_seconds),
            has_self_time: self_seconds.is_some(),
        }
    }
}

impl Report {
    fn ops_in_steps(&self) -> impl Iterator<Item = &OpRow> {
        self.ops.iter().filter(|row| row.seconds_per_step.is_some())
    }

    fn output_tokens(&self) -> Option<f64> {
        let tokens = self.throughput?.output_tokens?;
        (tokens > 0).then_some(tokens as f64)
    }

    fn seconds_in_steps(&self) -> f64 {
        let times = self.steps.iter().map(|row| row.duration.total_seconds);
        times.sum()
    }

    pub(super) fn step_breakdowns(&self) -> Vec<Breakdown> {
        let work = || self.ops_in_steps().map(OpRow::work);
        (self.steps.iter())
            .flat_map(|row| row.steps().break_down(work()))
            .collect()
    }

    /// The steps of all phases together, with a generated token in the place of a step.
    pub(super) fn token_breakdowns(&self, by_phase: &[Breakdown]) -> Vec<Breakdown> {
        let Some(tokens) = self.output_tokens() else {
            return Vec::new();
        };
        let steps = Steps {
            phase: Phase::Decode,
            all: StepTotal {
                count: tokens,
                seconds: self.seconds_in_steps(),
            },
            ..Steps::default()
        };
        let of_steps = by_phase.iter().filter(|of| of.layer == Layer::Step);
        let mut breakdowns = steps.break_down(of_steps.clone().flat_map(|of| {
            of.parts.iter().map(|part| Work {
                op: &part.op,
                event_type: part.event_type,
                gpu: Gpu::None,
                clock: of.clock,
                phase: Phase::Decode,
                calls: part.calls * of.steps as f64,
                seconds: part.seconds * of.steps as f64,
                has_self_time: true,
            })
        }));
        // Each phase's parts are a mean over its GPUs already.
        for of_token in breakdowns.iter_mut().filter(|of| of.gpus.is_some()) {
            of_token.gpus = of_steps.clone().filter_map(|of| of.gpus).max();
        }
        breakdowns
    }

    /// Modules are left out, since their time is of a sample of steps and within other ops.
    pub(super) fn token_rows(&self) -> Vec<TokenRow> {
        let Some(tokens) = self.output_tokens() else {
            return Vec::new();
        };
        let mut by_op = BTreeMap::<&OpLabels, f64>::new();
        for row in self.ops_in_steps() {
            if Layer::of(row.labels.event_type) == Layer::Step {
                *by_op.entry(&row.labels).or_default() += row.work().seconds;
            }
        }
        let whole = self.seconds_in_steps();
        let mut rows: Vec<TokenRow> = (by_op.into_iter())
            .map(|(labels, seconds)| TokenRow {
                labels: labels.clone(),
                seconds_per_token: seconds / tokens,
                share: if whole > 0.0 { seconds / whole } else { 0.0 },
            })
            .collect();
        rows.sort_by(|a, b| b.seconds_per_token.total_cmp(&a.seconds_per_token));
        rows
    }
}
