//! Asks a running exporter for its reports, its incidents or its metrics.

use inferometer_analysis::report::Report;
use reqwest::{StatusCode, Url};

use super::saved;
use crate::cli::{connect::Server, running::Failure};
use crate::net::client::{FetchError, Shown};
use crate::outputs::incidents::ATTACHED_PATH;
use crate::outputs::scrape::Format;
use crate::outputs::scrape::route::{METRICS_PATH, REPORT_PATH};

pub(in crate::cli) fn reports(server: &Server) -> Result<Vec<Report>, Failure> {
    let json = get(server, REPORT_PATH, "application/json")?;
    if !saved::is_report(&json) {
        return Err(foreign(server, "its answer is no report"));
    }
    saved::parse(&json).map_err(|cause| format!("{}: {cause}", Shown(&server.url)).into())
}

/// Its incidents, as `parse` reads them.
pub(in crate::cli) fn incidents<T>(
    server: &Server,
    parse: impl FnOnce(&[u8]) -> Result<T, String>,
) -> Result<T, Failure> {
    let json = get(server, ATTACHED_PATH, "application/json")?;
    parse(&json).map_err(|cause| format!("{}: {cause}", Shown(&server.url)).into())
}

/// The page that a scraper would get.
pub(super) fn metrics(server: &Server, format: Format) -> Result<String, Failure> {
    let page = String::from_utf8(get(server, METRICS_PATH, format.content_type())?);
    let is_ours = |page: &String| page.lines().any(|line| line.starts_with("inferometer_"));
    page.ok()
        .filter(is_ours)
        .ok_or_else(|| foreign(server, "it has none of inferometer's metrics"))
}

fn get(server: &Server, route: &str, accept: &str) -> Result<Vec<u8>, Failure> {
    let url = with_route(
        &server.url,
        &[REPORT_PATH, ATTACHED_PATH, "/incidents", METRICS_PATH],
        route,
    );
    (server.client.get(&url, accept)).map_err(|error| match error {
        FetchError::Status(
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED,
        ) => foreign(server, &format!("{route} gets {error}")),
        error => server.explain(error),
    })
}

/// Puts `route` in place of a `known` end of the path. What comes before stays, for a server behind
/// a proxy.
pub(in crate::cli) fn with_route(url: &Url, known: &[&str], route: &str) -> Url {
    let path = url.path().trim_end_matches('/');
    let prefix = known.iter().find_map(|end| path.strip_suffix(end));
    let mut url = url.clone();
    url.set_path(&format!("{}{route}", prefix.unwrap_or(path)));
    url
}

fn foreign(server: &Server, sign: &str) -> Failure {
    let url = Shown(&server.url);
    format!("{url} is not an inferometer exporter: {sign}; give the address of its --listen port")
        .into()
}
