//! What an exporter has received, whether it can judge that, and what was lost on the way.

use std::collections::BTreeMap;

use inferometer_analysis::judge::Incidents;
use inferometer_analysis::report::Report;
use inferometer_model::{Identity, catalogue};

use super::Finding;
use crate::cli::{connect::Server, report::exporter};

const MOST_LISTED: usize = 8;

/// `page` is the exporter's scrape.
pub(super) fn check(server: &Server, page: &str) -> Vec<Finding> {
    let parse = |json: &[u8]| serde_json::from_slice(json).map_err(|error| error.to_string());
    let incidents = || exporter::incidents::<Incidents>(server, parse);
    let mut findings = match exporter::reports(server).and_then(|of| Ok((of, incidents()?))) {
        Ok((reports, _)) if reports.is_empty() => {
            let fix = "start the engine under `inferometer run --`, or behind the proxy, and send it a request";
            vec![Finding::missing("data", "no service has sent any", fix)]
        }
        Ok((reports, incidents)) => vec![
            Finding::ok("data", list(reports.iter().map(describe))),
            verdict(&incidents),
        ],
        Err(error) => vec![Finding::broken("data", error, "upgrade the exporter")],
    };
    findings.extend(dropped(page));
    findings
}

fn list(lines: impl ExactSizeIterator<Item = String>) -> String {
    let more =
        (lines.len() > MOST_LISTED).then(|| format!("and {} more", lines.len() - MOST_LISTED));
    Vec::from_iter(lines.take(MOST_LISTED).chain(more)).join("\n")
}

fn describe(report: &Report) -> String {
    let served = report.throughput.as_ref();
    let ops = report.ops.iter().map(|row| &row.labels.op);
    let counts = [
        (served.map_or(0, |served| served.requests), "requests"),
        (
            served.and_then(|served| served.output_tokens).unwrap_or(0),
            "tokens",
        ),
        (
            report.steps.iter().map(|row| row.duration.count).sum(),
            "steps",
        ),
        (
            std::collections::BTreeSet::from_iter(ops).len() as u64,
            "ops",
        ),
    ];
    let name = report.identity.get(Identity::SERVICE).unwrap_or("unnamed");
    let counts = counts.map(|(count, what)| format!("{what} {count}"));
    format!(
        "{}: {}",
        inferometer_model::printable(name),
        counts.join(", ")
    )
}

fn verdict(incidents: &Incidents) -> Finding {
    if incidents.notes.is_empty() {
        let fix = "wait a minute; if this stays, the service sends neither steps with a shape nor requests with token counts";
        return Finding::missing("verdict", "no service is being learnt or judged", fix);
    }
    Finding::ok("verdict", list(incidents.notes.iter().cloned()))
}

fn dropped(page: &str) -> Option<Finding> {
    let metrics = [&catalogue::EXPORTER_DROPPED, &catalogue::RECORDER_DROPPED];
    let names = metrics.map(|metric| metric.prometheus_name() + "{");
    let mut counts = BTreeMap::<&str, f64>::new();
    for line in page
        .lines()
        .filter(|line| names.iter().any(|name| line.starts_with(name)))
    {
        let reason = line
            .split_once("reason=\"")
            .and_then(|(_, rest)| rest.split('"').next());
        let count = line
            .rsplit(' ')
            .next()
            .and_then(|count| count.parse::<f64>().ok());
        if let (Some(reason), Some(count @ 1.0..)) = (reason, count) {
            *counts.entry(reason).or_default() += count;
        }
    }
    let counts = counts
        .iter()
        .map(|(reason, count)| format!("{reason} {count}"));
    let fix = "look each reason up under /docs/troubleshooting.md on the exporter";
    Some(Finding::missing(
        "dropped",
        counts.reduce(|all, next| all + ", " + &next)?,
        fix,
    ))
}
