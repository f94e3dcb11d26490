use std::fmt::Write;

use inferometer_analysis::report::{GpuRow, OpRow};
use inferometer_model::{
    Device, Gauge, GpuProperties, Launch, Memory, OpKey, Resource, Route, Vendor,
};

use super::*;
use crate::builders::{host, kernel, launch, recording};
use crate::recording::{GpuEvent, HostEvent, MemoryChange, Recording, Role};

fn copy(memory: Memory, bytes: u64, start: i64, end: i64) -> GpuEvent<'static> {
    let route = Route::new(Some(memory), None);
    GpuEvent {
        event_type: EventType::H2d,
        bytes: Some(bytes),
        route,
        ..kernel("copy", 0, start, end)
    }
}

fn summarise(max_series: usize, all: impl IntoIterator<Item = Recording>) -> (Totals, Report) {
    let mut summary = Summary::new(max_series);
    all.into_iter()
        .for_each(|recording| summary.add(&Timeline::new(recording)));
    summary.finish()
}

fn report(host: &[HostEvent], work: &[GpuEvent]) -> Report {
    summarise(100, [recording(host, work)]).1
}

fn op<'a>(report: &'a Report, name: &str) -> &'a OpRow {
    report
        .ops
        .iter()
        .find(|row| *row.labels.op == *name)
        .expect(name)
}

fn nanos(seconds: impl Into<Option<f64>>) -> i64 {
    (seconds.into().unwrap() * 1e9).round() as i64
}

#[test]
fn compute_communication_copies_and_idle_time_fill_the_window_of_all_gpus() {
    let work = [
        kernel("ncclDevKernel_AllReduce", 0, 100, 140),
        kernel("gemm", 0, 130, 150),
        copy(Memory::Pinned, 8, 145, 155),
        GpuEvent {
            gpu: 1,
            ..kernel("gemm", 0, 190, 200)
        },
    ];
    let report = report(&[host("load", Role::Op, 0, 900)], &work);
    let parts = |gpu: &GpuRow| {
        [
            gpu.compute_seconds,
            gpu.communication_seconds,
            gpu.copy_seconds,
            gpu.idle_seconds,
        ]
        .map(nanos)
    };
    assert_eq!(
        Vec::from_iter(report.gpus.iter().map(parts)),
        [[10, 40, 5, 45], [10, 0, 0, 90]]
    );
    assert_eq!(nanos(report.gpus[0].exposed_communication_seconds), 30);
    assert_eq!(report.gpus[1].exposed_communication_seconds, None);

    let gemm = &report.ops_across_gpus[1];
    assert_eq!(
        (
            &*gemm.labels.op,
            gemm.duration.count,
            nanos(gemm.self_seconds)
        ),
        ("gemm", 2, 20)
    );
}

#[test]
fn time_per_step_leaves_out_the_warm_up() {
    let host = [
        launch(1, 0),
        host("ProfilerStep#1", Role::Range, 1000, 1100),
        launch(2, 1010),
        host("ProfilerStep#2", Role::Range, 1100, 1200),
        launch(3, 1110),
    ];
    let work = [
        kernel("gemm", 1, 10, 1005),
        kernel("gemm", 2, 1020, 1040),
        kernel("gemm", 3, 1190, 1230),
    ];
    let report = report(&host, &work);

    let gemm = op(&report, "gemm");
    let calls = gemm.in_steps.unwrap().duration;
    assert_eq!(
        (gemm.duration.count, calls.count, nanos(calls.max_seconds)),
        (3, 2, 40)
    );
    assert_eq!(nanos(gemm.seconds_per_step), 30);
    let steps = report.gpus[0].steps[0];
    let times = [
        steps.busy_seconds,
        steps.idle_seconds,
        steps.launched_seconds,
        steps.gap_seconds,
    ];
    assert_eq!(
        (steps.count, times.map(nanos)),
        (2, [5 + 20 + 10, 165, 60, 15 + 150])
    );
}

