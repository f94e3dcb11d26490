//! A model's shape, as its `config.json` gives it.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f32,
    pub rope_theta: f32,
    pub tie_word_embeddings: bool,
    pub eos_token_id: u32,
}

impl Config {
    pub const SMOLLM2_135M: Self = Self {
        vocab_size: 49_152,
        hidden_size: 576,
        intermediate_size: 1536,
        num_hidden_layers: 30,
        num_attention_heads: 9,
        num_key_value_heads: 3,
        max_position_embeddings: 8192,
        rms_norm_eps: 1e-5,
        rope_theta: 100_000.0,
        tie_word_embeddings: true,
        eos_token_id: 2,
    };

    pub fn parse(json: &[u8]) -> Result<Self> {
        let json: Value = serde_json::from_slice(json)?;

        // Models that differ in these would load, and then talk nonsense.
        for (key, supported) in [
            ("model_type", json!("llama")),
            ("hidden_act", json!("silu")),
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
            ("rope_scaling", Value::Null),
        ] {
            let value = json.get(key).unwrap_or(&supported);
            ensure!(*value == supported, "{key} is {value}, not {supported}");
        }

        let config = Self::deserialize(json)?;
        let (heads, kv_heads) = (config.num_attention_heads, config.num_key_value_heads);
        ensure!(
            heads > 0 && heads.is_multiple_of(kv_heads) && config.hidden_size.is_multiple_of(heads),
            "{heads} heads, {kv_heads} key-value heads and a hidden size of {} do not divide evenly",
            config.hidden_size
        );
        Ok(config)
    }

    pub fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }
}
