//! Reads profilers' files. A reader for each format fills a [`Recording`], and a [`Timeline`]
//! turns that into the model's events.

#![allow(missing_docs)]

#[cfg(test)]
mod builders;
mod error;
mod event_log;
mod input;
mod json;
mod kineto;
mod nsight;
pub mod recording;
mod rocprof;
pub mod summary;
pub mod timeline;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use inferometer_model::printable;
use walkdir::WalkDir;

use error::Cause;
pub use error::TraceError;
use input::{Format, Input};
use recording::Recording;
pub use timeline::Timeline;

/// Reads files and folders, and hands over each recording as soon as it is complete.
pub fn read(paths: &[PathBuf], mut visit: impl FnMut(Timeline)) -> Result<(), TraceError> {
    let listed = paths
        .iter()
        .map(|path| list(path))
        .collect::<Result<Vec<_>, _>>()?;
    let progress = progress_bar(listed.iter().flatten().map(|file| file.bytes).sum());
    let mut visit = |recording| visit(Timeline::new(recording));

    // Whether each file that has been seen is a trace.
    let mut seen = HashMap::new();
    let mut rocprof = rocprof::Runs::default();
    for (path, files) in paths.iter().zip(&listed) {
        let mut skipped = Vec::new();
        for file in files {
            let done = progress.position() + file.bytes;
            let is_named = file.path == *path;
            if seen
                .get(&file.identity)
                .is_none_or(|&is_trace: &bool| is_named && !is_trace)
            {
                let result = read_file(&file.path, &progress, &mut rocprof, &mut visit);
                seen.insert(&file.identity, result.is_ok());
                match result {
                    Err(cause) if !is_named && cause.is_unrelated() => {
                        skipped.push(cause.at(&file.path))
                    }
                    result => result.map_err(|cause| cause.at(&file.path))?,
                }
            }
            progress.set_position(done);
        }
        progress.suspend(|| note_skipped(path, &skipped));
        if !files.iter().any(|file| seen[&file.identity]) {
            return Err(Cause::NoTraces.at(path));
        }
    }
    rocprof.finish(&progress, &mut visit)
}

/// Picks the reader by what the file holds, whatever it is called.
fn read_file(
    path: &Path,
    progress: &ProgressBar,
    rocprof: &mut rocprof::Runs,
    visit: &mut impl FnMut(Recording),
) -> Result<(), Cause> {
    let input = Input::open(path, progress)?;
    match input.format()? {
        Format::Json if event_log::recognises(input.head()) => event_log::read(input, visit)?,
        Format::Json if rocprof::recognises(input.head()) => {
            rocprof.read_json(path, input, visit)?
        }
        Format::Json => visit(kineto::read(input)?),
        Format::Sqlite => visit(nsight::read(path, input, progress)?),
        Format::Other => rocprof.add_csv(path, input)?,
    }
    Ok(())
}

struct Listed {
    path: PathBuf,
    /// The same by whichever way the file is named.
    identity: PathBuf,
    bytes: u64,
}

/// The file at `path`, or those in and below the folder, other than hidden ones.
fn list(path: &Path) -> Result<Vec<Listed>, TraceError> {
    let is_hidden = |entry: &walkdir::DirEntry| {
        entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(path)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !is_hidden(entry))
    {
        let entry = entry.map_err(|error| {
            let at = error.path().unwrap_or(path).to_owned();
            Cause::Io(
                error
                    .into_io_error()
                    .unwrap_or(std::io::ErrorKind::Other.into()),
            )
            .at(&at)
        })?;
        // A pipe is read only if it is named: one that lies in a folder may never end.
        let is_wanted =
            |file: &std::fs::Metadata| file.is_file() || entry.depth() == 0 && !file.is_dir();
        if let Some(file) = entry.path().metadata().ok().filter(is_wanted) {
            let path = entry.into_path();
            let identity = path.canonicalize().unwrap_or_else(|_| path.clone());
            files.push(Listed {
                path,
                identity,
                bytes: file.len(),
            });
        }
    }
    Ok(files)
}

fn note_skipped(folder: &Path, skipped: &[TraceError]) {
    let (unknown, explained): (Vec<_>, Vec<_>) = skipped
        .iter()
        .partition(|error| matches!(error.cause, Cause::Unknown));
    explained
        .iter()
        .for_each(|error| eprintln!("note: skipped {error}"));
    if !unknown.is_empty() {
        let folder = folder.to_string_lossy();
        eprintln!(
            "note: {}: files skipped as not being traces: {}",
            printable(&folder),
            unknown.len()
        );
    }
}

/// Draws only when standard error is a terminal.
fn progress_bar(bytes: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("reading {wide_bar} {bytes}/{total_bytes}, {eta} left");
    ProgressBar::new(bytes)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}
