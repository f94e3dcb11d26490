//! Costs by load class, against sums made step by step.

use std::collections::BTreeMap;

use inferometer_model::costs::{Costs, LoadClass, StepGroup, TERMS, Term, bounds};
use inferometer_model::{Phase, StepShape};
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

#[test]
fn steps_that_are_added_in_runs_give_the_sums_of_single_ones() {
    use inferometer_model::{Phase, TimedStep, Totals};

    let steps = Vec::from_iter((0..500_u32).map(|at| {
        let batch = 17 + at / 7 % 3;
        let shape = StepShape::default().with_decode(batch, 1000 + 31 * at % 977);
        let shape = shape.with_speculation(2 * batch, batch + at % 5);
        TimedStep::new(
            shape,
            std::time::Duration::from_micros((9000 + at * 7919 % 500).into()),
        )
    }));
    let (mut totals, mut single) = (Totals::default(), Costs::default());
    totals.add_steps(&steps);
    (steps.iter())
        .for_each(|step| single.add(&StepGroup::of(&step.shape, step.duration.as_secs_f64())));

    let numbers = |costs: &Costs| {
        let means = |of: &StepGroup| [&of.work.0[..], &[of.steps, of.seconds, of.emitted]].concat();
        let scatter = costs
            .scatter(Phase::Decode)
            .unwrap()
            .as_flattened()
            .iter()
            .copied();
        Vec::from_iter(costs.groups().iter().flat_map(means).chain(scatter))
    };
    let (in_runs, one_by_one) = (numbers(&totals.costs), numbers(&single));
    assert_eq!(in_runs.len(), one_by_one.len());
    for (a, b) in in_runs.into_iter().zip(one_by_one) {
        assert!((a - b).abs() <= 1e-9 * b.abs(), "{a} is not {b}");
    }
}
