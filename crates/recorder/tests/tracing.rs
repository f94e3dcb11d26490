//! The `tracing` layer under a real registry. The recorder is the process's, so tests take turns.

use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::{fmt, future::poll_fn, pin::Pin, thread, time::Duration, time::Instant};

use inferometer_analysis::report::OpRow;
use inferometer_recorder::{self as recorder, EventType, Gpu, Phase, Report, Step, TracingLayer};
use tracing::{Dispatch, Instrument, debug_span, dispatcher, field::Empty, info_span, instrument};
use tracing_subscriber::{filter::LevelFilter, layer::Identity, prelude::*, registry};

const PAUSE: Duration = Duration::from_millis(2);

fn report_under(subscriber: impl Into<Dispatch>, work: impl FnOnce()) -> Report {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    recorder::enable();
    recorder::reset();
    dispatcher::with_default(&subscriber.into(), work);
    recorder::report()
}

fn report_of(work: impl FnOnce()) -> Report {
    report_under(registry().with(TracingLayer::new()), work)
}

fn row<'a>(report: &'a Report, name: &str) -> &'a OpRow {
    let row = report.ops.iter().find(|row| *row.labels.op == *name);
    row.unwrap_or_else(|| panic!("no op {name} in {report}"))
}

fn names(report: &Report) -> Vec<&str> {
    let mut names = Vec::from_iter(report.ops.iter().map(|row| &*row.labels.op));
    names.sort_unstable();
    names
}

