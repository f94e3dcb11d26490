//! Requests that OTLP/HTTP turns away.

use prost::Message;

use super::sender::*;
use crate::binary::Serve;

#[test]
fn a_refusal_has_its_status_its_cause_and_its_count() {
    let serve = Serve::start(&[], &[]);
    let good = request("api", vec![span("op", &[])]).encode_to_vec();
    let zipped = gzip(&good);
    let mut wrong_sum = zipped.clone();
    wrong_sum[zipped.len() - 6] ^= 1;
    let check = |line, headers: &[&str], body: &[u8], status, cause, reason| {
        let before = Page::of(&serve).dropped(reason);
        let reply = call(serve.http(), line, headers, body);
        reply.assert_refused(status, cause);
        let is_protobuf = reply.header("content-type") == Some("application/x-protobuf");
        assert_eq!(is_protobuf, headers.contains(&PROTOBUF), "{cause}");
        assert_eq!(Page::of(&serve).dropped(reason), before + 1.0, "{cause}");
    };

    let traces = "POST /v1/traces";
    for (headers, body, cause) in [
        (
            &[PROTOBUF][..],
            &good[..good.len() - 1],
            "ends inside a field",
        ),
        (&[PROTOBUF], b"{}", "not OTLP traces in protobuf"),
        (&[JSON], b"{\"resourceSpans\":[", "line 1 column 18"),
        (&[JSON], b"", "not OTLP traces in JSON"),
        (&[PROTOBUF, GZIP], &good, "gzip"),
        (&[PROTOBUF, GZIP], &zipped[..zipped.len() - 9], "gzip"),
        (&[PROTOBUF, GZIP], &wrong_sum, "gzip"),
    ] {
        check(traces, headers, body, 400, cause, "malformed");
    }
    check(
        traces,
        &[],
        &good,
        415,
        "application/x-protobuf",
        "unsupported_type",
    );
    check(
        traces,
        &["Content-Type: text/plain"],
        &good,
        415,
        "Content-Type",
        "unsupported_type",
    );
    let zstd = [PROTOBUF, "Content-Encoding: zstd"];
    check(
        traces,
        &zstd,
        &good,
        415,
        "use gzip",
        "unsupported_encoding",
    );
    check(
        traces,
        &[JSON],
        br#"{"resourceLogs":[]}"#,
        400,
        "traces only",
        "wrong_signal",
    );
    check(
        "POST /v1/metrics",
        &[PROTOBUF],
        &good,
        400,
        "traces only",
        "wrong_signal",
    );
    check(
        "POST /v1/logs",
        &[JSON],
        b"{}",
        400,
        "traces only",
        "wrong_signal",
    );
    check(
        "POST /",
        &[PROTOBUF],
        &good,
        404,
        "/v1/traces",
        "wrong_path",
    );
    check("GET /metrics", &[], b"", 404, "--listen", "wrong_path");
    check("GET /v1/traces", &[], b"", 405, "POST", "wrong_method");
    call(serve.grpc(), traces, &[PROTOBUF], &good).assert_refused(404, "--otlp-http");

    assert_eq!(Page::of(&serve).sum(CALLS, ""), None);
}

#[test]
fn a_request_that_breaks_at_its_very_end_changes_nothing() {
    let serve = Serve::start(&[], &[]);
    for spans in [2, 10_000] {
        let mut spans = vec![span("op", &[]); spans];
        spans[0].end_time_unix_nano = 0;
        let broken = [request("api", spans).encode_to_vec(), vec![0x0a, 9]].concat();
        post(&serve, &[PROTOBUF], &broken).assert_refused(400, "ends inside a field");
    }
    let page = Page::of(&serve);
    assert_eq!(page.sum(CALLS, ""), None);
    assert_eq!(
        page.sum("inferometer_exporter_accepted_total", ""),
        Some(0.0)
    );
    assert_eq!(page.dropped("bad_time"), 0.0);
}
