//! OTLP over gRPC.

use std::{error::Error, time::Duration};

use bytes::{Buf, BufMut, Bytes};
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Extensions, Request, Status, client::Grpc, metadata::MetadataMap};
use tonic_types::StatusExt;

use super::{Reply, USER_AGENT, tls::Tls};
use crate::outputs::push::{SettingError, settings::Settings};

const EXPORT: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";

pub(in crate::outputs::push) struct Client {
    endpoint: Endpoint,
    /// Kept only while it gives answers, so that a connection that has gone silent is replaced.
    channel: Option<Channel>,
    metadata: MetadataMap,
    gzip: bool,
    timeout: Duration,
}

impl Client {
    pub(super) fn new(settings: &Settings, tls: Tls) -> Result<Self, SettingError> {
        Ok(Self {
            endpoint: endpoint(settings, tls)?,
            channel: None,
            metadata: MetadataMap::from_headers(settings.headers.clone()),
            gzip: settings.gzip,
            timeout: settings.request_timeout,
        })
    }

    pub(super) async fn send(&mut self, body: Bytes) -> Reply {
        let channel = (self.channel.take()).unwrap_or_else(|| self.endpoint.connect_lazy());
        let mut grpc = Grpc::new(channel.clone()).accept_compressed(CompressionEncoding::Gzip);
        if self.gzip {
            grpc = grpc.send_compressed(CompressionEncoding::Gzip);
        }
        if let Err(error) = grpc.ready().await {
            return Reply::unanswered(&error);
        }
        let mut request = Request::from_parts(self.metadata.clone(), Extensions::new(), body);
        request.set_timeout(self.timeout);

        let path = PathAndQuery::from_static(EXPORT);
        let reply = match grpc.unary(request, path, Encoded).await {
            Ok(response) => Reply::accepted(response.get_ref()),
            // A status with a source was made on this side, for a broken connection.
            Err(status) => match status.source() {
                Some(error) => return Reply::unanswered(error),
                None => failure(&status),
            },
        };
        self.channel = Some(channel);
        reply
    }
}

pub(in crate::outputs::push) fn endpoint(
    settings: &Settings,
    tls: Tls,
) -> Result<Endpoint, SettingError> {
    let endpoint = Endpoint::from_shared(settings.url.origin().ascii_serialization())
        .and_then(|endpoint| endpoint.user_agent(USER_AGENT))
        .and_then(|endpoint| match tls.grpc {
            Some(tls) => endpoint.tls_config(tls.timeout(settings.request_timeout)),
            None => Ok(endpoint),
        })
        .map_err(|cause| (settings.endpoint).error(format!("gRPC cannot use it: {cause}")))?;
    Ok(endpoint.connect_timeout(settings.request_timeout))
}

fn failure(status: &Status) -> Reply {
    let cause = format!("gRPC status {:?}: {}", status.code(), status.message());
    let retry_info = status.get_details_retry_info();
    let is_passing = match status.code() {
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => true,
        // Without `RetryInfo` it means that the message is too large.
        Code::ResourceExhausted => retry_info.is_some(),
        _ => false,
    };
    if is_passing {
        let after = retry_info.and_then(|info| info.retry_delay);
        Reply::Retry { cause, after }
    } else {
        Reply::Refused { cause }
    }
}

/// The codec of messages that are already bytes, as they are while they wait for a retry.
struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
