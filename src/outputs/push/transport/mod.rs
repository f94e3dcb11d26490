//! Sends one request, and classifies the answer as the OTLP specification does.

pub(super) mod grpc;
mod http;
pub(super) mod tls;

use std::{error::Error, iter, time::Duration};

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use prost::Message;

use super::settings::{Protocol, Settings};
use super::variables::SettingError;
use crate::net::client::USER_AGENT;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reply {
    /// Taken, less `rejected` points. It must not be sent again.
    Accepted { rejected: u64, remark: String },
    /// Not taken, or not known to be. `after` is how long the back end asks to be left alone.
    Retry {
        cause: String,
        after: Option<Duration>,
    },
    /// Not taken, and it must not be sent again.
    Refused { cause: String },
}

impl Reply {
    /// The HTTP or gRPC status was a success, so a body that cannot be decoded is ignored.
    fn accepted(protobuf: &[u8]) -> Self {
        let response = ExportMetricsServiceResponse::decode(protobuf).unwrap_or_default();
        let partial = response.partial_success.unwrap_or_default();
        Self::Accepted {
            rejected: partial.rejected_data_points.try_into().unwrap_or(0),
            remark: partial.error_message,
        }
    }

    fn unanswered(error: &dyn Error) -> Self {
        let chain = iter::successors(Some(error), |&error| error.source());
        let mut causes: Vec<_> = chain.map(ToString::to_string).collect();
        causes.dedup();
        Self::Retry {
            cause: causes.join(": "),
            after: None,
        }
    }
}

pub(super) trait Transport {
    /// Has no time limit: the caller drops the future.
    async fn send(&mut self, body: Bytes) -> Reply;
}

pub(super) enum Client {
    Grpc(Box<grpc::Client>),
    Http(Box<http::Client>),
}

impl Client {
    /// Reads and checks the TLS files, and does not connect yet.
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        let tls = tls::load(settings)?;
        Ok(match settings.protocol {
            Protocol::Grpc => Self::Grpc(grpc::Client::new(settings, tls)?.into()),
            _ => Self::Http(http::Client::new(settings, tls)?.into()),
        })
    }
}

impl Transport for Client {
    async fn send(&mut self, body: Bytes) -> Reply {
        match self {
            Self::Grpc(client) => client.send(body).await,
            Self::Http(client) => client.send(body).await,
        }
    }
}

/// A request as `protocol` sends it, before compression.
pub(super) fn body(protocol: Protocol, request: &ExportMetricsServiceRequest) -> Bytes {
    match protocol {
        Protocol::Grpc | Protocol::HttpProtobuf => request.encode_to_vec().into(),
        Protocol::HttpJson => http::json(request).into(),
    }
}
