//! OTLP/HTTP: content types, status codes, and replies in the format of the request.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use serde_json::json;

use super::{Format, RETRY_AFTER, grpc, header_token, is_gzip};
use crate::sources::ingest::Ingest;
use crate::sources::ingest::body::Incoming;
use crate::sources::ingest::refusal::{Reason, Refusal};

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

pub(super) async fn export(State(ingest): State<Arc<Ingest>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = Incoming::new(body, &ingest.budget);
    let taken = async {
        if head.method != Method::POST {
            return Err(Reason::WrongMethod.because("spans are sent with POST"));
        }
        let format = format(&head.headers).ok_or_else(|| {
            Reason::UnsupportedType.because(format!("Content-Type must be {PROTOBUF} or {JSON}"))
        })?;
        let body = if is_gzip(&head.headers, "content-encoding")? {
            body.read().await?.inflate().await?
        } else {
            body.read().await?
        };
        Ok(accept(format, super::record(&ingest, format, body).await?))
    };
    (taken.await).unwrap_or_else(|refusal| refuse(&ingest, &head.headers, refusal))
}

fn format(headers: &HeaderMap) -> Option<Format> {
    match header_token(headers, header::CONTENT_TYPE).as_str() {
        PROTOBUF | "application/protobuf" => Some(Format::Protobuf),
        JSON => Some(Format::Json),
        _ => None,
    }
}

fn accept(format: Format, response: ExportTraceServiceResponse) -> Response {
    match (format, &response.partial_success) {
        (Format::Protobuf, _) => protobuf_reply(&response),
        (Format::Json, None) => json_reply(&json!({})),
        (Format::Json, Some(partial)) => json_reply(&json!({"partialSuccess": {
            "rejectedSpans": partial.rejected_spans.to_string(),
            "errorMessage": partial.error_message,
        }})),
    }
}

/// Counts `refusal`, and words it as a `google.rpc.Status`: in JSON, unless protobuf was sent.
pub(crate) fn refuse(ingest: &Ingest, request: &HeaderMap, refusal: Refusal) -> Response {
    let Refusal { reason, message } = refusal;
    ingest.health.count_dropped(reason.as_str(), 1);
    let code = grpc::code(reason) as i32;
    let mut response = match format(request) {
        Some(Format::Protobuf) => protobuf_reply(&tonic_types::Status {
            code,
            message,
            details: Vec::new(),
        }),
        _ => json_reply(&json!({"code": code, "message": message})),
    };
    *response.status_mut() = match reason {
        Reason::Malformed | Reason::TooDeep | Reason::WrongSignal => StatusCode::BAD_REQUEST,
        Reason::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Reason::UnsupportedType | Reason::UnsupportedEncoding => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        Reason::WrongPath => StatusCode::NOT_FOUND,
        Reason::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
        Reason::Unauthenticated => StatusCode::UNAUTHORIZED,
        Reason::Timeout => StatusCode::REQUEST_TIMEOUT,
        // The specification allows 429 too, but not every SDK retries that.
        Reason::Busy => StatusCode::SERVICE_UNAVAILABLE,
    };
    response.headers_mut().extend(match reason {
        Reason::Busy => Some((header::RETRY_AFTER, RETRY_AFTER.as_secs().into())),
        Reason::Unauthenticated => {
            Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
        }
        Reason::WrongMethod => Some((header::ALLOW, HeaderValue::from_static("POST"))),
        Reason::UnsupportedEncoding => {
            Some((header::ACCEPT_ENCODING, HeaderValue::from_static("gzip")))
        }
        _ => None,
    });
    if reason == Reason::WrongSignal {
        // Python's SDK logs the status line and not the body.
        let phrase = hyper::ext::ReasonPhrase::from_static(b"inferometer takes OTLP traces only");
        response.extensions_mut().insert(phrase);
    }
    response
}

fn protobuf_reply(message: &impl Message) -> Response {
    ([(header::CONTENT_TYPE, PROTOBUF)], message.encode_to_vec()).into_response()
}

fn json_reply(value: &serde_json::Value) -> Response {
    ([(header::CONTENT_TYPE, JSON)], value.to_string()).into_response()
}
