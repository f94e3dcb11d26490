//! Exposes the private steps of `report` to the fuzzer in `crates/fuzz`.

use std::{error::Error, fmt::Display, path::PathBuf};

use inferometer_analysis::report::Report;

use super::{Layout, input, metrics, output, saved};
use crate::outputs::scrape::Format;

/// The reports of saved files or of traces. The totals of traces are also encoded as metrics.
pub fn read(paths: &[PathBuf], max_series: usize) -> Result<Vec<Report>, Box<dyn Error>> {
    if saved::is_saved(&paths[0]) {
        return input::Input::Saved(paths).reports(max_series);
    }
    let (totals, report) = input::summarise(paths, max_series)?;
    metrics(totals, Format::OpenMetrics).expect("totals can be encoded");
    Ok(vec![report])
}

/// Lays `pages` out as tables of this width.
pub fn tables(pages: impl IntoIterator<Item = impl Display>, width: u16) -> String {
    let width = Some(width);
    Layout { rows: 10, width }.tables(pages)
}

/// The output of `--format json`.
pub fn json(value: &impl serde::Serialize) -> String {
    output::json(value).expect("any result can be saved")
}

/// Reads the output of `report --format json` back.
pub fn parse(json: &str) -> Vec<Report> {
    saved::parse(json.as_bytes()).expect("a saved report can be read")
}
