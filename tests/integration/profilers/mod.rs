//! The files of NVIDIA's and AMD's profilers, given to `inferometer report`.

mod nsight;
mod rocprof_csv;
mod rocprof_json;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::binary;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn report(path: &Path) -> Command {
    let mut command = binary::inferometer(&["report", "--format", "json"]);
    command.arg(path);
    command
}

fn refusal(path: impl AsRef<Path>) -> String {
    let output = report(path.as_ref()).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

#[derive(Debug, PartialEq)]
struct Report(Value);

impl Report {
    fn of(path: impl AsRef<Path>) -> Self {
        Self(binary::json(&mut report(path.as_ref()))["reports"][0].take())
    }

    /// Some fields of each row of a table, as sorted lines. An absent field is a dash.
    fn rows(&self, table: &str, fields: &str) -> Vec<String> {
        let cell = |row: &Value, field: &str| match row.pointer(&format!("/{field}")) {
            None => "-".into(),
            Some(Value::String(text)) => text.clone(),
            Some(seconds) if field.ends_with("seconds") => {
                (seconds.as_f64().unwrap() * 1e9).round().to_string()
            }
            Some(other) => other.to_string(),
        };
        let line = |row| Vec::from_iter(fields.split(' ').map(|field| cell(row, field))).join(" ");
        let mut lines = Vec::from_iter(self.0[table].as_array().into_iter().flatten().map(line));
        lines.sort();
        lines
    }

    fn notes(&self, words: &str) -> bool {
        self.0["notes"].to_string().contains(words)
    }
}
