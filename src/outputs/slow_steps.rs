//! `GET /slow-steps`, and the trace of each at `/slow-steps/<id>.json`.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::{IntoResponse, Response};
use axum::{Router, http::StatusCode, routing::get};
use inferometer_model::Identity;
use inferometer_recorder::slow::write_step_trace;
use serde_json::{Value, json};

use super::json_reply;
use crate::store::{Store, slow_steps::KeptStep};

pub(super) fn routes<S>(store: Arc<Store>) -> Router<S> {
    (Router::new().route("/slow-steps", get(list)))
        .route("/slow-steps/{file}", get(download))
        .with_state(store)
}

async fn list(State(store): State<Arc<Store>>) -> Response {
    let steps = store.slow_steps.newest_first();
    json_reply(move || {
        let steps = Vec::from_iter(steps.iter().map(summary));
        Ok(json!({ "slow_steps": steps }).to_string().into())
    })
    .await
}

pub(super) fn summary(KeptStep { step, labels, .. }: &KeptStep) -> Value {
    let seconds = |nanos: u64| nanos as f64 / 1e9;
    json!({
        "id": format!("{:032x}", step.id),
        "service": step.identity.get(Identity::SERVICE),
        "labels": labels,
        "phase": step.phase,
        "batch_size": step.batch_size,
        "shape": step.shape,
        "start_unix_seconds": seconds(step.start_unix_nanos()),
        "duration_seconds": seconds(step.duration_nanos),
        "usual_seconds": seconds(step.usual_nanos),
        "events": step.events.len(),
        "events_missing": step.is_incomplete(),
        "top_op": step.top_op(),
    })
}

async fn download(State(store): State<Arc<Store>>, Path(file): Path<String>) -> Response {
    let id = file.strip_suffix(".json").unwrap_or(&file);
    let Some(step) = store.slow_steps.find(id) else {
        let message = "no such slow step is kept here; /slow-steps lists those that are\n";
        return (StatusCode::NOT_FOUND, message).into_response();
    };
    let saved = format!("attachment; filename=\"slow-step-{:032x}.json\"", step.id);
    let trace = json_reply(move || {
        let mut trace = Vec::new();
        write_step_trace(&step, &mut trace).map(|()| trace)
    });
    ([(CONTENT_DISPOSITION, saved)], trace.await).into_response()
}
