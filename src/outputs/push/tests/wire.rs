//! The real clients against a back end on loopback.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceResponse,
};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::super::transport::{self, Reply, Transport};
use super::backend::{Authority, Backend};
use super::*;

const PROTOCOLS: [&str; 3] = ["grpc", "http/protobuf", "http/json"];

fn pusher(url: &str, protocol: &str, more: &[(&str, &str)]) -> Pusher {
    let variables = [&[("ENDPOINT", url), ("PROTOCOL", protocol)], more].concat();
    try_pusher(&variables).unwrap().unwrap()
}

async fn send(pusher: &mut Pusher) -> Reply {
    let body = transport::body(pusher.settings.protocol, &Export::default());
    pusher.client.send(body).await
}

/// None for a refusal, or else the seconds that the back end asked for.
fn retry(reply: Reply) -> Option<u64> {
    match reply {
        Reply::Retry { after, .. } => Some(after.unwrap_or_default().as_secs()),
        Reply::Refused { .. } => None,
        Reply::Accepted { .. } => panic!("it was accepted"),
    }
}

#[tokio::test]
async fn each_protocol_carries_the_first_push_and_the_last_flush_with_headers_and_gzip() {
    for (protocol, compression) in PROTOCOLS.iter().flat_map(|p| [(p, "none"), (p, "gzip")]) {
        let (backend, url) = Backend::start(None).await;
        let more = [("HEADERS", "api-key=k%201"), ("COMPRESSION", compression)];
        let pusher = pusher(&url, protocol, &more);
        let (health, stop) = (pusher.health(), CancellationToken::new());
        let (stopped, caller) = (stop.clone(), std::thread::current().id());
        let take = move || {
            assert_ne!(std::thread::current().id(), caller);
            let mut totals = Totals::default();
            generate(&mut totals, if stopped.is_cancelled() { 9 } else { 2 }, 1);
            snapshot(2, &totals)
        };
        let stopper = async {
            backend.has_received.notified().await;
            stop.cancel();
        };
        tokio::join!(pusher.run(take, stop.clone()), stopper);

        assert_eq!(tokens(&backend.requests()), [(1, 2, 2.0), (1, 2, 9.0)]);
        assert_eq!(count(&health, "pushes"), 2);
        let headers = &backend.received.lock().unwrap()[0].0;
        assert_eq!(headers["api-key"], "k 1");
        let encoding = (headers.get("content-encoding")).or(headers.get("grpc-encoding"));
        assert_eq!(
            encoding.map_or("none", |e| e.to_str().unwrap()),
            compression
        );
    }
}

#[tokio::test]
async fn http_retries_only_the_statuses_that_the_specification_lists() {
    let (backend, url) = Backend::start(None).await;
    let mut pusher = pusher(&url, "http/protobuf", &[]);
    let mut ask = async |status, after: &str| {
        let headers = [("retry-after", after), ("location", "/v1/metrics")];
        let answer = (StatusCode::from_u16(status).unwrap(), headers).into_response();
        *backend.http_answer.lock().unwrap() = Some(answer);
        retry(send(&mut pusher).await)
    };
    for status in [429, 502, 503, 504] {
        assert_eq!(ask(status, "7").await, Some(7));
    }
    for status in [307, 400, 401, 404, 413, 500] {
        assert_eq!(ask(status, "7").await, None);
    }
    assert_eq!(ask(503, "later").await, Some(0));
    assert_eq!(ask(503, "Sun, 06 Nov 1994 08:49:37 GMT").await, Some(0));
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    assert!((3500..=3600).contains(&ask(503, &in_an_hour).await.unwrap()));
}

