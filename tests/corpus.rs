//! Real recordings against totals that other programs computed from them.
//!
//! `INFEROMETER_CORPUS=FOLDER cargo test --test corpus` runs it. The folder has `expected.json`,
//! which gives the totals of each file in it, TraceLens' summaries under `reference/`, and sysfs
//! trees under `amdgpu/`.

mod binary;
mod released;
#[allow(dead_code, reason = "these tests use a part")]
mod scraper;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Default, PartialEq, Deserialize)]
struct GpuTotals {
    busy_ns: u64,
    #[serde(flatten)]
    by_type: BTreeMap<String, Totals>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
struct Totals {
    count: u64,
    ns: u64,
    bytes: u64,
}

fn corpus() -> PathBuf {
    env::var_os("INFEROMETER_CORPUS")
        .expect("INFEROMETER_CORPUS names the folder of recordings")
        .into()
}

fn report(path: &Path) -> Value {
    binary::json(binary::inferometer(&["report", "--format", "json"]).arg(path))["reports"][0]
        .take()
}

fn on_device(rows: &Value) -> impl Iterator<Item = &Value> {
    rows.as_array()
        .unwrap()
        .iter()
        .filter(|row| row["clock"] == "device")
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

fn nanos(seconds: &Value) -> u64 {
    (seconds.as_f64().unwrap() * 1e9).round() as u64
}

fn totals(report: &Value) -> BTreeMap<String, GpuTotals> {
    fn of<'a>(gpus: &'a mut BTreeMap<String, GpuTotals>, row: &Value) -> &'a mut Totals {
        let gpu = gpus.entry(text(&row["gpu"])).or_default();
        gpu.by_type.entry(text(&row["event_type"])).or_default()
    }
    let mut gpus = BTreeMap::new();
    for op in on_device(&report["ops"]) {
        let totals = of(&mut gpus, op);
        totals.count += op["count"].as_u64().unwrap();
        totals.ns += nanos(&op["total_seconds"]);
    }
    for transfer in on_device(&report["transfers"]) {
        of(&mut gpus, transfer).bytes += transfer["bytes"].as_u64().unwrap();
    }
    for gpu in report["gpus"].as_array().unwrap() {
        if let Some(busy) = gpu.get("busy_seconds") {
            gpus.entry(text(&gpu["gpu"])).or_default().busy_ns = nanos(busy);
        }
    }
    gpus
}

/// The files in a folder whose names end in `ending`, each with its name before that.
fn files(folder: &Path, ending: &str) -> Vec<(String, PathBuf)> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let named = |path: PathBuf| {
        Some((
            path.file_name()?.to_str()?.strip_suffix(ending)?.to_owned(),
            path,
        ))
    };
    let files = Vec::from_iter(paths.filter_map(named));
    assert!(!files.is_empty(), "{} has no *{ending}", folder.display());
    files
}

fn rows(path: &Path) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_path(path)
        .unwrap()
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn every_count_byte_and_nanosecond_is_as_expected() {
    let expected = fs::read(corpus().join("expected.json")).unwrap();
    let expected: BTreeMap<String, BTreeMap<String, GpuTotals>> =
        serde_json::from_slice(&expected).unwrap();
    assert!(!expected.is_empty());
    for (file, expected) in expected {
        assert_eq!(totals(&report(&corpus().join(&file))), expected, "{file}");
    }
}

