//! Generates the tables of docs/reference.md from the source, and fails if they differ from it.

use std::collections::BTreeSet;
use std::{env, fs, path::Path};

use clap::{Arg, CommandFactory};
use inferometer_model::Layout;
use inferometer_model::catalogue::{self, prometheus_label};
use regex::Regex;
use walkdir::WalkDir;

use super::{Command, variables::VARIABLES};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const CREDENTIALS: &str = "For a URL";

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| {
        format!(
            "| {} |\n",
            cells.map(|of| of.replace('|', r"\|")).join(" | ")
        )
    };
    let head = [headings, ["---"; N]].map(|cells| cells.map(String::from));
    head.into_iter().chain(rows).map(line).collect()
}

fn code(text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        format!("`{text}`")
    }
}

fn flags<'a>(flags: impl Iterator<Item = &'a Arg>) -> String {
    let row = |flag: &Arg| {
        let long = flag
            .get_long()
            .map(|long| format!("--{long} "))
            .unwrap_or_default();
        let choices = flag.get_possible_values();
        let value = match choices.is_empty() {
            true => flag.get_value_names().unwrap()[0].to_string(),
            false => Vec::from_iter(choices.iter().map(|of| of.get_name())).join("|"),
        };
        let default = flag
            .get_default_values()
            .iter()
            .map(|of| format!(" [default: {}]", of.display()));
        [
            code(&(long + &value)),
            flag.get_help().unwrap().to_string() + &default.collect::<String>(),
        ]
    };
    table(["flag", "sets"], flags.map(row))
}

fn commands() -> String {
    let (all, mut text, mut seen) = (Command::command(), String::new(), BTreeSet::new());
    let is_credential = |flag: &&Arg| flag.get_help_heading() == Some(CREDENTIALS);
    for command in all.get_subcommands() {
        let about = command.get_about().unwrap();
        text += &format!("### `inferometer {}`\n\n{about}.", command.get_name());
        let (own, shared): (Vec<_>, Vec<_>) = (command.get_arguments())
            .filter(|flag| !is_credential(flag))
            .partition(|flag| seen.insert((flag.get_long(), flag.get_help().unwrap().to_string())));
        let shared = shared
            .iter()
            .filter_map(|flag| Some(code(&format!("--{}", flag.get_long()?))));
        if let Some(shared) = shared.reduce(|all, next| all + ", " + &next) {
            text += &format!(" As above, it takes {shared}.");
        }
        text += &format!("\n\n{}\n", flags(own.into_iter()));
    }
    let credentials = all
        .find_subcommand("report")
        .unwrap()
        .get_arguments()
        .filter(is_credential);
    text + "### Credentials\n\nEvery command that asks a URL takes these.\n\n" + &flags(credentials)
}

fn variables() -> String {
    let row =
        |[name, default, meaning]: &[&str; 3]| [code(name), code(default), meaning.to_string()];
    table(["variable", "default", "sets"], VARIABLES.iter().map(row))
}

fn metrics() -> String {
    const OF_A_GPU: [&str; 4] = ["gpu", "gpu_uuid", "hw.id", "hw.type"];
    let rows = catalogue::ALL.iter().map(|metric| {
        let labels = metric
            .labels
            .strip_prefix(&OF_A_GPU)
            .unwrap_or(metric.labels);
        let labels = Vec::from_iter(labels.iter().map(|label| code(&prometheus_label(label))));
        let kind = if metric.kind == catalogue::Kind::Histogram {
            " (histogram)"
        } else {
            ""
        };
        let names = format!("`{}`{kind}<br>`{}`", metric.prometheus_name(), metric.name);
        [names, labels.join(", "), metric.help.into()]
    });
    table(["in Prometheus, and in OTLP", "labels", "meaning"], rows)
}

