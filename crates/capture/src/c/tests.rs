//! Calls as C makes them. Whole programs, forks and sanitizers are in `tests/e2e/test_c.py`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::{cell::Cell, ffi::CStr, thread, time::Duration};

use inferometer_model::{Counter, ShapeField};
use inferometer_recorder::report::OpRow;
use inferometer_recorder::{self as recorder, EventType, Phase, Report};

use super::{labels::*, open::MAX_OPEN, ops::*, requests::*, spans::*, steps::*};
use crate::fresh_recorder;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn op(name: &CStr) -> inferometer_op_t {
    // SAFETY: the name ends in a zero.
    unsafe { inferometer_op(name.as_ptr(), INFEROMETER_EVENT_OP, INFEROMETER_GPU_NONE) }
}

fn chat() -> inferometer_request_kind_t {
    // SAFETY: the name ends in a zero.
    unsafe { inferometer_request_kind(c"chat".as_ptr(), std::ptr::null()) }
}

fn row<'a>(report: &'a Report, name: &str) -> &'a OpRow {
    let row = report.ops.iter().find(|row| *row.labels.op == *name);
    row.unwrap_or_else(|| panic!("no op {name} in {report}"))
}

fn elsewhere(work: impl FnOnce() + Send + 'static) {
    thread::spawn(work).join().unwrap();
}

#[test]
fn every_label_has_a_constant() {
    let types = Vec::from_iter((0..EventType::ALL.len() as u32).map(event_type));
    assert_eq!(types, EventType::ALL);
    assert_eq!([0, 1, 2, 3].map(phase), Phase::ALL);
    assert_eq!(Vec::from_iter((0..9).flat_map(clock)), recorder::Clock::ALL);
    let kinds = Vec::from_iter((0..9).flat_map(memory));
    assert_eq!(kinds, recorder::Memory::ALL);
}

#[test]
fn only_a_span_that_stays_on_its_thread_has_self_time_and_takes_it_from_its_parent() {
    let _turn = fresh_recorder();
    let outer = inferometer_span_begin(op(c"outer"));
    let inner = inferometer_span_begin(op(c"inner"));
    let moved = inferometer_span_begin(op(c"moved"));
    let detached = inferometer_span_begin_detached(op(c"detached"), INFEROMETER_PHASE_MIXED);
    thread::sleep(Duration::from_millis(2));
    elsewhere(move || inferometer_span_end(moved));
    for span in [detached, inner, outer] {
        inferometer_span_end(span);
    }

    let report = recorder::report();
    let [outer, inner, moved, detached] =
        ["outer", "inner", "moved", "detached"].map(|name| row(&report, name));
    assert_eq!(inner.self_seconds, Some(inner.duration.total_seconds));
    let rest = outer.duration.total_seconds - inner.duration.total_seconds;
    assert!((outer.self_seconds.unwrap() - rest).abs() < 1e-10);
    assert_eq!((moved.self_seconds, detached.self_seconds), (None, None));
    assert_eq!(detached.phase, Phase::Mixed);
}

#[test]
fn a_thread_has_the_phase_of_its_newest_open_step_whoever_ends_the_others() {
    let _turn = fresh_recorder();
    let mark = |name| inferometer_record_call(op(name), 1);
    let prefill = inferometer_step_begin(INFEROMETER_PHASE_PREFILL, 1);
    let decode = inferometer_step_begin(INFEROMETER_PHASE_DECODE, 1);
    inferometer_step_end(prefill);
    let detached = inferometer_step_begin_detached(INFEROMETER_PHASE_PREFILL, 1);
    mark(c"a");
    let mixed = inferometer_step_begin(INFEROMETER_PHASE_MIXED, 1);
    mark(c"b");
    elsewhere(move || inferometer_step_end(mixed));
    mark(c"c");
    elsewhere(move || inferometer_step_end(decode));
    mark(c"d");
    inferometer_step_end(detached);

    let report = recorder::report();
    assert_eq!(
        ["a", "b", "c", "d"].map(|name| row(&report, name).phase),
        [Phase::Decode, Phase::Mixed, Phase::Decode, Phase::None]
    );
    let steps = report.steps.iter().map(|row| row.duration.count);
    assert_eq!(steps.sum::<u64>(), 4);
}

#[test]
fn threads_that_race_to_end_the_same_spans_count_each_once() {
    let _turn = fresh_recorder();
    let spans = Vec::from_iter((0..5000).map(|_| inferometer_span_begin(op(c"raced"))));
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| spans.iter().for_each(|&span| inferometer_span_end(span)));
        }
    });
    let report = recorder::report();
    assert_eq!(row(&report, "raced").duration.count, 5000);
    assert_eq!(report.dropped["unmatched_end"], 10_000);
}

#[test]
fn an_old_handle_does_not_end_the_next_span_in_its_slot() {
    let _turn = fresh_recorder();
    let old = inferometer_span_begin(op(c"old"));
    inferometer_span_end(old);
    let new = inferometer_span_begin(op(c"new"));
    inferometer_span_end(old);
    assert_eq!(recorder::report().ops.len(), 1);
    inferometer_span_end(new);
    assert_eq!(recorder::report().ops.len(), 2);
}

#[test]
fn spans_that_fill_the_table_are_pushed_out_and_counted() {
    let _turn = fresh_recorder();
    let leaky = op(c"leaky");
    let spans = Vec::from_iter((0..MAX_OPEN + 32).map(|_| inferometer_span_begin(leaky)));
    spans.into_iter().for_each(|it| inferometer_span_end(it));
    let report = recorder::report();
    assert_eq!(row(&report, "leaky").duration.count, 32_768);
    assert_eq!(report.dropped["unmatched_begin"], 32);
}

#[test]
fn nothing_is_allocated_after_the_first_use() {
    let _turn = fresh_recorder();
    let (op, chat) = (op(c"work"), chat());
    let serve = || {
        let request = inferometer_request_begin(chat);
        let step = inferometer_step_begin(INFEROMETER_PHASE_DECODE, 1);
        inferometer_span_end(inferometer_span_begin(op));
        inferometer_request_output_tokens(request, 1);
        inferometer_step_end(step);
        inferometer_request_end(request);
    };
    serve();
    let before = ALLOCATIONS.get();
    (0..100).for_each(|_| serve());
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(row(&recorder::report(), "work").duration.count, 101);
}

#[test]
fn each_field_of_a_shape_reaches_its_own_sum() {
    let _turn = fresh_recorder();
    let mut shape = inferometer_shape_t {
        prefill_sequences: 1,
        prefill_tokens: 20,
        prefill_context: 300,
        decode_sequences: 4,
        decode_context: 5000,
        ..Default::default()
    };
    inferometer_record_shaped_step(shape, 1000);
    (shape.decode_positions, shape.decode_tokens) = (16, 9);
    inferometer_step_end_shaped(inferometer_step_begin(INFEROMETER_PHASE_MIXED, 5), shape);

    let totals = recorder::snapshot().services.remove(0).totals;
    let sum = |&field| totals.counters.get(&Counter::Shape(Phase::Mixed, field));
    let sums = Vec::from_iter(ShapeField::ALL.iter().flat_map(sum).copied());
    assert_eq!(sums, [2, 40, 600, 8, 10_000, 16, 9]);
}
