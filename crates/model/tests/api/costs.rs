//! Costs by load class, against sums made step by step.

use std::{collections::BTreeMap, time::Duration};

use inferometer_model::costs::{Costs, LoadClass, Run, Runs, StepGroup, TERMS, Term, bounds};
use inferometer_model::{Phase, StepShape, TimedStep};
use proptest::prelude::*;

fn costs(steps: &[StepGroup]) -> Costs {
    let mut costs = Costs::default();
    steps.iter().for_each(|step| costs.add(step));
    costs
}

#[test]
fn every_class_has_a_place_of_its_own_in_order() {
    let (mut tokens, mut steps) = (Some(0), Vec::new());
    while let Some(next) = tokens {
        let (lowest, highest) = bounds(next, LoadClass::PER_DOUBLING);
        assert!(lowest == next && f64::from(highest) <= 1.125 * f64::from(lowest));
        let shape = StepShape::default().with_prefill(1, next, 0);
        steps.extend(
            [shape, shape.with_decode(1, 1).with_speculation(0, 0)]
                .map(|of| StepGroup::of(&of, 1.0)),
        );
        tokens = highest.checked_add(1);
    }
    steps.reverse();
    let all = costs(&steps);
    assert_eq!(all.groups().len(), steps.len());
    assert!(all.groups().is_sorted_by_key(|group| group.class));
}

proptest! {
    #[test]
    fn costs_since_earlier_ones_are_those_of_the_later_steps(
        steps in prop::collection::vec((1..5_u32, 0..9000_u32, 0.01..0.1), 2..60),
        split in any::<prop::sample::Index>(),
    ) {
        let step = |&(batch, context, seconds)| StepGroup::of(&StepShape::default().with_decode(batch, context), seconds);
        let steps = Vec::from_iter(steps.iter().map(step));
        let (earlier, later) = steps.split_at(split.index(steps.len()));
        let json = serde_json::to_string(&costs(&steps).since(&costs(earlier))).unwrap();
        let since: Costs = serde_json::from_str(&json).unwrap();

        let mut by_class = BTreeMap::<_, Vec<_>>::new();
        later.iter().for_each(|step| by_class.entry(step.class).or_default().push(step));
        let mut products = 0.0;
        for (&class, steps) in &by_class {
            let mean = |of: fn(&StepGroup) -> f64| steps.iter().map(|step| of(step)).sum::<f64>() / steps.len() as f64;
            let (seconds, context) = (mean(|of| of.seconds), mean(|of| of.work[Term::DecodeContext]));
            let group = since.get(class).unwrap();
            prop_assert!(group.steps == steps.len() as f64 && (group.seconds - seconds).abs() < 1e-9);
            products += steps.iter().map(|of| (of.seconds - seconds) * (of.work[Term::DecodeContext] - context)).sum::<f64>();
        }
        let found = since.scatter(Phase::Decode).map_or(0.0, |of| of[Term::DecodeContext as usize][TERMS]);
        prop_assert!(since.groups().len() == by_class.len() && (found - products).abs() < 1e-6);
    }
}

/// Steps whose batch, context and time mostly change a little, and sometimes a lot.
fn steps() -> impl Strategy<Value = Vec<TimedStep>> {
    let changes = (0..8_u32, 0..20_u32, 0..10_u32, 9000..9500_u64);
    prop::collection::vec(changes, 1..200).prop_map(|changes| {
        let (mut batch, mut context) = (17, 900);
        let step = |(change, pause, other, micros): (u32, u32, u32, u64)| {
            batch += u32::from(change == 0);
            context += batch;
            let shape = StepShape::default().with_decode(batch, context);
            let shape = match other {
                0 => shape.with_prefill(1, 100 + pause, change),
                _ => shape.with_speculation(2 * batch, batch + other),
            };
            TimedStep {
                shape,
                duration: Duration::from_micros(if pause == 0 { 3 * micros } else { micros }),
                is_sampled: context % 7 == 0,
            }
        };
        changes.into_iter().map(step).collect()
    })
}

fn numbers(costs: &Costs) -> Vec<f64> {
    let means = |of: &StepGroup| [&of.work.0[..], &[of.steps, of.seconds, of.emitted]].concat();
    let scatter = |phase| costs.scatter(phase).copied().unwrap_or_default().concat();
    let scatter = [Phase::Decode, Phase::Mixed].into_iter().flat_map(scatter);
    Vec::from_iter(costs.groups().iter().flat_map(means).chain(scatter))
}

proptest! {
    #[test]
    fn steps_that_are_added_in_runs_give_the_sums_of_single_ones(steps in steps(), are_split: bool) {
        let (mut runs, mut in_runs) = (Runs::default(), Costs::default());
        runs.extend(&steps);
        for run in runs.iter() {
            match are_split {
                true => run.split_first().for_each(|part| in_runs.add_run(&part)),
                false => in_runs.add_run(run),
            }
        }
        let single = steps.iter().map(|step| StepGroup::of(&step.shape, step.duration.as_secs_f64()));
        let (in_runs, one_by_one) = (numbers(&in_runs), numbers(&costs(&Vec::from_iter(single))));
        prop_assert_eq!(in_runs.len(), one_by_one.len());
        for (a, b) in in_runs.into_iter().zip(one_by_one) {
            prop_assert!((a - b).abs() <= 1e-9 * b.abs() + 1e-12, "{} is not {}", a, b);
        }
    }

    #[test]
    fn a_run_hides_no_pause_sampled_step_or_new_block_of_context(steps in steps()) {
        let mut runs = Runs::default();
        runs.extend(&steps);
        let mut rest = &steps[..];
        for run in runs.iter() {
            for step in rest.split_off(..run.steps() as usize).unwrap() {
                prop_assert!((0.9..1.1).contains(&(step.duration.as_secs_f64() / run.mean().seconds)));
                prop_assert_eq!(step.is_sampled, run.is_sampled());
                prop_assert_eq!(step.shape.decode_context.div_ceil(1024), run.context_blocks());
            }
        }
        prop_assert!(rest.is_empty());
    }
}

#[test]
fn a_steady_batch_makes_one_run_for_each_block_of_context() {
    let step = |context| {
        let shape = StepShape::default().with_decode(1, context);
        TimedStep::new(shape, Duration::from_millis(9))
    };
    let mut runs = Runs::default();
    runs.extend(&Vec::from_iter((1001..=2100).map(step)));
    assert_eq!(Vec::from_iter(runs.iter().map(Run::steps)), [24, 1024, 52]);
}
