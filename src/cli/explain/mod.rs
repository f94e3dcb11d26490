//! `inferometer explain`: what made steps slower, between two recordings or two reports.

mod prometheus;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use inferometer_analysis::comparison::{self, Explanation, Gate};
use inferometer_analysis::report::Report;
use inferometer_model::{Identity, Phase, window::Window};

use super::connect::ConnectFlags;
use super::output::{self, Format};
use super::report::{Layout, input};
use super::running::Failure;

/// An error is 1, and a wrong argument 2.
const REGRESSION_STATUS: u8 = 3;
const UNDECIDED_STATUS: u8 = 4;
/// The limit is high because an op that overflows it in only one trace would seem new.
const MAX_SERIES: usize = 100_000;

/// Show what made steps slower
///
/// Compares speed at equal load, splits the change in token latency into speed, load and waste, and
/// names the ops behind it. Each side is a trace file, a step log, a folder of them, a report that
/// was saved as JSON, or the URL of a running exporter.
#[derive(clap::Args)]
pub(super) struct ExplainCommand {
    /// How it was
    #[arg(value_name = "BASE", required_unless_present = "prometheus")]
    base: Option<PathBuf>,

    /// How it is now
    #[arg(value_name = "CURRENT", required_unless_present = "prometheus")]
    current: Option<PathBuf>,

    /// The steps to compare: prefill, decode, mixed or none [default: all for speed, and one for ops]
    #[arg(long)]
    phase: Option<Phase>,

    /// The service to compare, where there are several
    #[arg(long, value_name = "NAME")]
    service: Option<String>,

    /// Exit with status 3 if time per step at equal load rose by more than this, and not by noise;
    /// with 4 if the loads overlap too little to tell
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
        Ok(self
            .fail_above
            .map_or(ExitCode::SUCCESS, |limit| gate(&explanation, limit)))
    }

    fn windows(&self) -> Result<[Window; 2], Failure> {
        let service = self.service.as_deref();
        if let Some(windows) = self.prometheus.windows(service, &self.connect)? {
            return Ok(windows);
        }
        match (&self.base, &self.current) {
            (Some(base), Some(current)) => {
                let (mut base, mut current) = (self.report(base)?, self.report(current)?);
                base.0.tell_gpus_apart(&mut current.0);
                Ok(Report::windows_to_compare([
                    (&base.0, base.1),
                    (&current.0, current.1),
                ]))
            }
            _ => Err("give BASE and CURRENT".into()),
        }
    }

    /// The report at `path`, and its label.
    fn report(&self, path: &Path) -> Result<(Report, String), Failure> {
        let paths = [path.to_owned()];
        let input = input::Input::of(&paths, &self.connect)?;
        let (label, reports) = (input.to_string(), input.reports(MAX_SERIES)?);
        let report = choose(reports, self.service.as_deref())
            .map_err(|cause| format!("{label}: {cause}"))?;
        Ok((report, label))
    }
}

fn gate(explanation: &Explanation, limit: f64) -> ExitCode {
    let percent = (limit * 1e8).round() / 1e6;
    let (kind, remark, status) = match explanation.gate(limit) {
        Gate::Within => return ExitCode::SUCCESS,
        Gate::Above => ("regression", format!("time rose by more than {percent}%"), REGRESSION_STATUS),
        Gate::AboveWithinNoise => (
            "note",
            format!("time rose by more than {percent}%, but noise could have done that; run longer, or on a quieter machine"),
            0,
        ),
        Gate::Undecided => (
            "undecided",
            "the loads overlap too little to compare speed; give both runs some of the same batch sizes and lengths".into(),
            UNDECIDED_STATUS,
        ),
    };
    output::remark(kind, &remark);
    status.into()
}

/// The report on `service`. A trace names no service, so it matches any.
fn choose(mut reports: Vec<Report>, service: Option<&str>) -> Result<Report, String> {
    let name = |report: &Report| report.identity.get(Identity::SERVICE).map(str::to_owned);
    let mut names = Vec::from_iter(reports.iter().filter_map(name));
    names.sort();
    names.dedup();
    let whole =
        |report: &Report| Vec::from_iter(report.identity.iter().map(|(_, is)| is)).join(" ");
    let listed = match names.is_empty() {
        true => Vec::from_iter(reports.iter().map(whole)).join(", "),
        false => names.join(", "),
    };
    let has_choice = !names.is_empty() || reports.len() > 1;
    if let Some(service) = service.map(str::trim).filter(|_| has_choice) {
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
    match reports.len() {
        0 => Err("the exporter had received nothing; send it some work first".into()),
        1 => Ok(reports.remove(0)),
        _ => Err(format!(
            "it holds several services: {}; give --service a name, version or pod that only one has",
            Vec::from_iter(reports.iter().map(whole)).join(", ")
        )),
    }
}
