//! OTLP/gRPC: one unary call. tonic's server would buffer and inflate a message outside the budget.

use std::{future, sync::Arc};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use prost::Message;
use tonic::Status;

use super::{Receiver, is_gzip};
use crate::net::body::{Buffer, Incoming};
use crate::net::content::{ContentType, GRPC, GRPC_ACCEPTS_GZIP};
use crate::net::refusal::{Reason, Refusal};

pub(super) async fn export(State(receiver): State<Arc<Receiver>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = Incoming::new(body, &receiver.ingest.budget);
    let reply = async {
        let content = ContentType::of(&head.headers);
        if head.method != Method::POST || content != ContentType::Grpc {
            let message = format!("a gRPC call is a POST with Content-Type {GRPC}");
            return Err(Reason::UnsupportedType.because(message));
        }
        let message = read_message(&head.headers, body).await?;
        Ok(accept(&super::record(&receiver, content, message).await?))
    };
    (reply.await).unwrap_or_else(|refusal| receiver.ingest.refuse(&head.headers, refusal))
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
    let headers = [("content-type", GRPC), GRPC_ACCEPTS_GZIP];
    (headers, Body::new(body)).into_response()
}
