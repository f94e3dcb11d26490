//! Turns the spans that describe a request into token latencies, stages and token counts.

mod attributes;
mod conventions;
mod repeats;
mod request;
mod sglang;
mod tensorrt_llm;
#[cfg(test)]
mod tests;
mod tgi;
mod vllm;

use inferometer_model::Event;

use super::names::Names;
use super::span::{BadSpan, Span};
pub(crate) use repeats::{Description, Repeats};
use request::Account;

/// Gives none for a span that is not its engine's, and is quick about it.
type Reader = for<'a> fn(&Span<'a>) -> Result<Option<Account<'a>>, BadSpan>;

/// The first to know a span reads it. TensorRT-LLM borrowed vLLM's span name, and every engine
/// borrows some of the conventions' attributes.
const READERS: &[Reader] = &[
    tensorrt_llm::read,
    vllm::read,
    sglang::read,
    tgi::read,
    conventions::read,
];

/// Adds what `span` tells of a request to `events`, and returns the model that it names. A bad
/// span adds nothing.
pub(crate) fn read<'a>(
    span: &Span<'a>,
    names: &mut Names,
    events: &mut Vec<Event>,
) -> Result<Option<&'a str>, BadSpan> {
    for reader in READERS {
        // Unlike `?`, this does not copy an account that is not there.
        match reader(span) {
            Ok(None) => {}
            Ok(Some(account)) => {
                let model = attributes::model(span)?;
                account.add_to(events, names, span.trace)?;
                return Ok(model);
            }
            Err(bad) => return Err(bad),
        }
    }
    Ok(None)
}
