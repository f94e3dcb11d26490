//! What accepted spans become.

use opentelemetry_proto::tonic::trace::v1::Status;
use prost::Message;

use super::sender::{Value::*, *};
use crate::{binary::Serve, scraper};

#[test]
fn every_encoding_adds_to_the_same_series() {
    let serve = Serve::start(&[], &[]);
    let request = request("api", vec![span("sample", &[]); 3]);
    let (protobuf, json) = (
        request.encode_to_vec(),
        serde_json::to_vec(&request).unwrap(),
    );
    let (front, back) = protobuf.split_at(20);

    assert_eq!(export(&serve, &request), (0, String::new()));
    assert_eq!(
        post(&serve, &[PROTOBUF, GZIP], &gzip(&protobuf)).status,
        200
    );
    let two_members = [gzip(front), gzip(back)].concat();
    assert_eq!(post(&serve, &[PROTOBUF, GZIP], &two_members).status, 200);
    assert_eq!(post(&serve, &[JSON], &json).json(), serde_json::json!({}));
    let headers = [
        "Content-Type: Application/JSON ; charset=UTF-8",
        "Content-Encoding: GZIP",
    ];
    assert_eq!(post(&serve, &headers, &gzip(&json)).status, 200);
    assert_eq!(post(&serve, &[PROTOBUF], b"").status, 200);
    assert_eq!(post(&serve, &[JSON], b"{}").status, 200);

    let page = Page::of(&serve);
    let labels = "service_name=api op=sample event_type=op gpu=none clock=host phase=none";
    assert_eq!(page.sum(CALLS, labels), Some(15.0));
    assert_eq!(
        page.sum("inferometer_op_duration_seconds_sum", labels),
        Some(3.75)
    );
    assert_eq!(
        page.sum("inferometer_exporter_accepted_total", "source=spans"),
        Some(15.0)
    );
    assert_eq!(
        page.sum("inferometer_exporter_dropped_total", ""),
        Some(0.0)
    );
}

#[test]
fn attributes_mean_what_they_plainly_say() {
    let serve = Serve::start(&[], &[]);
    let copy = |event_type, gpu, bytes| {
        let pairs = [
            ("inferometer.event_type", text(event_type)),
            ("inferometer.gpu", gpu),
            ("inferometer.bytes", bytes),
            ("inferometer.clock", text("Device")),
            ("inferometer.phase", text("DECODE ")),
            ("inferometer.gpu_uuid", text("GPU-1")),
        ];
        span("kv", &pairs)
    };
    let mut spans = vec![
        copy("h2d", IntValue(3), IntValue(1000)),
        copy("H2D", text("3"), text(" 200 ")),
        copy(" h2d", DoubleValue(3.0), DoubleValue(30.0)),
        copy("h2D", text("cuda:3"), text("4e0")),
        copy("alloc", IntValue(3), IntValue(77)),
    ];
    spans[0].status = Some(Status {
        code: 2,
        message: "a secret".into(),
    });
    let resource = [
        ("service.name", text(" api ")),
        ("service.version", IntValue(2)),
        ("k8s.pod.name", text("")),
        ("process.command_line", text("a secret")),
    ];
    assert_eq!(export(&serve, &request_of(&resource, spans)).0, 0);

    let page = Page::of(&serve);
    let labels = "service_name=api service_version=2 op=kv event_type=h2d gpu=3 clock=device \
                  phase=decode gpu_uuid=GPU-1";
    assert_eq!(page.sum(CALLS, labels), Some(4.0));
    assert_eq!(page.sum("inferometer_op_errors_total", labels), Some(1.0));
    assert_eq!(
        page.sum("inferometer_transfer_bytes_total", ""),
        Some(1234.0)
    );
    assert_eq!(
        page.sum("inferometer_memory_allocated_bytes_total", "gpu=3"),
        Some(77.0)
    );
    assert!(!page.contains("secret") && !page.contains("k8s_pod_name"));
}

