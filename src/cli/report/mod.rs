//! `inferometer report`: where the time went, in trace files or in a running exporter.

mod exporter;
mod saved;

use std::path::{Path, PathBuf};
use std::{process::ExitCode, sync::Arc, time::UNIX_EPOCH};

use inferometer_model::report::table::{Paragraph, Table};
use inferometer_model::report::{Report, Reports};
use inferometer_model::{Identity, Service, Snapshot, Totals};

use super::connect::{ConnectFlags, is_address};
use super::output;
use super::running::{Failure, series_limit};
use crate::client::Shown;
use crate::export::scrape;
use crate::traces::{self, summary::Summary};

const EXPORTER_PORT: u16 = 9464;

/// Show where the time went
///
/// Reads PyTorch profiler traces, Nsight Systems SQLite exports, rocprofv3's CSV and JSON, or
/// folders of them, and adds them up. Also takes the URL of a running exporter, or a report that
/// was saved as JSON.
#[derive(clap::Args)]
pub(super) struct ReportCommand {
    /// Trace files and folders, saved reports, or one exporter such as localhost:9464
    #[arg(value_name = "FILE|URL", required = true)]
    inputs: Vec<PathBuf>,

    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    format: Format,

    /// The most rows of each table, or "all"
    #[arg(long, value_name = "N", default_value = "10", value_parser = rows)]
    rows: u16,

    /// The width of the tables [default: the terminal's]
    #[arg(long, value_name = "COLUMNS", value_parser = clap::value_parser!(u16).range(40..))]
    width: Option<u16>,

    /// The most ops to keep from trace files; the shortest are counted under one overflow op
    #[arg(long, value_name = "N", default_value = "5000", value_parser = series_limit)]
    max_series: usize,

    #[command(flatten)]
    connect: ConnectFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Prometheus,
    Openmetrics,
}

impl Format {
    fn exposition(self) -> Option<scrape::Format> {
        match self {
            Self::Table | Self::Json => None,
            Self::Prometheus => Some(scrape::Format::Text),
            Self::Openmetrics => Some(scrape::Format::OpenMetrics),
        }
    }
}

fn rows(text: &str) -> Result<u16, &'static str> {
    match text.trim().parse::<u64>() {
        Ok(rows @ 1..) => Ok(rows.try_into().unwrap_or(u16::MAX)),
        _ if text.trim().eq_ignore_ascii_case("all") => Ok(u16::MAX),
        _ => Err("give a number from 1, or \"all\""),
    }
}

impl ReportCommand {
    pub(super) fn run(self) -> Result<ExitCode, Failure> {
        let text = match (
            self.inputs.iter().find_map(|input| address(input)),
            &self.inputs[..],
        ) {
            (Some(address), [_]) => self.of_exporter(address)?,
            (Some(_), _) => return Err("give one URL, or only files".into()),
            (None, paths) => match paths.iter().find(|path| saved::is_saved(path)) {
                Some(first) => self.of_saved(first)?,
                None => self.of_traces()?,
            },
        };
        output::print(&text)?;
        Ok(ExitCode::SUCCESS)
    }

    fn of_traces(&self) -> Result<String, Failure> {
        let mut summary = Summary::new(self.max_series);
        traces::read(&self.inputs, |timeline| summary.add(&timeline))?;
        let (totals, report) = summary.finish();
        let Some(format) = self.format.exposition() else {
            return self.render(vec![report]);
        };
        // Metrics have no place for these.
        for note in &report.notes {
            output::remark("note", note);
        }
        for (reason, count) in &report.dropped {
            output::remark("note", &format!("events dropped as {reason}: {count}"));
        }
        Ok(as_label_text(&metrics(totals, format)?))
    }

    fn of_saved(&self, first: &Path) -> Result<String, Failure> {
        let refuse = |problem| Err(format!("{}: a saved report {problem}", first.display()).into());
        if self.format.exposition().is_some() {
            return refuse(
                "has no histograms to make metrics of; give the trace files or the exporter's URL",
            );
        } else if !self.inputs.iter().all(|path| saved::is_saved(path)) {
            return refuse("cannot be added to traces; give one kind or the other");
        }
        let reports = self.inputs.iter().map(|path| saved::read(path));
        let reports = reports.collect::<Result<Vec<_>, _>>()?.concat();
        if reports.is_empty() {
            output::remark(
                "note",
                "the exporter had received nothing when this was saved",
            );
        }
        self.render(reports)
    }

    fn of_exporter(&self, address: &str) -> Result<String, Failure> {
        let server = self.connect.server(address, EXPORTER_PORT)?;
        if let Some(format) = self.format.exposition() {
            return Ok(as_label_text(&exporter::metrics(&server, format)?));
        }
        let reports = exporter::reports(&server)?;
        if reports.is_empty() {
            let url = Shown(&server.url);
            let way_out = "point a recorder or an engine's OTLP spans at it";
            output::remark(
                "note",
                &format!("{url} is running, and nothing has arrived yet; {way_out}"),
            );
        }
        self.render(reports)
    }

    fn render(&self, reports: Vec<Report>) -> Result<String, Failure> {
        if matches!(self.format, Format::Json) {
            let json = serde_json::to_string_pretty(&Reports::from(reports))?;
            return Ok(output::spell_out(&json, r"\") + "\n");
        }
        let (width, rows) = (
            self.width.unwrap_or_else(output::width).into(),
            self.rows.into(),
        );
        let each = reports
            .iter()
            .map(|report| format!("{report:width$.rows$}"));
        let mut text = Vec::from_iter(each).join("\n\n");
        if text.lines().any(|line| line.starts_with(Table::MORE)) {
            let hint =
                Paragraph("--rows all shows every row, and --format json every column and name.");
            text += &format!("\n{hint:width$}");
        }
        Ok(text)
    }
}

fn address(input: &Path) -> Option<&str> {
    input
        .to_str()
        .filter(|text| is_address(text) && !input.exists())
}

fn metrics(totals: Totals, format: scrape::Format) -> Result<String, Failure> {
    let service = Service::new(Identity::default(), UNIX_EPOCH, totals);
    let mut page = Vec::new();
    format.encode(
        &Arc::new(Snapshot::new(UNIX_EPOCH, vec![service])),
        &mut page,
    )?;
    Ok(String::from_utf8(page)?)
}

fn as_label_text(page: &str) -> String {
    output::spell_out(page, r"\\")
}
