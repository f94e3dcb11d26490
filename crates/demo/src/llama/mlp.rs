//! The gated feed-forward half of a layer.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use inferometer_recorder::span;

use super::{Config, Weights};
use crate::ops::{OpName, Ops};

pub struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

impl Mlp {
    pub fn new(layer: usize, config: &Config, weights: &mut Weights) -> anyhow::Result<Self> {
        let (hidden, wide) = (config.hidden_size, config.intermediate_size);
        let module = |name| format!("model.layers.{layer}.mlp.{name}");
        Ok(Self {
            gate_proj: weights.linear(&module("gate_proj"), hidden, wide)?,
            up_proj: weights.linear(&module("up_proj"), hidden, wide)?,
            down_proj: weights.linear(&module("down_proj"), wide, hidden)?,
        })
    }

    pub fn forward(&self, x: &Tensor, ops: &Ops) -> Result<Tensor> {
        let _span = span!("mlp");
        let (gate, up) = ops.run(OpName::GateUpProj, || {
            Ok((self.gate_proj.forward(x)?, self.up_proj.forward(x)?))
        })?;
        let gated = ops.run(OpName::Swiglu, || gate.silu()? * &up)?;
        ops.run(OpName::DownProj, || self.down_proj.forward(&gated))
    }
}
