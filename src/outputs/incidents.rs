//! `GET /incidents` as JSON, and each incident at `/incidents/<id>`: in words, or with `.json`. A
//! browser is sent on to the live page.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, HeaderMap, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Router, http::StatusCode, routing::get};
use inferometer_analysis::judge::{InFull, Incidents};

use super::json_reply;
use crate::store::Store;

/// An application that mounts the router may have an `/incidents` of its own.
pub(crate) const ATTACHED_PATH: &str = "/metrics/incidents";

/// `page` is the live page's address, relative to that of an incident.
pub(super) fn routes<S>(path: &str, page: &'static str, store: Arc<Store>) -> Router<S> {
    let show_or_redirect = async move |store, Path(name): Path<String>, headers: HeaderMap| {
        let accept = headers.get(ACCEPT).and_then(|value| value.to_str().ok());
        match name.parse::<u64>() {
            Ok(id) if accept.is_some_and(|types| types.contains("text/html")) => {
                Redirect::to(&format!("{page}#incident={id}")).into_response()
            }
            _ => show(store, &name).await,
        }
    };
    (Router::new().route(path, get(list)))
        .route(&format!("{path}/{{id}}"), get(show_or_redirect))
        .with_state(store)
}

async fn list(State(store): State<Arc<Store>>) -> Response {
    json_reply(move || Ok(serde_json::to_vec(&store.judging.incidents())?)).await
}

async fn show(State(store): State<Arc<Store>>, name: &str) -> Response {
    let json = name.strip_suffix(".json");
    let id = json.unwrap_or(name).parse();
    let mut incidents = store.judging.incidents().incidents.into_iter();
    let Some(incident) = incidents.find(|incident| id == Ok(incident.id)) else {
        let message = "no such incident is kept here; /incidents lists those that are\n";
        return (StatusCode::NOT_FOUND, message).into_response();
    };
    if json.is_some() {
        let only = Incidents::new(vec![incident], Vec::new());
        return json_reply(move || Ok(serde_json::to_vec(&only)?)).await;
    }
    let about = [
        (CONTENT_TYPE, "text/plain; charset=utf-8"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (about, InFull(&incident).to_string()).into_response()
}
