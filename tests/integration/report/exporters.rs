//! The URL of a running exporter, and of servers that are none.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::{thread, time::Duration};

use inferometer::recorder::{EventType, Gpu, Op};
use serde_json::json;

use super::{error, json, output, report};
use crate::binary::Serve;
use crate::security::files::{CLIENT_CERTIFICATES, Files, TLS, user};

const MS: Duration = Duration::from_millis(1);

fn send_span(to: SocketAddr, service: &str) {
    let body = json!({"resourceSpans": [{
        "resource": {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]},
        "scopeSpans": [{"spans": [{"name": "sample", "startTimeUnixNano": "1000", "endTimeUnixNano": "3001000"}]}],
    }]}).to_string();
    let mut stream = TcpStream::connect(to).unwrap();
    let head = "POST /v1/traces HTTP/1.1\r\nhost: test\r\ncontent-type: application/json";
    write!(
        stream,
        "{head}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let status = BufReader::new(stream).lines().next().unwrap().unwrap();
    assert_eq!(status, "HTTP/1.1 200 OK");
}

/// The error of `report` against a server that sends `answer` and then waits for it to hang up.
fn error_from(answer: &str, flags: &[&str]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "http://ada:hunter2@{}/?key=hunter2",
        listener.local_addr().unwrap()
    );
    let answer = answer.to_owned();
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut lines = BufReader::new(stream.try_clone().unwrap())
            .lines()
            .map_while(Result::ok);
        lines.find(String::is_empty);
        stream.write_all(answer.as_bytes()).unwrap();
        lines.count()
    });
    let error = error(report(&[&url]).args(flags));
    server.join().unwrap();
    assert!(!error.contains("hunter2"), "{error}");
    error
}

#[test]
fn an_embedded_exporter_gives_extremes_and_peak_bandwidth_however_its_url_is_typed() {
    let exporter = inferometer::embed("127.0.0.1:0").unwrap();
    let upload = Op::new("upload", EventType::H2d, Gpu::Index(0));
    upload.transfer(8_000_000, MS);
    upload.transfer(1_000_000, MS * 2);

    let (at, port) = (exporter.local_addr(), exporter.local_addr().port());
    for url in [
        format!("{at}"),
        format!(":{port}"),
        format!("{at}/metrics/"),
        format!("http://{at}/"),
        format!("HTTP://{at}/metrics"),
        format!("http://{at}/metrics/report"),
    ] {
        let report = &json(&mut report(&[&url]))["reports"][0];
        assert_eq!(
            report["transfers"][0]["peak_bytes_per_second"], 8e9,
            "{url}"
        );
        assert_eq!(report["ops"][0]["min_seconds"], 0.001);
        assert_eq!(report["ops"][0]["max_seconds"], 0.002);
    }
    for format in ["prometheus", "openmetrics"] {
        let page = output(&mut report(&[&at.to_string(), "--format", format]));
        assert!(
            page.contains("inferometer_transfer_bytes_total{op=\"upload\""),
            "{page}"
        );
        assert_eq!(page.ends_with("# EOF\n"), format == "openmetrics");
    }
}

#[test]
fn an_exporter_says_that_nothing_has_arrived_and_then_has_a_report_for_each_service() {
    let serve = Serve::start(&[], &[]);
    let url = serve.address.to_string();
    let empty = report(&[&url]).output().unwrap();
    assert!(String::from_utf8_lossy(&empty.stderr).contains("nothing has arrived yet"));
    assert_eq!(
        json(&mut report(&[&url])),
        json!({"inferometer_reports": 1, "reports": []})
    );

    send_span(serve.http(), "chat");
    send_span(serve.http(), "embed");
    let table = output(&mut report(&[&url]));
    assert!(table.contains("service.name: chat\n") && table.contains("service.name: embed\n"));
    let is_row = |line: &&str| line.starts_with("sample") && line.contains("3.00 ms");
    assert_eq!(table.lines().filter(is_row).count(), 2, "{table}");

    let ingest = error(&mut report(&[&serve.http().to_string()]));
    assert!(ingest.contains("--listen port"), "{ingest}");
}

#[test]
fn a_password_comes_from_the_environment_a_file_or_the_url_and_is_never_shown() {
    let files = Files::new();
    let serve = Serve::start(
        &[
            "--web-config",
            &files.write("web.yml", &user("ada", "p@ss/word")),
        ],
        &[],
    );
    let url = serve.address.to_string();

    output(report(&[&url, "--user", "ada"]).env("INFEROMETER_QUERY_PASSWORD", "p@ss/word"));
    output(&mut report(&[
        &url,
        "--user",
        "ada",
        "--password-file",
        &files.write("pw", "p@ss/word\r\n"),
    ]));
    output(&mut report(&[&format!("ada:p%40ss%2Fword@{url}")]));
    for (arguments, message) in [
        (&[&*url][..], "401 Unauthorized; give --user"),
        (
            &[&format!("http://ada:hunter2@{url}")],
            "check the name and the password",
        ),
        (
            &[&format!("http://ada:hunter2/x@{url}")],
            "the URL is malformed",
        ),
        (
            &[&url, "--user", "ada:hunter2"],
            "--user takes the name alone",
        ),
        (&[&url, "--user", "ada"], "INFEROMETER_QUERY_PASSWORD"),
        (
            &[&url, "--user", "ada", "--password-file", "hunter2"],
            "--password-file: No such file",
        ),
    ] {
        let error = error(&mut report(arguments));
        assert!(
            error.contains(message) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn tls_takes_an_authority_and_a_client_certificate() {
    let (files, other) = (Files::new(), Files::new());
    let config = files.write("web.yml", &format!("{TLS}{CLIENT_CERTIFICATES}"));
    let serve = Serve::start(&["--web-config", &config], &[]);
    let url = serve.address.to_string();
    let pair = files.authority.issue("ada");
    let (cert, key) = (
        files.write("ada.crt", &pair.cert),
        files.write("ada.key", &pair.key),
    );
    let [ca, foreign] = [&files, &other].map(|of| of.write("ca.crt", &of.authority.pem()));

    output(&mut report(&[
        &url,
        "--ca-file",
        &ca,
        "--cert-file",
        &cert,
        "--key-file",
        &key,
    ]));
    for (flags, message) in [
        (&["--ca-file", &ca][..], "--cert-file and --key-file"),
        (&["--ca-file", &foreign], "give its authority as --ca-file"),
        (
            &["--ca-file", &ca, "--cert-file", &cert],
            "set --key-file as well",
        ),
        (&[], "https://"),
    ] {
        let error = error(report(&[&url]).args(flags));
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn another_server_is_told_from_an_exporter() {
    let page = "HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nup 1\n";
    let missing = "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n";
    for (answer, format) in [(page, "table"), (page, "prometheus"), (missing, "json")] {
        let error = error_from(answer, &["--format", format]);
        assert!(error.contains("is not an inferometer exporter"), "{error}");
    }
}

#[test]
fn a_redirect_a_stall_and_a_huge_answer_end_in_errors() {
    let redirect = error_from(
        "HTTP/1.1 302 Found\r\nlocation: /login?key=hunter2\r\ncontent-length: 0\r\n\r\n",
        &[],
    );
    assert!(redirect.contains("/login; give that URL"), "{redirect}");
    let stall = error_from(
        "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{",
        &["--timeout", "500ms"],
    );
    assert!(stall.contains("raise --timeout"), "{stall}");
    let huge = error_from("HTTP/1.1 200 OK\r\ncontent-length: 300000000\r\n\r\n", &[]);
    assert!(huge.contains("larger than 256 MiB"), "{huge}");
}
