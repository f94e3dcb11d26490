//! Every release opens what earlier ones stored. Each folder under the corpus's `released/` has one
//! release's reports, event logs, an explanation with its inputs, a config file and metric names.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::{fs, net::TcpStream};

use inferometer_model::catalogue;
use serde_json::{Value, json};

use crate::{binary, corpus, files, nanos, report, scraper, text};

fn releases() -> Vec<PathBuf> {
    let entries = files(&corpus().join("released"), "").into_iter();
    let folders = Vec::from_iter(entries.map(|(_, path)| path).filter(|path| path.is_dir()));
    assert!(!folders.is_empty(), "released/ has no folders");
    folders
}

/// The files of all releases whose names begin with `start`. Each release must have one.
fn stored(start: &str) -> Vec<PathBuf> {
    let of_release = |folder: PathBuf| {
        let mut found = files(&folder, "");
        found.retain(|(name, _)| name.starts_with(start));
        assert!(!found.is_empty(), "{} has no {start}*", folder.display());
        found.into_iter().map(|(_, path)| path)
    };
    releases().into_iter().flat_map(of_release).collect()
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Asserts that `found` has every field of `stored` with the same value. It may have more fields.
fn assert_contains(found: &Value, stored: &Value, place: &str) {
    match stored {
        Value::Object(fields) => {
            assert!(found.is_object(), "{place} is {found}");
            for (key, value) in fields {
                assert_contains(&found[key], value, &format!("{place}.{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(found.as_array().map(Vec::len), Some(items.len()), "{place}");
            for (at, item) in items.iter().enumerate() {
                assert_contains(&found[at], item, &format!("{place}[{at}]"));
            }
        }
        // A sum of floats in another order differs in its last digits.
        Value::Number(number) if number.is_f64() => {
            let number = number.as_f64().unwrap();
            let is_same = |found: f64| (found - number).abs() <= 1e-15 + 1e-12 * number.abs();
            assert!(
                found.as_f64().is_some_and(is_same),
                "{place} is {found}, and was {number}"
            );
        }
        _ => assert_eq!(found, stored, "{place}"),
    }
}

#[test]
fn a_released_report_opens_with_no_field_lost_and_prints() {
    for path in [stored("report-"), stored("explain-")].concat() {
        let mut saved = read_json(&path);
        if saved.get("inferometer_report").is_some() {
            saved = json!({"reports": [saved]});
        }
        let found = binary::json(binary::inferometer(&["report", "--format=json"]).arg(&path));
        assert_contains(&found, &saved, &path.display().to_string());

        let mut command = binary::inferometer(&["report", "--rows=all", "--width=1000"]);
        let tables = String::from_utf8(command.arg(&path).output().unwrap().stdout).unwrap();
        let longest = text(&saved["reports"][0]["ops"][0]["op"]);
        // Tables leave out the hash at the end of a kernel's name.
        let name = longest.split('~').next().unwrap();
        assert!(tables.contains(name), "{name} is not in {tables}");
    }
}

/// The events of a log in either of its forms: JSON lines, or a trace with each event in `args`.
fn events(path: &Path) -> Vec<Value> {
    let log = fs::read_to_string(path).unwrap();
    let all: Vec<Value> = match serde_json::from_str::<Vec<Value>>(&log) {
        Ok(trace) => trace.iter().map(|item| item["args"].clone()).collect(),
        Err(_) => log.lines().map(|line| line.parse().unwrap()).collect(),
    };
    all.into_iter().filter(|e| e["event"].is_string()).collect()
}

/// Sums by name, for comparing a log's events with a report's rows.
#[derive(Debug, Default, PartialEq)]
struct Sums(BTreeMap<String, u64>);

impl Sums {
    fn add(&mut self, what: &str, of: &str, amount: Option<u64>) {
        if let Some(amount @ 1..) = amount {
            *self.0.entry(format!("{what} of {of}")).or_default() += amount;
        }
    }

    fn add_row(&mut self, of: &str, row: &Value) {
        self.add("count", of, row["count"].as_u64());
        self.add("time", of, row.get("total_seconds").map(nanos));
        self.add("self time", of, row.get("self_seconds").map(nanos));
    }
}

fn op(name: &Value, labels: &Value) -> String {
    let labels = ["event_type", "gpu", "clock", "phase"].map(|label| &labels[label]);
    format!("op {name} {}", json!(labels))
}

fn sums_of_events(events: &[Value]) -> Sums {
    let (mut sums, mut freed) = (Sums::default(), 0);
    for event in events {
        let number = |field: &str| event[field].as_u64();
        let kind = text(&event["event"]);
        match &*kind {
            "op" => sums.add("bytes", "transfers", number("bytes")),
            "allocate" => sums.add("bytes", "memory", number("bytes")),
            "free" => freed += number("bytes").unwrap(),
            "prompt" => sums.add("tokens", "input", number("tokens")),
            "first_token" | "tokens" => sums.add("tokens", "output", number("tokens")),
            "step" => sums.add("sequences", "steps", number("batch_size")),
            _ => {}
        }
        let of = match &*kind {
            "allocate" | "free" | "prompt" => continue,
            "op" => op(&event["name"], event),
            "step" => format!("step {}", event["phase"]),
            "stage" => format!("stage {}", event["name"]),
            _ => kind,
        };
        sums.add("count", &of, Some(1));
        sums.add("time", &of, number("duration_nanos"));
        sums.add("self time", &of, number("self_nanos"));
    }
    *sums.0.get_mut("bytes of memory").unwrap() -= freed;
    sums
}

fn sums_of_report(report: &Value) -> Sums {
    let mut sums = Sums::default();
    let rows = |table: &str| report[table].as_array().unwrap();
    for row in rows("ops") {
        sums.add_row(&op(&row["op"], row), row);
    }
    for row in rows("steps") {
        sums.add_row(&format!("step {}", row["phase"]), row);
        let sequences = row["mean_batch"].as_f64().unwrap() * row["count"].as_f64().unwrap();
        sums.add("sequences", "steps", Some(sequences.round() as u64));
    }
    for row in rows("stages") {
        sums.add_row(&format!("stage {}", row["stage"]), row);
    }
    for row in rows("transfers") {
        sums.add("bytes", "transfers", row["bytes"].as_u64());
    }
    for row in rows("gpus") {
        sums.add("bytes", "memory", row["memory_in_use_bytes"].as_u64());
    }
    sums.add_row("first_token", &report["time_to_first_token"]);
    sums.add_row("tokens", &report["inter_token_latency"]);
    sums.add_row("per_output_token", &report["time_per_output_token"]);
    sums.add_row("request", &report["request_duration"]);
    for kind in ["input", "output"] {
        let tokens = &report["throughput"][format!("{kind}_tokens")];
        sums.add("tokens", kind, tokens.as_u64());
    }
    sums
}

#[test]
fn every_event_of_a_released_log_is_in_its_report() {
    for path in stored("events") {
        let report = report(&path);
        assert_eq!(report["dropped"], json!({}), "{}", path.display());
        let logged = sums_of_events(&events(&path));
        assert_eq!(sums_of_report(&report), logged, "{}", path.display());
    }
}

#[test]
fn a_released_pair_of_reports_is_explained_as_it_was() {
    for folder in releases() {
        let inputs = ["explain-base.json", "explain-current.json"];
        let mut command = binary::inferometer(&["explain", "--format=json"]);
        let found = binary::json(command.args(inputs).current_dir(&folder));
        let path = folder.join("explanation.json");
        assert_contains(&found, &read_json(&path), &path.display().to_string());
    }
}

fn send_spans(serve: &binary::Serve, names: &[&str]) {
    let spans = names.iter().enumerate().map(|(at, name)| {
        json!({
            "name": name,
            "traceId": format!("{:032x}", at + 1),
            "spanId": format!("{:016x}", at + 1),
            "startTimeUnixNano": "1700000000000000000",
            "endTimeUnixNano": "1700000000001000000",
        })
    });
    let node = json!({"key": "k8s.node.name", "value": {"stringValue": "n1"}});
    let body = json!({"resourceSpans": [{
        "resource": {"attributes": [node]},
        "scopeSpans": [{"spans": Vec::from_iter(spans)}],
    }]});
    let (body, mut answer) = (body.to_string(), String::new());
    let headers = format!(
        "content-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    let mut stream = TcpStream::connect(serve.http()).unwrap();
    write!(
        stream,
        "POST /v1/traces HTTP/1.0\r\n{headers}\r\n\r\n{body}"
    )
    .unwrap();
    stream.read_to_string(&mut answer).unwrap();
    assert_eq!(answer.split(' ').nth(1), Some("200"), "{answer}");
}

#[test]
fn a_released_config_file_still_drops_keeps_and_renames() {
    for path in stored("config.yaml") {
        let serve = binary::Serve::start(&["--config", path.to_str().unwrap()], &[]);
        send_spans(
            &serve,
            &["GET /health", "batch_8", "batch_9", "layers.3.mlp"],
        );
        let reports = scraper::get(serve.address, "/metrics/report", &[]).text();
        let report = &reports.parse::<Value>().unwrap()["reports"][0];
        let ops = report["ops"].as_array().unwrap().iter();
        assert_eq!(
            BTreeSet::from_iter(ops.map(|row| row["op"].as_str().unwrap())),
            BTreeSet::from(["batch_*", "batch_8", "layer_mlp"])
        );
        assert_eq!(report["identity"]["k8s.node.name"], "n1");
    }
}

#[test]
fn every_released_metric_is_still_in_the_catalogue() {
    let known = BTreeSet::from_iter(catalogue::ALL.iter().map(|metric| metric.prometheus_name()));
    for path in stored("metric-names.txt") {
        let names = fs::read_to_string(&path).unwrap();
        assert!(!names.is_empty(), "{}", path.display());
        let lost = Vec::from_iter(names.lines().filter(|&name| !known.contains(name)));
        assert!(lost.is_empty(), "{}: {lost:?}", path.display());
    }
}