#[test]
fn a_span_with_a_shape_is_a_step_and_no_op() {
    let serve = Serve::start(&[], &[]);
    let decode = [
        ("inferometer.decode_sequences", IntValue(8)),
        ("inferometer.decode_context", text("2400")),
    ];
    let prefill = [
        ("inferometer.prefill_sequences", IntValue(1)),
        ("inferometer.prefill_tokens", DoubleValue(512.0)),
    ];
    let spans = vec![
        span("step", &decode),
        span("step", &decode),
        span("step", &[decode.clone(), prefill].concat()),
        span("step", &decode[1..]),
        span("step", &[("inferometer.decode_sequences", IntValue(-8))]),
    ];
    let (refused, why) = export(&serve, &request("api", spans));
    assert_eq!(refused, 2);
    assert!(why.contains("decode_sequences"), "{why}");

    let page = Page::of(&serve);
    for (metric, phase, sum) in [
        ("step_duration_seconds_sum", "decode", Some(0.5)),
        ("steps_shaped_total", "decode", Some(2.0)),
        ("step_decode_context_total", "decode", Some(4800.0)),
        ("step_prefill_tokens_total", "decode", None),
        ("step_prefill_tokens_total", "mixed", Some(512.0)),
        ("step_decode_positions_total", "mixed", None),
    ] {
        let (metric, labels) = (format!("inferometer_{metric}"), format!("phase={phase}"));
        assert_eq!(page.sum(&metric, &labels), sum, "{metric} {phase}");
    }
    assert_eq!(page.sum(CALLS, ""), None);
}

fn chat(model: &str, more: &[(&str, Value)]) -> Span {
    let pairs = [
        ("gen_ai.operation.name", text("chat")),
        ("gen_ai.request.model", text(model)),
        ("gen_ai.usage.output_tokens", IntValue(10)),
    ];
    span("chat", &[&pairs, more].concat())
}

#[test]
fn a_span_names_its_model_unless_its_resource_does() {
    let serve = Serve::start(&[], &[]);
    let spans = vec![
        chat("a", &[]),
        span("other", &[]),
        chat("b", &[]),
        chat("a", &[]),
    ];
    let mut both = request("gateway", spans.clone());
    let resource = [
        ("service.name", text("engine")),
        ("gen_ai.request.model", text("c")),
    ];
    (both.resource_spans).extend(request_of(&resource, spans).resource_spans);
    export(&serve, &both);

    let page = Page::of(&serve);
    for (service, model, tokens) in [
        ("gateway", "a", 20.0),
        ("gateway", "b", 10.0),
        ("engine", "c", 30.0),
    ] {
        let labels = format!("service_name={service} gen_ai_request_model={model}");
        assert_eq!(page.sum("inferometer_tokens_total", &labels), Some(tokens));
        assert_eq!(
            page.sum(CALLS, &format!("op=chat {labels}")),
            Some(tokens / 10.0)
        );
    }
    assert_eq!(page.sum(CALLS, "op=other service_name=gateway"), Some(1.0));
    assert_eq!(page.sum(CALLS, "op=other gen_ai_request_model=a"), None);
}

