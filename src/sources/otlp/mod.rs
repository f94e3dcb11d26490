//! The OTLP trace receivers. Either transport reads a body, JSON becomes protobuf, and one decoder
//! hands its spans to a batch.

mod batch;
mod grpc;
mod http;
mod json;
mod op;
mod port;
mod protobuf;
mod schema;
mod step;
#[cfg(test)]
mod tests;
mod wire;

use std::{panic, sync::Arc, time::Duration};

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header::AsHeaderName};
use axum::routing::any;
use axum::{Router, response::Response};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use tokio::sync::Semaphore;

pub(crate) use port::{grpc_or_http, with_token};

use crate::sources::ingest::Ingest;
use crate::sources::ingest::body::{Buffer, Incoming};
use crate::sources::ingest::refusal::{Reason, Refusal};
use crate::sources::ingest::span::BadSpan;

const HTTP_PATH: &str = "/v1/traces";
const GRPC_PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

/// A larger body is decoded off the async workers. For a smaller one, which takes about a
/// millisecond, the change of thread would cost more than it saves.
const MAX_INLINE_BYTES: usize = 512 << 10;
/// The cores that large bodies may keep busy; the node's others belong to the inference server.
static DECODERS: Semaphore = Semaphore::const_new(2);

/// What a busy exporter asks a sender to wait.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// OTLP/HTTP. It has a fallback, so a router that is merged with it must have none.
pub(crate) fn http_routes(ingest: Arc<Ingest>) -> Router {
    create_series(&ingest);
    (Router::new().route(HTTP_PATH, any(http::export)))
        .fallback(misdirected)
        .with_state(ingest)
}

/// OTLP/gRPC. It has a fallback too.
pub(crate) fn grpc_routes(ingest: Arc<Ingest>) -> Router {
    create_series(&ingest);
    (Router::new().route(GRPC_PATH, any(grpc::export)))
        .fallback(misdirected)
        .with_state(ingest)
}

/// A counter that first appears above zero loses that rise to `rate()`.
fn create_series(ingest: &Ingest) {
    ingest.health.count_accepted(batch::SOURCE, 0);
    for reason in (Reason::ALL.map(Reason::as_str).iter()).chain(&BadSpan::REASONS) {
        ingest.health.count_dropped(reason, 0);
    }
}

/// Refuses, in the sender's own protocol, a request for anything that its port does not serve.
async fn misdirected(State(ingest): State<Arc<Ingest>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    drop(Incoming::new(body, &ingest.budget));
    let is_other_signal = |word| matches!(word, "metrics" | "logs" | "profiles");
    let refusal = match head.uri.path() {
        HTTP_PATH => Reason::WrongPath.because(
            "this port takes OTLP/gRPC; send OTLP/HTTP to the --otlp-http port, 4318 by default",
        ),
        GRPC_PATH => Reason::WrongPath.because(
            "this port takes OTLP/HTTP; send OTLP/gRPC to the --otlp-grpc port, 4317 by default",
        ),
        "/metrics" if head.method.is_safe() => Reason::WrongPath
            .because("this port takes spans; /metrics is on the --listen port, 9464 by default"),
        path if path.split(['/', '.']).any(is_other_signal) => wrong_signal(),
        _ => Reason::WrongPath.because(format!(
            "no such path; spans go to {HTTP_PATH} over HTTP, or to TraceService/Export over gRPC"
        )),
    };
    refuse(&ingest, &head.headers, refusal)
}

pub(super) fn refuse(ingest: &Ingest, request: &HeaderMap, refusal: Refusal) -> Response {
    if grpc::is_grpc(request) {
        grpc::refuse(ingest, refusal)
    } else {
        http::refuse(ingest, request, refusal)
    }
}

fn wrong_signal() -> Refusal {
    Reason::WrongSignal.because(
        "inferometer takes OTLP traces only, not metrics, logs or profiles; send those to a \
         Collector, or set OTEL_METRICS_EXPORTER=none and OTEL_LOGS_EXPORTER=none",
    )
}

/// A header's value up to its parameters, in lower case. It is empty if there is none.
fn header_token(headers: &HeaderMap, name: impl AsHeaderName) -> String {
    let value = String::from_utf8_lossy(headers.get(name).map_or(&[], |value| value.as_bytes()));
    let token = value.split(';').next().unwrap_or_default();
    token.trim().to_ascii_lowercase()
}

/// Whether the header `name` says gzip rather than no compression.
fn is_gzip(headers: &HeaderMap, name: &'static str) -> Result<bool, Refusal> {
    match header_token(headers, name).as_str() {
        "" | "identity" => Ok(false),
        "gzip" | "x-gzip" => Ok(true),
        _ => Err(Reason::UnsupportedEncoding.because(format!(
            "the {name} is not supported; use gzip or no compression"
        ))),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Protobuf,
    Json,
}

async fn record(
    ingest: &Arc<Ingest>,
    format: Format,
    body: Buffer,
) -> Result<ExportTraceServiceResponse, Refusal> {
    let is_small = body.len() <= MAX_INLINE_BYTES;
    let converted = match format {
        Format::Protobuf => None,
        Format::Json => Some(body.twin().await?),
    };
    let ingest = Arc::clone(ingest);
    let work = move || match converted {
        None => batch::record(&ingest, &body),
        Some(mut converted) => {
            json::to_protobuf(&body, converted.as_mut_vec())?;
            drop(body);
            batch::record(&ingest, &converted)
        }
    };
    if is_small {
        return work();
    }
    // The permit goes with the work, which runs on if the sender hangs up.
    let permit = DECODERS.acquire().await;
    let work = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work()
    });
    work.await
        .unwrap_or_else(|error| match error.try_into_panic() {
            Ok(payload) => panic::resume_unwind(payload),
            Err(_) => Err(Reason::Busy.because("the exporter is shutting down")),
        })
}
