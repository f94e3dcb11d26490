//! Reads reports back: those that `report` and an exporter write, and the recorder's own.

use std::{fs::File, io::Read, path::Path};

use inferometer_analysis::report::{FORMAT_VERSION, Report, Reports};
use serde::Deserialize;

/// The version is the first key, unless a tool has sorted them.
pub(super) const HEAD_BYTES: u64 = 64 << 10;
const MAX_BYTES: u64 = 256 << 20;

pub(super) const MIXED: &str =
    "a saved report cannot be added to traces; give one kind or the other";

/// Whether `path` is a saved report. A pipe is not looked into, since that would use it up.
pub(super) fn is_saved(path: &Path) -> bool {
    let mut head = Vec::new();
    let mut read = || File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head);
    path.is_file() && read().is_ok() && is_report(&head)
}

pub(super) fn is_report(json: &[u8]) -> bool {
    let key =
        regex::bytes::Regex::new(r#"(?-u)^(\xef\xbb\xbf)?\s*\{(?s:.*)"inferometer_reports?"\s*:"#);
    key.expect("the pattern is valid")
        .is_match(&json[..json.len().min(HEAD_BYTES as usize)])
}

pub(super) fn read(path: &Path) -> Result<Vec<Report>, String> {
    let mut json = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut json));
    let reports = match read {
        Ok(_) if !is_report(&json) => Err(MIXED.into()),
        Ok(length) if length as u64 <= MAX_BYTES => parse(&json),
        Ok(_) => Err(format!(
            "a saved report may be {} MiB at most",
            MAX_BYTES >> 20
        )),
        Err(cause) => Err(format!("cannot be read: {cause}")),
    };
    reports.map_err(|cause| format!("{}: {cause}", path.display()))
}

pub(super) fn parse(json: &[u8]) -> Result<Vec<Report>, String> {
    #[derive(Deserialize)]
    struct Versions {
        inferometer_report: Option<u32>,
        inferometer_reports: Option<u32>,
    }
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let damaged =
        |cause| format!("the report is damaged: {cause}; make it again with --format json");
    let versions: Versions = serde_json::from_slice(json).map_err(damaged)?;
    match (versions.inferometer_reports, versions.inferometer_report) {
        (Some(FORMAT_VERSION), _) => serde_json::from_slice(json)
            .map(|all: Reports| all.reports)
            .map_err(damaged),
        (None, Some(FORMAT_VERSION)) => serde_json::from_slice(json)
            .map(|one| vec![one])
            .map_err(damaged),
        (Some(other), _) | (_, Some(other)) => Err(format!(
            "the report is in version {other} of the format, and this inferometer reads version \
             {FORMAT_VERSION}; upgrade it"
        )),
        (None, None) => Err("the report is inside other JSON; save it by itself".into()),
    }
}
