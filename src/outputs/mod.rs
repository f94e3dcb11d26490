//! The ways in which metrics leave the exporter. Each output reads the store and knows no source.

pub(crate) mod incidents;
mod manual;
pub(crate) mod page;
pub(crate) mod push;
pub(crate) mod scrape;
mod slow_steps;

use std::sync::Arc;

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::{Router, http::StatusCode, routing::get};

use crate::net::PROBE_PATHS;
use crate::store::Store;
use page::Intake;

/// Everything on the exporter's own port.
pub(crate) fn routes(store: Arc<Store>, intake: Intake) -> Router {
    (incidents::routes("/incidents", "../", Arc::clone(&store)))
        .merge(with_page_at("/", "../../", store, intake))
        .merge(manual::routes())
        .merge(probe_routes())
}

/// The routes that an application mounts. They are all below `/metrics` and `/slow-steps`.
pub(crate) fn attached_routes<S>(store: Arc<Store>) -> Router<S> {
    with_page_at("/metrics/live", "../live", store, Intake::embedded()).with_state(())
}

/// `from_incident` leads to `path` from the address of an incident below `/metrics`.
fn with_page_at(
    path: &str,
    from_incident: &'static str,
    store: Arc<Store>,
    intake: Intake,
) -> Router {
    scrape::route::routes(Arc::clone(&store))
        .merge(incidents::routes(
            incidents::ATTACHED_PATH,
            from_incident,
            Arc::clone(&store),
        ))
        .merge(slow_steps::routes(Arc::clone(&store)))
        .merge(page::routes(path, store, intake))
}

/// Nothing is served until start-up has succeeded, so any answer means both alive and ready.
pub(crate) fn probe_routes() -> Router {
    let [health, readiness] = PROBE_PATHS;
    (Router::new().route(health, get("ok\n"))).route(readiness, get("ready\n"))
}

/// A long reply takes milliseconds to write, which is too long for a thread of the runtime.
async fn json_reply(write: impl FnOnce() -> std::io::Result<Vec<u8>> + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(write).await {
        Ok(Ok(body)) => {
            let about = [
                (CONTENT_TYPE, "application/json"),
                (CACHE_CONTROL, "no-store"),
            ];
            (about, body).into_response()
        }
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
