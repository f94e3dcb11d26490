//! The exporter's HTTP side: its routes, and the listener that serves any router within limits.

mod connection;
mod limits;
mod listener;
mod metrics;
mod negotiate;
mod security;
mod write_timeout;

use std::sync::Arc;

use axum::{Router, response::Html, routing::get};

pub(crate) use limits::Limits;
pub(crate) use listener::{Count, Listener};
pub(crate) use metrics::{METRICS_PATH, REPORT_PATH, metrics_route};
pub(crate) use security::{Tokens, WebConfig};

use crate::store::Store;

const INDEX: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>inferometer</title>
<h1>inferometer</h1>
<ul>
<li><a href="metrics">Metrics</a>
<li><a href="metrics/report">Report</a>
<li><a href="healthz">Health</a>
<li><a href="readyz">Readiness</a>
</ul>
"#;

/// Open without a password, since a kubelet has none to give.
const PROBE_PATHS: [&str; 2] = ["/healthz", "/readyz"];

/// Everything on the exporter's own port.
pub(crate) fn routes(store: Arc<Store>) -> Router {
    (metrics_route(store).route("/", get(Html(INDEX)))).merge(probe_routes())
}

/// Nothing is served until start-up has succeeded, so any answer means both alive and ready.
pub(crate) fn probe_routes() -> Router {
    let [health, readiness] = PROBE_PATHS;
    (Router::new().route(health, get("ok\n"))).route(readiness, get("ready\n"))
}
