//! Many steps of a server, which differ in size and in number between the sides.

use fastrand::Rng;
use serde_json::{Value, json};

use super::trace::{Step, assert_says, causes, events, explain, micros, of_events, run, trace};

/// Twelve layers, whose attention grows with the square of the prompt.
fn prefill(tokens: u32) -> Step {
    let size = f64::from(tokens);
    let layer = [
        ("gemm", size),
        ("norm", size / 50.0),
        ("silu", size / 25.0),
        ("flash", size * size / 8000.0),
    ];
    let work = layer.repeat(12).into_iter();
    Step {
        work: work.map(|(name, micros)| (name.into(), micros)).collect(),
        ..Step::decode()
    }
    .marked(&format!("execute_context_1({tokens})_generation_0(0)"))
}

fn prefills(rng: &mut Rng, count: usize) -> Vec<Step> {
    Vec::from_iter((0..count).map(|_| prefill(rng.u32(100..2000))))
}

/// Decode steps with `pause` microseconds between each and the next.
fn paused(count: u32, pause: f64) -> Value {
    let step = |at: u32| {
        let mut events = events(&[Step::decode()]);
        for event in &mut events {
            event["ts"] = json!(event["ts"].as_f64().unwrap() + f64::from(at) * (1e4 + pause));
            if let Some(id) = event["args"]["correlation"].as_u64() {
                event["args"]["correlation"] = json!(id + u64::from(at) * 1000);
            }
        }
        events
    };
    of_events((0..count).flat_map(step).collect())
}

#[test]
fn two_samples_of_the_same_prompts_have_no_cause() {
    for mut rng in (0..8).map(Rng::with_seed) {
        let [base, current] = [16, 12].map(|count| trace(&prefills(&mut rng, count)));
        let found = explain(&base, &current);
        assert_eq!(found["causes"], json!([]), "{}", found["verdict"]);
    }
}

#[test]
fn marks_that_do_not_tell_prefill_from_decode_make_no_cause_of_the_mix() {
    let side = |prompts: &[u32]| {
        let mut steps = vec![Step::decode(); 20 - prompts.len()];
        steps.extend(prompts.iter().map(|&tokens| prefill(tokens)));
        let steps = steps.into_iter().map(|step| step.marked("ProfilerStep#1"));
        trace(&Vec::from_iter(steps))
    };
    let found = explain(&side(&[300, 900, 1800]), &side(&[500, 1000, 1500, 1900]));
    assert_eq!(found["causes"], json!([]), "{}", found["verdict"]);
}

#[test]
fn a_kernel_that_tripled_shows_among_prompts_of_many_sizes() {
    let mut rng = Rng::with_seed(1);
    let base = trace(&prefills(&mut rng, 16));
    let current = prefills(&mut rng, 12).into_iter();
    let current = Vec::from_iter(current.map(|step| step.slowed("norm", 3.0)));
    assert_says(&explain(&base, &trace(&current)), "`norm` on GPU 0");
}

#[test]
fn longer_prompts_are_load() {
    let [base, current] = [500, 1000].map(|tokens| trace(&vec![prefill(tokens); 3]));
    let found = explain(&base, &current);
    assert_eq!(found["causes"][0]["op"], "prompt tokens");
    assert_says(
        &found,
        "because of load: prompt tokens went from 500 to 1000",
    );
}

#[test]
fn a_larger_batch_does_not_excuse_a_minor_kernel_that_outgrew_it() {
    let current = Step::decode().marked("step[DECODE bs=10]");
    let current = current.slowed("attention", 1.25).slowed("norm", 3.0);
    let found = explain(&trace(&[Step::decode()]), &trace(&[current]));
    assert_says(&found, "does not explain it all, and `norm`");
}

#[test]
fn a_longer_pause_between_steps_lengthens_them_however_many_there_are() {
    let (base, current) = (paused(20, 0.0), paused(10, 3000.0));
    let found = explain(&base, &current);
    // Nine pauses in ten steps, less the 110 µs before each side's first work.
    let expected = 2700.0 - 110.0 / 10.0 + 110.0 / 20.0;
    assert!((micros(&found["causes"][0]) - expected).abs() < 0.1);
    assert_says(
        &found,
        "rose 26.9% (10.0 ms to 12.7 ms) because GPU 0 is idle",
    );
    let gate = run(&base, &current, &["--fail-above", "20"]);
    assert_eq!(gate.status.code(), Some(3));
}

#[test]
fn the_same_pause_between_fewer_steps_is_no_cause() {
    let found = explain(&paused(2, 3000.0), &paused(20, 3000.0));
    assert_eq!(found["causes"], json!([]));
}

#[test]
fn a_kernel_that_only_changed_its_name_is_no_cause() {
    let mut current = Step::decode().slowed("attention", 1.5);
    for (name, _) in current.work.iter_mut().filter(|(name, _)| name == "gemm") {
        *name = "nvjet".into();
    }
    let found = explain(&trace(&[Step::decode()]), &trace(&[current]));
    assert_eq!(causes(&found), ["attention, kernel, 0, 1680"]);
    assert_eq!(found["improvements"], json!([]));
    let notes = found["notes"].to_string();
    assert!(notes.contains("`nvjet` took the place of `gemm`"));
}