#[tokio::test]
async fn grpc_retries_only_the_codes_that_the_specification_lists() {
    let (backend, url) = Backend::start(None).await;
    let mut pusher = pusher(&url, "grpc", &[]);
    let mut ask = async |status| {
        *backend.grpc_answer.lock().unwrap() = Some(Err(status));
        retry(send(&mut pusher).await)
    };
    for code in 1..=16 {
        let expected = [1, 4, 10, 11, 14, 15].contains(&code).then_some(0);
        assert_eq!(ask(Status::new(code.into(), "")).await, expected, "{code}");
    }
    for code in [Code::Unavailable, Code::ResourceExhausted] {
        let details = ErrorDetails::with_retry_info(Some(Duration::from_secs(7)));
        let status = Status::with_error_details(code, "", details);
        assert_eq!(ask(status).await, Some(7));
    }
}

#[tokio::test]
async fn a_partial_success_is_read_in_each_protocol() {
    let (backend, url) = Backend::start(None).await;
    let response = ExportMetricsServiceResponse {
        partial_success: Some(ExportMetricsPartialSuccess {
            rejected_data_points: 3,
            error_message: "too old".into(),
        }),
    };
    let json = r#"{"partialSuccess":{"rejectedDataPoints":"3","errorMessage":"too old"}}"#;
    *backend.grpc_answer.lock().unwrap() = Some(Ok(response.clone()));
    let bodies = [Vec::new(), response.encode_to_vec(), json.into()];
    for (protocol, body) in PROTOCOLS.into_iter().zip(bodies) {
        *backend.http_answer.lock().unwrap() = Some(body.into_response());
        let (rejected, remark) = (3, "too old".into());
        let reply = send(&mut pusher(&url, protocol, &[])).await;
        assert_eq!(reply, Reply::Accepted { rejected, remark });
    }
}

#[tokio::test]
async fn a_refused_or_broken_connection_is_retried_and_its_error_has_no_token() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/?key=hunter2", socket.local_addr().unwrap());
    let check = async || {
        for protocol in PROTOCOLS {
            let reply = send(&mut pusher(&url, protocol, &[])).await;
            let is_clean = !format!("{reply:?}").contains("hunter2");
            assert!(
                is_clean && matches!(reply, Reply::Retry { .. }),
                "{reply:?}"
            );
        }
    };
    check().await;
    let listener = socket.listen(8).unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    check().await;
}

#[tokio::test]
async fn tls_checks_the_server_and_presents_the_client_certificate() {
    let (ours, other) = (Authority::new(), Authority::new());
    let (backend, url) = Backend::start(Some(&ours)).await;
    let certificate = ("CLIENT_CERTIFICATE", &*ours.certificate);
    let key = ("METRICS_CLIENT_KEY", &*ours.key);
    for protocol in PROTOCOLS {
        let reply = async |more: &[_]| send(&mut pusher(&url, protocol, more)).await;
        let trusted = reply(&[("CERTIFICATE", &*ours.ca), certificate, key]).await;
        assert!(matches!(trusted, Reply::Accepted { .. }), "{trusted:?}");
        let untrusted = reply(&[("CERTIFICATE", &*other.ca), certificate, key]).await;
        assert!(format!("{untrusted:?}").contains("certificate"));
        let anonymous = reply(&[("CERTIFICATE", &*ours.ca)]).await;
        assert!(matches!(anonymous, Reply::Retry { .. }), "{anonymous:?}");
    }
    assert_eq!(backend.requests().len(), PROTOCOLS.len());
}

#[test]
fn a_missing_or_foreign_client_key_stops_start_up() {
    let (ours, other) = (Authority::new(), Authority::new());
    for key in ["", &other.key, &ours.certificate] {
        let pusher = try_pusher(&[
            ("ENDPOINT", "https://localhost"),
            ("CERTIFICATE", &ours.ca),
            ("CLIENT_CERTIFICATE", &ours.certificate),
            ("CLIENT_KEY", key),
        ]);
        let error = pusher.err().unwrap().to_string();
        assert!(error.contains("OTEL_EXPORTER_OTLP_CLIENT_KEY"), "{error}");
    }
}
