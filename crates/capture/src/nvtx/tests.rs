//! A client that finds the calls as NVTX's headers do. Tests share one recorder, so take turns.

use std::ffi::{CStr, CString, c_char};
use std::sync::MutexGuard;
use std::{mem, thread};

use inferometer_recorder::{self as recorder, Phase};

use super::message::Attributes;
use super::*;

static mut CALLS: [[*const (); 16]; 6] = [[ptr::null(); 16]; 6];

unsafe extern "C" fn get_module(
    module: c_uint,
    table: *mut *const Slot,
    len: *mut c_uint,
) -> c_int {
    // SAFETY: `attach` passes places for both results, and the tests take turns.
    unsafe {
        let slots = (0..16).map(|id| &raw mut CALLS[module as usize][id]);
        (*table, *len) = (Vec::from_iter(slots).leak().as_ptr(), 16);
    }
    1
}

extern "C" fn get_export_table(_: u32) -> *const c_void {
    static TABLE: Callbacks = Callbacks {
        size: 16,
        get_module: Some(get_module),
    };
    (&raw const TABLE).cast()
}

macro_rules! call {
    ($module:ident[$id:literal]($($argument:expr => $type:ty),*) -> $result:ty) => {
        // SAFETY: the signature is the one in the headers, and pointers are null or valid.
        unsafe {
            type Call = extern "C" fn($($type),*) -> $result;
            mem::transmute::<*const (), Call>(CALLS[$module as usize][$id])($($argument),*)
        }
    };
}

fn attached() -> MutexGuard<'static, ()> {
    let turn = crate::fresh_recorder();
    // SAFETY: it behaves as NVTX's.
    unsafe { attach(Some(get_export_table)) }.unwrap();
    turn
}

fn c(text: &str) -> CString {
    CString::new(text).unwrap()
}

fn push(name: &CStr) -> c_int {
    call!(CORE_MODULE[9](name.as_ptr() => *const c_char) -> c_int)
}

fn pop() -> c_int {
    call!(CORE_MODULE[11]() -> c_int)
}

fn start(name: &CStr) -> u64 {
    call!(CORE_MODULE[5](name.as_ptr() => *const c_char) -> u64)
}

fn end(id: u64) {
    call!(CORE_MODULE[7](id => u64) -> ());
}

fn domain(name: &CStr) -> usize {
    call!(CORE2_MODULE[12](name.as_ptr() => *const c_char) -> usize)
}

fn push_registered(domain: usize, handle: u64) -> c_int {
    let event = Attributes {
        size: 48,
        message_type: 3,
        message: handle,
        ..Attributes::default()
    };
    call!(CORE2_MODULE[4](domain => usize, &event => *const Attributes) -> c_int)
}

fn push_in(domain: usize, name: &CStr) -> c_int {
    let handle = call!(CORE2_MODULE[10](domain => usize, name.as_ptr() => *const c_char) -> u64);
    push_registered(domain, handle)
}

fn pop_in(domain: usize) -> c_int {
    call!(CORE2_MODULE[5](domain => usize) -> c_int)
}

/// Every op, step and kind of drop, as sorted lines that end in a count.
fn counted() -> Vec<String> {
    let report = recorder::report();
    let ops = (report.ops.iter())
        .map(|row| format!("{} {} {}", row.labels.op, row.phase, row.duration.count));
    let steps =
        (report.steps.iter()).map(|row| format!("step {} {}", row.phase, row.duration.count));
    let drops = (report.dropped.iter()).map(|(reason, count)| format!("{reason} {count}"));
    let mut lines = Vec::from_iter(ops.chain(steps).chain(drops));
    lines.sort();
    lines
}

#[test]
fn each_domain_has_a_prefix_and_a_stack_of_its_own() {
    let _turn = attached();
    let nccl = domain(c"NCCL");
    assert_eq!(domain(c"NCCL"), nccl);
    assert_eq!([push(c"a"), push_in(nccl, c"a"), push(c"b")], [0, 0, 1]);
    assert_eq!([pop(), pop(), pop_in(nccl)], [1, 0, 0]);
    assert_eq!(counted(), ["NCCL:a none 1", "a none 1", "b none 1"]);
}

