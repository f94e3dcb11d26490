//! Spans that follow OpenTelemetry's GenAI conventions: one for each call of a model, of any kind.

use super::attributes::{self, seconds};
use super::request::RequestSummary;
use crate::sources::otlp::span::{BadSpan, Span};

/// The other operations, such as `invoke_agent`, enclose these and repeat their token counts.
const MODEL_CALLS: &[&str] = &["chat", "text_completion", "generate_content", "embeddings"];

#[inline]
pub(crate) fn read<'a>(span: &Span<'a>) -> Result<Option<RequestSummary<'a>>, BadSpan> {
    if !span.attributes.has_prefix("gen_ai.") {
        return Ok(None);
    }

    let provider = match span.attributes.text("gen_ai.provider.name")? {
        None => span.attributes.text("gen_ai.system")?,
        provider => provider,
    };
    let named = span.attributes.text("gen_ai.operation.name")?;
    let mut calls = MODEL_CALLS.iter().copied();
    let operation = named.and_then(|name| calls.find(|call| call.eq_ignore_ascii_case(name)));
    // The conventions' first versions had no operation.
    let is_older = || provider.is_some() && span.attributes.has_prefix("gen_ai.usage.");
    if operation.is_none() && (named.is_some() || !is_older()) {
        return Ok(None);
    }

    let mut request = attributes::request(span, provider)?;
    request.operation = operation;
    let first_chunk = seconds(span, "gen_ai.response.time_to_first_chunk")?;
    request.first_token = request.first_token.or(first_chunk);
    request.is_parallel = span.attributes.count("gen_ai.request.choice.count")? > Some(1);
    Ok(Some(RequestSummary {
        request: Some(request),
        stages: Vec::new(),
    }))
}
