use inferometer_recorder::{self as recorder, Phase, Stage, Step};

use crate::{MS, fresh, host_op, row};

fn step(ms: u32, ops: usize) {
    let op = host_op("attention");
    (0..ops).for_each(|_| op.record(MS * ms));
    Stage::FORWARD.record(MS * ms);
    Step::record(Phase::Decode, 1, MS * ms);
}

/// One test, because ops cannot be switched off again.
#[test]
fn the_recent_report_covers_the_last_whole_steps() {
    let _turn = fresh();
    // Events are kept from a process's first step on.
    step(1, 0);
    recorder::reset();
    (1..=10).for_each(|ms| step(ms, 1));
    let last = recorder::recent_report(3);
    assert_eq!(last.steps[0].duration.total_seconds, 0.027);
    assert_eq!(last.stages[0].duration.total_seconds, 0.027);
    assert!(last.ops.is_empty());
    assert_eq!(
        recorder::recent_report(99).stages[0].duration.total_seconds,
        0.055
    );
    assert!(recorder::recent_report(0).steps.is_empty());

    recorder::keep_recent_ops();
    (1..=10).for_each(|ms| step(ms, 2));
    host_op("attention").record(MS * 500);
    let attention = row(&recorder::recent_report(3), "attention").duration;
    assert_eq!(
        (
            attention.count,
            attention.total_seconds,
            attention.min_seconds
        ),
        (6, 0.054, 0.008)
    );

    (0..3).for_each(|_| step(1, 100_000));
    let held = recorder::recent_report(99);
    assert_eq!(
        (held.steps[0].duration.count, held.ops[0].duration.count),
        (2, 200_000)
    );

    recorder::reset();
    assert!(recorder::recent_report(99).steps.is_empty());
}
