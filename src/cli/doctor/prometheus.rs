//! Whether a Prometheus has an exporter's series, and the alert rules.

use serde_json::Value;

use super::Finding;
use crate::cli::{connect::ConnectFlags, report::exporter::with_route, running::Failure};

const PORT: u16 = 9090;

pub(super) fn check(address: &str, flags: &ConnectFlags) -> Vec<Finding> {
    let count = |metric: &str| -> Result<usize, Failure> {
        let server = flags.server(address, PORT)?;
        let mut url = with_route(&server.url, &[], "/api/v1/query");
        url.query_pairs_mut().append_pair("query", metric);
        let body = (server.client.get(&url, "application/json")).map_err(|e| server.explain(e))?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        Ok(answer["data"]["result"]
            .as_array()
            .ok_or("its answer is not Prometheus's")?
            .len())
    };
    let counts = count("inferometer_build_info");
    match counts.and_then(|exporters| Ok((exporters, count("inferometer:objective:target")?))) {
        Err(error) => vec![Finding::broken(
            "Prometheus",
            error,
            "give the URL that comes before /api/v1",
        )],
        Ok((exporters, rules)) => vec![
            match exporters {
                0 => Finding::broken(
                    "Prometheus",
                    "it has no exporter's series",
                    "add a scrape job for the exporter's port 9464",
                ),
                _ => Finding::ok(
                    "Prometheus",
                    format!("exporters with series there: {exporters}"),
                ),
            },
            match rules {
                0 => Finding::missing(
                    "alert rules",
                    "none of their series is recorded",
                    "add dashboards/alerts.yaml to rule_files, and wait a minute",
                ),
                _ => Finding::ok("alert rules", "they are being evaluated"),
            },
        ],
    }
}
