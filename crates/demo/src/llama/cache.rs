//! One request's keys and values, with the memory they hold and the copies into it recorded.

use candle_core::{DType, Device, Result, Tensor};
use inferometer_recorder::{EventType, Gpu, Op};

use super::{Config, size_in_bytes};

pub struct Cache {
    /// For each layer, keys and values of the shape (key-value heads, capacity, head size).
    layers: Vec<[Tensor; 2]>,
    len: usize,
    copy: Op,
    memory: Op,
}

impl Cache {
    pub(super) fn new(config: &Config, capacity: usize) -> Result<Self> {
        let shape = (config.num_key_value_heads, capacity, config.head_size());
        let empty = || Tensor::zeros(shape, DType::F32, &Device::Cpu);
        let cache = Self {
            layers: (0..config.num_hidden_layers)
                .map(|_| Ok([empty()?, empty()?]))
                .collect::<Result<_>>()?,
            len: 0,
            copy: Op::new("kv_cache_append", EventType::H2h, Gpu::None),
            memory: Op::new("kv_cache", EventType::Alloc, Gpu::None),
        };
        cache.memory.allocate(cache.bytes());
        Ok(cache)
    }

    /// The number of tokens that every layer holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Stores a layer's new keys and values, and returns views of all that it now has.
    pub(super) fn append(&self, layer: usize, k: &Tensor, v: &Tensor) -> Result<(Tensor, Tensor)> {
        let [keys, values] = &self.layers[layer];
        {
            let mut span = self.copy.start();
            span.set_bytes(size_in_bytes(k) + size_in_bytes(v));
            keys.slice_set(k, 1, self.len)?;
            values.slice_set(v, 1, self.len)?;
        }
        let len = self.len + k.dim(1)?;
        Ok((keys.narrow(1, 0, len)?, values.narrow(1, 0, len)?))
    }

    pub(super) fn advance(&mut self, tokens: usize) {
        self.len += tokens;
    }

    fn bytes(&self) -> u64 {
        self.layers.iter().flatten().map(size_in_bytes).sum()
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.memory.free(self.bytes());
    }
}
