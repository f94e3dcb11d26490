//! Reads what rocprofv3 writes for a run: one JSON file, or a CSV file for each kind of event.

mod agents;
mod csv;
mod json;
mod run;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use self::csv::{Header, Table};
use super::{Format, Visit};
use crate::error::{Cause, TraceError};
use crate::{input::Input, json::Stream, progress::Progress};
use run::{FirstEvent, Run};

/// The one key of rocprofv3's JSON document.
const JSON_KEY: &str = "rocprofiler-sdk-tool";

/// What follows a run's prefix in the names of its files.
const FILE_KINDS: &[&str] = &[
    "_api_trace",
    "agent_info",
    "counter_collection",
    "hip_trace",
    "hsa_trace",
    "kernel_trace",
    "marker_trace",
    "memory_allocation",
    "memory_copy",
    "regions_trace",
    "results",
];

/// Groups CSV files into runs, and skips a run that was also read from a JSON file.
#[derive(Default)]
pub(super) struct Rocprof {
    csv_files: BTreeMap<RunPrefix, Vec<CsvFile>>,
    json_prefixes: HashSet<RunPrefix>,
    json_first_events: HashSet<FirstEvent>,
}

/// The folder and prefix that a run's files share. Files that were renamed have no prefix.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RunPrefix(PathBuf, Option<String>);

struct CsvFile {
    path: PathBuf,
    header: Header,
    /// Kept open only if it is a pipe, which cannot be opened again.
    input: Option<Input>,
}

impl Rocprof {
    /// Reads a JSON file, which has a run for each process.
    fn read_json(&mut self, input: Input, visit: Visit<'_>) -> Result<(), Cause> {
        self.json_prefixes.insert(RunPrefix::of(&input.path));
        let mut process = |stream: &mut Stream<'_>| {
            let run = json::read(stream)?;
            self.json_first_events.extend(run.first_events());
            visit(run.finish());
            Ok(())
        };
        let mut stream = Stream::new(input);
        stream.object(|stream, key| match (key, stream.peek()?) {
            (JSON_KEY, Some(b'[')) => stream.array(&mut process),
            (JSON_KEY, _) => process(stream),
            _ => stream.skip(),
        })?;
        stream.end()
    }
}

impl Format for Rocprof {
    fn recognises(&self, input: &Input) -> bool {
        let head = input.head();
        if !input.is_json() {
            return !matches!(Header::find(head), Err(Cause::Unknown));
        }
        let key = format!("\"{JSON_KEY}\"");
        memchr::memmem::find_iter(head, &key)
            .any(|at| head[at + key.len()..].trim_ascii_start().starts_with(b":"))
    }

    /// A CSV file is only noted here, since the other files of its run may be still to come.
    fn read(&mut self, input: Input, visit: Visit<'_>) -> Result<(), Cause> {
        if input.is_json() {
            return self.read_json(input, visit);
        }
        let file = CsvFile {
            path: input.path.clone(),
            header: Header::find(input.head())?,
            input: (!input.path.is_file()).then_some(input),
        };
        self.csv_files
            .entry(RunPrefix::of(&file.path))
            .or_default()
            .push(file);
        Ok(())
    }

    /// Reads the CSV files, one run at a time.
    fn finish(&mut self, progress: &Progress, visit: Visit<'_>) -> Result<(), TraceError> {
        let size = |file: &CsvFile| file.path.metadata().map_or(0, |file| file.len());
        let unread = self.csv_files.values().flatten().map(size).sum();
        progress.set(progress.done().saturating_sub(unread));
        for (run_prefix, mut files) in std::mem::take(&mut self.csv_files) {
            files.sort_by_key(|file| file.header.table);
            if files[0].header.table != Table::Agents {
                files.splice(..0, run_prefix.agents_beside(progress));
            }
            for run in read_runs(files, progress)? {
                let is_repeat = match run.first_events().next() {
                    Some(_) => run
                        .first_events()
                        .any(|first| self.json_first_events.contains(&first)),
                    None => self.json_prefixes.contains(&run_prefix),
                };
                if !is_repeat {
                    visit(run.finish());
                }
            }
        }
        Ok(())
    }
}

/// A run has one table of each kind, except for API calls, so a second one belongs to another run.
fn read_runs(files: Vec<CsvFile>, progress: &Progress) -> Result<Vec<Run>, TraceError> {
    let mut runs = vec![Run::default()];
    let mut agents = None;
    let (mut previous, mut index) = (None, 0);
    for CsvFile {
        path,
        header,
        input,
    } in files
    {
        let is_another =
            previous == Some(header.table) && !matches!(header.table, Table::Agents | Table::Calls);
        (previous, index) = (Some(header.table), if is_another { index + 1 } else { 0 });
        if index == runs.len() {
            runs.push(Run::new(agents.clone().unwrap_or_default()));
        }
        let input = input.map_or_else(|| Input::open(&path, progress), Ok);
        let read = input.and_then(|input| csv::read(input, &header, &mut runs[index]));
        read.map_err(|cause| cause.at(&path))?;
        if header.table == Table::Agents {
            agents = Some(runs[0].agents.clone());
        }
    }
    Ok(runs)
}

impl RunPrefix {
    fn of(path: &Path) -> Self {
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let lower = name.to_ascii_lowercase();
        let prefix = FILE_KINDS.iter().find_map(|&kind| {
            let prefix = &name[..lower.rfind(kind)?];
            // The library's name comes before `_api_trace`.
            Some(if kind.starts_with('_') {
                prefix.trim_end_matches(|c| c != '_')
            } else {
                prefix
            })
        });
        Self(
            path.parent().unwrap_or(&path).into(),
            prefix.map(str::to_owned),
        )
    }

    /// Opens the run's `agent_info.csv` even if the user did not name it, so that GPUs' indexes
    /// do not depend on which files were named.
    fn agents_beside(&self, progress: &Progress) -> Option<CsvFile> {
        let path = self.0.join(format!("{}agent_info.csv", self.1.as_ref()?));
        let input = Input::open(Some(&path).filter(|path| path.is_file())?, progress).ok()?;
        let header = Header::find(input.head())
            .ok()
            .filter(|header| header.table == Table::Agents)?;
        Some(CsvFile {
            path,
            header,
            input: Some(input),
        })
    }
}
