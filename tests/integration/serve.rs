//! `inferometer serve`, run as a user runs it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::binary::{Serve, inferometer, refusal, serve};
use crate::scraper::{get, value};
use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model::MetricFamily;
use prost::Message;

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
    for flag in ["--listen", "--otlp-grpc", "--otlp-http", "--probe-listen"] {
        let message = refusal(&mut serve(&[flag, &address]));
        for part in [
            &format!("error: {flag}:"),
            &address,
            "in use",
            "choose another",
        ] {
            assert!(message.contains(part), "{message}");
        }
    }
}

#[test]
fn every_port_is_on_loopback_by_default() {
    let help = inferometer(&["serve", "--help"]).output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let defaults: Vec<&str> = (help.split("<HOST:PORT>").skip(1))
        .filter_map(|rest| rest.split_once("[default: ")?.1.split(']').next())
        .filter(|&address| address != "off")
        .collect();
    assert_eq!(
        defaults,
        ["127.0.0.1:9464", "127.0.0.1:4317", "127.0.0.1:4318"]
    );
}

#[test]
fn an_ingest_port_can_be_turned_off() {
    let log = Serve::start(&["--otlp-grpc", "off"], &[]).stop();
    assert!(
        log.contains("OTLP/HTTP") && !log.contains("OTLP/gRPC"),
        "{log}"
    );
}

#[test]
fn a_bad_setting_stops_start_up_and_names_its_flag() {
    for (flag, bad, way_out) in [
        ("--max-series", "0", "above 0"),
        ("--max-series", "many", "whole number"),
        ("--series-ttl", "15", "with its unit"),
        ("--series-ttl", "0s", "or off"),
        ("--config", "absent.yml", "give the path"),
        ("--web-config", "absent.yml", "give the path"),
    ] {
        let message = refusal(&mut serve(&[flag, bad]));
        assert!(
            message.contains(flag) && message.contains(way_out),
            "{message}"
        );
    }
}

#[test]
fn the_limit_on_series_is_5000_or_the_flags() {
    for (flags, limit) in [(&[][..], 5000.0), (&["--max-series", "300"], 300.0)] {
        let serve = Serve::start(flags, &[]);
        let page = get(serve.address, "/metrics", &[]).text();
        assert_eq!(
            value(&page, "inferometer_exporter_series_limit"),
            Some(limit)
        );
    }
}

#[test]
fn senders_cannot_use_up_the_files_that_a_scrape_needs() {
    let unlimited = serve(&[]);
    let mut command = std::process::Command::new("/bin/sh");
    (command
        .env_clear()
        .args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh"]))
    .arg(unlimited.get_program())
    .args(unlimited.get_args());
    let serve = Serve::spawn(&mut command);

    let mut senders: Vec<_> = (0..150)
        .map(|_| TcpStream::connect(serve.http()).unwrap())
        .collect();
    assert_eq!(senders[149].read(&mut [0]).unwrap(), 0);
    let page = get(serve.address, "/metrics", &[]).text();
    let refused = "inferometer_exporter_dropped_total{reason=\"too_many_connections\"}";
    assert_eq!(value(&page, refused), Some(150.0 - 32.0));
    assert!(serve.stop().contains("128 open files allow 32 connections"));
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
        ("OTEL_EXPORTER_OTLP_HEADERS", "oops"),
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
fn an_unknown_choice_does_not_keep_the_exporter_from_pushing() {
    let back_end = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", back_end.local_addr().unwrap());
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint),
        ("OTEL_METRICS_EXPORTER", "otlp,foo"),
    ];
    let serve = Serve::start(&[], &variables);
    let metrics = get(serve.address, "/metrics", &[]).text();
    assert!(metrics.contains("inferometer_exporter_pushes_total"));
}

#[test]
fn the_front_page_links_only_routes_that_answer() {
    let serve = Serve::start(&[], &[]);
    let index = get(serve.address, "/", &[]).text();
    for route in [
        "live/report",
        "metrics",
        "incidents",
        "docs/find-a-cause.md",
    ] {
        assert!(index.contains(&format!("href=\"{route}")));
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
fn sigterm_lets_a_batch_under_way_finish_and_pushes_it() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let back_end = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
    let back_end = back_end.unwrap();
    let endpoint = format!("http://{}", back_end.local_addr().unwrap());
    let (arrived, pushes) = std::sync::mpsc::channel();
    let accept = axum::routing::post(async move |push: bytes::Bytes| arrived.send(push).unwrap());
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

    let batch = r#"{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "straggler",
        "startTimeUnixNano": "1700000000000000000", "endTimeUnixNano": "1700000001000000000"}]}]}]}"#;
    let mut sender = TcpStream::connect(serve.http()).unwrap();
    let head = "POST /v1/traces HTTP/1.1\r\nContent-Type: application/json\r\nExpect: 100-continue";
    write!(sender, "{head}\r\nContent-Length: {}\r\n\r\n", batch.len()).unwrap();
    sender
        .read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()])
        .unwrap();

    serve.signal("TERM");
    serve.wait_for_line("shutting down");
    sender.write_all(batch.as_bytes()).unwrap();
    let reply = std::io::read_to_string(sender).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    assert_eq!(serve.process.wait().unwrap().code(), Some(0));
    let last = pushes.try_iter().last().unwrap();
    assert!(String::from_utf8_lossy(&last).contains("straggler"));
}
