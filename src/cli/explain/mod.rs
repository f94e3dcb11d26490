//! `inferometer explain`: what made steps slower, between two recordings or two reports.

mod prometheus;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use inferometer_analysis::{comparison, report::Report};
use inferometer_model::{Identity, Phase, window::Window};

use super::connect::ConnectFlags;
use super::output;
use super::report::{Layout, input};
use super::running::Failure;

/// An error is 1, and a wrong argument 2.
const REGRESSION_STATUS: u8 = 3;
/// The limit is high because an op that overflows it in only one trace would seem new.
const MAX_SERIES: usize = 100_000;

/// Show what made steps slower
///
/// Splits the change in time per step into the ops, copies and idle time that make it up, and tells
/// causes from noise and from load. Each side is a trace file, a folder of them, a report that was
/// saved as JSON, or the URL of a running exporter.
#[derive(clap::Args)]
pub(super) struct ExplainCommand {
    /// How it was
    #[arg(value_name = "BASE", required_unless_present = "prometheus")]
    base: Option<PathBuf>,

    /// How it is now
    #[arg(value_name = "CURRENT", required_unless_present = "prometheus")]
    current: Option<PathBuf>,

    /// The steps to compare: prefill, decode, mixed or none [default: those with most time]
    #[arg(long)]
    phase: Option<Phase>,

    /// The service to compare, where there are several
    #[arg(long, value_name = "NAME")]
    service: Option<String>,

    /// Exit with status 3 if time per step rose by more than this, and not by noise
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    fail_above: Option<f64>,

    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    format: Format,

    #[command(flatten)]
    layout: Layout,

    #[command(flatten)]
    prometheus: prometheus::PrometheusFlags,

    #[command(flatten)]
    connect: ConnectFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

fn share(percent: &str) -> Result<f64, &'static str> {
    let number = percent.trim().trim_end_matches('%').trim_end().parse();
    match number {
        Ok(percent @ 0.0..f64::INFINITY) => Ok(percent / 100.0),
        _ => Err("give a percentage from 0, such as 10 or 2.5%"),
    }
}

impl ExplainCommand {
    pub(super) fn run(self) -> Result<ExitCode, Failure> {
        let [base, current] = self.windows()?;
        let explanation = comparison::explain(&base, &current, self.phase)?;
        output::print(&match self.format {
            Format::Table => self.layout.tables([&explanation]),
            Format::Json => output::json(&explanation)?,
        })?;
        match self.fail_above {
            Some(limit) if explanation.rose_by_more_than(limit) => {
                let limit = (limit * 1e8).round() / 1e6;
                output::remark("regression", &format!("time rose by more than {limit}%"));
                Ok(REGRESSION_STATUS.into())
            }
            _ => Ok(ExitCode::SUCCESS),
        }
    }

    fn windows(&self) -> Result<[Window; 2], Failure> {
        let service = self.service.as_deref();
        if let Some(windows) = self.prometheus.windows(service, &self.connect)? {
            return Ok(windows);
        }
        match (&self.base, &self.current) {
            (Some(base), Some(current)) => Ok([self.window(base)?, self.window(current)?]),
            _ => Err("give BASE and CURRENT".into()),
        }
    }

    fn window(&self, path: &Path) -> Result<Window, Failure> {
        let paths = [path.to_owned()];
        let input = input::Input::of(&paths, &self.connect)?;
        let (label, reports) = (input.to_string(), input.reports(MAX_SERIES)?);
        let report = choose(reports, self.service.as_deref())
            .map_err(|cause| format!("{label}: {cause}"))?;
        Ok(report.window(label))
    }
}

/// The report on `service`. A trace names no service, so it matches any.
fn choose(mut reports: Vec<Report>, service: Option<&str>) -> Result<Report, String> {
    let name = |report: &Report| report.identity.get(Identity::SERVICE).map(str::to_owned);
    let mut names = Vec::from_iter(reports.iter().filter_map(name));
    names.sort();
    names.dedup();
    let listed = names.join(", ");
    if let Some(service) = service.map(str::trim).filter(|_| !names.is_empty()) {
        let is_exact = names.iter().any(|name| name == service);
        let is_meant = |name: String| match is_exact {
            true => name == service,
            false => name.eq_ignore_ascii_case(service),
        };
        let has_value = |report: &Report| report.identity.iter().any(|(_, is)| is == service);
        reports.retain(|report| name(report).is_some_and(is_meant) || has_value(report));
        if reports.is_empty() {
            return Err(format!("it has no service {service:?}; it has {listed}"));
        }
    }
    if reports.len() > 1 {
        reports.retain(|report| !report.is_empty());
    }
    let whole =
        |report: &Report| Vec::from_iter(report.identity.iter().map(|(_, is)| is)).join(" ");
    match reports.len() {
        0 => Err("the exporter had received nothing; send it some work first".into()),
        1 => Ok(reports.remove(0)),
        _ => Err(format!(
            "it holds several services: {}; give --service a name, version or pod that only one has",
            Vec::from_iter(reports.iter().map(whole)).join(", ")
        )),
    }
}
