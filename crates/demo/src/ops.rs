//! The model's ops: a recorder handle for each, and the switch that slows one down.

use std::cell::Cell;
use std::fmt;
use std::hint::black_box;
use std::num::NonZeroUsize;
use std::{rc::Rc, thread, time::Duration};

use candle_core::{Device, Result, Tensor};
use clap::ValueEnum;
use inferometer_recorder::{EventType, Op};

use crate::processor::Processor;

const STALL: Duration = Duration::from_secs(1);

/// The ops of a forward pass. Layers share them, so series do not grow with the model's depth.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum OpName {
    Embedding,
    RmsNorm,
    QkvProj,
    Rope,
    AttentionScores,
    Softmax,
    AttentionValues,
    OProj,
    GateUpProj,
    Swiglu,
    DownProj,
    ResidualAdd,
    LmHead,
}

impl fmt::Display for OpName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.write_str(value.get_name())
    }
}

/// Handles resolved once, so that a span on the hot path looks nothing up.
pub struct Ops {
    pub processor: Processor,
    handles: Vec<Op>,
    upload: Op,
    download: Op,
    slowdown: Option<Slowdown>,
    stall_every: Option<NonZeroUsize>,
    steps: Cell<usize>,
}

impl Ops {
    pub fn new(processor: Processor, slowdown: Option<Slowdown>) -> Self {
        let handles = OpName::value_variants()
            .iter()
            .map(|name| processor.op(&name.to_string(), EventType::Op))
            .collect();
        Self {
            handles,
            upload: processor.op("upload_inputs", EventType::H2d),
            download: processor.op("download_token", EventType::D2h),
            processor,
            slowdown,
            stall_every: None,
            steps: Cell::new(0),
        }
    }

    /// Makes `lm_head`, which runs once a step, stall in one of every `stall_every` steps.
    pub fn stalling_every(self, stall_every: Option<NonZeroUsize>) -> Self {
        Self {
            stall_every,
            ..self
        }
    }

    fn is_due_to_stall(&self, name: OpName) -> bool {
        let every = self.stall_every.filter(|_| name == OpName::LmHead);
        every.is_some_and(|every| {
            self.steps.update(|steps| (steps + 1) % every);
            self.steps.get() == 0
        })
    }

    pub fn upload(&self, input: Tensor) -> Result<Tensor> {
        let processor = &self.processor;
        processor.transfer(self.upload, input, &processor.device)
    }

    pub fn download(&self, output: Tensor) -> Result<Tensor> {
        self.processor.transfer(self.download, output, &Device::Cpu)
    }

    /// Runs `work` as one span of the op.
    pub fn run<T>(&self, name: OpName, work: impl Fn() -> Result<T>) -> Result<T> {
        let runs = self.slowdown.as_ref().map_or(1, |slow| slow.runs(name));
        self.processor.time(self.handles[name as usize], None, || {
            if self.is_due_to_stall(name) {
                thread::sleep(STALL);
            }
            for _ in 1..runs {
                black_box(work()?);
            }
            work()
        })
    }
}

/// A regression on demand: while it is on, one op repeats its work. Clones share the switch.
#[derive(Clone)]
pub struct Slowdown {
    op: OpName,
    factor: NonZeroUsize,
    on: Rc<Cell<bool>>,
}

impl Slowdown {
    /// Starts switched off, since a regression needs a baseline.
    pub fn new(op: OpName, factor: NonZeroUsize) -> Self {
        let on = Rc::default();
        Self { op, factor, on }
    }

    pub fn toggle(&self) {
        self.on.update(|on| !on);
    }

    fn runs(&self, op: OpName) -> usize {
        if op == self.op && self.on.get() {
            self.factor.get()
        } else {
            1
        }
    }
}

impl fmt::Display for Slowdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.on.get() {
            write!(f, "on, {} does its work {} times", self.op, self.factor)
        } else {
            f.write_str("off")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs_of(ops: &Ops, name: OpName) -> usize {
        let runs = Cell::new(0);
        let count = || {
            runs.update(|runs| runs + 1);
            Ok(())
        };
        ops.run(name, count).unwrap();
        runs.get()
    }

    #[test]
    fn every_third_step_stalls_and_only_in_lm_head() {
        let ops = Ops::new(Processor::cpu(), None).stalling_every(NonZeroUsize::new(3));
        let step =
            |_: &usize| !ops.is_due_to_stall(OpName::Rope) && ops.is_due_to_stall(OpName::LmHead);
        assert_eq!(Vec::from_iter((1..=7).filter(step)), [3, 6]);
    }

    #[test]
    fn only_the_named_op_repeats_and_only_while_the_switch_is_on() {
        let slowdown = Slowdown::new(OpName::Rope, NonZeroUsize::new(3).unwrap());
        let ops = Ops::new(Processor::cpu(), Some(slowdown.clone()));
        assert_eq!(runs_of(&ops, OpName::Rope), 1);

        slowdown.toggle();
        assert_eq!(runs_of(&ops, OpName::Rope), 3);
        assert_eq!(runs_of(&ops, OpName::Softmax), 1);

        slowdown.toggle();
        assert_eq!(runs_of(&ops, OpName::Rope), 1);
    }
}
