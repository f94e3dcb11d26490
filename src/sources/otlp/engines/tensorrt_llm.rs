//! TensorRT-LLM: one `llm_request` span for each finished request, much like vLLM's.

use super::attributes::{self, QUEUE, seconds};
use super::request::RequestSummary;
use crate::sources::otlp::span::{BadSpan, Span};

const KV_TRANSFER: &str = "gen_ai.latency.kv_cache_transfer_time";

#[inline]
pub(crate) fn read<'a>(span: &Span<'a>) -> Result<Option<RequestSummary<'a>>, BadSpan> {
    let is_tensorrt = || span.scope == "trt.llm" || span.attributes.get(KV_TRANSFER).is_some();
    if span.name != "llm_request" || !is_tensorrt() {
        return Ok(None);
    }

    // The engine subtracts start from end, and uses 0 for either if it has not happened.
    let kv_transfer = match span.attributes.number(KV_TRANSFER)? {
        Some(difference) if difference > 0.0 => seconds(span, KV_TRANSFER)?,
        _ => None,
    };
    // A context server hands the request on, and the generation server's span counts it.
    let request = match attributes::finish_reason(span) {
        Some("not_finished") => None,
        _ => Some(attributes::request(span, Some("tensorrt_llm"))?),
    };
    Ok(Some(RequestSummary {
        request,
        stages: vec![
            ("queue", seconds(span, QUEUE)?),
            ("kv_transfer", kv_transfer),
        ],
    }))
}
