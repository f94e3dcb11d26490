//! OTLP/gRPC: one unary call. tonic's server would buffer and inflate a message outside the budget.

use std::{future, sync::Arc};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use prost::Message;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::{Format, RETRY_AFTER, header_token, http, is_gzip};
use crate::sources::ingest::Ingest;
use crate::sources::ingest::body::{Buffer, Incoming};
use crate::sources::ingest::refusal::{Reason, Refusal};

const GRPC: &str = "application/grpc";
const ACCEPT_ENCODING: &str = "grpc-accept-encoding";

pub(super) fn is_grpc(headers: &HeaderMap) -> bool {
    let content_type = header_token(headers, header::CONTENT_TYPE);
    matches!(content_type.strip_prefix(GRPC), Some("" | "+proto"))
}

pub(super) async fn export(State(ingest): State<Arc<Ingest>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = Incoming::new(body, &ingest.budget);
    // gRPC asks for an HTTP error here, since other clients would take its 200 for success.
    if head.method != Method::POST || !is_grpc(&head.headers) {
        let message = format!("a gRPC call is a POST with Content-Type {GRPC}");
        let refusal = Reason::UnsupportedType.because(message);
        return http::refuse(&ingest, &head.headers, refusal);
    }
    let taken = async {
        let message = read_message(&head.headers, body).await?;
        super::record(&ingest, Format::Protobuf, message).await
    };
    match taken.await {
        Ok(response) => accept(&response),
        Err(refusal) => refuse(&ingest, refusal),
    }
}

/// A message comes after a byte that says whether it is compressed, and four of length.
async fn read_message(headers: &HeaderMap, mut body: Incoming) -> Result<Buffer, Refusal> {
    let Some([compressed, length @ ..]) = body.read_prefix::<5>().await? else {
        return Err(Reason::Malformed.because("the call has no message"));
    };
    let length = Some(u32::from_be_bytes(length).into());
    match compressed {
        0 => body.read_rest(length).await,
        1 if is_gzip(headers, "grpc-encoding")? => body.read_rest(length).await?.inflate().await,
        _ => Err(Reason::Malformed
            .because("the message is marked as compressed, but grpc-encoding does not say how")),
    }
}

fn accept(response: &impl Message) -> Response {
    let mut message = vec![0];
    message.extend((response.encoded_len() as u32).to_be_bytes());
    message.extend(response.encode_to_vec());
    let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    // A stream has no length, and a Content-Length would let a proxy drop the trailers.
    let body = Body::from_stream(tokio_stream::once(Ok::<_, axum::Error>(message)))
        .with_trailers(future::ready(Some(Ok(trailers))));
    let headers = [("content-type", GRPC), (ACCEPT_ENCODING, "gzip")];
    (headers, Body::new(body)).into_response()
}

/// Counts `refusal`, and words it as a gRPC status.
pub(super) fn refuse(ingest: &Ingest, refusal: Refusal) -> Response {
    let Refusal { reason, message } = refusal;
    ingest.health.count_dropped(reason.as_str(), 1);
    let status = match reason {
        Reason::Busy => {
            let retry = ErrorDetails::with_retry_info(Some(RETRY_AFTER));
            Status::with_error_details(code(reason), message, retry)
        }
        _ => Status::new(code(reason), message),
    };
    ([(ACCEPT_ENCODING, "gzip")], status.into_http::<Body>()).into_response()
}

pub(super) fn code(reason: Reason) -> Code {
    match reason {
        Reason::Malformed | Reason::TooDeep | Reason::UnsupportedType => Code::InvalidArgument,
        // A sender retries this only if it comes with a delay.
        Reason::TooLarge => Code::ResourceExhausted,
        Reason::UnsupportedEncoding
        | Reason::WrongSignal
        | Reason::WrongPath
        | Reason::WrongMethod => Code::Unimplemented,
        Reason::Unauthenticated => Code::Unauthenticated,
        Reason::Timeout => Code::DeadlineExceeded,
        Reason::Busy => Code::Unavailable,
    }
}
