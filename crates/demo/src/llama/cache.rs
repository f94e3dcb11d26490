//! One request's keys and values, with the memory they hold and the copies into it recorded.

use candle_core::{DType, Result, Tensor};
use inferometer_recorder::{EventType, Op};

use super::Config;
use crate::processor::{Processor, size_in_bytes};

pub struct Cache {
    /// For each layer, keys and values of the shape (key-value heads, capacity, head size).
    layers: Vec<[Tensor; 2]>,
    len: usize,
    processor: Processor,
    copy: Op,
    memory: Op,
}

impl Cache {
    pub(super) fn new(config: &Config, capacity: usize, processor: &Processor) -> Result<Self> {
        let shape = (config.num_key_value_heads, capacity, config.head_size());
        let empty = || Tensor::zeros(shape, DType::F32, &processor.device);
        let copy = if processor.device.is_cpu() {
            EventType::H2h
        } else {
            EventType::D2d
        };
        let cache = Self {
            layers: (0..config.num_hidden_layers)
                .map(|_| Ok([empty()?, empty()?]))
                .collect::<Result<_>>()?,
            len: 0,
            processor: processor.clone(),
            copy: processor.op("kv_cache_append", copy),
            memory: processor.op("kv_cache", EventType::Alloc),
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
        let bytes = size_in_bytes(k) + size_in_bytes(v);
        self.processor.time(self.copy, Some(bytes), || {
            keys.slice_set(k, 1, self.len)?;
            values.slice_set(v, 1, self.len)
        })?;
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
