//! What is blamed, and for how much.

use serde_json::{Value, json};

use super::trace::{Step, assert_says, causes, events, explain, micros, of_events, trace};

fn against_one_step(current: Step) -> Value {
    explain(&trace(&[Step::decode()]), &trace(&[current]))
}

/// Applies `change` to the events of both sides.
fn edited(current: Step, change: impl Fn(&mut Vec<Value>)) -> Value {
    let [base, current] = [Step::decode(), current].map(|step| {
        let mut events = events(&[step]);
        change(&mut events);
        of_events(events)
    });
    explain(&base, &current)
}

#[test]
fn one_step_shows_that_a_minor_kernel_tripled_and_the_wait_for_it_is_not_blamed() {
    let found = against_one_step(Step::decode().slowed("norm", 3.0));
    assert_eq!(causes(&found), ["norm, kernel, 0, 40"]);
    assert_eq!(found["causes"][0]["how"], "slower_calls");
    assert_says(&found, "because `norm` on GPU 0 takes 40.0 µs more a step");
}

#[test]
fn calls_of_many_shapes_do_not_hide_that_all_of_them_slowed() {
    let base = Step::decode()
        .and("add", 4.0)
        .and("add", 30.0)
        .and("add", 900.0);
    let current = base.clone().slowed("add", 1.5);
    let found = explain(&trace(&[base]), &trace(&[current]));
    assert_eq!(causes(&found), ["add, kernel, 0, 467"]);
}

#[test]
fn one_geometry_that_slowed_shows_among_others_of_the_same_kernel() {
    let [base, current] = [30.0, 90.0].map(|middle| {
        let calls = [4.0, middle, 900.0].into_iter();
        let mut events = events(&[calls.fold(Step::decode(), |step, us| step.and("add", us))]);
        let adds = events.iter_mut().filter(|event| event["name"] == "add");
        for (blocks, event) in (1..).zip(adds) {
            event["args"]["grid"] = json!([blocks, 1, 1]);
            event["args"]["block"] = json!([128, 1, 1]);
        }
        of_events(events)
    });
    assert_eq!(causes(&explain(&base, &current)), ["add, kernel, 0, 60"]);
}

#[test]
fn the_same_change_is_noise_in_an_erratic_op_and_a_cause_in_a_steady_one() {
    let with = |erratic: [f64; 6], steady: f64| {
        let calls = erratic.into_iter();
        trace(&[calls.fold(Step::decode(), |step, us| {
            step.and("erratic", us).and("steady", steady)
        })])
    };
    let base = with([40.0, 170.0, 90.0, 60.0, 140.0, 100.0], 100.0);
    let current = with([210.0, 30.0, 150.0, 80.0, 190.0, 120.0], 130.0);
    assert_eq!(
        causes(&explain(&base, &current)),
        ["steady, kernel, 0, 180"]
    );
}

#[test]
fn more_calls_are_told_from_slower_calls_and_from_new_ops() {
    let found = against_one_step(Step::decode().and("gemm", 1500.0).and("cast", 700.0));
    assert_eq!(
        causes(&found)[..2],
        ["gemm, kernel, 0, 1500", "cast, kernel, 0, 700"]
    );
    assert_eq!(found["causes"][0]["how"], "more_calls");
    assert_eq!(found["causes"][0]["after_calls_per_step"], 5.0);
    assert_eq!(found["causes"][1]["how"], "new");
}

#[test]
fn an_improvement_is_shown_and_is_no_cause() {
    let found = against_one_step(Step::decode().slowed("gemm", 0.5));
    assert_eq!(found["causes"], json!([]));
    assert_eq!(found["improvements"][0]["op"], "gemm");
    assert_says(&found, "fell 30.0% (10.0 ms to 7.00 ms) because `gemm`");
}

#[test]
fn a_kernel_that_grew_under_its_successors_is_the_cause_though_the_step_is_no_longer() {
    let mut current = events(&[Step::decode()]);
    for event in current.iter_mut().filter(|event| event["name"] == "gemm") {
        event["dur"] = json!(2250.0);
    }
    let found = explain(&trace(&[Step::decode()]), &of_events(current));
    assert_eq!(causes(&found), ["gemm, kernel, 0, 3000"]);
    assert_eq!(found["improvements"], json!([]));
    assert_says(&found, "is unchanged at 10.0 ms, but `gemm`");
}

#[test]
fn idle_time_is_named_after_the_host_op_that_grew() {
    let schedule = 2100.0;
    let found = against_one_step(Step {
        schedule,
        ..Step::decode()
    });
    assert_eq!(causes(&found), ["schedule, idle, 0, 2000"]);
}

#[test]
fn a_stall_between_two_steps_is_idle_time() {
    let base = events(&[Step::decode(), Step::decode()]);
    let mut current = base.clone();
    for event in &mut current[base.len() / 2..] {
        event["ts"] = json!(event["ts"].as_f64().unwrap() + 3000.0);
    }
    let found = explain(&of_events(base), &of_events(current));
    assert_eq!(causes(&found), ["idle, idle, 0, 1500"]);
}

