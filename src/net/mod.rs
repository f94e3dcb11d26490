//! The exporter's HTTP side: its routes, and the listener that serves any router within limits.

pub(crate) mod client;
mod connection;
mod limits;
mod listener;
mod metrics;
mod negotiate;
mod security;
mod slow_steps;
mod write_timeout;

use std::sync::Arc;

use axum::{Router, routing::get};

use crate::outputs::page;
pub(crate) use crate::outputs::page::Intake;
pub(crate) use limits::Limits;
pub(crate) use listener::{Count, Listener};
use metrics::metrics_route;
pub(crate) use metrics::{METRICS_PATH, REPORT_PATH};
pub(crate) use security::{Tokens, WebConfig};

use crate::store::Store;

/// Open without a password, since a kubelet has none to give.
const PROBE_PATHS: [&str; 2] = ["/healthz", "/readyz"];

/// Everything on the exporter's own port.
pub(crate) fn routes(store: Arc<Store>, intake: Intake) -> Router {
    let page = page::routes("/", Arc::clone(&store), intake);
    let slow_steps = slow_steps::routes(Arc::clone(&store));
    (metrics_route(store).merge(page).merge(slow_steps)).merge(probe_routes())
}

/// What an application mounts. It is all below `/metrics` and `/slow-steps`.
pub(crate) fn attached_routes<S>(store: Arc<Store>) -> Router<S> {
    let page = page::routes("/metrics/live", Arc::clone(&store), Intake::embedded());
    let slow_steps = slow_steps::routes(Arc::clone(&store));
    (metrics_route(store).merge(page).merge(slow_steps)).with_state(())
}

/// Nothing is served until start-up has succeeded, so any answer means both alive and ready.
pub(crate) fn probe_routes() -> Router {
    let [health, readiness] = PROBE_PATHS;
    (Router::new().route(health, get("ok\n"))).route(readiness, get("ready\n"))
}
