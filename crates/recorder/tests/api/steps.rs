use inferometer_model::{Counter, ShapeField};
use inferometer_recorder::{self as recorder, Phase, Stage, Step, StepShape};

use crate::{MS, fresh, host_op, row};

#[test]
fn an_op_has_the_phase_of_the_step_on_its_own_thread() {
    let _turn = fresh();
    let step = Step::start(Phase::Prefill, 3);
    host_op("inside").record(MS);
    let straddling = host_op("straddling").start();
    std::thread::spawn(|| host_op("elsewhere").record(MS))
        .join()
        .unwrap();
    drop((step, straddling));
    host_op("after").record(MS);

    let report = recorder::report();
    let phases = ["inside", "straddling", "elsewhere", "after"].map(|op| row(&report, op).phase);
    assert_eq!(
        phases,
        [Phase::Prefill, Phase::Prefill, Phase::None, Phase::None]
    );
    assert_eq!(
        (report.steps[0].duration.count, report.steps[0].mean_batch),
        (1, Some(3.0))
    );
}

#[test]
fn the_phase_survives_nested_and_replaced_steps() {
    let _turn = fresh();
    let mut step = Step::start(Phase::Mixed, 1);
    drop(Step::start(Phase::Prefill, 1));
    host_op("after_nested").record(MS);
    for _ in 0..3 {
        drop(std::mem::replace(&mut step, Step::start(Phase::Decode, 1)));
        host_op("after_replaced").record(MS);
    }
    drop(step);
    host_op("outside").record(MS);

    let report = recorder::report();
    let phases = ["after_nested", "after_replaced", "outside"].map(|op| row(&report, op).phase);
    assert_eq!(
        (phases, report.ops.len()),
        ([Phase::Mixed, Phase::Decode, Phase::None], 3)
    );
}

#[test]
fn steps_of_unknown_size_do_not_lower_the_mean_batch() {
    let _turn = fresh();
    [8, 0, 300]
        .into_iter()
        .for_each(|size| Step::record(Phase::Decode, size, MS));
    let steps = &recorder::report().steps[0];
    assert_eq!((steps.duration.count, steps.mean_batch), (3, Some(154.0)));
}

#[test]
fn a_shape_gives_a_step_its_phase_and_batch_and_is_summed_over_the_steps_that_have_one() {
    let _turn = fresh();
    let decode = StepShape::default().with_decode(8, 2400);
    let mut step = Step::start_shaped(decode);
    host_op("inside").record(MS);
    step.set_shape(decode.with_speculation(32, 19));
    drop(step);
    Step::record_shaped(StepShape::default().with_decode(2, 100), MS);
    Step::record(Phase::Decode, 5, MS);
    Step::record_shaped(decode.with_prefill(1, 512, 64), MS);

    let report = recorder::report();
    assert_eq!(row(&report, "inside").phase, Phase::Decode);
    let batches = report.steps.iter().map(|row| (row.phase, row.mean_batch));
    assert!(batches.eq([(Phase::Decode, Some(5.0)), (Phase::Mixed, Some(9.0))]));

    let totals = recorder::snapshot().services.remove(0).totals;
    let sum = |key| totals.counters.get(&key).copied();
    let shapes = [Phase::Decode, Phase::Mixed].map(|phase| {
        let fields = ShapeField::ALL
            .iter()
            .map(|&of| sum(Counter::Shape(phase, of)));
        (sum(Counter::ShapedSteps(phase)), Vec::from_iter(fields))
    });
    let absent = |sums: [u64; 7]| sums.map(|sum| (sum > 0).then_some(sum)).to_vec();
    let expected = [
        (Some(2), absent([0, 0, 0, 10, 2500, 32, 19])),
        (Some(1), absent([1, 512, 64, 8, 2400, 0, 0])),
    ];
    assert_eq!(shapes, expected);
}

#[test]
fn stages_have_their_names_and_shares() {
    let _turn = fresh();
    let stages = [
        (Stage::FORWARD, "forward", 32),
        (Stage::SAMPLING, "sampling", 16),
        (Stage::TOKENIZATION, "tokenization", 8),
        (Stage::CONSTRAINTS, "constraints", 5),
        (Stage::DETOKENIZATION, "detokenization", 2),
        (Stage::new("moderation"), "moderation", 1),
    ];
    stages
        .iter()
        .for_each(|&(stage, _, seconds)| stage.record(MS * 1000 * seconds));
    let rows = recorder::report()
        .stages
        .into_iter()
        .map(|row| (row.stage.to_string(), row.share));
    let expected = stages.map(|(_, name, seconds)| (name.to_owned(), f64::from(seconds) / 64.0));
    assert_eq!(Vec::from_iter(rows), expected);
}
