//! The generation loop, where requests, steps and stages are recorded.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, anyhow};
use inferometer_recorder::{Request, RequestKind, Stage, Step, StepShape};
use tokenizers::{
    DecodeStream, DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper, Tokenizer,
};

use crate::chat;
use crate::llama::{Cache, Llama};

type Detokenizer<'a> = DecodeStream<
    'a,
    ModelWrapper,
    NormalizerWrapper,
    PreTokenizerWrapper,
    PostProcessorWrapper,
    DecoderWrapper,
>;

/// Answers one prompt at a time, always choosing the likeliest token.
pub struct Engine {
    model: Llama,
    tokenizer: Tokenizer,
    chat: RequestKind,
}

impl Engine {
    pub fn new(model: Llama, tokenizer: Tokenizer) -> Self {
        Self {
            model,
            tokenizer,
            chat: RequestKind::new("chat", "candle"),
        }
    }

    pub fn reply(&self, prompt: &str, max_tokens: NonZeroUsize) -> Result<Reply<'_>> {
        let mut request = self.chat.start();
        match self.prepare(prompt, max_tokens.get()) {
            Ok(sequence) => {
                request.input_tokens(sequence.prompt_len as u32);
                Ok(Reply {
                    request: Some(request),
                    sequence,
                })
            }
            Err(error) => {
                request.fail("invalid_request");
                Err(error)
            }
        }
    }

    fn prepare(&self, prompt: &str, max_tokens: usize) -> Result<Sequence<'_>> {
        let encoding = Stage::TOKENIZATION
            .time(|| self.tokenizer.encode(chat::conversation(prompt), false))
            .map_err(|error| anyhow!(error))?;
        let tokens = encoding.get_ids().to_vec();
        let max_len = tokens.len().saturating_add(max_tokens);
        let cache = self.model.new_cache(max_len);
        Ok(Sequence {
            model: &self.model,
            cache: cache.context("no room for the prompt and its reply; lower --max-tokens")?,
            detokenizer: self.tokenizer.decode_stream(true),
            prompt_len: tokens.len(),
            max_len,
            tokens,
        })
    }
}

/// A request in flight. Dropped before its last token, it is recorded as cancelled.
pub struct Reply<'a> {
    request: Option<Request>,
    sequence: Sequence<'a>,
}

impl Reply<'_> {
    pub fn input_tokens(&self) -> usize {
        self.sequence.prompt_len
    }

    /// The text of the next token, which is empty for the end token and for part of a character.
    pub fn next_token(&mut self) -> Result<Option<String>> {
        let Some(mut request) = self.request.take() else {
            return Ok(None);
        };
        let text = match self.sequence.step() {
            Ok(text) => text,
            Err(error) => {
                request.fail("model_error");
                return Err(error);
            }
        };
        request.token();
        if self.sequence.is_complete() {
            request.finish();
        } else {
            self.request = Some(request);
        }
        Ok(Some(text))
    }
}

/// A prompt and the tokens that have followed it.
struct Sequence<'a> {
    model: &'a Llama,
    cache: Cache,
    detokenizer: Detokenizer<'a>,
    tokens: Vec<u32>,
    prompt_len: usize,
    max_len: usize,
}

impl Sequence<'_> {
    fn step(&mut self) -> Result<String> {
        let cached = self.cache.len();
        let unseen = &self.tokens[cached..];
        let _step = Step::start_shaped(match cached {
            0 => StepShape::default().with_prefill(1, unseen.len() as u32, 0),
            _ => StepShape::default().with_decode(1, cached as u32),
        });

        let logits = Stage::FORWARD.time(|| self.model.forward(unseen, &mut self.cache))?;
        let token = Stage::SAMPLING.time(|| self.model.likeliest_token(&logits))?;
        self.tokens.push(token);
        let text = Stage::DETOKENIZATION.time(|| self.detokenizer.step(token));
        Ok(text.map_err(|error| anyhow!(error))?.unwrap_or_default())
    }

    fn is_complete(&self) -> bool {
        self.tokens.len() == self.max_len || self.tokens.last() == Some(&self.model.end_token())
    }
}
