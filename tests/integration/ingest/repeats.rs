//! A request counts once however many spans describe it, and distinct ones in a trace all count.

use prost::Message;

use super::sender::{Value::*, *};
use crate::binary::Serve;

const REQUESTS: &str = "gen_ai_server_request_duration_seconds_count";

fn child_of(parent: u8, id: u8, span: Span) -> Span {
    Span {
        span_id: vec![id; 8],
        parent_span_id: vec![parent; 8],
        ..span
    }
}

fn chat(parent: u8, id: u8, tokens: i64, more: &[(&str, Value)]) -> Span {
    let pairs = [
        ("gen_ai.operation.name", text("chat")),
        ("gen_ai.request.model", text("m")),
        ("gen_ai.usage.output_tokens", IntValue(tokens)),
    ];
    child_of(parent, id, span("chat", &[&pairs, more].concat()))
}

fn engine(parent: u8, id: u8, request: &str) -> Span {
    let pairs = [
        ("gen_ai.latency.time_in_queue", DoubleValue(0.01)),
        ("gen_ai.usage.completion_tokens", IntValue(10)),
        ("gen_ai.request.id", text(request)),
    ];
    child_of(parent, id, span("llm_request", &pairs))
}

/// One span, from the library that its id stands for.
fn alone(service: &str, span: &Span) -> Request {
    let mut request = request(service, vec![span.clone()]);
    let scope = &mut request.resource_spans[0].scope_spans[0].scope;
    scope.get_or_insert_default().name = format!("library {}", span.span_id[0] % 2);
    request
}

#[test]
fn related_spans_count_their_request_once_in_any_order_and_the_others_all_count() {
    let id = |id| [("gen_ai.response.id", text(id))];
    let embeddings = [("gen_ai.operation.name", text("embeddings"))];
    let guard = [("gen_ai.request.model", text("guard"))];
    let uncounted = [("gen_ai.usage.output_tokens", text(""))];
    let mut later = chat(1, 2, 10, &[]);
    later.start_time_unix_nano += 1_000_000_000;
    later.end_time_unix_nano += 1_000_000_000;
    let outer = |tokens| chat(9, 1, tokens, &[]);
    let cases = [
        ("nested", vec![outer(10), chat(1, 2, 10, &[])], 1, 10),
        (
            "thrice",
            vec![outer(10), chat(1, 2, 10, &[]), engine(2, 3, "a")],
            1,
            10,
        ),
        ("filled", vec![outer(10), chat(1, 2, 0, &uncounted)], 1, 10),
        (
            "libraries",
            vec![chat(9, 1, 10, &id("a")), chat(9, 2, 10, &id("a"))],
            1,
            10,
        ),
        (
            "via_http",
            vec![chat(9, 1, 10, &id("a")), engine(8, 2, "a")],
            1,
            10,
        ),
        (
            "batch",
            vec![outer(20), engine(1, 2, "a-0"), engine(1, 4, "a-1")],
            2,
            20,
        ),
        (
            "split_batch",
            vec![engine(1, 2, "a-0"), outer(20), engine(1, 4, "a-1")],
            2,
            20,
        ),
        (
            "agent",
            vec![outer(10), chat(9, 2, 10, &[]), chat(9, 3, 10, &[])],
            3,
            30,
        ),
        (
            "reused_id",
            vec![engine(9, 2, "a"), engine(9, 4, "a")],
            2,
            20,
        ),
        (
            "tool_loop",
            vec![chat(9, 1, 10, &id("a")), chat(1, 2, 10, &id("b"))],
            2,
            20,
        ),
        (
            "retrieval",
            vec![outer(10), chat(1, 2, 0, &embeddings)],
            2,
            10,
        ),
        ("guard", vec![outer(10), chat(1, 2, 1, &guard)], 2, 11),
        ("follow_up", vec![outer(10), later], 2, 20),
    ];

    let serve = Serve::start(&[], &[]);
    for (name, spans, ..) in &cases {
        for span in spans {
            export(&serve, &alone(&format!("{name}_apart"), span));
        }
        let each = spans.iter().rev().map(|span| alone(name, span));
        let resource_spans = each.flat_map(|one| one.resource_spans).collect();
        export(&serve, &Request { resource_spans });
    }
    let page = Page::of(&serve);
    for (name, spans, requests, tokens) in cases {
        for service in [name.to_owned(), format!("{name}_apart")] {
            let labels = format!("service_name={service}");
            let sums =
                [REQUESTS, "inferometer_tokens_total", CALLS].map(|of| page.sum(of, &labels));
            let expected = [requests, tokens, spans.len() as u32].map(|sum| Some(sum.into()));
            assert_eq!(sums, expected, "{service}");
        }
    }
    let stages = "inferometer_stage_duration_seconds_count";
    assert_eq!(page.sum(stages, "service_name=batch_apart"), Some(2.0));
}

#[test]
fn a_span_of_another_service_or_of_a_refused_request_hides_nothing() {
    let serve = Serve::start(&[], &[]);
    export(&serve, &alone("engine", &engine(1, 2, "a")));
    let mut broken = alone("gateway", &engine(1, 2, "a")).encode_to_vec();
    broken.push(0x0a);
    assert_eq!(post(&serve, &[PROTOBUF], &broken).status, 400);

    export(&serve, &alone("gateway", &chat(9, 1, 10, &[])));
    let page = Page::of(&serve);
    for service in ["service_name=engine", "service_name=gateway"] {
        assert_eq!(page.sum(REQUESTS, service), Some(1.0));
    }
}

#[test]
fn the_spans_of_an_engine_whose_plugin_counts_requests_add_only_their_stages() {
    let serve = Serve::start(&[], &[]);
    let resource = [
        ("service.name", text("vllm")),
        ("inferometer.records_requests", text("true")),
    ];
    export(&serve, &request_of(&resource, vec![engine(1, 2, "cmpl-1")]));

    let page = Page::of(&serve);
    let queued = page.sum("inferometer_stage_duration_seconds_count", "stage=queue");
    assert_eq!(queued, Some(1.0));
    assert_eq!(page.sum(REQUESTS, ""), None);
    assert_eq!(page.sum("inferometer_tokens_total", ""), None);
}
