//! A program that puts ids in its names. It fills the registry, so it has a process of its own.

use std::time::Duration;

use inferometer_recorder::{self as recorder, EventType, Gpu, Op, RequestKind, Stage};

#[test]
fn names_past_the_limit_fold_into_overflow_and_totals_stay_exact() {
    recorder::enable();
    let second = Duration::from_secs(1);
    for id in 0..20_000 {
        Op::new(&format!("request {id}"), EventType::H2d, Gpu::Index(0)).transfer(10, second);
    }
    for gpu in 1..3000 {
        Op::new("any", EventType::H2d, Gpu::Index(gpu)).transfer(10, second);
    }
    Stage::new("late").record(second);
    RequestKind::new("late", "").start().fail("late");

    let report = recorder::report();
    assert!(report.ops.len() < 16_384);
    assert_eq!(
        report.ops.iter().map(|row| row.duration.count).sum::<u64>(),
        22_999
    );
    assert_eq!(
        report.transfers.iter().map(|row| row.bytes).sum::<u64>(),
        229_990
    );
    let largest = &report.ops[0].labels;
    assert_eq!(
        (&*largest.op, largest.event_type, largest.device.gpu),
        ("__overflow__", EventType::H2d, Gpu::Index(0))
    );
    assert_eq!(&*report.stages[0].stage, "__overflow__");
    assert_eq!(report.throughput.unwrap().failed_requests, 1);
}
