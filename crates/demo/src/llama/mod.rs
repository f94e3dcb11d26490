//! A small Llama, for one sequence at a time, with a span around each op.

mod attention;
mod cache;
mod config;
mod mlp;
mod weights;

use anyhow::ensure;
use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

use self::attention::{Attention, Positions};
pub use self::cache::Cache;
pub use self::config::Config;
use self::mlp::Mlp;
pub use self::weights::Weights;
use crate::ops::{OpName, Ops};

pub struct Llama {
    config: Config,
    embeddings: Tensor,
    layers: Vec<Layer>,
    norm: Tensor,
    lm_head: Linear,
    ops: Ops,
}

struct Layer {
    attention_norm: Tensor,
    attention: Attention,
    mlp_norm: Tensor,
    mlp: Mlp,
}

impl Llama {
    pub fn new(config: Config, weights: &mut Weights, ops: Ops) -> anyhow::Result<Self> {
        let (vocab, hidden) = (config.vocab_size, config.hidden_size);
        let embeddings = weights.tensor("model.embed_tokens", &[vocab, hidden])?;
        let lm_head = if config.tie_word_embeddings {
            Linear::new(embeddings.clone(), None)
        } else {
            weights.linear("lm_head", hidden, vocab)?
        };
        Ok(Self {
            config,
            embeddings,
            layers: (0..config.num_hidden_layers)
                .map(|index| Layer::new(index, &config, weights))
                .collect::<anyhow::Result<_>>()?,
            norm: weights.tensor("model.norm", &[hidden])?,
            lm_head,
            ops,
        })
    }

    pub fn end_token(&self) -> u32 {
        self.config.eos_token_id
    }

    pub fn new_cache(&self, tokens: usize) -> anyhow::Result<Cache> {
        let limit = self.config.max_position_embeddings;
        ensure!(
            tokens <= limit,
            "{tokens} tokens exceed the model's context of {limit}"
        );
        Ok(Cache::new(&self.config, tokens, &self.ops.processor)?)
    }

    /// Adds `tokens` to the cached sequence, and returns the logits of the token after them.
    pub fn forward(&self, tokens: &[u32], cache: &mut Cache) -> Result<Tensor> {
        let ops = &self.ops;
        let positions = Positions::new(&self.config, cache.len(), tokens.len(), ops)?;
        let ids = ops.upload(Tensor::new(tokens, &Device::Cpu)?)?;
        let mut x = ops.run(OpName::Embedding, || self.embeddings.embedding(&ids))?;

        for layer in &self.layers {
            let normed = self.rms_norm(&x, &layer.attention_norm)?;
            let attended = layer.attention.forward(&normed, &positions, cache, ops)?;
            x = ops.run(OpName::ResidualAdd, || &x + &attended)?;

            let normed = self.rms_norm(&x, &layer.mlp_norm)?;
            let transformed = layer.mlp.forward(&normed, ops)?;
            x = ops.run(OpName::ResidualAdd, || &x + &transformed)?;
        }
        cache.advance(tokens.len());

        let last = self.rms_norm(&x.narrow(0, tokens.len() - 1, 1)?, &self.norm)?;
        ops.run(OpName::LmHead, || self.lm_head.forward(&last)?.squeeze(0))
    }

    pub fn likeliest_token(&self, logits: &Tensor) -> Result<u32> {
        self.ops.download(logits.argmax(0)?)?.to_scalar()
    }

    fn rms_norm(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        self.ops.run(OpName::RmsNorm, || {
            candle_nn::ops::rms_norm(x, weight, self.config.rms_norm_eps)
        })
    }
}

impl Layer {
    fn new(index: usize, config: &Config, weights: &mut Weights) -> anyhow::Result<Self> {
        let module = |name| format!("model.layers.{index}.{name}");
        let shape = [config.hidden_size];
        Ok(Self {
            attention_norm: weights.tensor(&module("input_layernorm"), &shape)?,
            attention: Attention::new(index, config, weights)?,
            mlp_norm: weights.tensor(&module("post_attention_layernorm"), &shape)?,
            mlp: Mlp::new(index, config, weights)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::Processor;

    fn tiny_model() -> Llama {
        let config = Config::parse(include_bytes!("../../tests/tiny/config.json")).unwrap();
        let ops = Ops::new(Processor::cpu(), None);
        Llama::new(config, &mut Weights::random(&ops.processor), ops).unwrap()
    }

    fn uncached_logits(model: &Llama, tokens: &[u32]) -> Tensor {
        let mut cache = model.new_cache(tokens.len()).unwrap();
        model.forward(tokens, &mut cache).unwrap()
    }

    fn largest_difference(a: &Tensor, b: &Tensor) -> f32 {
        let differences = (a - b).unwrap().abs().unwrap().to_vec1::<f32>().unwrap();
        differences.into_iter().max_by(f32::total_cmp).unwrap()
    }

    #[test]
    fn cached_decoding_equals_a_pass_over_the_whole_sequence() {
        let model = tiny_model();
        let tokens = [5, 17, 3, 99, 42, 8, 17, 64, 1];
        let mut cache = model.new_cache(16).unwrap();

        for end in [4, 5, 6, 9] {
            let new = &tokens[cache.len()..end];
            let cached = model.forward(new, &mut cache).unwrap();
            let difference = largest_difference(&cached, &uncached_logits(&model, &tokens[..end]));
            assert!(difference < 1e-4, "{difference} after {end} tokens");
        }
    }

    #[test]
    fn the_order_of_earlier_tokens_changes_the_logits() {
        let model = tiny_model();
        let one_way = uncached_logits(&model, &[5, 17, 3]);
        let other_way = uncached_logits(&model, &[17, 5, 3]);
        assert!(largest_difference(&one_way, &other_way) > 1e-2);
    }
}
