//! `inferometer serve`, run as a user runs it.

mod binary;
mod scraper;

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use binary::{Serve, inferometer, refusal, serve};
use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model::MetricFamily;
use prost::Message;
use scraper::{get, value};

#[test]
fn the_version_is_the_packages() {
    let output = inferometer(&["--version"]).output().unwrap();
    let expected = format!("inferometer {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
}

#[test]
fn a_taken_port_stops_start_up_and_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let message = refusal(&mut serve(&["--listen", &address]));
    for part in ["--listen", &address, "in use", "choose another"] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn a_malformed_address_stops_start_up_and_shows_the_form() {
    for address in ["9464", "127.0.0.1", "127.0.0.1:99999", ""] {
        let message = refusal(&mut serve(&["--listen", address]));
        assert!(message.contains(&format!("{address:?}")), "{message}");
        assert!(message.contains("HOST:PORT"), "{message}");
    }
}

#[test]
fn a_bad_variable_stops_start_up_and_is_named() {
    for (name, bad) in [
        ("OTEL_RESOURCE_ATTRIBUTES", "team=a,oops"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "pigeon"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "soon"),
    ] {
        let back_end = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", back_end.local_addr().unwrap());
        let mut command = serve(&[]);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
        let message = refusal(command.env(name, bad));
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn the_front_page_links_every_route() {
    let serve = Serve::start(&[], &[]);
    let index = get(serve.address, "/", &[]).text();
    for route in ["metrics", "healthz", "readyz"] {
        assert!(index.contains(&format!("href=\"{route}\"")));
        assert_eq!(get(serve.address, &format!("/{route}"), &[]).status, 200);
    }
    assert_eq!(get(serve.address, "/nothing", &[]).status, 404);
}

#[test]
fn it_reports_its_own_health() {
    let serve = Serve::start(&[], &[]);
    let page = get(serve.address, "/metrics", &[]).text();
    let build = format!(
        "inferometer_build_info{{version=\"{}\"}}",
        env!("CARGO_PKG_VERSION")
    );
    assert_eq!(value(&page, &build), Some(1.0));
    assert_eq!(value(&page, "inferometer_exporter_series "), Some(0.0));
    assert_eq!(value(&page, "inferometer_exporter_pushes_total"), None);
    if cfg!(target_os = "linux") {
        let success = "inferometer_exporter_source_success{source=\"process\"}";
        assert_eq!(value(&page, success), Some(1.0));
        assert!(value(&page, "process_resident_memory_bytes") > Some(1e6));
    }
}

#[test]
fn each_format_comes_by_accept_with_or_without_gzip() {
    let serve = Serve::start(&[], &[]);
    let protobuf = "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; \
                    encoding=delimited";
    let openmetrics = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let text = "text/plain; version=0.0.4; charset=utf-8";

    for (offer, encoding) in [("gzip", Some("gzip")), ("gzip;q=0", None)] {
        let scrape = |accept: &str, content_type| {
            let headers = [
                format!("Accept: {accept}"),
                format!("Accept-Encoding: {offer}"),
            ];
            let reply = get(serve.address, "/metrics", &[&headers[0], &headers[1]]);
            assert_eq!(reply.header("content-type"), Some(content_type));
            assert_eq!(reply.header("content-encoding"), encoding);
            reply
        };
        let page = scrape(&format!("{text};q=0.3,{protobuf};q=0.5"), protobuf).bytes();
        let first = MetricFamily::decode_length_delimited(&page[..]).unwrap();
        assert_eq!(first.name, "inferometer_build_info");

        let page = scrape(&format!("{openmetrics};q=0.5,*/*;q=0.1"), openmetrics).text();
        assert!(page.ends_with("\n# EOF\n"));

        let page = scrape("application/json", text).text();
        assert!(page.starts_with("# HELP inferometer_build_info") && !page.contains("# EOF"));
    }
}

#[test]
fn a_signal_is_a_clean_exit_even_with_a_request_half_sent() {
    for signal in ["TERM", "INT"] {
        let mut serve = Serve::start(&[], &[]);
        let mut stuck = TcpStream::connect(serve.address).unwrap();
        stuck.write_all(b"GET /metrics HT").unwrap();
        assert_eq!(get(serve.address, "/healthz", &[]).status, 200);

        serve.close_log();
        serve.signal(signal);
        assert_eq!(serve.process.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn sigterm_makes_a_last_push() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let back_end = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
    let back_end = back_end.unwrap();
    let endpoint = format!("http://{}", back_end.local_addr().unwrap());
    let (arrived, pushes) = std::sync::mpsc::channel();
    let accept = axum::routing::post(async move |_: bytes::Bytes| arrived.send(()).unwrap());
    let routes = axum::Router::new().route("/v1/metrics", accept);
    runtime.spawn(axum::serve(back_end, routes).into_future());

    let mut serve = Serve::start(
        &[],
        &[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
            ("OTEL_METRIC_EXPORT_INTERVAL", "3600000"),
        ],
    );
    let first = pushes.recv_timeout(std::time::Duration::from_secs(60));
    first.expect("a push at start-up");
    let page = get(serve.address, "/metrics", &[]).text();
    let failures = value(&page, "inferometer_exporter_push_failures_total");
    assert_eq!(failures, Some(0.0));

    serve.signal("TERM");
    assert_eq!(serve.process.wait().unwrap().code(), Some(0));
    assert!(pushes.try_recv().is_ok());
}
