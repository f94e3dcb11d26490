//! Passes arbitrary bytes through the trace readers, every format of `report`, and `explain`. They
//! may be refused, but nothing may panic. `scripts/fuzz` and this crate's tests both run it.
//!
//! One input can stand for several files: it is split at each `NEXT_FILE`. The files after a
//! `NEXT_SIDE` are compared with those before it, and a file that starts with `SQL` is run as a
//! script to make a database.

#[cfg(not(test))]
mod libfuzzer;
mod mutate;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use inferometer::cli::fuzzing;
use inferometer_analysis::report::{Report, Reports};
use rusqlite::Connection;

use inferometer_analysis::comparison::explain;

type Failure = Box<dyn std::error::Error>;

const NEXT_FILE: &[u8] = b"==== next file\n";
const NEXT_SIDE: &[u8] = b"==== next side\n";
const SQL: &[u8] = b"-- SQLite\n";

/// The limit is low so that a small input can exceed it.
const MAX_SERIES: usize = 12;

/// Returns the JSON report of the last group of files.
fn exercise(bytes: &[u8]) -> Result<String, Failure> {
    // The input's length picks the width, so that the narrow layouts get their turn.
    let width = 40 + (bytes.len() % 120) as u16;
    let mut sides = Vec::new();
    let mut json = String::new();
    for side in split(bytes, NEXT_SIDE).take(2) {
        let reports = Reports::from(read(side)?);
        fuzzing::tables(&reports.reports, width);
        json = fuzzing::json(&reports);
        fuzzing::parse(&json);
        sides.extend((reports.reports.iter()).map(|report| report.window("side".into())));
    }
    if let Some((base, current)) = sides.first().zip(sides.last())
        && let Ok(explanation) = explain(base, current, None)
    {
        fuzzing::tables([&explanation], width);
        fuzzing::json(&explanation);
    }
    Ok(json)
}

fn read(side: &[u8]) -> Result<Vec<Report>, Failure> {
    let folder = tempfile::tempdir().expect("TMPDIR can be written to");
    let files = split(side, NEXT_FILE).enumerate();
    let paths: Vec<PathBuf> = files
        .map(|(number, file)| write(&folder.path().join(number.to_string()), file))
        .collect::<Result<_, _>>()?;
    fuzzing::read(&paths, MAX_SERIES)
}

fn write(path: &Path, file: &[u8]) -> Result<PathBuf, Failure> {
    match file.strip_prefix(SQL) {
        None => fs::write(path, file)?,
        Some(sql) => {
            let sql = str::from_utf8(sql)?;
            let batch = format!("PRAGMA synchronous = OFF; BEGIN; {sql} COMMIT;");
            Connection::open(path)?.execute_batch(&batch)?;
        }
    }
    Ok(path.into())
}

fn split<'a>(bytes: &'a [u8], mark: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(bytes, mark).chain([bytes.len()]);
    ends.map(move |end| &bytes[std::mem::replace(&mut start, end + mark.len())..end])
}
