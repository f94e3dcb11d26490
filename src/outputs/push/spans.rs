//! A slow step as OpenTelemetry spans.

use std::cmp::Reverse;
use std::time::{Duration, UNIX_EPOCH};

use inferometer_model::StepShape;
use inferometer_model::slow_step::{SlowStep, StepEvent};
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::{Resource, trace::SpanData};

use crate::store::slow_steps::{SCOPE, root_span};

pub(super) fn resource(step: &SlowStep) -> Resource {
    let given = (step.identity.iter()).map(|(k, v)| KeyValue::new(k.to_owned(), v.to_owned()));
    Resource::builder_empty()
        .with_service_name("unknown_service")
        .with_attribute(KeyValue::new("process.pid", i64::from(step.process)))
        .with_attributes(given)
        .build()
}

/// The step's span, and then one for each of its events.
pub(super) fn of(step: &SlowStep) -> Vec<SpanData> {
    let root = root_span(step).span_id;
    let id_of = |index: usize| root.wrapping_add(2 * (index as u64 + 1));
    let scope = InstrumentationScope::builder(SCOPE).with_version(env!("CARGO_PKG_VERSION"));
    let scope = scope.build();
    let span = |id: u64, parent: u64, name: String, (start, end), attributes| SpanData {
        span_context: SpanContext::new(
            step.id.into(),
            id.into(),
            TraceFlags::SAMPLED,
            false,
            TraceState::NONE,
        ),
        parent_span_id: SpanId::from(parent),
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: name.into(),
        start_time: UNIX_EPOCH + Duration::from_nanos(start),
        end_time: UNIX_EPOCH + Duration::from_nanos(end),
        attributes,
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: Status::Unset,
        instrumentation_scope: scope.clone(),
    };

    let (name, times) = (
        format!("step {}", step.phase),
        (step.start_unix_nanos(), step.end_unix_nanos),
    );
    let mut spans = vec![span(root, 0, name, times, step_attributes(step))];
    for (index, (event, parent)) in step.events.iter().zip(parents(&step.events)).enumerate() {
        let (parent, name) = (parent.map_or(root, id_of), event.name.to_string());
        let times = (event.start_unix_nanos(), event.end_unix_nanos);
        let mut span = span(id_of(index), parent, name, times, event_attributes(event));
        if event.op.as_ref().is_some_and(|op| op.failed) {
            span.status = Status::error("");
        }
        spans.push(span);
    }
    spans
}

/// For each event, the index of the innermost stage or span that encloses it on its thread. An op
/// that was timed elsewhere, such as on a GPU, is never a parent.
fn parents(events: &[StepEvent]) -> Vec<Option<usize>> {
    let mut order = Vec::from_iter(events.iter().enumerate());
    order.sort_by_key(|&(index, event)| {
        let outermost_first = Reverse((event.end_unix_nanos, index));
        (event.thread, event.start_unix_nanos(), outermost_first)
    });
    let mut parents = vec![None; events.len()];
    let mut open: Vec<usize> = Vec::new();
    for (index, event) in order {
        let holds = |outer: &StepEvent, until| {
            outer.thread == event.thread && outer.end_unix_nanos >= until
        };
        while (open.pop_if(|outer| !holds(&events[*outer], event.start_unix_nanos()))).is_some() {}
        let mut around = open.iter().rev().copied();
        parents[index] = around.find(|&outer| holds(&events[outer], event.end_unix_nanos));
        if event.op.as_ref().is_none_or(|op| op.self_nanos.is_some()) {
            open.push(index);
        }
    }
    parents
}

fn step_attributes(step: &SlowStep) -> Vec<KeyValue> {
    let attributes = [
        text("inferometer.phase", Some(step.phase)),
        number("inferometer.batch_size", step.batch_size),
        seconds("inferometer.usual_seconds", Some(step.usual_nanos)),
        text("inferometer.top_op", step.top_op()),
        number("thread.id", step.thread),
        Some(KeyValue::new(
            "inferometer.events_missing",
            step.is_incomplete(),
        )),
    ];
    let shape = step.shape.into_iter().flat_map(StepShape::fields);
    let shape = shape.map(|(field, n)| KeyValue::new(format!("inferometer.{field}"), i64::from(n)));
    attributes.into_iter().flatten().chain(shape).collect()
}

fn event_attributes(event: &StepEvent) -> Vec<KeyValue> {
    let mut attributes = vec![number("thread.id", event.thread)];
    match &event.op {
        None => attributes.push(text("inferometer.stage", Some(&event.name))),
        Some(op) => attributes.extend([
            text("inferometer.event_type", Some(op.event_type)),
            text("inferometer.gpu", Some(op.device.gpu)),
            text("inferometer.clock", Some(op.clock)),
            text("inferometer.memory", op.route.memory),
            number("inferometer.bytes", op.bytes),
            seconds("inferometer.self_seconds", op.self_nanos),
        ]),
    }
    attributes.into_iter().flatten().collect()
}

fn text(key: &'static str, value: Option<impl ToString>) -> Option<KeyValue> {
    Some(KeyValue::new(key, value?.to_string()))
}

fn number(key: &'static str, value: Option<impl TryInto<i64>>) -> Option<KeyValue> {
    Some(KeyValue::new(key, value?.try_into().ok()?))
}

fn seconds(key: &'static str, nanos: Option<u64>) -> Option<KeyValue> {
    Some(KeyValue::new(key, nanos? as f64 / 1e9))
}

#[cfg(test)]
mod tests {
    use inferometer_model::slow_step::StepOp;

    use super::*;

    fn event(thread: u32, start: u64, end: u64, nests: bool) -> StepEvent {
        StepEvent {
            name: "x".into(),
            op: Some(StepOp {
                self_nanos: nests.then_some(0),
                ..StepOp::default()
            }),
            thread: Some(thread),
            end_unix_nanos: end,
            duration_nanos: end - start,
        }
    }

    #[test]
    fn an_events_parent_is_the_innermost_span_around_it_on_its_own_thread() {
        let events = [
            event(0, 20, 30, true),
            event(0, 15, 35, false),
            event(0, 10, 40, true),
            event(1, 12, 38, true),
            event(0, 40, 50, true),
            event(0, 5, 60, false),
            event(0, 0, 90, true),
            event(0, 0, 90, true),
        ];
        let parents = [
            Some(2),
            Some(2),
            Some(6),
            None,
            Some(6),
            Some(6),
            Some(7),
            None,
        ];
        assert_eq!(super::parents(&events), parents);
    }
}
