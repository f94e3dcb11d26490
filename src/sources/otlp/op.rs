//! Reads a span as one call of an op, refined by its `inferometer.*` attributes.

use std::str::FromStr;

use inferometer_model::{Call, Clock, Counter, Device, Event, EventType, Gpu, Name, OpKey, Phase};

use super::span::{Attributes, BadSpan, RawValue, Span, Value};

const PREFIX: &str = "inferometer.";
const EVENT_TYPE: &str = "inferometer.event_type";
const CLOCK: &str = "inferometer.clock";
const PHASE: &str = "inferometer.phase";
const GPU: &str = "inferometer.gpu";

/// Appends what `span` adds to the op called `name`.
pub(super) fn read(span: &Span, name: Name, events: &mut Vec<Event>) -> Result<(), BadSpan> {
    let mut key = OpKey::new(name, EventType::Op, Gpu::None);
    let mut call = Call::new(span.duration);
    call.failed = Some(span.failed);
    call.trace = span.trace;

    let attributes = span.attributes;
    if attributes.has_prefix(PREFIX) {
        key.event_type = label(attributes, EVENT_TYPE, EventType::ALL, EventType::as_str)?;
        key.clock = label(attributes, CLOCK, Clock::ALL, Clock::as_str)?;
        key.phase = label(attributes, PHASE, Phase::ALL, Phase::as_str)?;
        key.device = Device::new(
            gpu(attributes)?,
            attributes.text("inferometer.gpu_uuid")?.map(Name::new),
        );
        let memory = |counter: fn(Name, Device) -> Counter, bytes| {
            Event::Count(counter(key.name.clone(), key.device.clone()), bytes)
        };
        match (key.event_type, attributes.count("inferometer.bytes")?) {
            (EventType::Alloc, Some(bytes)) => events.push(memory(Counter::Allocated, bytes)),
            (EventType::Free, Some(bytes)) => events.push(memory(Counter::Freed, bytes)),
            (_, bytes) => call.bytes = bytes,
        }
    }
    events.push(Event::Op(key, call));
    Ok(())
}

#[inline(always)]
fn label<T: Copy + Default + FromStr>(
    attributes: Attributes,
    key: &str,
    all: &[T],
    as_str: impl Fn(T) -> &'static str,
) -> Result<T, BadSpan> {
    let Some(sent) = attributes.raw(key) else {
        return Ok(T::default());
    };
    let is_exactly = |&value: &T| sent == RawValue::Text(as_str(value).as_bytes());
    let loosely = || match attributes.get(key) {
        None => Some(T::default()),
        Some(Value::Text(text)) => text.parse().ok(),
        Some(_) => None,
    };
    (all.iter().copied().find(is_exactly).or_else(loosely)).ok_or_else(|| {
        let all = Vec::from_iter(all.iter().copied().map(&as_str));
        BadSpan::attribute(key, format_args!("must be one of {}", all.join(", ")))
    })
}

fn gpu(attributes: Attributes) -> Result<Gpu, BadSpan> {
    let index = match attributes.get(GPU) {
        None => return Ok(Gpu::None),
        Some(Value::Text(text)) if text.eq_ignore_ascii_case("none") => return Ok(Gpu::None),
        // `str(tensor.device)` in PyTorch.
        Some(Value::Text(text)) if text.eq_ignore_ascii_case("cpu") => return Ok(Gpu::None),
        Some(Value::Text(text)) => match text.split_once(':') {
            Some((kind, index)) if kind.eq_ignore_ascii_case("cuda") => Value::Text(index).count(),
            _ => Value::Text(text).count(),
        },
        Some(value) => value.count(),
    };
    (index
        .and_then(|index| index.try_into().ok())
        .map(Gpu::Index))
    .ok_or_else(|| BadSpan::attribute(GPU, "must be an index from 0, or none"))
}
