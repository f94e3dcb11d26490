//! The token and TLS on the ingest ports.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::client::{Client, eventually};
use super::files::{CLIENT_CERTIFICATES, Files, TLS};
use crate::binary::Serve;
use crate::scraper::{get, value};

const TOKEN: [(&str, &str); 1] = [("INFEROMETER_TOKEN", "hunter2\n")];

fn one_span() -> ExportTraceServiceRequest {
    let span = Span {
        name: "matmul".into(),
        start_time_unix_nano: 1_700_000_000_000_000_000,
        end_time_unix_nano: 1_700_000_000_001_000_000,
        ..Span::default()
    };
    let scope = ScopeSpans {
        spans: vec![span],
        ..ScopeSpans::default()
    };
    let resource = ResourceSpans {
        scope_spans: vec![scope],
        ..ResourceSpans::default()
    };
    ExportTraceServiceRequest {
        resource_spans: vec![resource],
    }
}

fn post(authorization: &str) -> Vec<u8> {
    let body = one_span().encode_to_vec();
    let head = format!(
        "POST /v1/traces HTTP/1.0\r\nContent-Type: application/x-protobuf\r\n\
         Content-Length: {}\r\nAuthorization: {authorization}\r\n\r\n",
        body.len()
    );
    [head.into_bytes(), body].concat()
}

/// The status and the body of the answer.
fn send(address: SocketAddr, request: &[u8]) -> (u16, Vec<u8>) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(request).unwrap();
    let mut reply = BufReader::new(stream);
    let head: Vec<String> = (reply.by_ref().lines().map(Result::unwrap))
        .take_while(|line| !line.is_empty())
        .collect();
    let length = (head.iter()).find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    reply.read_exact(&mut body).unwrap();
    (head[0][9..12].parse().unwrap(), body)
}

#[tokio::main(flavor = "current_thread")]
async fn export(endpoint: &Endpoint, authorization: Option<&str>) -> Code {
    let mut request = tonic::Request::new(one_span());
    if let Some(value) = authorization {
        (request.metadata_mut()).insert("authorization", value.parse().unwrap());
    }
    let reply = (TraceServiceClient::new(endpoint.connect_lazy()).export(request)).await;
    reply.map_or_else(|status| status.code(), |_| Code::Ok)
}

/// The spans that were counted, and the refusals for `reason`.
fn counts(serve: &Serve, reason: &str) -> (Option<f64>, Option<f64>) {
    let page = get(serve.address, "/metrics", &[]).text();
    let dropped = format!("inferometer_exporter_dropped_total{{reason=\"{reason}\"}}");
    (
        value(&page, "inferometer_op_duration_seconds_count"),
        value(&page, &dropped),
    )
}

#[test]
fn only_spans_with_the_token_are_counted() {
    let serve = Serve::start(&[], &TOKEN);
    assert_eq!(counts(&serve, "unauthenticated"), (None, Some(0.0)));
    let grpc = Endpoint::from_shared(format!("http://{}", serve.grpc())).unwrap();

    assert_eq!(export(&grpc, None), Code::Unauthenticated);
    for wrong in [
        "Bearer hunter",
        "Bearer hunter22",
        "Bearer HUNTER2",
        "Basic hunter2",
        "Bearer ",
    ] {
        assert_eq!(send(serve.http(), &post(wrong)).0, 401, "{wrong}");
        assert_eq!(export(&grpc, Some(wrong)), Code::Unauthenticated, "{wrong}");
    }
    for right in ["Bearer hunter2", "bearer  hunter2"] {
        assert_eq!(send(serve.http(), &post(right)).0, 200);
        assert_eq!(export(&grpc, Some(right)), Code::Ok);
    }
    assert_eq!(counts(&serve, "unauthenticated"), (Some(4.0), Some(11.0)));
    assert!(!serve.stop().contains("hunter"));
}

#[test]
fn the_refusal_is_a_status_in_the_requests_encoding_and_waits_for_no_body() {
    let serve = Serve::start(&[], &TOKEN);
    let refusal = |path, encoding| {
        let head = format!(
            "POST {path} HTTP/1.0\r\nContent-Type: application/{encoding}\r\nContent-Length: 1000\r\n\r\n"
        );
        let (status, body) = send(serve.http(), head.as_bytes());
        assert_eq!(status, 401);
        body
    };
    for path in ["/v1/traces", "/v1/metrics", "/nothing"] {
        let status = tonic_types::Status::decode(&refusal(path, "x-protobuf")[..]).unwrap();
        assert_eq!(status.code, 16);
        assert!(status.message.contains("authorization: Bearer"));

        let json: serde_json::Value = serde_json::from_slice(&refusal(path, "json")).unwrap();
        assert_eq!(
            json,
            serde_json::json!({"code": 16, "message": status.message})
        );
    }
}

#[test]
fn a_sender_that_writes_a_large_body_before_it_reads_still_sees_the_refusal() {
    let serve = Serve::start(&[], &TOKEN);
    let mut stream = TcpStream::connect(serve.http()).unwrap();
    let body = vec![0; 16 << 20];
    let head = format!(
        "POST /v1/traces HTTP/1.1\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    stream
        .write_all(&[head.into_bytes(), body].concat())
        .unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    assert_eq!(&start, b"HTTP/1.1 401");
}

#[test]
fn a_token_is_rotated_through_its_file_with_no_gap() {
    let files = Files::new();
    let serve = Serve::start(
        &["--token-file", &files.write("token", "\u{feff}old\r\n")],
        &[],
    );
    let status = |token| send(serve.http(), &post(&format!("Bearer {token}"))).0;
    assert_eq!((status("old"), status("new")), (200, 401));

    files.write("token", "old\n\nnew\n");
    eventually(|| status("new") == 200);
    assert_eq!((status("old"), status("")), (200, 401));

    files.write("token", "new");
    eventually(|| status("old") == 401);
    assert_eq!(status("new"), 200);
}

#[test]
fn the_tls_port_takes_both_protocols_from_a_client_with_a_certificate_and_the_token() {
    let files = Files::new();
    let config = files.write("tls.yml", &format!("{TLS}{CLIENT_CERTIFICATES}"));
    let flags = ["--otlp-tls", "127.0.0.1:0", "--otlp-tls-config", &config];
    let serve = Serve::start(&flags, &TOKEN);
    let pair = files.authority.issue("engine");

    let https =
        |identity, token| Client::new(&files.authority, identity).send(serve.tls(), &post(token));
    assert_eq!(https(Some(&pair), "Bearer hunter2"), Some(200));
    assert_eq!(https(Some(&pair), "Bearer wrong"), Some(401));
    assert_eq!(https(None, "Bearer hunter2"), None);

    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(files.authority.pem()))
        .identity(Identity::from_pem(&pair.cert, &pair.key));
    let grpc = Endpoint::from_shared(format!("https://{}", serve.tls())).unwrap();
    let grpc = grpc.tls_config(tls).unwrap();
    assert_eq!(export(&grpc, Some("Bearer hunter2")), Code::Ok);
    assert_eq!(export(&grpc, None), Code::Unauthenticated);

    assert_eq!(send(serve.http(), &post("Bearer hunter2")).0, 200);
    eventually(|| counts(&serve, "tls_handshake") == (Some(3.0), Some(1.0)));
}
