//! The content types of requests and replies: gRPC, protobuf and JSON.

use axum::http::header::{AsHeaderName, CONTENT_TYPE, HeaderMap};
use axum::response::{IntoResponse, Response};

pub(crate) const GRPC: &str = "application/grpc";
pub(crate) const PROTOBUF: &str = "application/x-protobuf";
pub(crate) const JSON: &str = "application/json";

/// The header with which every gRPC reply says that requests may be compressed.
pub(crate) const GRPC_ACCEPTS_GZIP: (&str, &str) = ("grpc-accept-encoding", "gzip");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ContentType {
    Grpc,
    Protobuf,
    Json,
    Other,
}

impl ContentType {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        match header_token(headers, CONTENT_TYPE).as_str() {
            GRPC | "application/grpc+proto" => Self::Grpc,
            PROTOBUF | "application/protobuf" => Self::Protobuf,
            JSON => Self::Json,
            _ => Self::Other,
        }
    }
}

/// A header's value up to its parameters, in lower case. It is empty if the header is missing.
pub(crate) fn header_token(headers: &HeaderMap, name: impl AsHeaderName) -> String {
    let value = String::from_utf8_lossy(headers.get(name).map_or(&[], |value| value.as_bytes()));
    let token = value.split(';').next().unwrap_or_default();
    token.trim().to_ascii_lowercase()
}

pub(crate) fn protobuf_reply(message: &impl prost::Message) -> Response {
    ([(CONTENT_TYPE, PROTOBUF)], message.encode_to_vec()).into_response()
}

pub(crate) fn json_reply(value: &serde_json::Value) -> Response {
    ([(CONTENT_TYPE, JSON)], value.to_string()).into_response()
}
