//! Loads or invents the model's tensors, and records the copies and memory that takes.

use anyhow::{Result, ensure};
use candle_core::safetensors::{BufferedSafetensors, Load};
use candle_core::{DType, Device, Tensor};
use candle_nn::Linear;
use inferometer_recorder::{EventType, Gpu, Op, span};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::processor::{Processor, size_in_bytes};

pub struct Weights {
    source: Source,
    processor: Processor,
    copy: Op,
    upload: Op,
    memory: Op,
}

enum Source {
    File(BufferedSafetensors),
    Random(SmallRng),
}

impl Weights {
    pub fn safetensors(file: Vec<u8>, processor: &Processor) -> Result<Self> {
        Ok(Self::new(
            Source::File(BufferedSafetensors::new(file)?),
            processor,
        ))
    }

    /// The same weights on every run, so that runs can be compared.
    pub fn random(processor: &Processor) -> Self {
        Self::new(Source::Random(SmallRng::seed_from_u64(0)), processor)
    }

    fn new(source: Source, processor: &Processor) -> Self {
        Self {
            source,
            copy: Op::new("load_weights", EventType::H2h, Gpu::None),
            upload: processor.op("upload_weights", EventType::H2d),
            memory: processor.op("weights", EventType::Alloc),
            processor: processor.clone(),
        }
    }

    pub(super) fn linear(&mut self, module: &str, inputs: usize, outputs: usize) -> Result<Linear> {
        Ok(Linear::new(self.tensor(module, &[outputs, inputs])?, None))
    }

    pub(super) fn tensor(&mut self, module: &str, shape: &[usize]) -> Result<Tensor> {
        let name = format!("{module}.weight");
        let tensor = match &mut self.source {
            Source::File(file) => load(file, &name, self.copy)?,
            Source::Random(rng) => invent(rng, shape)?,
        };
        ensure!(
            tensor.dims() == shape,
            "{name} has the shape {:?}, but the config asks for {shape:?}",
            tensor.dims()
        );
        self.memory.allocate(size_in_bytes(&tensor));
        let processor = &self.processor;
        Ok(processor.transfer(self.upload, tensor, &processor.device)?)
    }
}

fn load(file: &BufferedSafetensors, name: &str, copy: Op) -> Result<Tensor> {
    let view = file.get(name)?;
    let stored = {
        let mut span = copy.start();
        span.set_bytes(view.data().len() as u64);
        view.load(&Device::Cpu)?
    };
    // Checkpoints are bfloat16, which candle cannot multiply on a CPU.
    let _span = span!("convert_weights");
    Ok(stored.to_dtype(DType::F32)?)
}

fn invent(rng: &mut SmallRng, shape: &[usize]) -> Result<Tensor> {
    // Keeps the variance of activations from layer to layer: subnormal floats would be slow.
    let bound = match shape {
        [_, inputs] => (3.0 / *inputs as f32).sqrt(),
        _ => 1.0,
    };
    let count = shape.iter().product();
    let values = (0..count).map(|_| bound * rng.random_range(-1.0..1.0f32));
    Ok(Tensor::from_vec(values.collect(), shape, &Device::Cpu)?)
}
