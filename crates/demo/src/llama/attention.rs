//! Causal grouped-query attention with rotary positions.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;
use inferometer_recorder::span;

use super::{Cache, Config, Weights};
use crate::ops::{OpName, Ops};

pub struct Attention {
    layer: usize,
    head_size: usize,
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
}

impl Attention {
    pub fn new(layer: usize, config: &Config, weights: &mut Weights) -> anyhow::Result<Self> {
        let hidden = config.hidden_size;
        let kv = config.num_key_value_heads * config.head_size();
        let mut linear = |name, outputs| {
            let module = format!("model.layers.{layer}.self_attn.{name}");
            weights.linear(&module, hidden, outputs)
        };
        Ok(Self {
            layer,
            head_size: config.head_size(),
            q_proj: linear("q_proj", hidden)?,
            k_proj: linear("k_proj", kv)?,
            v_proj: linear("v_proj", kv)?,
            o_proj: linear("o_proj", hidden)?,
        })
    }

    pub fn forward(&self, x: &Tensor, at: &Positions, cache: &Cache, ops: &Ops) -> Result<Tensor> {
        let _span = span!("attention");
        let (tokens, hidden) = x.dims2()?;
        let head_size = self.head_size;
        let heads = hidden / head_size;

        let project = |linear: &Linear| {
            let by_token = linear.forward(x)?.reshape((tokens, (), head_size))?;
            by_token.transpose(0, 1)?.contiguous()
        };
        let (q, k, v) = ops.run(OpName::QkvProj, || {
            let q = project(&self.q_proj)?;
            Ok((q, project(&self.k_proj)?, project(&self.v_proj)?))
        })?;
        let (q, k) = ops.run(OpName::Rope, || Ok((at.rotate(&q)?, at.rotate(&k)?)))?;
        let (k, v) = cache.append(self.layer, &k, &v)?;
        let (kv_heads, seen, _) = k.dims3()?;

        // Query heads that share a key head become rows of one matrix, so keys are never repeated.
        let scores = ops.run(OpName::AttentionScores, || {
            let scores = q.reshape((kv_heads, (), head_size))?.matmul(&k.t()?)?;
            let scores = (scores / (head_size as f64).sqrt())?;
            scores
                .reshape((heads, tokens, seen))?
                .broadcast_add(&at.mask)
        })?;
        let shares = ops.run(OpName::Softmax, || {
            candle_nn::ops::softmax_last_dim(&scores)
        })?;
        let mixed = ops.run(OpName::AttentionValues, || {
            let mixed = shares.reshape((kv_heads, (), seen))?.matmul(&v)?;
            let by_head = mixed.reshape((heads, tokens, head_size))?;
            by_head.transpose(0, 1)?.reshape((tokens, hidden))
        })?;
        ops.run(OpName::OProj, || self.o_proj.forward(&mixed))
    }
}

/// What every layer needs to know of where a step's tokens stand in their sequence.
pub struct Positions {
    cos: Tensor,
    sin: Tensor,
    mask: Tensor,
}

impl Positions {
    pub fn new(config: &Config, first: usize, tokens: usize, ops: &Ops) -> Result<Self> {
        let _span = span!("positions");
        let end = first + tokens;
        let pairs = config.head_size() / 2;

        let frequency = |pair| config.rope_theta.powf(-(pair as f32) / pairs as f32);
        let angles = (first..end)
            .flat_map(|position| (0..pairs).map(move |pair| position as f32 * frequency(pair)));
        let angles = Tensor::from_vec(angles.collect(), (tokens, pairs), &Device::Cpu)?;

        let mask = (first..end).flat_map(|position| {
            (0..end).map(move |other| if other > position { f32::MIN } else { 0.0 })
        });
        Ok(Self {
            cos: ops.upload(angles.cos()?)?,
            sin: ops.upload(angles.sin()?)?,
            mask: ops.upload(Tensor::from_vec(
                mask.collect(),
                (tokens, end),
                &Device::Cpu,
            )?)?,
        })
    }

    fn rotate(&self, heads: &Tensor) -> Result<Tensor> {
        candle_nn::rotary_emb::rope(&heads.unsqueeze(0)?, &self.cos, &self.sin)?.squeeze(0)
    }
}