#[test]
fn a_gpu_counts_only_the_steps_of_the_rank_that_feeds_it() {
    let step = host("step[DECODE bs=4]", Role::Range, 0, 100);
    let host = [
        step,
        launch(1, 5),
        HostEvent { process: 2, ..step },
        HostEvent {
            process: 2,
            ..launch(2, 5)
        },
    ];
    let work = [
        kernel("gemm", 1, 10, 30),
        GpuEvent {
            gpu: 1,
            ..kernel("gemm", 2, 10, 70)
        },
    ];
    let report = report(&host, &work);

    assert_eq!(report.steps[0].duration.count, 2);
    let per_step = report.ops[..2]
        .iter()
        .map(|row| nanos(row.seconds_per_step));
    assert_eq!(Vec::from_iter(per_step), [60, 20]);
    assert_eq!(nanos(report.ops_across_gpus[0].seconds_per_step), 40);
}

#[test]
fn ranks_add_their_times_and_not_their_clocks_or_memory_in_any_order() {
    let rank = |at: i64, name, bytes| {
        let mut rank = recording(
            &[],
            &[
                kernel(name, 0, at, at + 10),
                kernel("b", 0, at + 30, at + 40),
            ],
        );
        rank.memory.push(MemoryChange {
            at,
            gpu: Some(0),
            bytes,
            in_use: None,
        });
        rank
    };
    let ranks = || [rank(0, "a", 700), rank(1_000_000, "c", 200)];
    let (_, report) = summarise(100, ranks());

    let gpu = &report.gpus[0];
    assert_eq!(
        [gpu.busy_seconds, gpu.idle_seconds, report.elapsed_seconds].map(nanos),
        [40, 40, 40]
    );
    assert_eq!(
        (gpu.memory_peak_bytes, gpu.recordings),
        (Some(700), Some(2))
    );
    assert_eq!(summarise(100, ranks().into_iter().rev()).1, report);
}

#[test]
fn a_flood_of_names_keeps_totals_exact_and_the_longest_ops_even_if_they_come_last() {
    const NAMES: i64 = 120_000;
    let mut flood = recording(&[], &[kernel("tiny", 0, 0, 1), kernel("late", 0, 9, 11)]);
    for n in 0..NAMES {
        let name = n
            .to_string()
            .bytes()
            .fold("op_".to_owned(), |mut name, digit| {
                name.write_char((digit - b'0' + b'g').into()).unwrap();
                name
            });
        let length = if n == NAMES - 1 { 9 } else { 5 };
        flood.add_host(host(&name, Role::Op, n * 10, n * 10 + length));
    }
    let (totals, report) = summarise(10, [flood]);

    assert_eq!(totals.ops.len(), 10 + 1);
    let sum = |of: fn(&OpRow) -> i64| report.ops.iter().map(of).sum::<i64>();
    assert_eq!(sum(|row| row.duration.count as i64), NAMES + 2);
    assert_eq!(sum(|row| nanos(row.self_seconds)), NAMES * 5 + 4 + 3);
    assert_eq!(
        ["op_hhpppp", "late", "tiny"].map(|name| nanos(op(&report, name).self_seconds)),
        [9, 2, 1]
    );
    assert!(
        report
            .notes
            .iter()
            .any(|note| note.contains("--max-series"))
    );
}

#[test]
fn a_kernel_keeps_its_full_name_and_what_launched_it() {
    const FULL: &str = "void fused::norm(float const*, float*, int)";
    let host = [
        host("layer", Role::Range, 0, 50),
        host("aten::norm", Role::Op, 5, 20),
        launch(1, 10),
    ];
    let report = report(
        &host,
        &[kernel(FULL, 1, 60, 160), kernel(FULL, 9, 160, 170)],
    );

    let row = &report.ops[0];
    assert!(row.labels.op.contains("norm") && !row.labels.op.contains("float"));
    assert_eq!(row.full_names, [FULL]);
    let [origin] = &row.launched_by[..] else {
        panic!("{row:?}")
    };
    assert_eq!(
        (origin.op.as_deref(), origin.range.as_deref()),
        (Some("aten::norm"), Some("layer"))
    );
    assert_eq!((origin.count, nanos(origin.self_seconds)), (1, 100));
    assert!(
        report.notes[0].contains("launch was not recorded") && report.notes[0].ends_with(": 1.")
    );
}

