//! Trace files and saved reports.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::{fs, thread};

use serde_json::{Value, json};

use super::{error, json, output, report};
use crate::security::files::Files;

/// A kernel of `n + 1` ms for each name.
fn trace(files: &Files, names: &[impl AsRef<str>]) -> String {
    let kernel = |(n, name): (usize, &str)| {
        json!({"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": n * 100_000, "dur": (n + 1) * 1000,
               "args": {"device": 0, "grid": [4, 1, 1], "block": [256, 1, 1], "registers per thread": 128, "shared memory": 0}})
    };
    let a100 = json!({"id": 0, "name": "NVIDIA A100", "computeMajor": 8, "computeMinor": 0, "warpSize": 32,
        "maxThreadsPerMultiprocessor": 2048, "regsPerMultiprocessor": 65536, "sharedMemPerMultiprocessor": 167_936});
    let events = Vec::from_iter(names.iter().map(AsRef::as_ref).enumerate().map(kernel));
    files.write(
        "trace.json",
        &json!({"deviceProperties": [a100], "traceEvents": events}).to_string(),
    )
}

#[test]
fn a_trace_has_the_metrics_of_live_data_and_none_of_an_exporters_own() {
    let files = Files::new();
    let trace = trace(&files, &["gemm", "norm"]);
    for format in ["prometheus", "OpenMetrics"] {
        let page = output(&mut report(&[&trace, "--format", format]));
        for line in [
            r#"inferometer_op_self_seconds_total{op="norm",event_type="kernel",gpu="0",clock="device",phase="none"} 0.002"#,
            r#"inferometer_gpu_busy_seconds_total{gpu="0"} 0.003"#,
            r#"inferometer_kernel_occupancy_ratio{op="gemm",gpu="0"} 0.25"#,
        ] {
            assert!(page.lines().any(|found| found == line), "{line}\n{page}");
        }
        assert!(
            !page.contains("exporter") && !page.contains("process_"),
            "{page}"
        );
        assert_eq!(page.ends_with("# EOF\n"), format == "OpenMetrics");
    }
}

#[test]
fn the_first_screen_of_a_narrow_terminal_names_the_longest_kernel_and_rows_shows_the_rest() {
    let files = Files::new();
    let names = Vec::from_iter(('a'..='z').map(|letter| format!("{letter}_{}", "gemm".repeat(12))));
    let trace = trace(&files, &names);
    let table = output(report(&[&trace]).env("COLUMNS", "80"));

    assert!(
        table.lines().all(|line| line.chars().count() <= 80),
        "{table}"
    );
    let screen = Vec::from_iter(table.lines().take(24)).join("\n");
    for part in [
        "NVIDIA A100",
        "351 ms",
        "\nz_gemm",
        "26.0 ms",
        "and 16 more",
    ] {
        assert!(screen.contains(part), "{part}\n{screen}");
    }
    assert!(table.contains("--rows all") && !table.contains("a_gemm"));
    let whole = output(&mut report(&[&trace, "--rows", "all"]));
    assert!(
        whole.contains("a_gemm") && !whole.contains(" more"),
        "{whole}"
    );
}

