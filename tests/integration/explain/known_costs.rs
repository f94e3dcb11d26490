//! A made-up engine whose costs the tests know, and its runs as reports, step logs and traces.

use std::fmt::Write;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use inferometer_analysis::report::Report;
use inferometer_model::{
    BatchClass, Call, Counter, Event, EventType, Gpu, Latency, OpKey, StepShape, TimedStep, Totals,
};
use serde_json::{Value, json};

use super::trace::{self, trace};

#[derive(Clone, Copy)]
pub struct Engine {
    /// The steps take turns among these batch sizes.
    pub batches: &'static [u32],
    /// Each sequence's context is drawn from up to this share around `context`.
    pub context: f64,
    pub context_spread: f64,
    /// Every tenth step also reads a prompt of this length.
    pub prompt: u32,
    /// How many times longer the projection takes, attention does, and everything does.
    pub down_proj: f64,
    pub attn: f64,
    pub all: f64,
    /// The most by which one step is longer or shorter than it should be.
    pub jitter: f64,
    /// Seconds that every so many steps lose in no op.
    pub pause: (usize, f64),
    pub steps: usize,
}

pub const USUAL: Engine = Engine {
    batches: &[8],
    context: 1000.0,
    context_spread: 0.5,
    prompt: 100,
    down_proj: 1.0,
    attn: 1.0,
    all: 1.0,
    jitter: 0.02,
    pause: (1, 0.0),
    steps: 600,
};

struct Step {
    shape: StepShape,
    ops: [(&'static str, f64); 4],
    seconds: f64,
}

impl Engine {
    /// A usual decode step takes 25.2 ms: 10.4 in each matrix product, 4 in attention, 0.4 to sample.
    fn run(self, seed: u64) -> Vec<Step> {
        let mut rng = Rng::with_seed(seed);
        let mut around = move |spread: f64| 1.0 + spread * (2.0 * rng.f64() - 1.0);
        let step = |at: usize| {
            let batch = self.batches[at / 10 % self.batches.len()];
            let context = f64::from(batch) * self.context * around(self.context_spread);
            let mut shape = StepShape::default().with_decode(batch, context as u32);
            if at % 10 == 9 && self.prompt > 0 {
                shape = shape.with_prefill(1, self.prompt, 0);
            }
            let matmul = 8.0 + 0.3 * f64::from(batch) + 0.02 * f64::from(shape.prefill_tokens);
            let factor = self.all * around(self.jitter) / 1e3;
            let ops = [
                ("qkv_proj", matmul),
                ("down_proj", matmul * self.down_proj),
                ("attn", context / 2000.0 * self.attn),
                ("sample", 0.05 * f64::from(batch)),
            ];
            let ops = ops.map(|(name, ms)| (name, ms * factor));
            let pause = self.pause.1 * f64::from(at.is_multiple_of(self.pause.0));
            let seconds = ops.iter().map(|(_, seconds)| seconds).sum::<f64>() + pause;
            Step {
                shape,
                ops,
                seconds,
            }
        };
        (0..self.steps).map(step).collect()
    }

    pub fn record(self, seed: u64, totals: &mut Totals) {
        for step in self.run(seed) {
            let (shape, duration) = (step.shape, Duration::from_secs_f64(step.seconds));
            let (phase, size) = (shape.phase(), shape.batch_size());
            let events = [
                Event::Step(TimedStep::new(shape, duration)),
                Event::Latency(Latency::Step(phase, BatchClass::of(size)), duration.into()),
                Event::Count(Counter::Sequences(phase), size.into()),
            ];
            let ops = step.ops.map(|(name, seconds)| {
                let mut key = OpKey::new(name, EventType::Op, Gpu::None);
                let mut call = Call::new(Duration::from_secs_f64(seconds));
                (key.phase, call.self_time) = (phase, Some(call.duration));
                Event::Op(key, call)
            });
            (events.into_iter().chain(ops)).for_each(|event| totals.record(event, UNIX_EPOCH));
        }
    }

    pub fn totals(self, seed: u64) -> Totals {
        let mut totals = Totals::default();
        self.record(seed, &mut totals);
        totals
    }

    pub fn report(self, seed: u64) -> Value {
        json!(Report::new(&self.totals(seed), None))
    }

    /// The rows of a step log, without its header.
    pub fn rows(self, seed: u64) -> Vec<String> {
        let mut start = 1_772_373_600.0;
        let row = |step: Step| {
            let mut row = format!("{start:.6},{:.6}", step.seconds);
            start += step.seconds;
            let of = step.shape;
            for count in [
                of.prefill_sequences,
                of.prefill_tokens,
                of.prefill_context,
                of.decode_sequences,
                of.decode_context,
            ] {
                write!(row, ",{count}").unwrap();
            }
            row
        };
        self.run(seed).into_iter().map(row).collect()
    }

    /// A trace of its decode steps, with vLLM's detailed marks.
    pub fn trace(self, seed: u64) -> Value {
        let step = |step: Step| {
            let batch = step.shape.decode_sequences;
            let lengths = step.shape.decode_context + batch;
            let work = step.ops.map(|(name, seconds)| (name.into(), seconds * 1e6));
            trace::Step { work: work.into(), ..trace::Step::decode() }.marked(&format!(
                "execute_{batch}_context_0(sq0sk0sqsq0sqsk0)_generation_{batch}(sq{batch}sk{lengths}sqsq{batch}sqsk{lengths})"
            ))
        };
        let engine = Self {
            prompt: 0,
            steps: 30,
            ..self
        };
        trace(&Vec::from_iter(engine.run(seed).into_iter().map(step)))
    }
}