#[test]
fn names_with_counters_stay_one_op_however_many_are_registered() {
    let _turn = attached();
    for id in 0..20_000 {
        push_in(0, &c(&format!("aten::mm, op_id = {id}")));
        pop();
    }
    assert_eq!(counted(), ["aten::mm none 20000"]);
}

#[test]
fn an_engines_step_is_counted_once_and_gives_its_phase_to_the_ranges_in_it() {
    let _turn = attached();
    let engine = domain(c"TensorRT-LLM");
    push_in(
        engine,
        c"[Executor] _forward_step 7: 0 ctx reqs, 4 gen reqs",
    );
    push(c"gpu_model_runner: forward");
    push(c"inside");
    assert_eq!([pop(), pop(), pop_in(engine)], [1, 0, 0]);
    push(c"outside");
    pop();
    end(start(c"step[EXTEND bs=1]"));
    assert_eq!(recorder::report().steps[1].mean_batch, Some(4.0));
    let expected = [
        "inside decode 1",
        "outside none 1",
        "step decode 1",
        "step prefill 1",
    ];
    assert_eq!(counted(), expected);
}

#[test]
fn the_recorders_own_domain_gives_phases_and_is_not_counted() {
    let _turn = attached();
    let own = domain(c"inferometer");
    push_in(own, c"step[MIXED bs=3]");
    push_in(own, c"attention");
    push(c"cublas");
    assert_eq!([pop(), pop_in(own), pop_in(own)], [0, 1, 0]);
    push_in(own, c"step");
    assert!(stack::is_in_step());
    pop_in(own);
    assert_eq!(counted(), [format!("cublas {} 1", Phase::Mixed)]);
}

#[test]
fn a_started_range_ends_on_any_thread_once_and_outlasts_many_short_ones() {
    let _turn = attached();
    let long = Vec::from_iter((0..8000).map(|_| start(c"long")));
    (0..40_000).for_each(|_| end(start(c"short")));
    let first = long[0];
    thread::spawn(|| long.into_iter().for_each(end))
        .join()
        .unwrap();
    [first, 0, u64::MAX].into_iter().for_each(end);
    assert_eq!(
        counted(),
        ["long none 8000", "short none 40000", "unmatched_end 2"]
    );
}

#[test]
fn ranges_that_never_end_make_room_for_those_that_do() {
    let _turn = attached();
    let leaked = Vec::from_iter((0..20_000).map(|_| start(c"leaked")));
    leaked.into_iter().for_each(end);
    let leak = || {
        (0..1000).for_each(|_| _ = push(c"leaked"));
        assert_eq!([push(c"pushed"), pop()], [1000, 1000]);
    };
    thread::spawn(leak).join().unwrap();
    // The table has 16,384 slots, which leaves 3,616 started ranges out.
    let expected = [
        "leaked none 16384",
        "pushed none 1",
        "unmatched_begin 4616",
        "unmatched_end 3616",
    ];
    assert_eq!(counted(), expected);
}

#[test]
fn bad_names_and_stray_pops_are_harmless_and_counted() {
    let _turn = attached();
    assert!(pop() < 0);
    call!(CORE_MODULE[2](ptr::null() => *const c_char) -> ());
    call!(CORE_MODULE[1](ptr::null() => *const Attributes) -> ());
    call!(CORE_MODULE[1](&Attributes::default() => *const Attributes) -> ());
    call!(CORE_MODULE[3]([0x77, 0xD800, 0].as_ptr() => *const u32) -> ());
    assert_eq!(
        [push(c"n\xff"), push_registered(0, 0x1000), pop(), pop()],
        [0, 1, 1, 0]
    );
    let expected = [
        "invalid_name 6",
        "n\u{fffd} none 1",
        "unmatched_end 1",
        "unnamed none 4",
        "w\u{fffd} none 1",
    ];
    assert_eq!(counted(), expected);
}

#[test]
fn a_client_without_a_table_is_refused() {
    extern "C" fn no_table(_: u32) -> *const c_void {
        ptr::null()
    }
    // SAFETY: both may be null.
    unsafe { assert!(attach(None).or(attach(Some(no_table))).is_none()) };
}
