//! The recorder's event log, read back by `inferometer report`.

mod binary;

use std::{fs, path::Path, thread, time::Duration};

use inferometer_recorder::{
    self as recorder, Clock, EventLog, EventType, Gpu, Memory, Op, Phase, RequestKind, Stage, Step,
};
use serde_json::{Value, json};

fn report(path: &Path) -> Value {
    binary::json(binary::inferometer(&["report", "--format=json"]).arg(path))["reports"][0].take()
}

/// Keeps 13 digits: the recorder divides bytes by nanoseconds, and the model by seconds.
fn rounded(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => {
            format!("{:.12e}", number.as_f64().unwrap()).into()
        }
        Value::Array(items) => items.iter().map(rounded).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key, rounded(value)))
            .collect(),
        other => other.clone(),
    }
}

fn serve_a_request() {
    let micros = Duration::from_micros;
    let op = |name| Op::new(name, EventType::Op, Gpu::None);
    let upload = Op::new("upload", EventType::H2d, Gpu::Index(1)).with_clock(Clock::Device);
    let cache = Op::new("cache", EventType::Alloc, Gpu::Index(1));

    let mut request = RequestKind::new("chat", "test").start();
    request.input_tokens(12);
    cache.allocate(4096);
    upload
        .with_memory(Memory::Pinned)
        .transfer(1 << 20, micros(40));
    for (phase, tokens) in [(Phase::Prefill, 1), (Phase::Decode, 3), (Phase::Decode, 1)] {
        let _step = Step::start(phase, 4);
        // A name with digits in it is the user's own choice, and is not folded.
        op("layer[7]").time(|| op("mat\"mul").time(|| ()));
        drop(op("wait").start_owned());
        Stage::SAMPLING.record(micros(70));
        request.tokens(tokens);
    }
    op("parse").start().fail();
    op("send").error();
    recorder::instant("evicted", "block 3");
    cache.free(1024);
    request.finish();
    RequestKind::new("chat", "test").start().fail("timeout");
}

#[test]
fn both_forms_of_the_log_give_the_report_of_the_process_that_wrote_them() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, lines) = (folder.path().join("trace"), folder.path().join("lines"));
    recorder::enable();
    for path in [&trace, &lines] {
        recorder::reset();
        let log = if *path == trace {
            EventLog::to_trace_file(path)
        } else {
            EventLog::to_file(path)
        };
        let log = log.unwrap();
        serve_a_request();
        thread::spawn(serve_a_request).join().unwrap();
        // Memory in use outlives a reset.
        Op::new("cache", EventType::Alloc, Gpu::Index(1)).free(2 * 3072);
        log.close().unwrap();

        let live = serde_json::to_string(&recorder::report()).unwrap();
        let (live, read): (Value, _) = (live.parse().unwrap(), report(path));
        for part in [
            "ops",
            "transfers",
            "steps",
            "stages",
            "gpus",
            "time_to_first_token",
            "inter_token_latency",
            "time_per_output_token",
            "request_duration",
            "time_per_token",
        ] {
            assert!(
                live[part].to_string().len() > 20,
                "{part} is missing from {live}"
            );
            assert_eq!(
                rounded(&read[part]),
                rounded(&live[part]),
                "{part} of {path:?}"
            );
        }
        for (count, expected) in [("input_tokens", 24), ("output_tokens", 10)] {
            assert_eq!(read["throughput"][count], expected);
        }
    }
}

fn log_of(lines: &[Value]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        String::from_iter(lines.iter().map(|line| format!("{line}\r\n"))),
    )
    .unwrap();
    file
}

#[test]
fn each_opening_of_a_log_is_a_recording_and_what_it_missed_is_reported() {
    let header = || json!({"inferometer_events": 1, "pid": 7});
    let op = |end: u64| json!({"event": "op", "name": "a", "end_unix_nanos": end, "duration_nanos": 500});
    let missed = json!({"event": "missed", "count": 9});
    let file = log_of(&[
        header(),
        op(1_000),
        missed,
        header(),
        op(9_000_000_000),
        json!({"event": "new"}),
    ]);

    let report = report(file.path());
    assert_eq!(report["recordings"], 2);
    assert_eq!(report["ops"][0]["count"], 2);
    assert_eq!(
        report["dropped"],
        json!({"event_log_full": 9, "unknown_event": 1})
    );
}

#[test]
fn a_log_of_a_later_version_is_refused() {
    let file = log_of(&[json!({"inferometer_events": 2})]);
    let message = binary::refusal(binary::inferometer(&["report"]).arg(file.path()));
    assert!(
        message.contains("has version 2") && message.contains("upgrade"),
        "{message}"
    );
}

#[test]
fn the_trace_of_a_killed_program_is_read_with_a_note_and_one_cut_inside_an_event_is_not() {
    let op =
        json!({"args": {"event": "op", "name": "a", "end_unix_nanos": 900, "duration_nanos": 500}});
    let unclosed = format!(
        "[{},\n{op},\n{op}",
        json!({"args": {"inferometer_events": 1}})
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    for (end, has_note) in [("", true), ("\n", true), ("\n]\n", false)] {
        fs::write(&file, format!("{unclosed}{end}")).unwrap();
        let report = report(file.path());
        assert_eq!(report["ops"][0]["count"], 2);
        assert_eq!(report["notes"].to_string().contains("not closed"), has_note);
    }

    fs::write(&file, &unclosed[..unclosed.len() - 1]).unwrap();
    let message = binary::refusal(binary::inferometer(&["report"]).arg(file.path()));
    assert!(message.contains("ends early"), "{message}");
}
