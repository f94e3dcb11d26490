//! Reads what rocprofv3 writes for a run: one JSON file, or a CSV file for each kind of event.

mod agents;
mod csv;
mod json;
mod run;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;

use self::csv::{Header, Table};
use super::error::{Cause, TraceError};
use super::{input::Input, json::Stream, recording::Recording};
use run::{Landmark, Run};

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

/// Whether JSON that starts with `head` is rocprofv3's.
pub(super) fn recognises(head: &[u8]) -> bool {
    let key = format!("\"{JSON_KEY}\"");
    memchr::memmem::find_iter(head, &key)
        .any(|at| head[at + key.len()..].trim_ascii_start().starts_with(b":"))
}

/// Gathers CSV files into runs, and leaves out those that repeat a JSON file.
#[derive(Default)]
pub(super) struct Runs {
    waiting: BTreeMap<Stem, Vec<Waiting>>,
    json_stems: HashSet<Stem>,
    json_landmarks: HashSet<Landmark>,
}

/// The folder and prefix that a run's files share. Files that were renamed have no prefix.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Stem(PathBuf, Option<String>);

struct Waiting {
    path: PathBuf,
    header: Header,
    /// Kept open only if it is a pipe, which cannot be opened again.
    input: Option<Input>,
}

impl Runs {
    /// Reads a JSON file, which has a run for each process.
    pub(super) fn read_json(
        &mut self,
        path: &Path,
        input: Input,
        visit: &mut impl FnMut(Recording),
    ) -> Result<(), Cause> {
        self.json_stems.insert(Stem::of(path));
        let mut process = |stream: &mut Stream<'_>| {
            let run = json::read(stream)?;
            self.json_landmarks.extend(run.landmarks());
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

    /// Checks that the file is one of rocprofv3's tables, and keeps it for [`Self::finish`].
    pub(super) fn add_csv(&mut self, path: &Path, input: Input) -> Result<(), Cause> {
        let header = Header::find(input.head())?;
        let file = Waiting {
            path: path.into(),
            header,
            input: (!path.is_file()).then_some(input),
        };
        self.waiting.entry(Stem::of(path)).or_default().push(file);
        Ok(())
    }

    /// Reads the CSV files, one run at a time.
    pub(super) fn finish(
        self,
        progress: &ProgressBar,
        visit: &mut impl FnMut(Recording),
    ) -> Result<(), TraceError> {
        let size = |file: &Waiting| file.path.metadata().map_or(0, |file| file.len());
        progress.dec(
            self.waiting
                .values()
                .flatten()
                .map(size)
                .sum::<u64>()
                .min(progress.position()),
        );
        for (stem, mut files) in self.waiting {
            files.sort_by_key(|file| file.header.table);
            if files[0].header.table != Table::Agents {
                files.splice(..0, stem.agents_beside());
            }
            for run in read_runs(files, progress)? {
                let is_repeat = match run.landmarks().next() {
                    Some(_) => run
                        .landmarks()
                        .any(|landmark| self.json_landmarks.contains(&landmark)),
                    None => self.json_stems.contains(&stem),
                };
                if !is_repeat {
                    visit(run.finish());
                }
            }
        }
        Ok(())
    }
}

/// A run has one table of each kind, calls aside, so a second one belongs to another run.
fn read_runs(files: Vec<Waiting>, progress: &ProgressBar) -> Result<Vec<Run>, TraceError> {
    let mut runs = vec![Run::default()];
    let mut agents = None;
    let (mut previous, mut index) = (None, 0);
    for Waiting {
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

impl Stem {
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

    /// Without the run's agents, a GPU's number would depend on which files were named.
    fn agents_beside(&self) -> Option<Waiting> {
        let path = self.0.join(format!("{}agent_info.csv", self.1.as_ref()?));
        let input = Input::open(
            Some(&path).filter(|path| path.is_file())?,
            &ProgressBar::hidden(),
        )
        .ok()?;
        let header = Header::find(input.head())
            .ok()
            .filter(|header| header.table == Table::Agents)?;
        Some(Waiting {
            path,
            header,
            input: Some(input),
        })
    }
}
