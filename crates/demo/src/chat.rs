//! The prompts, and the chat format that SmolLM2 was tuned on.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use tokenizers::Tokenizer;
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;

const SYSTEM: &str = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";

pub fn prompts() -> impl Iterator<Item = &'static str> + Clone {
    include_str!("prompts.txt").lines()
}

/// A conversation in ChatML, up to where the assistant speaks.
pub fn conversation(prompt: &str) -> String {
    format!(
        "<|im_start|>system\n{SYSTEM}<|im_end|>\n\
         <|im_start|>user\n{prompt}<|im_end|>\n\
         <|im_start|>assistant\n"
    )
}

/// A tokenizer that knows the words of the prompts, for weights that came without one.
/// Its other tokens read as their own numbers.
pub fn word_tokenizer(vocab_size: usize) -> Result<Tokenizer> {
    const UNKNOWN: &str = "<unk>";

    let text: String = prompts().map(conversation).collect();
    let words: BTreeSet<&str> = text.split_whitespace().collect();
    let vocab = std::iter::once(UNKNOWN)
        .chain(words)
        .map(String::from)
        .chain((0..).map(|n| format!("<{n}>")))
        .zip(0..)
        .take(vocab_size);
    let model = WordLevel::builder()
        .vocab(vocab.collect())
        .unk_token(UNKNOWN.into())
        .build()
        .map_err(|error| anyhow!(error))?;

    let mut tokenizer = Tokenizer::new(model);
    tokenizer.with_pre_tokenizer(Some(WhitespaceSplit));
    Ok(tokenizer)
}