#[test]
fn the_geometry_with_most_time_comes_first_and_sets_the_gauge() {
    let with = |registers, start, end| {
        let launch = Launch::new([10, 2, 1], [256, 1, 1]).with_shared_memory(0);
        GpuEvent {
            launch: Some(launch.with_registers(registers)),
            ..kernel("gemm", 0, start, end)
        }
    };
    let work = [
        with(32, 0, 10),
        with(128, 10, 60),
        with(32, 60, 70),
        GpuEvent {
            gpu: 1,
            ..with(32, 0, 1)
        },
    ];
    let mut recording = recording(&[], &work);
    let mut a100 = GpuProperties::default();
    (a100.vendor, a100.compute_capability) = (Some(Vendor::Nvidia), Some((8, 0)));
    (a100.max_threads_per_sm, a100.registers_per_sm) = (Some(2048), Some(65_536));
    a100.shared_memory_per_sm = Some(167_936);
    recording.gpus.insert(0, a100);
    let (totals, report) = summarise(100, [recording]);

    // 65,536 registers hold 512 threads of 128 each, a quarter of 2,048.
    let launches = report.ops[0].launches.iter();
    assert_eq!(
        Vec::from_iter(launches.map(|row| (row.count, row.warps, row.occupancy, row.limited_by))),
        [
            (1, Some(160), Some(0.25), Some(Resource::Registers)),
            (2, Some(160), Some(1.0), Some(Resource::Warps))
        ]
    );
    let gauge = |gpu| {
        totals.gauges.get(&Gauge::Occupancy(
            "gemm".into(),
            Device::from(Gpu::Index(gpu)),
        ))
    };
    assert_eq!([gauge(0), gauge(1)], [Some(&0.25), None]);
    assert!(
        report
            .to_string()
            .contains("does not give the GPU's properties")
    );
}

#[test]
fn only_a_large_copy_from_pageable_memory_gets_a_remark_even_among_small_ones() {
    let has_remark = |memory, bytes| {
        let mut copies = vec![copy(Memory::Pageable, 4, 0, 1); 100];
        copies.push(copy(memory, bytes, 10, 20));
        report(&[], &copies)
            .to_string()
            .contains("use pageable memory")
    };
    assert!(has_remark(Memory::Pageable, 8 << 20));
    assert!(!has_remark(Memory::Pinned, 8 << 20));
    assert!(!has_remark(Memory::Pageable, 8 << 10));
}

#[test]
fn counters_errors_notes_and_drops_reach_the_table() {
    let rank = || {
        let failed = HostEvent {
            failed: Some(true),
            ..host("hipMalloc", Role::Call(EventType::Alloc), 0, 5)
        };
        let mut rank = recording(&[failed], &[kernel("backwards", 0, 9, 8)]);
        rank.add_counter("gemm", 0, "SQ_WAVES", 30.0);
        rank.notes.insert("Copies have no sizes.".into());
        rank
    };
    let table = summarise(100, [rank(), rank()]).1.to_string();
    let words = Vec::from_iter(table.split_whitespace()).join(" ");
    for line in [
        "gemm GPU 0 SQ_WAVES 2 60 30",
        "errors calls hipMalloc alloc 2 2",
        "negative_duration 2",
        "Copies have no sizes.",
    ] {
        assert_eq!(words.matches(line).count(), 1, "{line}\n{table}");
    }
}

#[test]
fn work_on_gpus_past_the_limit_is_counted_as_left_out() {
    let on = |gpu| GpuEvent {
        gpu,
        ..kernel("gemm", 0, 0, 10)
    };
    let report = report(&[], &Vec::from_iter((0..1030).chain([7]).map(on)));
    assert_eq!(report.gpus.len(), 1024);
    assert_eq!(report.dropped["too_many_gpus"], 6);
}

#[test]
fn series_that_cannot_be_folded_are_not_tried_again_for_each_event() {
    let mut series = Series::new(1);
    let folds = (0..100_100).filter(|&gpu| {
        let key = OpKey::new(Name::overflow(), EventType::Kernel, Gpu::Index(gpu));
        series.record(Event::Ops(key, Default::default()), false)
    });
    assert_eq!(folds.take(2).count(), 1);
}

#[test]
fn counts_of_dropped_events_stop_at_the_greatest_number() {
    let lossy = || {
        let mut recording = Recording::default();
        recording.dropped.insert("event_log_full", u64::MAX);
        recording
    };
    let (_, report) = summarise(100, [lossy(), lossy()]);
    assert_eq!(report.dropped["event_log_full"], u64::MAX);
}
