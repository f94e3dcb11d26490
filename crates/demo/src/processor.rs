//! Where the model runs, and so which clock times it: the CPU, or with the `cuda` feature a GPU.

#[cfg(feature = "cuda")]
use std::{rc::Rc, time::Duration};

use candle_core::{Device, Result, Tensor};
#[cfg(feature = "cuda")]
use inferometer_recorder::cuda::TimedStream;
use inferometer_recorder::{EventType, Gpu, Op};

#[derive(Clone)]
pub struct Processor {
    pub device: Device,
    #[cfg(feature = "cuda")]
    stream: Option<Rc<TimedStream>>,
}

/// Host and device spans have the same methods, but no trait in common.
macro_rules! within {
    ($span:expr, $bytes:expr, $work:expr) => {{
        let mut span = $span;
        let outcome = $work();
        match (&outcome, $bytes) {
            (Ok(_), Some(bytes)) => span.set_bytes(bytes),
            (Ok(_), None) => {}
            (Err(_), _) => span.fail(),
        }
        outcome
    }};
}

impl Processor {
    pub fn cpu() -> Self {
        Self {
            device: Device::Cpu,
            #[cfg(feature = "cuda")]
            stream: None,
        }
    }

    #[cfg(feature = "cuda")]
    pub fn gpu(ordinal: usize) -> anyhow::Result<Self> {
        use anyhow::Context;
        let device = Device::new_cuda(ordinal)
            .with_context(|| format!("cannot open GPU {ordinal}; --cpu runs without one"))?;
        let stream = TimedStream::new(&device.as_cuda_device()?.cuda_stream())?;
        Ok(Self {
            device,
            stream: Some(Rc::new(stream)),
        })
    }

    pub fn op(&self, name: &str, event_type: EventType) -> Op {
        #[cfg(feature = "cuda")]
        if let Some(stream) = &self.stream {
            return stream.op(name, event_type);
        }
        Op::new(name, event_type, Gpu::None)
    }

    /// Runs `work` as one span of `op`, which moves `bytes` if it is a copy.
    pub fn time<T>(
        &self,
        op: Op,
        bytes: Option<u64>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        #[cfg(feature = "cuda")]
        if let Some(stream) = &self.stream {
            return within!(stream.start(op), bytes, work);
        }
        within!(op.start(), bytes, work)
    }

    /// Copies `tensor` to `device` as a transfer of `op`. On the CPU there is nothing to copy.
    pub fn transfer(&self, op: Op, tensor: Tensor, device: &Device) -> Result<Tensor> {
        if self.device.is_cpu() {
            return Ok(tensor);
        }
        let bytes = size_in_bytes(&tensor);
        self.time(op, Some(bytes), || tensor.to_device(device))
    }

    /// Waits for the GPU, so that its last spans are counted.
    pub fn finish(&self) {
        #[cfg(feature = "cuda")]
        if let Some(stream) = &self.stream {
            stream.wait(Duration::from_secs(1));
        }
    }
}

pub fn size_in_bytes(tensor: &Tensor) -> u64 {
    (tensor.elem_count() * tensor.dtype().size_in_bytes()) as u64
}
