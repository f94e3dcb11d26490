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
