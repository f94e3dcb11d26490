//! OTLP/HTTP, in protobuf or JSON. A reply has the format of its request.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::{http::Method, response::Response};
use serde_json::json;

use super::{Receiver, is_gzip};
use crate::net::content::{ContentType, JSON, PROTOBUF, json_reply, protobuf_reply};
use crate::net::{body::Incoming, refusal::Reason};

pub(super) async fn export(State(receiver): State<Arc<Receiver>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = Incoming::new(body, &receiver.ingest.budget);
    let reply = async {
        if head.method != Method::POST {
            return Err(Reason::WrongMethod.because("spans are sent with POST"));
        }
        let content = ContentType::of(&head.headers);
        if !matches!(content, ContentType::Protobuf | ContentType::Json) {
            let message = format!("Content-Type must be {PROTOBUF} or {JSON}");
            return Err(Reason::UnsupportedType.because(message));
        }
        let body = if is_gzip(&head.headers, "content-encoding")? {
            body.read().await?.inflate().await?
        } else {
            body.read().await?
        };
        let response = super::record(&receiver, content, body).await?;
        Ok(match (content, &response.partial_success) {
            (ContentType::Protobuf, _) => protobuf_reply(&response),
            (_, None) => json_reply(&json!({})),
            (_, Some(partial)) => json_reply(&json!({"partialSuccess": {
                "rejectedSpans": partial.rejected_spans.to_string(),
                "errorMessage": partial.error_message,
            }})),
        })
    };
    (reply.await).unwrap_or_else(|refusal| receiver.ingest.refuse(&head.headers, refusal))
}
