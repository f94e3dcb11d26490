//! Why a whole request is refused, and how HTTP and gRPC tell its sender.

use std::time::Duration;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::content::{ContentType, GRPC_ACCEPTS_GZIP, json_reply, protobuf_reply};

/// How long a busy exporter asks a sender to wait.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A request that changed nothing. The message is for its sender, and quotes none of the body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Malformed,
    TooDeep,
    TooLarge,
    UnsupportedType,
    UnsupportedEncoding,
    /// Metrics, logs or profiles.
    WrongSignal,
    WrongPath,
    WrongMethod,
    Unauthenticated,
    Timeout,
    /// The only one that is worth a retry as it is.
    Busy,
}

impl Reason {
    pub(crate) const ALL: [Self; 11] = [
        Self::Malformed,
        Self::TooDeep,
        Self::TooLarge,
        Self::UnsupportedType,
        Self::UnsupportedEncoding,
        Self::WrongSignal,
        Self::WrongPath,
        Self::WrongMethod,
        Self::Unauthenticated,
        Self::Timeout,
        Self::Busy,
    ];

    /// The `reason` label.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::TooDeep => "too_deep",
            Self::TooLarge => "too_large",
            Self::UnsupportedType => "unsupported_type",
            Self::UnsupportedEncoding => "unsupported_encoding",
            Self::WrongSignal => "wrong_signal",
            Self::WrongPath => "wrong_path",
            Self::WrongMethod => "wrong_method",
            Self::Unauthenticated => "unauthenticated",
            Self::Timeout => "timeout",
            Self::Busy => "busy",
        }
    }

    #[cold]
    pub(crate) fn because(self, message: impl Into<String>) -> Refusal {
        Refusal {
            reason: self,
            message: message.into(),
        }
    }

    pub(super) fn codes(self) -> (StatusCode, Code) {
        match self {
            Self::Malformed | Self::TooDeep => (StatusCode::BAD_REQUEST, Code::InvalidArgument),
            // A sender retries this gRPC code only if it comes with a delay.
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted),
            Self::UnsupportedType => (StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::InvalidArgument),
            Self::UnsupportedEncoding => (StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::Unimplemented),
            Self::WrongSignal => (StatusCode::BAD_REQUEST, Code::Unimplemented),
            Self::WrongPath => (StatusCode::NOT_FOUND, Code::Unimplemented),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, Code::Unimplemented),
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, Code::Unauthenticated),
            // Senders do not retry a 408.
            Self::Timeout => (StatusCode::SERVICE_UNAVAILABLE, Code::DeadlineExceeded),
            // The OTLP specification allows 429 too, but not every SDK retries that.
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
        }
    }
}

impl Refusal {
    /// The reply to a request with this content type.
    pub(crate) fn reply(self, request: ContentType) -> Response {
        // These mean that the request is no gRPC call, so its sender would take a 200 for success.
        let is_call = !matches!(self.reason, Reason::UnsupportedType | Reason::WrongMethod);
        match request {
            ContentType::Grpc if is_call => self.grpc_reply(),
            _ => self.http_reply(request),
        }
    }

    fn grpc_reply(self) -> Response {
        let (_, code) = self.reason.codes();
        let status = match self.reason {
            Reason::Busy => {
                let retry = ErrorDetails::with_retry_info(Some(RETRY_AFTER));
                Status::with_error_details(code, self.message, retry)
            }
            _ => Status::new(code, self.message),
        };
        ([GRPC_ACCEPTS_GZIP], status.into_http::<axum::body::Body>()).into_response()
    }

    /// The body is a `google.rpc.Status`, in JSON unless the request was protobuf.
    fn http_reply(self, request: ContentType) -> Response {
        let (status, code) = self.reason.codes();
        let (code, message) = (code as i32, self.message);
        let mut response = match request {
            ContentType::Protobuf => protobuf_reply(&tonic_types::Status {
                code,
                message,
                details: Vec::new(),
            }),
            _ => json_reply(&serde_json::json!({"code": code, "message": message})),
        };
        *response.status_mut() = status;
        let text = HeaderValue::from_static;
        response.headers_mut().extend(match self.reason {
            Reason::Busy => Some((header::RETRY_AFTER, RETRY_AFTER.as_secs().into())),
            Reason::Unauthenticated => Some((header::WWW_AUTHENTICATE, text("Bearer"))),
            Reason::WrongMethod => Some((header::ALLOW, text("POST"))),
            Reason::UnsupportedEncoding => Some((header::ACCEPT_ENCODING, text("gzip"))),
            _ => None,
        });
        if self.reason == Reason::WrongSignal {
            // Python's SDK logs the status line and not the body.
            let phrase = b"inferometer takes OTLP traces only";
            (response.extensions_mut()).insert(hyper::ext::ReasonPhrase::from_static(phrase));
        }
        response
    }
}