#[test]
fn no_format_and_no_error_passes_on_a_control_character() {
    const NAME: &str = "a\x1b]0;x\x07\r\u{9b}2J\x7f\u{202e}\"\\b";
    let is_clean =
        |text: &str| !text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}');
    let files = Files::new();
    let trace = trace(&files, &[NAME]);
    for format in ["table", "json", "prometheus", "openmetrics"] {
        let text = output(&mut report(&[&trace, "--format", format]));
        assert!(is_clean(&text), "{text:?}");
    }
    let op = &json(&mut report(&[&trace]))["reports"][0]["ops"][0];
    assert!(op["op"] == NAME || op["full_names"][0] == NAME, "{op}");

    let damaged = files.write(
        NAME,
        r#"{"inferometer_report": 1, "ops": [{"phase": "\u001b[2J"}]}"#,
    );
    for path in [NAME, &damaged] {
        assert!(is_clean(&error(&mut report(&[path]))));
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let files = Files::new();
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut command = report(&[&trace(&files, &["gemm"])]);
    let output = command
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

/// `inferometer report ARGUMENTS`, with `text` on its standard input through a pipe.
fn piped(text: String, arguments: &[&str]) -> Command {
    let (reader, mut writer) = io::pipe().unwrap();
    thread::spawn(move || writer.write_all(text.as_bytes()));
    let mut command = report(arguments);
    command.stdin(reader);
    command
}

#[test]
fn a_trace_or_its_saved_report_may_come_through_a_pipe() {
    let files = Files::new();
    // More than a pipe holds, and than is looked at to tell the two apart.
    let trace = trace(&files, &Vec::from_iter((0..600).map(|n| format!("k{n}x"))));
    let expected = output(&mut report(&[&trace]));
    let saved = output(&mut report(&[&trace, "--format", "json"]));
    for text in [fs::read_to_string(&trace).unwrap(), saved.clone()] {
        assert!(text.len() > 100_000);
        assert_eq!(output(&mut piped(text.clone(), &["/dev/stdin"])), expected);
        let cut_short = error(&mut piped(text[..90_000].into(), &["/dev/stdin"]));
        assert!(cut_short.contains(" /dev/stdin: "), "{cut_short}");
    }

    let file = files.write("saved", &saved);
    let twice = output(&mut report(&[&file, &file]));
    for both in [["/dev/stdin", &file], [&file, "/dev/stdin"]] {
        assert_eq!(output(&mut piped(saved.clone(), &both)), twice);
        let mixed = error(&mut piped(fs::read_to_string(&trace).unwrap(), &both));
        assert!(mixed.contains("give one kind or the other"), "{mixed}");
    }
}

#[test]
fn a_saved_report_prints_as_its_trace_did_even_with_its_keys_sorted() {
    let files = Files::new();
    let trace = trace(&files, &["void gemm<float>(float*)", "norm"]);
    let text = output(&mut report(&[&trace, "--format", "json"]));
    let sorted: Value = serde_json::from_str(&text).unwrap();
    for saved in [
        text.clone(),
        format!("\u{feff}{sorted}"),
        sorted["reports"][0].to_string(),
    ] {
        let saved = files.write("saved", &saved);
        assert_eq!(
            output(&mut report(&[&saved])),
            output(&mut report(&[&trace]))
        );
    }
    assert_eq!(
        output(&mut report(&[
            &files.write("saved", &text),
            "--format",
            "json"
        ])),
        text
    );
}

#[test]
fn the_recorders_own_report_of_version_1_prints() {
    let saved = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/crates/analysis/tests/data/report-v1.json"
    );
    assert!(output(&mut report(&[saved])).contains("\nmatmul"));
}

#[test]
fn what_cannot_be_done_with_a_saved_report_is_said() {
    let files = Files::new();
    let trace = trace(&files, &["gemm"]);
    let text = output(&mut report(&[&trace, "--format", "json"]));
    let saved = files.write("saved.json", &text);
    let cut = files.write("cut.json", &text[..text.len() / 2]);
    let newer = files.write("newer.json", r#"{"inferometer_reports": 2, "reports": 7}"#);
    for (arguments, message) in [
        (
            &[&*saved, "--format", "prometheus"][..],
            "saved.json: a saved report has no histograms",
        ),
        (
            &[&trace, &saved],
            "saved.json: a saved report cannot be added to traces",
        ),
        (&[&cut], "cut.json: the report is damaged"),
        (&[&newer], "newer.json: the report is in version 2"),
        (&[&trace, "127.0.0.1:0"], "one URL, or only files"),
    ] {
        let error = error(&mut report(arguments));
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_trace_without_results_has_no_count_of_errors() {
    let files = Files::new();
    let trace = trace(&files, &["gemm"]);
    for format in ["prometheus", "json"] {
        let text = output(&mut report(&[&trace, "--format", format]));
        assert!(text.contains("gemm") && !text.contains("errors"), "{text}");
    }
}
