//! What a judge found in some ticks, and how any span of time compares with its baseline.

use std::collections::BTreeMap;

use inferometer_model::costs::{StepGroup, Term};
use inferometer_model::window::Window;
use inferometer_model::{Clock, EventType, Name, Phase};
use serde::Serialize;

use super::baseline::{Baseline, Period};
use super::ops::{OpCosts, Part};
use crate::breakdown::Layer;
use crate::cost::Speed;
use crate::latency::{Traffic, Waterfall};

/// The steps of some ticks, beside what they should have cost. Those of a service that is still
/// being learnt are left out.
#[derive(Clone, Debug, Default)]
pub struct Judged {
    speeds: [Speed; Phase::ALL.len()],
    traffic: Traffic,
    batches: Batches,
}

/// The steps that only decode, by their load class. They are sorted.
#[derive(Clone, Debug, Default)]
pub(super) struct Batches(Vec<BatchSums>);

#[derive(Clone, Copy, Debug, Default)]
struct BatchSums {
    class: u32,
    steps: f32,
    sequences: f32,
    seconds: f32,
    /// Of the steps at a familiar load: their time, and the time that they should have taken.
    observed: f32,
    expected: f32,
}

/// What a decode step costs at one batch size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct BatchCost {
    pub batch: f64,
    /// By the baseline, and with the same contexts where there are steps to compare.
    pub before: Option<f64>,
    pub now: Option<f64>,
}

/// The seconds that each op should take in a step. A view that is not known has no entry.
pub type ExpectedOps = BTreeMap<(Phase, Layer, Clock), BTreeMap<(Name, EventType), f64>>;

/// Without a phase, a class holds the single tokens of requests.
fn is_decode(group: &StepGroup) -> bool {
    matches!(group.class.phase, Phase::Decode | Phase::None)
}

impl Batches {
    /// Each group has its expected seconds if its load is familiar.
    pub(super) fn of(groups: &[(StepGroup, Option<f64>)]) -> Self {
        let sums = |(group, expected): &(StepGroup, Option<f64>)| BatchSums {
            class: group.class.tokens,
            steps: group.steps as f32,
            sequences: (group.steps * group.work[Term::DecodeSequences]) as f32,
            seconds: group.total_seconds() as f32,
            observed: expected.map_or(0.0, |_| group.total_seconds()) as f32,
            expected: (group.steps * expected.unwrap_or_default()) as f32,
        };
        let decoding = groups.iter().filter(|(group, _)| is_decode(group));
        Self(decoding.map(sums).collect())
    }

    fn add(&mut self, more: &BatchSums) {
        match self.0.binary_search_by_key(&more.class, |of| of.class) {
            Err(at) => self.0.insert(at, *more),
            Ok(at) => {
                let sums = &mut self.0[at];
                sums.steps += more.steps;
                sums.sequences += more.sequences;
                sums.seconds += more.seconds;
                sums.observed += more.observed;
                sums.expected += more.expected;
            }
        }
    }
}

impl From<Period> for Judged {
    fn from(tick: Period) -> Self {
        Self {
            speeds: tick.speeds,
            traffic: tick.traffic,
            batches: tick.batches,
        }
    }
}

impl Judged {
    pub fn add(&mut self, more: &Self) {
        for (speed, more) in self.speeds.iter_mut().zip(&more.speeds) {
            *speed += more;
        }
        self.traffic += &more.traffic;
        (more.batches.0.iter()).for_each(|more| self.batches.add(more));
    }

    pub fn speed(&self) -> Speed {
        self.speeds.iter().sum()
    }

    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.batches.0.capacity() * size_of::<BatchSums>()
    }
}

impl Baseline {
    /// The changes in token latency and in time to first token, against the usual traffic.
    pub fn waterfalls(&self, span: &Judged) -> [Option<Waterfall>; 2] {
        self.usual.waterfalls(&span.traffic)
    }

    /// What decode steps cost in `span` and by this baseline, in the order of their batch sizes.
    pub fn batch_costs(&self, span: &Judged) -> Vec<BatchCost> {
        let learnt = self.costs.groups().iter().filter(|group| is_decode(group));
        let mut costs = BTreeMap::from_iter(learnt.map(|group| {
            let cost = BatchCost {
                batch: group.work[Term::DecodeSequences],
                before: Some(group.seconds),
                now: None,
            };
            (group.class.tokens, cost)
        }));
        costs.extend(span.batches.0.iter().map(|sums| {
            let now = f64::from(sums.seconds / sums.steps);
            let cost = BatchCost {
                batch: f64::from(sums.sequences / sums.steps),
                before: (sums.observed > 0.0)
                    .then(|| now * f64::from(sums.expected / sums.observed)),
                now: Some(now),
            };
            (sums.class, cost)
        }));
        let mut costs = Vec::from_iter(costs.into_values());
        costs.sort_by(|a, b| a.batch.total_cmp(&b.batch));
        costs
    }

    /// What the ops of `window` should have taken at its load. `span` is of the same time.
    pub fn expected_ops(&self, window: &Window, span: &Judged) -> ExpectedOps {
        let ratio = |phase: Phase| span.speeds[phase as usize].ratio();
        let mut expected = ExpectedOps::new();
        let ops = OpCosts::of(window, None);
        for compared in ops.compare(&self.ops, ratio) {
            if let Part::Op(op, event_type) = compared.part
                && compared.is_measured()
            {
                let view = (compared.phase, compared.view.layer, compared.view.clock);
                let key = (op.clone(), *event_type);
                expected
                    .entry(view)
                    .or_default()
                    .insert(key, compared.expected);
            }
        }
        expected
    }
}
