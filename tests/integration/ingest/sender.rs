//! Builds requests from opentelemetry-proto's types, and posts them on a bare socket.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

pub use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest as Request, ExportTraceServiceResponse as Response,
};
pub use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
pub use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use prost::Message;

use crate::{binary::Serve, scraper};

pub const PROTOBUF: &str = "Content-Type: application/x-protobuf";
pub const JSON: &str = "Content-Type: application/json";
pub const GZIP: &str = "Content-Encoding: gzip";
pub const CALLS: &str = "inferometer_op_duration_seconds_count";

pub fn text(text: &str) -> Value {
    Value::StringValue(text.into())
}

pub fn attributes(pairs: &[(&str, Value)]) -> Vec<KeyValue> {
    let attribute = |(key, value): &(&str, Value)| KeyValue {
        key: (*key).into(),
        value: Some(AnyValue {
            value: Some(value.clone()),
        }),
        ..KeyValue::default()
    };
    pairs.iter().map(attribute).collect()
}

/// A span of a quarter of a second.
pub fn span(name: &str, pairs: &[(&str, Value)]) -> Span {
    Span {
        trace_id: vec![0xab; 16],
        span_id: vec![0xcd; 8],
        name: name.into(),
        start_time_unix_nano: 1_790_000_000_000_000_000,
        end_time_unix_nano: 1_790_000_000_250_000_000,
        attributes: attributes(pairs),
        ..Span::default()
    }
}

pub fn request_of(resource: &[(&str, Value)], spans: Vec<Span>) -> Request {
    let resource_spans = vec![ResourceSpans {
        resource: Some(Resource {
            attributes: attributes(resource),
            ..Resource::default()
        }),
        scope_spans: vec![ScopeSpans {
            spans,
            ..ScopeSpans::default()
        }],
        ..ResourceSpans::default()
    }];
    Request { resource_spans }
}

pub fn request(service: &str, spans: Vec<Span>) -> Request {
    request_of(&[("service.name", text(service))], spans)
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Sends the head of a request, such as `POST /v1/traces`. A `length` of none means chunks.
pub fn begin(
    address: SocketAddr,
    line: &str,
    headers: &[&str],
    length: Option<usize>,
) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    (stream.set_read_timeout(Some(Duration::from_secs(120)))).unwrap();
    let framing = match length {
        Some(length) => format!("Content-Length: {length}"),
        None => "Transfer-Encoding: chunked".into(),
    };
    let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
    let head = format!("{line} HTTP/1.1\r\nHost: a\r\n{framing}\r\n{headers}\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    stream
}

pub struct Reply {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        let head = String::from_utf8(head).unwrap();
        let mut reply = Self {
            status: head[9..12].parse().unwrap(),
            head,
            body: Vec::new(),
        };
        reply.body = vec![
            0;
            reply
                .header("content-length")
                .unwrap_or("0")
                .parse()
                .unwrap()
        ];
        stream.read_exact(&mut reply.body).unwrap();
        reply
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        (self.head.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn json(&self) -> serde_json::Value {
        assert_eq!(self.header("content-type"), Some("application/json"));
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Checks the status, and that the `google.rpc.Status` says `cause`.
    #[track_caller]
    pub fn assert_refused(&self, status: u16, cause: &str) {
        let message = match self.header("content-type") {
            Some("application/x-protobuf") => {
                tonic_types::Status::decode(&*self.body).unwrap().message
            }
            _ => self.json()["message"].as_str().unwrap().into(),
        };
        assert_eq!(self.status, status, "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

/// Writes the whole request before it reads, as most clients do.
pub fn call(address: SocketAddr, line: &str, headers: &[&str], body: &[u8]) -> Reply {
    let mut stream = begin(address, line, headers, Some(body.len()));
    stream.write_all(body).unwrap();
    Reply::read(stream)
}

pub fn post(serve: &Serve, headers: &[&str], body: &[u8]) -> Reply {
    call(serve.http(), "POST /v1/traces", headers, body)
}

/// The number of rejected spans, and the message about them.
pub fn export(serve: &Serve, request: &Request) -> (i64, String) {
    let reply = post(serve, &[PROTOBUF], &request.encode_to_vec());
    assert_eq!(
        reply.status,
        200,
        "{}",
        String::from_utf8_lossy(&reply.body)
    );
    assert_eq!(reply.header("content-type"), Some("application/x-protobuf"));
    let partial = Response::decode(&*reply.body).unwrap().partial_success;
    partial.map_or_else(Default::default, |p| (p.rejected_spans, p.error_message))
}

/// One scrape.
pub struct Page(String);

impl Page {
    pub fn of(serve: &Serve) -> Self {
        Self(scraper::get(serve.address, "/metrics", &[]).text())
    }

    pub fn contains(&self, text: &str) -> bool {
        self.0.contains(text)
    }

    /// The sum of the samples of `metric` that have all `labels`, written as `op=a gpu=0`.
    pub fn sum(&self, metric: &str, labels: &str) -> Option<f64> {
        let labels: Vec<String> = (labels.split_whitespace())
            .map(|label| format!("{}\"", label.replacen('=', "=\"", 1)))
            .collect();
        (self.0.lines())
            .filter_map(|line| line.strip_prefix(metric))
            .filter(|rest| rest.starts_with(['{', ' ']))
            .filter(|rest| labels.iter().all(|label| rest.contains(label)))
            .map(|rest| scraper::value(rest, "").unwrap())
            .reduce(|sum, value| sum + value)
    }

    pub fn dropped(&self, reason: &str) -> f64 {
        let reason = format!("reason={reason}");
        (self.sum("inferometer_exporter_dropped_total", &reason)).expect(&reason)
    }
}
