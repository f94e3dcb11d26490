//! The slow steps that recorders in other processes send.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use inferometer_model::slow_step::{DecodeError, SlowStep};

use crate::net::body::Incoming;
use crate::sources::ingest::Ingest;
use crate::store::slow_steps::{self, Loss};

pub(super) async fn receive(State(ingest): State<Arc<Ingest>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = match Incoming::new(body, &ingest.budget).read().await {
        Ok(body) => body,
        Err(refusal) => return ingest.refuse(&head.headers, refusal),
    };
    match tokio::task::spawn_blocking(move || take(&ingest, &body)).await {
        Ok(taken) => (taken.map_err(|e| (StatusCode::BAD_REQUEST, e.to_string()))).into_response(),
        Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

fn take(Ingest { store, rules, .. }: &Ingest, body: &[u8]) -> Result<(), DecodeError> {
    let mut step = SlowStep::decode(body).inspect_err(|error| {
        store.slow_steps.count(match error {
            DecodeError::Version(_) => Loss::UnknownVersion,
            DecodeError::Malformed(_) => Loss::Malformed,
        });
    })?;
    // A trace shows the ops that the metrics show, by the same names.
    step.events.retain_mut(|event| {
        event.op.is_none() || (rules.recorded_op(&event.name).map(|to| event.name = to)).is_some()
    });
    let labels = step.identity.clone().only(|key| rules.is_identity(key));
    slow_steps::receive(store, &labels, step);
    Ok(())
}
