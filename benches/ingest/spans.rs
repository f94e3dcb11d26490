//! The traffic: batches like those of an instrumented inference server.

use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, span::SpanKind};

pub const SPANS_PER_BATCH: usize = 512;

/// One span in this many is a request, and the rest are its ops.
pub const SPANS_PER_REQUEST: usize = 16;

/// The trace is sampled, and the parent is known not to be remote.
const FLAGS: u32 = 0x101;

/// A name that ends in a space or a dot gets a number.
const OPS: [(&str, &str); 12] = [
    ("qkv_proj", "kernel"),
    ("rotary_embedding", "kernel"),
    ("flash_attention", "kernel"),
    ("o_proj", "kernel"),
    ("gate_up_proj", "kernel"),
    ("down_proj", "kernel"),
    ("rms_norm", "kernel"),
    ("aten::mm, op_id = ", "op"),
    ("model.layers.", "op"),
    ("sample", "op"),
    ("upload_input_ids", "h2d"),
    ("download_logits", "d2h"),
];

/// A batch from one of four pods.
pub fn batch(random: &mut Rng) -> ExportTraceServiceRequest {
    let pod = random.i64(0..4);
    let mut spans = Vec::new();
    while spans.len() < SPANS_PER_BATCH {
        let request = request(random);
        spans.extend((1..SPANS_PER_REQUEST).map(|_| op(random, &request, pod)));
        spans.push(request);
    }
    let resource = Resource {
        attributes: attributes([
            ("service.name", text("llm")),
            ("service.version", text("1.4.2")),
            ("k8s.namespace.name", text("inference")),
            ("k8s.pod.name", text(format!("llm-{pod}"))),
            ("telemetry.sdk.name", text("opentelemetry")),
            ("telemetry.sdk.language", text("python")),
        ]),
        ..Default::default()
    };
    let scope = InstrumentationScope {
        name: "vllm.llm_engine".into(),
        ..Default::default()
    };
    ExportTraceServiceRequest {
        resource_spans: vec![ResourceSpans {
            resource: Some(resource),
            scope_spans: vec![ScopeSpans {
                scope: Some(scope),
                spans,
                ..Default::default()
            }],
            ..Default::default()
        }],
    }
}

fn request(random: &mut Rng) -> Span {
    let (queue, prefill) = (between(random, 1e-4, 0.5), between(random, 0.01, 1.0));
    let tokens = random.i64(2..1000);
    let decode = (tokens - 1) as f64 * between(random, 0.008, 0.03);
    let total = queue + prefill + decode;
    let id = format!("chatcmpl-{:032x}", random.u128(..));
    let (seconds, count) = (Value::DoubleValue, Value::IntValue);
    Span {
        name: "llm_request".into(),
        kind: SpanKind::Server.into(),
        trace_id: random.u128(1..).to_be_bytes().into(),
        attributes: attributes([
            (
                "gen_ai.latency.time_to_first_token",
                seconds(queue + prefill),
            ),
            ("gen_ai.latency.e2e", seconds(total)),
            ("gen_ai.latency.time_in_queue", seconds(queue)),
            ("gen_ai.latency.time_in_model_prefill", seconds(prefill)),
            ("gen_ai.latency.time_in_model_decode", seconds(decode)),
            ("gen_ai.usage.prompt_tokens", count(random.i64(1..8000))),
            ("gen_ai.usage.completion_tokens", count(tokens)),
            ("gen_ai.request.id", text(id)),
            ("gen_ai.request.max_tokens", count(1024)),
        ]),
        ..lasting(random, total)
    }
}

fn op(random: &mut Rng, request: &Span, gpu: i64) -> Span {
    let (name, event_type) = OPS[random.usize(..OPS.len())];
    let name = match name.chars().last() {
        Some(' ') => format!("{name}{}", random.u32(..1_000_000)),
        Some('.') => format!("{name}{}", random.u32(..32)),
        _ => name.into(),
    };
    let clock = if event_type == "op" { "host" } else { "device" };
    let phase = ["prefill", "decode"][random.usize(..8).min(1)];
    let size = match event_type {
        "h2d" | "d2h" => ("inferometer.bytes", Value::IntValue(random.i64(1..1 << 24))),
        _ => ("batch_size", Value::IntValue(random.i64(1..256))),
    };
    let seconds = between(random, 5e-6, 5e-3);
    Span {
        name,
        kind: SpanKind::Internal.into(),
        trace_id: request.trace_id.clone(),
        parent_span_id: request.span_id.clone(),
        attributes: attributes([
            ("inferometer.event_type", text(event_type)),
            ("inferometer.gpu", Value::IntValue(gpu)),
            ("inferometer.clock", text(clock)),
            ("inferometer.phase", text(phase)),
            size,
        ]),
        ..lasting(random, seconds)
    }
}

fn lasting(random: &mut Rng, seconds: f64) -> Span {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let end = now.as_nanos() as u64;
    Span {
        span_id: random.u64(1..).to_be_bytes().into(),
        flags: FLAGS,
        start_time_unix_nano: end - (seconds * 1e9) as u64,
        end_time_unix_nano: end,
        ..Default::default()
    }
}

/// Evenly over the orders of magnitude.
fn between(random: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(random.f64())
}

fn text(text: impl Into<String>) -> Value {
    Value::StringValue(text.into())
}

fn attributes<const N: usize>(pairs: [(&str, Value); N]) -> Vec<KeyValue> {
    Vec::from(pairs.map(|(key, value)| KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
        ..Default::default()
    }))
}
