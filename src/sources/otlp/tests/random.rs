//! Random requests that use every field of OTLP, and random damage to their bytes.

use fastrand::Rng;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList, any_value::Value,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status, span};

use super::Request;

fn some<T>(rng: &mut Rng, at_most: usize, mut item: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..=at_most)).map(|_| item(rng)).collect()
}

fn text(rng: &mut Rng) -> String {
    let at_most = if rng.u8(..40) == 0 { 1200 } else { 8 };
    let letters = ['a', 'Z', '7', ' ', '"', '\\', '\n', 'é', '語', '🦀'];
    String::from_iter(some(rng, at_most, |rng| rng.choice(letters).unwrap()))
}

fn id(rng: &mut Rng, length: usize) -> Vec<u8> {
    match rng.u8(..8) {
        0 => vec![0; length],
        1 => some(rng, 20, |rng| rng.u8(..)),
        _ => (0..length).map(|_| rng.u8(..)).collect(),
    }
}

fn value(rng: &mut Rng, depth: u8) -> AnyValue {
    let value = match rng.u8(..if depth < 3 { 8 } else { 6 }) {
        0 | 1 => Value::StringValue(text(rng)),
        2 => Value::BoolValue(rng.bool()),
        3 => Value::IntValue(rng.i64(..) >> rng.u8(..64)),
        4 => Value::DoubleValue(f64::from(rng.i16(..)) / 4.0),
        5 => Value::BytesValue(id(rng, 5)),
        6 => Value::ArrayValue(ArrayValue {
            values: some(rng, 2, |rng| value(rng, depth + 1)),
        }),
        _ => Value::KvlistValue(KeyValueList {
            values: attributes(rng, depth + 1),
        }),
    };
    AnyValue { value: Some(value) }
}

fn attributes(rng: &mut Rng, depth: u8) -> Vec<KeyValue> {
    some(rng, 3, |rng| KeyValue {
        key: text(rng),
        value: (rng.u8(..10) > 0).then(|| value(rng, depth)),
        ..KeyValue::default()
    })
}

fn span(rng: &mut Rng) -> Span {
    let start: u64 = 1_790_000_000_000_000_000;
    Span {
        trace_id: id(rng, 16),
        span_id: id(rng, 8),
        trace_state: text(rng),
        parent_span_id: id(rng, 8),
        flags: rng.choice([0, 1, 2, 3, 0x100, 0x301]).unwrap(),
        name: text(rng),
        kind: rng.i32(0..6),
        start_time_unix_nano: start,
        end_time_unix_nano: match rng.u8(..16) {
            0 => 0,
            1 => rng.u64(..),
            _ => start + (rng.u64(..) >> rng.u8(13..64)),
        },
        attributes: attributes(rng, 0),
        dropped_attributes_count: rng.u32(..),
        events: some(rng, 1, |rng| span::Event {
            name: text(rng),
            attributes: attributes(rng, 2),
            ..span::Event::default()
        }),
        dropped_events_count: rng.u32(..2),
        links: some(rng, 1, |rng| span::Link {
            trace_id: id(rng, 16),
            ..span::Link::default()
        }),
        dropped_links_count: rng.u32(..2),
        status: rng.bool().then(|| Status {
            message: text(rng),
            code: rng.i32(0..3),
        }),
    }
}

pub(super) fn request(rng: &mut Rng) -> Request {
    let scope_spans = |rng: &mut Rng| ScopeSpans {
        scope: rng.bool().then(|| InstrumentationScope {
            name: text(rng),
            version: text(rng),
            ..InstrumentationScope::default()
        }),
        spans: some(rng, 4, span),
        schema_url: text(rng),
    };
    let resource_spans = some(rng, 3, |rng| ResourceSpans {
        resource: rng.bool().then(|| Resource {
            attributes: attributes(rng, 0),
            ..Resource::default()
        }),
        scope_spans: some(rng, 2, scope_spans),
        schema_url: text(rng),
    });
    Request { resource_spans }
}

pub(super) fn damage(rng: &mut Rng, sound: &[u8]) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..rng.u8(1..3) {
        bytes.extend(bytes.is_empty().then(|| rng.u8(..)));
        let (at, other) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
        match rng.u8(..8) {
            0 => bytes.insert(at, rng.u8(..)),
            1 => drop(bytes.remove(at)),
            2 => bytes[at] = rng.u8(..),
            3 => bytes[at] = bytes[other],
            4 => bytes[at..]
                .iter_mut()
                .take(12)
                .for_each(|byte| *byte = 0xff),
            _ => bytes[at] ^= 1 << rng.u8(..8),
        }
    }
    bytes
}
