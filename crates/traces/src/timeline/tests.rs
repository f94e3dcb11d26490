use std::time::UNIX_EPOCH;

use inferometer_analysis::report::Report;
use inferometer_model::Totals;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::builders::{host, kernel, launch, recording};
use crate::recording::{GpuEvent, HostEvent, MemoryChange};

fn timeline(host: &[HostEvent], work: &[GpuEvent]) -> Timeline {
    Timeline::new(recording(host, work))
}

fn report(timeline: &Timeline) -> Report {
    let mut totals = Totals::default();
    timeline.for_each(|timed| totals.record(timed.event, UNIX_EPOCH));
    Report::new(&totals, None)
}

fn nanos(seconds: f64) -> i64 {
    (seconds * 1e9).round() as i64
}

/// Each kernel's name, phase, whether it is in a step, and the op and range that launched it.
fn kernels(timeline: &Timeline) -> Vec<String> {
    let mut kernels = Vec::new();
    timeline.for_each(|timed| {
        if let (Event::Op(key, _), Some(origin)) = (&timed.event, timed.origin) {
            let [op, range] = [origin.op, origin.range].map(|name| name.map_or("-", |name| name));
            kernels.push(format!(
                "{} {} {} {op} {range}",
                key.name, key.phase, timed.in_step
            ));
        }
    });
    kernels
}

#[test]
fn device_work_belongs_to_the_step_and_range_that_launched_it() {
    let host = [
        launch(1, 30),
        host("aten::mm, op_id = 7", Role::Op, 20, 40),
        host("attention", Role::Range, 10, 50),
        host("step[EXTEND bs=2]", Role::Range, 0, 100),
        host("step[DECODE bs=32]", Role::Range, 100, 200),
        launch(2, 100),
        HostEvent {
            thread: 2,
            ..launch(3, 150)
        },
    ];
    let work = [
        kernel("late", 1, 120, 130),
        kernel("later", 2, 300, 310),
        kernel("aside", 3, 310, 320),
        kernel("orphan", 9, 320, 330),
    ];
    assert_eq!(
        kernels(&timeline(&host, &work)),
        [
            "late prefill true aten::mm attention",
            "later decode true - -",
            "aside none false - -",
            "orphan none false - -"
        ]
    );
}

#[test]
fn each_process_has_its_own_correlation_ids() {
    let host = [
        host("first", Role::Range, 0, 10),
        launch(1, 5),
        HostEvent {
            process: 2,
            ..host("second", Role::Range, 0, 10)
        },
        HostEvent {
            process: 2,
            ..launch(1, 6)
        },
    ];
    let work = [GpuEvent {
        process: Some(2),
        ..kernel("k", 1, 20, 30)
    }];
    assert_eq!(kernels(&timeline(&host, &work)), ["k none false - second"]);
}

#[test]
fn a_step_without_a_phase_takes_in_the_other_threads_of_its_process() {
    let host = [
        host("ProfilerStep#3", Role::Range, 0, 100),
        HostEvent {
            thread: 2,
            ..launch(1, 50)
        },
        HostEvent {
            thread: 2,
            ..launch(2, 150)
        },
    ];
    let work = [
        kernel("backward", 1, 200, 210),
        kernel("after", 2, 210, 220),
    ];
    assert_eq!(
        kernels(&timeline(&host, &work)),
        ["backward none true - -", "after none false - -"]
    );
}

#[test]
fn nested_marks_are_one_step_unless_one_holds_several() {
    let host = [
        host("ProfilerStep#1", Role::Range, 0, 100),
        host("step[DECODE bs=4]", Role::Range, 10, 90),
        host("ProfilerStep#2", Role::Range, 100, 900),
        host("step[DECODE bs=8]", Role::Range, 110, 120),
        host("step[DECODE bs=12]", Role::Range, 130, 150),
    ];
    let report = report(&timeline(&host, &[]));
    let [steps] = &report.steps[..] else {
        panic!("{report}")
    };
    assert_eq!((steps.phase, steps.mean_batch), (Phase::Decode, Some(8.0)));
    assert_eq!(
        (steps.duration.count, nanos(steps.duration.total_seconds)),
        (3, 130)
    );
}

#[test]
fn impossible_durations_are_dropped_and_counted() {
    let work = [
        kernel("backwards", 1, 9, 8),
        kernel("endless", 1, i64::MIN, i64::MAX),
    ];
    let dropped = timeline(&[], &work).recording.dropped;
    assert_eq!(
        Vec::from_iter(dropped),
        [("duration_too_long", 1), ("negative_duration", 1)]
    );
}

#[test]
fn peak_memory_follows_time_and_not_the_order_of_the_file() {
    let changes = [(3, 50), (1, 100), (2, -80), (0, -7)];
    let memory = changes.map(|(at, bytes)| MemoryChange {
        at,
        gpu: Some(0),
        bytes,
        in_use: None,
    });
    let recording = Recording {
        memory: memory.into(),
        ..Recording::default()
    };
    let gpu = &report(&Timeline::new(recording)).gpus[0];
    assert_eq!(
        (gpu.memory_in_use_bytes, gpu.memory_peak_bytes),
        (Some(70), Some(100))
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Checked nanosecond by nanosecond: the host gives each to the last starter, a GPU to the first.
    #[test]
    fn every_busy_moment_is_the_self_time_of_one_event(
        lengths in vec(0..40i64, 1..20).prop_flat_map(|lengths| {
            Just(Vec::from_iter((0..).step_by(3).zip(lengths))).prop_shuffle()
        }),
    ) {
        let spans = Vec::from_iter(lengths.iter().map(|&(start, length)| {
            (format!("op_{}", char::from(b'a' + start as u8 / 3)), start, start + length)
        }));
        let hosts = Vec::from_iter(spans.iter().map(|(name, start, end)| host(name, Role::Op, *start, *end)));
        let work = Vec::from_iter(spans.iter().map(|(name, start, end)| kernel(name, 0, *start, *end)));
        let report = report(&timeline(&hosts, &work));

        let open = |at| spans.iter().filter(move |(_, start, end)| (*start..*end).contains(&at));
        for op in &report.ops {
            let owner = |at| match op.labels.clock {
                Clock::Host => open(at).max_by_key(|span| span.1),
                _ => open(at).min_by_key(|span| span.1),
            };
            let own = (0..100).filter_map(owner).filter(|span| span.0 == *op.labels.op).count();
            prop_assert_eq!(nanos(op.self_seconds.unwrap()), own as i64);
        }
        let busy = (0..100).filter(|&at| open(at).next().is_some()).count();
        prop_assert_eq!(nanos(report.gpus[0].busy_seconds.unwrap()), busy as i64);
    }
}

#[test]
fn a_launch_is_found_however_many_calls_of_other_processes_share_its_id() {
    let in_process = |process, event| HostEvent { process, ..event };
    let mut calls = Vec::from_iter((0..5).map(|at| in_process(1, launch(7, 2 * at))));
    calls.push(in_process(2, host("attention", Role::Range, 10, 50)));
    calls.push(in_process(2, launch(7, 20)));
    let work = [2, 3].map(|process| GpuEvent {
        process: Some(process),
        ..kernel("gemm", 7, 60, 70)
    });
    assert_eq!(
        kernels(&timeline(&calls, &work)),
        ["gemm none false - attention", "gemm none false - -"]
    );
}
