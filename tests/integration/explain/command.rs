//! The command's inputs, flags, exit status and table.

use std::process::{Output, Stdio};

use serde_json::{Value, json};

use super::trace::{Step, assert_says, causes, explain, json_of, run, trace, write};
use crate::binary::inferometer;

fn saved(trace: &Value) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    write(trace, &path);
    let mut report = inferometer(&["report", "--format", "json"]);
    json_of(report.arg(path).output().unwrap())
}

fn error(output: Output) -> String {
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

/// The report of a service that sends only spans: 100 requests that queue, then decode for 1 s.
fn of_spans(service: &str, queue: f64) -> Value {
    let summary = |stage: &str, mean: f64| {
        json!({"stage": stage, "share": 0.5, "count": 100, "total_seconds": mean * 100.0,
            "mean_seconds": mean, "stddev_seconds": mean / 10.0, "min_seconds": mean * 0.7,
            "p50_seconds": mean, "p95_seconds": mean * 1.2, "p99_seconds": mean * 1.25,
            "max_seconds": mean * 1.3})
    };
    json!({"inferometer_report": 1, "identity": {"service.name": service},
        "request_duration": summary("", queue + 1.0),
        "stages": [summary("queue", queue), summary("decode", 1.0)]})
}

#[test]
fn saved_reports_are_explained_as_their_traces_are() {
    let base = trace(&vec![Step::decode(); 3]);
    let current = trace(&vec![Step::decode().slowed("attention", 2.0); 2]);
    let of_traces = explain(&base, &current);
    assert_eq!(causes(&of_traces), ["attention, kernel, 0, 3360"]);
    for base in [saved(&base), base] {
        let of_saved = explain(&base, &saved(&current));
        assert_eq!(of_saved["verdict"], of_traces["verdict"]);
        assert_eq!(causes(&of_saved), causes(&of_traces));
    }
}

#[test]
fn a_saved_report_may_come_through_a_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let current = trace(&[Step::decode().slowed("attention", 2.0)]);
    write(&current, &folder.path().join("current"));
    let mut command = inferometer(&["explain", "/dev/stdin", "current", "--format=json"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = command.current_dir(&folder).spawn().unwrap();
    let base = saved(&trace(&[Step::decode()]));
    serde_json::to_writer(process.stdin.take().unwrap(), &base).unwrap();
    let found = json_of(process.wait_with_output().unwrap());
    assert_eq!(causes(&found), ["attention, kernel, 0, 3360"]);
    assert_eq!(found["base"]["label"], "/dev/stdin");
}

#[test]
fn with_only_requests_it_names_the_stage_and_what_to_turn_on() {
    let found = explain(&of_spans("chat", 0.1), &of_spans("chat", 0.6));
    assert_eq!(causes(&found), ["queue, stage, none, 500000"]);
    assert_says(&found, "the stage `queue` takes 500 ms more a request");
    assert!(found["notes"].to_string().contains("inferometer run"));
}

#[test]
fn one_of_several_services_must_be_chosen() {
    let side = |queue| json!({"inferometer_reports": 1, "reports": [of_spans("chat", 0.1), of_spans("code", queue)]});
    let (base, current) = (side(0.1), side(0.6));
    let refusal = error(run(&base, &current, &[]));
    assert!(refusal.contains("chat, code; give --service"), "{refusal}");
    assert!(error(run(&base, &current, &["--service", "x"])).contains("it has chat, code"));
    for (service, count) in [("chat", 0), (" Code", 1)] {
        let found = json_of(run(
            &base,
            &current,
            &["--format=json", "--service", service],
        ));
        assert_eq!(causes(&found).len(), count);
    }
}

#[test]
fn the_phase_with_most_time_is_compared_unless_another_is_asked_for() {
    let side = |factor| {
        let prefill = Step::decode()
            .marked("step[EXTEND bs=1 toks=9]")
            .slowed("norm", factor);
        trace(&[prefill, Step::decode(), Step::decode()])
    };
    assert_eq!(
        explain(&side(1.0), &side(3.0))["current"]["phase"],
        "decode"
    );
    let found = json_of(run(
        &side(1.0),
        &side(3.0),
        &["--format=json", "--phase=Prefill"],
    ));
    assert_eq!(causes(&found), ["norm, kernel, 0, 40"]);
    let refusal = error(run(&side(1.0), &side(3.0), &["--phase=mixed"]));
    assert!(
        refusal.contains("base has prefill steps and decode steps"),
        "{refusal}"
    );
}

#[test]
fn sides_with_nothing_in_common_or_nothing_at_all_are_refused() {
    let decode = trace(&[Step::decode()]);
    let prefill = trace(&[Step::decode().marked("step[EXTEND bs=1 toks=9]")]);
    assert!(error(run(&decode, &prefill, &[])).contains("no phase is on both sides"));
    let empty = json!({"inferometer_report": 1});
    assert!(error(run(&decode, &empty, &[])).contains("current: it has no steps, ops or requests"));
}

#[test]
fn the_gate_fails_with_a_status_of_its_own_and_never_for_noise() {
    let status = |step: Step, limit| {
        let flags = ["--fail-above", limit];
        run(&trace(&[Step::decode()]), &trace(&[step]), &flags)
            .status
            .code()
    };
    let by_30_percent = Step::decode().slowed("gemm", 1.5);
    for (limit, code) in [("29", 3), ("29 %", 3), ("31%", 0), ("lots", 2), ("NaN", 2)] {
        assert_eq!(status(by_30_percent.clone(), limit), Some(code), "{limit}");
    }
    assert_eq!(status(Step::decode().slowed("", 1.02), "0"), Some(0));
}

#[test]
fn the_table_opens_with_the_verdict_fits_the_width_and_keeps_names_as_text() {
    let name = format!("wipe\u{1b}[2J{}", "_long".repeat(30));
    let current = trace(&[Step::decode().and(&name, 5000.0)]);
    let output = run(&trace(&[Step::decode()]), &current, &["--width", "80"]);
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.starts_with("Time per decode step rose 50.1% (10.0 ms to 15.0 ms) because"),
        "{text}"
    );
    assert!(
        text.lines().all(|line| line.chars().count() <= 80),
        "{text}"
    );
    assert!(!text.contains('\u{1b}') && text.contains("wipe"), "{text}");
}

#[test]
fn in_a_live_report_the_device_is_blamed_and_not_the_host_span_around_it() {
    let side = |kernel: f64| {
        let row = |op: &str, clock: &str, mean: f64| {
            let gpu = if clock == "device" { "0" } else { "none" };
            json!({"op": op, "event_type": "op", "gpu": gpu, "clock": clock, "phase": "decode",
                "count": 500, "total_seconds": mean * 500.0, "self_seconds": mean * 500.0,
                "mean_seconds": mean, "stddev_seconds": mean / 20.0, "min_seconds": mean * 0.9,
                "p50_seconds": mean, "p95_seconds": mean * 1.1, "p99_seconds": mean * 1.1,
                "max_seconds": mean * 1.2})
        };
        json!({"inferometer_report": 1, "steps": [row("", "host", kernel + 0.002)],
            "ops": [row("forward", "host", kernel + 0.001), row("mlp", "device", kernel)]})
    };
    let found = explain(&side(0.008), &side(0.011));
    assert_eq!(causes(&found), ["mlp, op, 0, 3000"]);
}