#[test]
fn a_bad_span_costs_itself_and_is_reported() {
    let serve = Serve::start(&[], &[]);
    let timed = |start_time_unix_nano, end_time_unix_nano| Span {
        start_time_unix_nano,
        end_time_unix_nano,
        ..span("bad", &[])
    };
    let with = |key, value| span("bad", &[(key, value)]);
    let cases = [
        (timed(9, 5), "negative_duration", "ends before it starts"),
        (
            timed(0, 1 << 60),
            "duration_too_long",
            "is its start time set",
        ),
        (timed(0, 0), "bad_time", "missing"),
        (span(&"x".repeat(16_385), &[]), "bad_name", "16384 bytes"),
        (
            span("bad", &vec![("k", IntValue(1)); 4097]),
            "too_many_attributes",
            "4096",
        ),
        (
            with("inferometer.bytes", DoubleValue(f64::NAN)),
            "bad_attribute",
            "inferometer.bytes",
        ),
        (
            with("inferometer.bytes", IntValue(-1)),
            "bad_attribute",
            "from 0",
        ),
        (
            with("inferometer.gpu", BoolValue(true)),
            "bad_attribute",
            "inferometer.gpu",
        ),
        (
            with("inferometer.gpu", IntValue(1 << 32)),
            "bad_attribute",
            "inferometer.gpu",
        ),
        (
            with("inferometer.event_type", text("secret")),
            "bad_attribute",
            "h2d, d2h",
        ),
        (
            chat("bad", &[("inferometer.clock", IntValue(1))]),
            "bad_attribute",
            "host, device",
        ),
    ];
    for (bad, reason, cause) in &cases {
        let before = Page::of(&serve).dropped(reason);
        let spans = vec![span("good", &[]), bad.clone(), span("good", &[])];
        let (rejected, message) = export(&serve, &request("api", spans));
        assert_eq!(rejected, 1, "{cause}");
        assert!(
            message.starts_with("span 2: ") && message.contains(cause),
            "{message}"
        );
        assert!(!message.contains("secret"), "{message}");
        assert_eq!(Page::of(&serve).dropped(reason), before + 1.0, "{cause}");
    }
    let page = Page::of(&serve);
    assert_eq!(page.sum(CALLS, ""), Some(2.0 * cases.len() as f64));
    assert!(!page.contains("\"bad\"") && !page.contains("inferometer_tokens_total"));

    let json = serde_json::to_vec(&request("api", vec![timed(9, 5); 2])).unwrap();
    let partial = &post(&serve, &[JSON], &json).json()["partialSuccess"];
    assert_eq!(partial["rejectedSpans"], "2");
    assert!(partial["errorMessage"].as_str().unwrap().contains("1 more"));
}

#[test]
fn a_sampled_span_is_an_exemplar() {
    let serve = Serve::start(&[], &[]);
    let flagged = |name, flags| Span {
        flags,
        ..span(name, &[])
    };
    let spans = vec![
        flagged("sampled", 0x101),
        flagged("unsampled", 0x102),
        chat("m", &[]),
    ];
    export(&serve, &request("api", spans));

    let accept = "Accept: application/openmetrics-text; version=1.0.0";
    let page = scraper::get(serve.address, "/metrics", &[accept]).text();
    let exemplar = |series: &str| {
        let mut lines = page.lines().filter(|line| line.contains(series));
        lines.find_map(|line| Some(line.split_once(" # ")?.1))
    };
    for series in [
        "op=\"sampled\"",
        "gen_ai_server_request_duration_seconds_bucket",
    ] {
        let exemplar = exemplar(series).expect(series);
        for part in ["ab".repeat(16), "cd".repeat(8), "} 0.25".into()] {
            assert!(exemplar.contains(&part), "{exemplar}");
        }
    }
    assert!(page.contains("op=\"unsampled\""));
    assert_eq!(exemplar("op=\"unsampled\""), None);
}

#[test]
fn a_stalled_scraper_does_not_hold_up_spans() {
    let serve = Serve::start(&[], &[]);
    let name = |n: u32| format!("{n:b}").replace('0', "o").replace('1', "i") + &"x".repeat(230);
    let request = request("api", (0..1500).map(|n| span(&name(n), &[])).collect());
    export(&serve, &request);

    // The page is larger than the socket's buffers.
    let stalled = scraper::get(serve.address, "/metrics", &[]);
    export(&serve, &request);
    assert_eq!(Page::of(&serve).sum(CALLS, ""), Some(3000.0));
    let resumed = stalled.text();
    assert!(resumed.len() > 6 << 20, "{} bytes", resumed.len());
    assert_eq!(scraper::value(&resumed, CALLS), Some(1.0));
}

#[test]
fn a_callers_view_of_a_request_is_labelled_and_an_engines_is_not() {
    use opentelemetry_proto::tonic::trace::v1::span::SpanKind;

    let serve = Serve::start(&[], &[]);
    for (service, kind) in [("gateway", SpanKind::Client), ("engine", SpanKind::Server)] {
        let mut call = span("chat", &[("gen_ai.operation.name", text("chat"))]);
        call.kind = kind as i32;
        export(&serve, &request(service, vec![call]));
    }
    let page = Page::of(&serve);
    let requests = |labels| page.sum("gen_ai_server_request_duration_seconds_count", labels);
    assert_eq!(requests(""), Some(2.0));
    assert_eq!(requests("inferometer_role=client"), Some(1.0));
    assert_eq!(
        requests("inferometer_role=client service_name=gateway"),
        Some(1.0)
    );
}
