//! Takes any bytes the way of a user's files: through the readers, every format of `report`, and
//! `explain`. They may be refused, but must not panic. `scripts/fuzz` and a test both drive this.
//!
//! So that one input can be several files, it is cut at each [`NEXT_FILE`]. A [`NEXT_SIDE`] starts
//! the files to compare them with, and a file that starts with [`SQL`] is made into a database.

#[cfg(fuzzing)]
mod libfuzzer;
mod mutate;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use inferometer_analysis::report::{Report, Reports};
use rusqlite::Connection;

use super::{Layout, input, metrics, output, saved};
use crate::cli::running::Failure;
use crate::outputs::scrape::Format;
use inferometer_analysis::comparison::explain;

const NEXT_FILE: &[u8] = b"==== next file\n";
const NEXT_SIDE: &[u8] = b"==== next side\n";
const SQL: &[u8] = b"-- SQLite\n";

/// Few enough for a small input to overflow them.
const MAX_SERIES: usize = 12;

/// The report of the last side, as it would be saved.
fn exercise(bytes: &[u8]) -> Result<String, Failure> {
    // The input's length picks the width, so that the narrow layouts get their turn.
    let layout = Layout {
        rows: 10,
        width: Some(40 + (bytes.len() % 120) as u16),
    };
    let mut sides = Vec::new();
    let mut json = String::new();
    for side in split(bytes, NEXT_SIDE).take(2) {
        let reports = Reports::from(read(side)?);
        layout.tables(&reports.reports);
        json = output::json(&reports).expect("a report can be saved");
        saved::parse(json.as_bytes()).expect("a saved report can be read");
        sides.extend((reports.reports.iter()).map(|report| report.window("side".into())));
    }
    if let Some((base, current)) = sides.first().zip(sides.last())
        && let Ok(explanation) = explain(base, current, None)
    {
        layout.tables([&explanation]);
        output::json(&explanation).expect("an explanation can be saved");
    }
    Ok(json)
}

fn read(side: &[u8]) -> Result<Vec<Report>, Failure> {
    let folder = tempfile::tempdir().expect("TMPDIR can be written to");
    let files = split(side, NEXT_FILE).enumerate();
    let paths: Vec<PathBuf> = files
        .map(|(number, file)| write(&folder.path().join(number.to_string()), file))
        .collect::<Result<_, _>>()?;
    if saved::is_saved(&paths[0]) {
        return input::Input::Saved(&paths).reports(MAX_SERIES);
    }
    let (totals, report) = input::summarise(&paths, MAX_SERIES)?;
    metrics(totals, Format::OpenMetrics).expect("totals can be encoded");
    Ok(vec![report])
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
