//! The exporter's HTTP side: its routes, and the listener that serves any router within limits.

mod listener;
mod metrics;
mod negotiate;
mod write_timeout;

use std::sync::Arc;

use axum::{Router, response::Html, routing::get};

pub(crate) use listener::{Limits, Listener};
pub(crate) use metrics::metrics_route;

use crate::store::Store;

const INDEX: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>inferometer</title>
<h1>inferometer</h1>
<ul>
<li><a href="metrics">Metrics</a>
<li><a href="healthz">Health</a>
<li><a href="readyz">Readiness</a>
</ul>
"#;

/// Everything on the exporter's own port.
pub(crate) fn routes(store: Arc<Store>) -> Router {
    // Nothing is served until start-up has succeeded, so any answer means both alive and ready.
    metrics_route(store)
        .route("/", get(Html(INDEX)))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get("ready\n"))
}