#[test]
fn without_device_time_the_host_op_is_the_cause() {
    let step = Step {
        schedule: 2100.0,
        ..Step::decode()
    };
    let found = edited(step, |events| {
        events.retain(|event| event["args"]["device"].is_null())
    });
    assert_eq!(causes(&found), ["schedule, op, none, 2000"]);
}

#[test]
fn work_counts_without_step_marks_without_launches_and_outside_every_step() {
    let changes: [fn(&mut Vec<Value>); 3] = [
        |events| events.retain(|event| event["cat"] != "user_annotation"),
        |events| events.retain(|event| event["name"] != "cudaLaunchKernel"),
        |events| events.last_mut().unwrap()["dur"] = json!(50.0),
    ];
    for change in changes {
        let found = edited(Step::decode().slowed("attention", 2.0), change);
        assert_eq!(causes(&found), ["attention, kernel, 0, 3360"]);
    }
}

#[test]
fn sides_may_have_different_numbers_of_steps() {
    let current = vec![Step::decode().slowed("norm", 2.0); 7];
    let found = explain(&trace(&vec![Step::decode(); 2]), &trace(&current));
    assert_eq!(causes(&found), ["norm, kernel, 0, 20"]);
}

#[test]
fn a_slowdown_too_small_to_see_in_any_op_is_seen_in_all_together() {
    let empty = Step {
        work: Vec::new(),
        ..Step::decode()
    };
    let base = (0..40).fold(empty, |step, op| step.and(&format!("k{op}"), 100.0));
    let current = base.clone().slowed("", 1.2);
    let found = explain(&trace(&[base]), &trace(&[current]));
    assert_eq!(causes(&found), ["many ops, spread, 0, 800"]);
}

#[test]
fn a_larger_batch_is_load() {
    let current = Step::decode().marked("step[DECODE bs=16]");
    let found = against_one_step(current.slowed("attention", 2.0));
    assert_eq!(causes(&found)[0], "batch size, load, none, 3360");
    assert_says(
        &found,
        "because of load: batch size went from 8 to 16; nothing shows",
    );
}

#[test]
fn a_slightly_larger_batch_does_not_excuse_a_doubled_step() {
    let current = Step::decode().marked("step[DECODE bs=10]");
    let found = against_one_step(current.slowed("gemm", 3.0));
    assert_eq!(
        causes(&found),
        ["gemm, kernel, 0, 12000", "batch size, load, none, 1500"]
    );
    assert_says(&found, "does not explain it all, and `gemm`");
}

#[test]
fn more_prefill_is_load_though_no_phase_is_slower() {
    let prefill = Step::decode()
        .marked("step[EXTEND bs=1 toks=512]")
        .slowed("gemm", 2.0);
    let mix = |prefills| {
        trace(
            &[
                vec![prefill.clone(); prefills],
                vec![Step::decode(); 10 - prefills],
            ]
            .concat(),
        )
    };
    let found = explain(&mix(1), &mix(4));
    assert_eq!(causes(&found), ["prefill share, load, none, 1800"]);
    assert_says(&found, "the code is as fast as before");
}

#[test]
fn the_others_wait_for_a_straggler_and_are_not_blamed() {
    let rank = |gpu, factor, collective| {
        let step = Step {
            gpu,
            ..Step::decode()
        }
        .slowed("gemm", factor);
        trace(&[step.and("ncclDevKernel_AllReduce_Sum", collective)])
    };
    let base = json!([0, 1, 2].map(|gpu| rank(gpu, 1.0, 200.0)));
    let current = json!([
        rank(0, 1.0, 3200.0),
        rank(1, 1.5, 200.0),
        rank(2, 1.0, 3200.0)
    ]);
    let found = explain(&base, &current);
    assert_eq!(causes(&found), ["gemm, kernel, 1, 3000"]);
    assert_eq!(found["findings"][0]["kind"], "straggler");
    assert_eq!(micros(&found["findings"][0]).round(), 3000.0);
    assert_eq!(micros(&found).round(), 3000.0);
    assert!(
        found["unexplained_seconds_per_step"]
            .as_f64()
            .unwrap()
            .abs()
            < 1e-8
    );
    assert_says(
        &found,
        "GPU 1 straggles: its work takes 3.00 ms more and the others wait",
    );
}

#[test]
fn copies_that_became_pageable_cost_only_what_they_slowed_by() {
    let mut current = Step::decode();
    current.work[0] = ("Memcpy HtoD (Pageable -> Device)".into(), 1390.0);
    let found = against_one_step(current);
    assert_eq!(
        causes(&found),
        ["Memcpy HtoD (Pageable -> Device), h2d, 0, 1000"]
    );
    assert_says(&found, "h2d copies on GPU 0 became pageable");
}
