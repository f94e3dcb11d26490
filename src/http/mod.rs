//! The exporter's HTTP side: its routes, and the listener that serves any router within limits.

mod connection;
mod limits;
mod listener;
mod metrics;
mod negotiate;
mod security;
mod write_timeout;

use std::sync::Arc;

use axum::http::{HeaderMap, header::CONTENT_TYPE};
use axum::{Router, extract::Request, response::Html, routing::get};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

pub(crate) use limits::Limits;
pub(crate) use listener::Listener;
pub(crate) use metrics::metrics_route;
pub(crate) use security::{Tokens, WebConfig};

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

/// Open without a password, since a kubelet has none to give.
const PROBE_PATHS: [&str; 2] = ["/healthz", "/readyz"];

/// Takes a reason and a number of refusals.
pub(crate) type Count = Arc<dyn Fn(&'static str, u64) + Send + Sync>;

/// Everything on the exporter's own port.
pub(crate) fn routes(store: Arc<Store>) -> Router {
    (metrics_route(store).route("/", get(Html(INDEX)))).merge(probe_routes())
}

/// Nothing is served until start-up has succeeded, so any answer means both alive and ready.
pub(crate) fn probe_routes() -> Router {
    let [health, readiness] = PROBE_PATHS;
    (Router::new().route(health, get("ok\n"))).route(readiness, get("ready\n"))
}

/// gRPC and plain HTTP on one port, each with its own answer to an unknown path.
pub(crate) fn grpc_or_http(grpc: Router, http: Router) -> Router {
    Router::new().fallback(async move |request: Request| {
        let routes = if is_grpc(request.headers()) {
            grpc
        } else {
            http
        };
        TowerToHyperService::new(routes).call(request).await
    })
}

fn is_grpc(headers: &HeaderMap) -> bool {
    has_type(headers, "application/grpc")
}

fn has_type(headers: &HeaderMap, start: &str) -> bool {
    (headers.get(CONTENT_TYPE))
        .and_then(|value| value.as_bytes().get(..start.len()))
        .is_some_and(|given| given.eq_ignore_ascii_case(start.as_bytes()))
}
