//! The decoders against opentelemetry-proto's full types, on random and on damaged requests.

mod json;
mod random;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value as Any};
use prost::Message;

use super::protobuf::{self, Sink};
use super::wire::WireError;
use crate::net::refusal::Refusal;
use crate::sources::otlp::span::{BadSpan, Span, Value};

/// One line for each span, which is the reason if it is a bad one.
impl Sink for Vec<String> {
    fn span(&mut self, span: Result<Span<'_>, BadSpan>) -> Result<(), Refusal> {
        self.push(match span {
            Err(bad) => bad.reason.to_owned(),
            Ok(span) => {
                let ids = span.trace.map(|trace| (trace.trace_id, trace.span_id));
                let nanos = span.duration.as_nanos();
                let own = (span.name, nanos, span.failed, ids, span.scope);
                let [attributes, resource] =
                    [span.attributes, span.resource].map(|all| Vec::from_iter(all.iter()));
                format!("{own:?} {attributes:?} {resource:?}")
            }
        });
        Ok(())
    }
}

fn decoded(bytes: &[u8]) -> Result<Vec<String>, Refusal> {
    let mut lines = Vec::new();
    protobuf::decode(bytes, &mut lines).map(|()| lines)
}

/// The same lines, worked out from the full types.
fn expected(request: &Request) -> Vec<String> {
    let mut lines = Vec::new();
    for by_resource in &request.resource_spans {
        let resource = by_resource.resource.clone().unwrap_or_default();
        for by_scope in &by_resource.scope_spans {
            let scope = by_scope.scope.clone().unwrap_or_default();
            for span in &by_scope.spans {
                let (start, end) = (span.start_time_unix_nano, span.end_time_unix_nano);
                let nanos = i128::from(end) - i128::from(start);
                let id = |bytes: &[u8], length| {
                    let value = (bytes.iter()).fold(0, |id: u128, &byte| id << 8 | byte as u128);
                    (bytes.len() == length && value > 0).then_some(value)
                };
                let unsampled = span.flags % 2 == 0 && span.flags % 256 != 0;
                let ids = (id(&span.trace_id, 16).zip(id(&span.span_id, 8))).filter(|_| !unsampled);
                let failed = span.status.as_ref().is_some_and(|status| status.code == 2);
                lines.push(if end == 0 || (start | end) >> 63 == 1 {
                    "bad_time".into()
                } else if nanos < 0 {
                    "negative_duration".into()
                } else if nanos > 1_048_576_000_000_000 {
                    "duration_too_long".into()
                } else {
                    let own = (&span.name, nanos, failed, ids, cut(&scope.name));
                    let (attributes, resource) =
                        (pairs(&span.attributes), pairs(&resource.attributes));
                    format!("{own:?} {attributes:?} {resource:?}")
                });
            }
        }
    }
    lines
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(1024)]
}

fn pairs(attributes: &[KeyValue]) -> Vec<(&str, Value<'_>)> {
    let mut pairs = Vec::new();
    for KeyValue { key, value, .. } in attributes {
        let value = match value.as_ref().and_then(|any| any.value.as_ref()) {
            None => Value::Text(""),
            Some(Any::StringValue(text)) => Value::Text(cut(text)),
            Some(Any::IntValue(integer)) => Value::Integer(*integer),
            Some(Any::DoubleValue(float)) => Value::Float(*float),
            Some(Any::BoolValue(flag)) => Value::Flag(*flag),
            Some(_) => Value::Other,
        };
        pairs.push((cut(key), value));
    }
    pairs
}

fn from_json(json: &[u8]) -> Result<Vec<String>, Refusal> {
    let mut converted = Vec::new();
    let result = super::json::to_protobuf(json, &mut converted);
    assert!(converted.len() <= json.len(), "it outgrew its buffer");
    result.map(|()| decoded(&converted).expect("the conversion is sound protobuf"))
}

#[test]
fn both_encodings_of_a_request_say_what_the_full_types_say() {
    for seed in 0..400 {
        let request = random::request(&mut fastrand::Rng::with_seed(seed));
        let lines = Ok(expected(&request));
        assert_eq!(decoded(&request.encode_to_vec()), lines, "seed {seed}");
        let json = serde_json::to_vec(&request).unwrap();
        assert_eq!(from_json(&json), lines, "seed {seed}");
        let sorted = serde_json::to_value(&request).unwrap().to_string();
        assert_eq!(from_json(sorted.as_bytes()), lines, "seed {seed}");
    }
}

#[test]
fn damaged_protobuf_that_prost_still_reads_means_the_same_here() {
    let (mut compared, mut refused) = (0, 0);
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let sound = random::request(rng).encode_to_vec();
        for _ in 0..40 {
            let bytes = random::damage(rng, &sound);
            match (Request::decode(&*bytes), decoded(&bytes)) {
                (Ok(request), Ok(lines)) => {
                    assert_eq!(lines, expected(&request), "seed {seed}");
                    compared += 1;
                }
                // prost skips groups.
                (Ok(_), Err(refusal)) => assert_eq!(refusal, WireError::BadKey.into(), "{seed}"),
                (Err(_), Err(_)) => refused += 1,
                // The damage is in a field that is not read.
                (Err(_), Ok(_)) => {}
            }
        }
    }
    assert!(compared > 1000 && refused > 1000, "{compared}, {refused}");
}

#[test]
fn damaged_json_is_refused_in_few_words_or_becomes_sound_protobuf() {
    let (mut taken, mut refused) = (0, 0);
    for seed in 0..150 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let sound = serde_json::to_vec(&random::request(rng)).unwrap();
        for _ in 0..30 {
            match from_json(&random::damage(rng, &sound)) {
                Ok(_) => taken += 1,
                Err(Refusal { message, .. }) => {
                    assert!(message.len() < 200 && !message.contains('é'), "{message}");
                    refused += 1;
                }
            }
        }
    }
    assert!(taken > 300 && refused > 300, "{taken}, {refused}");
}

#[test]
fn a_request_that_is_cut_short_anywhere_is_refused() {
    let mut request = (0..)
        .map(|seed| random::request(&mut fastrand::Rng::with_seed(seed)))
        .find(|request| !expected(request).is_empty())
        .unwrap();
    request.resource_spans.truncate(1);
    let (bytes, json) = (
        request.encode_to_vec(),
        serde_json::to_vec(&request).unwrap(),
    );
    assert!((1..bytes.len()).all(|end| decoded(&bytes[..end]).is_err()));
    assert!(
        (0..json.len())
            .step_by(7)
            .all(|end| from_json(&json[..end]).is_err())
    );
}
