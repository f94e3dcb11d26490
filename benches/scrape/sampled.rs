//! Sampled spans of the recorder's ops, which give their buckets exemplars.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value::Value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};

use crate::recorder::{self, IDENTITY};

pub const SPANS_PER_OP: usize = 16;

/// The spans of some series.
pub fn batch(series: impl Iterator<Item = usize>, random: &mut Rng) -> ExportTraceServiceRequest {
    let calls = series.flat_map(|n| recorder::calls(n).take(SPANS_PER_OP).map(move |c| (n, c)));
    let scope = ScopeSpans {
        spans: calls.map(|(n, call)| span(n, call, random)).collect(),
        ..Default::default()
    };
    let resource = Resource {
        attributes: IDENTITY.map(attribute).into(),
        ..Default::default()
    };
    ExportTraceServiceRequest {
        resource_spans: vec![ResourceSpans {
            resource: Some(resource),
            scope_spans: vec![scope],
            ..Default::default()
        }],
    }
}

fn span(n: usize, duration: Duration, random: &mut Rng) -> Span {
    let key = recorder::key(n);
    let end = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let attributes = [
        ("inferometer.event_type", key.event_type.as_str()),
        ("inferometer.gpu", &key.device.gpu.to_string()),
        ("inferometer.gpu_uuid", key.device.uuid.as_deref().unwrap()),
        ("inferometer.clock", key.clock.as_str()),
        ("inferometer.phase", key.phase.as_str()),
    ];
    Span {
        name: String::from(&*key.name),
        trace_id: random.u128(1..).to_be_bytes().into(),
        span_id: random.u64(1..).to_be_bytes().into(),
        flags: 1,
        start_time_unix_nano: (end - duration).as_nanos() as u64,
        end_time_unix_nano: end.as_nanos() as u64,
        attributes: attributes.map(attribute).into(),
        ..Default::default()
    }
}

fn attribute((key, text): (&str, &str)) -> KeyValue {
    let value = Some(Value::StringValue(text.into()));
    KeyValue {
        key: key.into(),
        value: Some(AnyValue { value }),
        ..Default::default()
    }
}