#[test]
fn each_kernel_has_the_count_and_time_that_tracelens_gives() {
    for (name, summary) in files(&corpus().join("reference"), ".kernel_summary.csv") {
        let mut expected = BTreeMap::<String, (u64, u64)>::new();
        for row in rows(&summary) {
            let (count, ns) = expected.entry(row["Kernel name"].clone()).or_default();
            *count += row["Kernel duration (µs)_count"].parse::<u64>().unwrap();
            *ns += (row["Kernel duration (µs)_sum"].parse::<f64>().unwrap() * 1e3).round() as u64;
        }
        let report = report(&corpus().join(format!("kineto/{name}.json.gz")));
        let mut found = BTreeMap::<String, (u64, u64)>::new();
        for op in on_device(&report["ops"]).filter(|op| op["event_type"] == "kernel") {
            let (count, ns) = found
                .entry(text(op.pointer("/full_names/0").unwrap_or(&op["op"])))
                .or_default();
            *count += op["count"].as_u64().unwrap();
            *ns += nanos(&op["total_seconds"]);
        }
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
fn each_row_of_a_rocprofv3_table_is_one_event() {
    for release in ["2024", "2025"] {
        for (_, table) in files(&corpus().join("rocprofv3").join(release), ".csv") {
            let rows = rows(&table);
            let time =
                |row: &BTreeMap<String, String>, column: &str| row[column].parse::<u64>().unwrap();
            let length = |row| time(row, "End_Timestamp") - time(row, "Start_Timestamp");
            let expected = (rows.len() as u64, rows.iter().map(length).sum());
            let found =
                report(&table)["ops"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .fold((0, 0), |(count, ns), op| {
                        (
                            count + op["count"].as_u64().unwrap(),
                            ns + nanos(&op["total_seconds"]),
                        )
                    });
            assert_eq!(found, expected, "{}", table.display());
        }
    }
}

#[test]
fn each_sysfs_tree_gives_its_known_readings() {
    let vega56: &[(&str, &[f64])] = &[
        ("hw_gpu_utilization_ratio", &[0.0]),
        ("hw_power_watts", &[8.0]),
        ("inferometer_gpu_power_limit_watts", &[260.0]),
        ("hw_temperature_celsius", &[38.0, 38.0, 39.0]),
        ("hw_voltage_volts", &[0.762]),
        ("hw_gpu_memory_usage_bytes", &[16_613_376.0]),
        ("hw_gpu_memory_limit_bytes", &[8_573_157_376.0]),
    ];
    let rx7900xtx: &[(&str, &[f64])] = &[
        ("hw_gpu_utilization_ratio", &[0.03]),
        ("hw_power_watts", &[68.0]),
        ("hw_temperature_celsius", &[53.0, 61.0, 68.0]),
        ("hw_gpu_memory_usage_bytes", &[]),
        ("hw_gpu_memory_limit_bytes", &[]),
    ];
    for (tree, expected) in [("vega56", vega56), ("rx7900xtx", rx7900xtx)] {
        let root = tempfile::tempdir().unwrap();
        let cards = corpus().join("amdgpu").join(tree).canonicalize().unwrap();
        fs::create_dir(root.path().join("class")).unwrap();
        std::os::unix::fs::symlink(cards, root.path().join("class/drm")).unwrap();
        let root = root.path().to_str().unwrap();
        let serve = binary::Serve::start(&["--sysfs-root", root, "--nvml-lib", "off"], &[]);
        let page = scraper::get(serve.address, "/metrics", &[]).text();
        for &(metric, values) in expected {
            let start = format!("{metric}{{gpu=\"0\",");
            let found = page.lines().filter_map(|line| scraper::value(line, &start));
            assert_eq!(Vec::from_iter(found), values, "{tree}: {metric}");
        }
    }
}

/// The report of a file or folder in `field/`, with its GPUs' totals and its notes.
fn field(name: &str) -> (Value, BTreeMap<String, GpuTotals>, String) {
    let report = report(&corpus().join("field").join(name));
    let (totals, notes) = (totals(&report), report["notes"].to_string());
    (report, totals, notes)
}

#[test]
fn what_users_have_reported_gives_the_right_counts_and_times() {
    for (name, gpu, event_type, count, micros) in [
        ("ts-zero.json", "0", "kernel", 2, 200),
        ("pdl.json", "0", "kernel", 2, 200),
        ("sglang-merged.json", "0", "kernel", 3, 1200),
        ("sglang-merged.json", "1", "kernel", 3, 1800),
        ("sglang-ranks", "0", "kernel", 3, 1200),
        ("sglang-ranks", "1", "kernel", 3, 1800),
        ("sglang-dir", "0", "kernel", 3, 1200),
        ("sglang-dir", "1", "kernel", 3, 1800),
        ("quote-in-frame.json", "0", "kernel", 1, 100),
        ("rocm-copy-as-kernel.json", "2", "kernel", 1, 100),
        ("rocm-copy-as-kernel.json", "2", "h2d", 1, 300),
        ("jax.json", "0", "kernel", 1, 500),
        ("jax.json", "0", "d2h", 1, 100),
    ] {
        let totals = &field(name).1[gpu].by_type[event_type];
        assert_eq!((totals.count, totals.ns), (count, micros * 1000), "{name}");
    }
    let (report, ..) = field("ts-zero.json");
    assert_eq!(nanos(&report["gpus"][0]["idle_seconds"]), 10_000);
    assert_eq!(report["dropped"]["no_time"], 1);
    assert_eq!(
        field("sglang-merged.json").0["ops"],
        field("sglang-ranks").0["ops"]
    );

    let (report, _, notes) = field("graph-no-kernels.json");
    assert!(notes.contains("Graph launches with no kernels"), "{notes}");
    assert!(!report["gpus"].to_string().contains("idle"), "{report}");
}

#[test]
fn a_call_that_overruns_its_stream_is_no_cause() {
    let (report, _, notes) = field("overrun.json");
    assert!(notes.contains("were set aside: 1."), "{notes}");
    assert_eq!(on_device(&report["ops"]).next().unwrap()["op"], "attention");
    let sides =
        ["overrun-clean.json", "overrun.json"].map(|name| corpus().join("field").join(name));
    let explanation = binary::json(binary::inferometer(&["explain", "--format=json"]).args(sides));
    assert_eq!(explanation["causes"], serde_json::json!([]));
}

#[test]
fn no_real_recording_has_an_event_set_aside() {
    for (name, path) in files(&corpus().join("kineto"), ".json.gz") {
        let notes = report(&path)["notes"].to_string();
        assert!(!notes.contains("set aside"), "{name}: {notes}");
    }
}

/// The report of an exporter that has taken one of the OTLP files in `field/`.
fn after_spans(name: &str) -> Value {
    use std::io::{Read, Write};

    let serve = binary::Serve::start(&[], &[]);
    let body = fs::read_to_string(corpus().join("field").join(name)).unwrap();
    let mut stream = std::net::TcpStream::connect(serve.http()).unwrap();
    let head = "POST /v1/traces HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Type: application/json";
    write!(
        stream,
        "{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    serde_json::from_str::<Value>(&scraper::get(serve.address, "/metrics/report", &[]).text())
        .unwrap()["reports"]
        .take()
}

#[test]
fn model_calls_count_under_any_name_and_loading_weights_is_no_part_of_a_token() {
    for (name, expected) in [
        ("operation-names", [4, 40, 20]),
        ("openinference", [1, 10, 5]),
    ] {
        let reports = after_spans(&format!("{name}.otlp.json"));
        let sum = |field: &str| {
            let counts = reports.as_array().unwrap().iter();
            counts
                .filter_map(|report| report["throughput"][field].as_u64())
                .sum::<u64>()
        };
        assert_eq!(
            ["requests", "input_tokens", "output_tokens"].map(sum),
            expected,
            "{name}"
        );
    }
    let report = &after_spans("startup.otlp.json")[0];
    assert!(report["ops"].to_string().contains("Load"), "{report}");
    assert!(
        !report["time_per_token"].to_string().contains("Load"),
        "{report}"
    );
}
