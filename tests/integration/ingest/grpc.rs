//! OTLP/gRPC, with tonic as the client.

use std::{io::Write, net::SocketAddr};

use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, metrics_service_client::MetricsServiceClient,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use tonic::{Code, codec::CompressionEncoding, transport::Channel};

use super::sender::*;
use crate::binary::Serve;

async fn connect(address: SocketAddr) -> Channel {
    let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
    endpoint.connect().await.unwrap()
}

#[tokio::test]
async fn spans_arrive_plain_or_gzipped_and_a_bad_one_is_a_partial_success() {
    let serve = Serve::start(&[], &[]);
    let plain = TraceServiceClient::new(connect(serve.grpc()).await);
    let zipped = plain.clone().send_compressed(CompressionEncoding::Gzip);
    for mut client in [plain, zipped] {
        let mut spans = vec![span("op", &[]); 3000];
        for request in [request("api", spans.clone()), Request::default()] {
            let response = client.export(request).await.unwrap().into_inner();
            assert_eq!(response.partial_success, None);
        }
        spans[7].end_time_unix_nano = 1;
        let response = client.export(request("api", spans)).await.unwrap();
        let partial = response.into_inner().partial_success.unwrap();
        assert_eq!(partial.rejected_spans, 1);
        assert!(partial.error_message.starts_with("span 8: "), "{partial:?}");
    }
    assert_eq!(Page::of(&serve).sum(CALLS, "op=op"), Some(11_998.0));
}

#[tokio::test]
async fn a_refused_call_has_its_code_and_leaves_the_connection_usable() {
    let serve = Serve::start(&[], &[]);
    let channel = connect(serve.grpc()).await;
    let mut traces = TraceServiceClient::new(channel.clone());
    let mut misdirected = TraceServiceClient::new(connect(serve.http()).await);
    let mut metrics = MetricsServiceClient::new(channel);
    let huge = request("api", vec![span(&"x".repeat(64 << 20), &[])]);
    let no_metrics = ExportMetricsServiceRequest::default();

    for (status, code, cause) in [
        (
            traces.export(huge).await.unwrap_err(),
            Code::ResourceExhausted,
            "64 MiB",
        ),
        (
            metrics.export(no_metrics).await.unwrap_err(),
            Code::Unimplemented,
            "traces only",
        ),
        (
            misdirected.export(Request::default()).await.unwrap_err(),
            Code::Unimplemented,
            "--otlp-grpc",
        ),
    ] {
        assert_eq!(status.code(), code, "{status}");
        assert!(status.message().contains(cause), "{status}");
        assert!(status.details().is_empty(), "it must not be retried");
    }
    (traces.export(request("api", vec![span("op", &[])])).await).unwrap();
    assert_eq!(Page::of(&serve).sum(CALLS, ""), Some(1.0));
}

#[test]
fn a_badly_framed_message_is_refused() {
    const EXPORT: &str = "POST /opentelemetry.proto.collector.trace.v1.TraceService/Export";
    const GRPC: &str = "Content-Type: application/grpc";
    let serve = Serve::start(&[], &[]);
    for (encoding, body, code) in [
        ("identity", &b"\0\0"[..], "3"),
        ("identity", b"\0\0\0\0\x03\x0a\0", "3"),
        ("identity", b"\0\0\0\0\0\0\0\0\0\0", "3"),
        ("identity", b"\0\0\0\0\x01\x0a", "3"),
        ("identity", b"\x01\0\0\0\0", "3"),
        ("gzip", b"\x01\0\0\0\x02\x0a\0", "3"),
        ("zstd", b"\x01\0\0\0\0", "12"),
    ] {
        let encoding = format!("grpc-encoding: {encoding}");
        let reply = call(serve.grpc(), EXPORT, &[GRPC, &encoding], body);
        assert_eq!(reply.header("grpc-status"), Some(code), "{body:?}");
        assert_eq!(reply.header("grpc-accept-encoding"), Some("gzip"));
    }
    call(serve.grpc(), EXPORT, &[JSON], b"{}").assert_refused(415, "application/grpc");

    let mut promise = begin(serve.grpc(), EXPORT, &[GRPC], None);
    promise.write_all(b"5\r\n\0\xff\xff\xff\xff\r\n").unwrap();
    assert_eq!(Reply::read(promise).header("grpc-status"), Some("8"));
}
