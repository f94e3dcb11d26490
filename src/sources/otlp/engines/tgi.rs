//! Text Generation Inference: the span of the router's handler, whose name inner spans reuse.

use std::time::Duration;

use super::attributes::{self, OTHER_ERROR};
use super::request::RequestSummary;
use crate::sources::otlp::span::{BadSpan, Span, Value};

const HANDLERS: Value = Value::Text("text_generation_router::server");

#[inline]
pub(crate) fn read<'a>(span: &Span<'a>) -> Result<Option<RequestSummary<'a>>, BadSpan> {
    let operation = match span.name {
        "chat_completions" => "chat",
        "generate" | "generate_stream" | "completions" | "vertex_compatibility" => {
            "text_completion"
        }
        _ => return Ok(None),
    };
    // Other programs have spans of these names, with a `total_time` of their own.
    let total = time(span, "total_time");
    let is_handler = span.attributes.get("code.namespace") == Some(HANDLERS);
    let is_request = match total {
        Ok(total) => total.is_some(),
        Err(_) => span.attributes.get("queue_time").is_some(),
    };
    if !is_handler && !is_request {
        return Ok(None);
    }

    let mut request = attributes::request(span, Some("tgi"))?;
    request.operation = Some(operation);
    match total? {
        Some(total) => request.duration = total,
        // A handler records its times on success only. It does not always set an error status.
        None => request.error = request.error.or(Some(OTHER_ERROR.into())),
    }
    Ok(Some(RequestSummary {
        request: Some(request),
        stages: vec![
            ("validation", time(span, "validation_time")?),
            ("queue", time(span, "queue_time")?),
            ("inference", time(span, "inference_time")?),
        ],
    }))
}

fn time(span: &Span, key: &str) -> Result<Option<Duration>, BadSpan> {
    let convert = |text| {
        parse(text).ok_or_else(|| BadSpan::attribute(key, "must be a duration, such as 12.3ms"))
    };
    span.attributes.text(key)?.map(convert).transpose()
}

/// Reads a `Duration` as Rust's `{:?}` writes it.
fn parse(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let per_second = match unit {
        "s" => 1.0,
        "ms" => 1e3,
        "µs" | "μs" | "us" => 1e6,
        "ns" => 1e9,
        _ => return None,
    };
    attributes::duration(number.trim_end().parse::<f64>().ok()? / per_second)
}