fn poll<F: Future>(future: &mut Pin<Box<F>>) -> Poll<F::Output> {
    (future.as_mut()).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn spans_nest_with_each_other_and_with_the_recorders_own() {
    let report = report_of(|| {
        let _step = Step::start(Phase::Decode, 1);
        let _outer = info_span!("outer").entered();
        let _middle = recorder::span!("middle");
        info_span!("inner").in_scope(|| thread::sleep(PAUSE));
    });
    let rows = ["outer", "middle", "inner"].map(|name| row(&report, name));
    let own: f64 = rows.iter().map(|row| row.self_seconds.unwrap()).sum();
    assert!((own - rows[0].duration.total_seconds).abs() < 1e-10);
    assert!(rows[2].self_seconds.unwrap() >= 0.0019);
    assert_eq!(rows.map(|row| row.phase), [Phase::Decode; 3]);
}

#[test]
fn a_future_polled_on_many_threads_is_one_call_with_its_waits_and_no_self_time() {
    let report = report_of(|| {
        let never = poll_fn(|_| Poll::<()>::Pending);
        let mut future = Box::pin(never.instrument(info_span!("generate")));
        for _ in 0..3 {
            thread::scope(|scope| _ = scope.spawn(|| poll(&mut future)));
            thread::sleep(PAUSE);
        }
    });
    let generate = row(&report, "generate");
    assert_eq!((generate.duration.count, generate.self_seconds), (1, None));
    assert!(generate.duration.total_seconds >= 0.0059);
}

#[test]
fn a_span_that_two_threads_are_in_at_once_has_no_self_time() {
    let report = report_of(|| {
        let span = info_span!("parallel");
        span.in_scope(|| thread::scope(|scope| _ = scope.spawn(|| span.in_scope(|| ()))));
    });
    let parallel = row(&report, "parallel");
    assert_eq!((parallel.duration.count, parallel.self_seconds), (1, None));
}

#[test]
fn a_call_is_its_entries_or_else_its_life() {
    let mut entered = Duration::ZERO;
    let report = report_of(|| {
        let (kept, _never) = (info_span!("kept"), info_span!("never"));
        thread::sleep(PAUSE);
        let start = Instant::now();
        kept.in_scope(|| ());
        entered = start.elapsed();
        thread::sleep(PAUSE);
    });
    assert!(row(&report, "kept").duration.total_seconds < entered.as_secs_f64() + 0.001);
    assert!(row(&report, "never").duration.total_seconds >= 0.0039);
    assert_eq!(row(&report, "never").self_seconds, None);
}

#[test]
fn fields_label_the_op_however_and_whenever_they_are_written() {
    let report = report_of(|| {
        let copy = || {
            info_span!(
                "copy",
                inferometer.event_type = "d2h",
                inferometer.gpu = Empty,
                inferometer.bytes = Empty,
                inferometer.phase = "Prefill",
            )
        };
        (copy().record("inferometer.event_type", " H2D "))
            .record("inferometer.gpu", 3)
            .record("inferometer.bytes", 1_usize);
        (copy().record(
            "inferometer.event_type",
            tracing::field::debug(EventType::H2d),
        ))
        .record("inferometer.gpu", "cuda:3")
        .record("inferometer.bytes", 20.0);
        (copy().record("inferometer.event_type", tracing::field::debug("h2d")))
            .record("inferometer.gpu", tracing::field::display(Gpu::Index(3)))
            .record("inferometer.bytes", "300");
        copy().record("inferometer.gpu", "cpu");
    });
    let mut rows = Vec::from_iter(report.ops.iter().map(|row| {
        let labels = &row.labels;
        let calls = row.duration.count;
        (labels.event_type, labels.device.gpu, row.phase, calls)
    }));
    rows.sort_unstable();
    let h2d = (EventType::H2d, Gpu::Index(3), Phase::Prefill, 3);
    assert_eq!(rows, [h2d, (EventType::D2h, Gpu::None, Phase::Prefill, 1)]);
    assert_eq!(report.transfers[0].bytes, 321);
}

#[test]
fn an_unusable_value_is_ignored_and_other_fields_are_never_formatted() {
    let costly = fmt::from_fn(|_| panic!("formatted"));
    let report = report_of(|| {
        let _span = info_span!(
            "odd",
            inferometer.event_type = %"é".repeat(99),
            inferometer.gpu = u64::MAX,
            inferometer.bytes = -1,
            prompt = ?costly,
        );
    });
    let labels = &row(&report, "odd").labels;
    let found = (labels.event_type, labels.device.gpu, report.transfers.len());
    assert_eq!(found, (EventType::Op, Gpu::None, 0));
}

#[test]
fn the_bytes_of_an_allocation_or_a_free_are_memory() {
    let report = report_of(|| {
        for (kind, bytes) in [("alloc", 100), ("free", 30)] {
            let _span = info_span!(
                "pool",
                inferometer.event_type = kind,
                inferometer.gpu = 7,
                inferometer.bytes = bytes
            );
        }
    });
    assert_eq!(report.gpus[0].memory_in_use_bytes, Some(70));
    assert!(report.transfers.is_empty());
}

#[test]
fn an_error_counts_once_for_the_span_that_returned_or_logged_it() {
    #[instrument(err)]
    fn load(is_ok: bool) -> Result<(), fmt::Error> {
        tracing::warn!(error = "busy", "retrying");
        is_ok.then_some(()).ok_or(fmt::Error)
    }
    #[instrument(err(level = "warn"))]
    async fn fetch() -> Result<(), fmt::Error> {
        Err(fmt::Error)
    }

    let report = report_of(|| {
        let _request = info_span!("request").entered();
        let _ = (load(true), load(false), poll(&mut Box::pin(fetch())));
        info_span!("logged").in_scope(|| (0..2).for_each(|_| tracing::error!("no memory")));
    });
    let errors = ["request", "load", "fetch", "logged"].map(|name| row(&report, name).errors);
    assert_eq!(errors.map(Option::unwrap_or_default), [0, 1, 1, 1]);
    assert_eq!(row(&report, "load").duration.count, 2);
}

#[test]
fn its_filter_is_its_own() {
    let subscriber = registry()
        .with(Identity::new().with_filter(LevelFilter::TRACE))
        .with(TracingLayer::new().with_filter(LevelFilter::INFO));
    let report = report_under(subscriber, || {
        let fine = debug_span!("fine").entered();
        assert!(!fine.is_disabled());
        info_span!("coarse").in_scope(|| ());
    });
    assert_eq!(names(&report), ["coarse"]);
}

#[test]
fn a_layer_that_is_installed_twice_counts_once() {
    let twice = (registry().with(TracingLayer::new())).with(TracingLayer::new());
    let report = report_under(twice, || info_span!("once").in_scope(|| ()));
    assert_eq!(row(&report, "once").duration.count, 1);
}

#[test]
fn a_span_counts_only_if_recording_is_on_at_its_creation_and_its_close() {
    let report = report_of(|| {
        let (closed_while_off, across) = (info_span!("closed"), info_span!("across"));
        let entry = across.enter();
        recorder::disable();
        drop((closed_while_off, entry));
        let _created_while_off = info_span!("created").entered();
        recorder::enable();
    });
    assert_eq!(names(&report), ["across"]);
    assert_eq!(row(&report, "across").self_seconds, None);
}