fn buckets() -> String {
    let rows = [
        ("ops", Layout::Op),
        ("steps", Layout::Step),
        ("stages", Layout::Stage),
        ("token latency", Layout::Token),
        ("time to first token", Layout::FirstToken),
        ("requests", Layout::Request),
        ("lengths, in tokens", Layout::Length),
    ]
    .map(|(name, layout)| {
        let grid = layout.grid();
        let bounds = Vec::from_iter(grid.bounds().iter().map(f64::to_string));
        [name.into(), grid.scale().to_string(), bounds.join(" ")]
    });
    table(
        ["histogram", "schema", "classic bounds in seconds"],
        rows.into_iter(),
    )
}

/// A row for each key of the first two levels that has a comment above it, or a value beside it.
fn chart() -> String {
    let values = fs::read_to_string(Path::new(ROOT).join("helm/inferometer/values.yaml")).unwrap();
    let (mut rows, mut comment, mut parent) = (Vec::new(), Vec::new(), "");
    for line in values.lines() {
        let text = line.trim_start();
        if let Some(words) = text.strip_prefix('#') {
            comment.extend(words.split_whitespace());
            continue;
        }
        let about = std::mem::take(&mut comment).join(" ");
        let Some((key, value)) = text.split_once(':').filter(|_| !text.starts_with('-')) else {
            continue;
        };
        let path = match line.len() - text.len() {
            0 => {
                parent = key;
                key.to_owned()
            }
            2 => format!("{parent}.{key}"),
            _ => continue,
        };
        if !about.is_empty() || !value.is_empty() {
            rows.push([code(format!("{path}:{value}").trim_end_matches(':')), about]);
        }
    }
    let (described, plain): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| !row[1].is_empty());
    let plain = Vec::from_iter(plain.into_iter().map(|[value, _]| value)).join(", ");
    table(["value", "sets"], described.into_iter()) + &format!("\nThe others are {plain}.\n")
}

#[test]
fn the_reference_has_every_flag_variable_metric_and_chart_value() {
    let path = Path::new(ROOT).join("docs/reference.md");
    let page = fs::read_to_string(&path).unwrap();
    let tables = [
        ("commands", commands()),
        ("variables", variables()),
        ("metrics", metrics()),
        ("buckets", buckets()),
        ("chart", chart()),
    ];
    let expected = tables.iter().fold(page.clone(), |page, (name, table)| {
        let (start, end) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
        let (before, rest) = page.split_once(&start).expect(&start);
        let (_, after) = rest.split_once(&end).expect(&end);
        [before, &start, "\n", table, "\n", &end, after].concat()
    });
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, expected).unwrap();
    }
    let way_out = "run `UPDATE_DOCS=1 cargo test --workspace --lib cli::reference`";
    assert!(
        page == expected,
        "docs/reference.md is out of date; {way_out}"
    );
}

#[test]
fn the_table_of_variables_has_each_of_ours_that_the_source_reads() {
    // `run` and its helpers pass these to each other.
    let internal = [
        "GUESSED_SERVICE_NAME",
        "LABELS_FILE",
        "SILENCE_FILE",
        "STARTED_BY_RUN",
        "WARNED",
    ];
    let quoted = Regex::new(r#""INFEROMETER_([A-Z_]+)""#).unwrap();
    let folders = [
        "src",
        "crates/capture/src",
        "crates/recorder/src",
        "crates/python/python",
    ];
    let mut read = BTreeSet::new();
    for entry in folders
        .iter()
        .flat_map(|of| WalkDir::new(Path::new(ROOT).join(of)))
    {
        let path = entry.unwrap().into_path();
        let text = fs::read_to_string(&path)
            .ok()
            .filter(|_| !path.ends_with("tests.rs") && !path.ends_with("variables.rs"));
        let text = text.unwrap_or_default();
        read.extend(quoted.captures_iter(&text).map(|name| name[1].to_owned()));
    }
    let listed = VARIABLES
        .iter()
        .filter_map(|[name, ..]| name.strip_prefix("INFEROMETER_"));
    assert_eq!(read, listed.chain(internal).map(String::from).collect());
}
