//! The engine on a noisy GPU under traffic, watched as an exporter would watch it.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use inferometer_analysis::judge::{Baseline, Incident, Judges, Kind, TICK};
use inferometer_model::costs::Runs;
use inferometer_model::window::{Durations, KernelSample, Op, OpId, Steps, Window};
use inferometer_model::{
    Clock, EventType, Gpu, Identity, Phase, SchedulerCount, ShapeField, StepShape, TimedRequest,
};

use crate::corpus::{ARRIVALS, GPU, OPS, OpSeconds};
use crate::engine::Engine;
use crate::sampler::Sampler;

pub const START: f64 = 1_800_000_000.0;
/// The host's part of a step, which is in no op.
const HOST_SECONDS: f64 = 0.0008;
/// What tracing adds to a sampled step, as a share of it. This is the most that has been reported.
const TRACING: f64 = 0.1;

/// What the exporter gets to see.
#[derive(Clone, Copy, PartialEq)]
pub enum Seen {
    Kernels,
    /// Kernels, in the steps that capture samples by default.
    SampledKernels,
    /// The model's modules, on one step in 16.
    Modules,
    RequestSpans,
}

#[derive(Clone, Copy)]
pub enum Fault {
    None,
    /// The op is slower by whatever factor makes steps longer by this share.
    Op(usize, f64),
    /// Every op is slower by this share.
    All(f64),
}

pub struct Service {
    pub now: f64,
    pub engine: Engine,
    pub random: Rng,
    /// A share of the recorded rate of arrivals, of which about 0.9 fills the GPU.
    pub rate: f64,
    /// If set, this many clients each wait for their reply instead.
    pub clients: Option<usize>,
    pub prompt_scale: f64,
    pub fault: Fault,
    /// The standard deviation by which the machine's speed wanders over some minutes.
    pub wander: f64,
    /// The same for noise that lasts only one tick.
    pub flutter: f64,
    /// The seconds of all steps so far, with the fault and without it.
    pub times: [f64; 2],
    seen: Seen,
    sampler: Sampler,
    identity: Identity,
    judges: Judges,
    /// The steps since the last tick.
    steps: Runs,
    stored: Option<String>,
    ended: Vec<Incident>,
    next_arrival: (f64, usize),
    next_tick: f64,
    drift: f64,
    tick_noise: f64,
    node_speed: f64,
    warm_up: f64,
    /// Each op's time in the last minute or so, and then that of the steps.
    recent: (OpSeconds, f64),
    tick: [Sums; Phase::ALL.len()],
}

#[derive(Clone, Copy, Default)]
struct Sums {
    steps: f64,
    seconds: f64,
    batch: f64,
    shape: [f64; ShapeField::ALL.len()],
    sampled: f64,
    sampled_seconds: f64,
    ops: OpSeconds,
}

impl Service {
    pub fn new(seed: u64, seen: Seen) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            now: START,
            engine: Engine::new(),
            next_arrival: (START, random.usize(..ARRIVALS.len())),
            random,
            rate: 0.4,
            clients: None,
            prompt_scale: 1.0,
            fault: Fault::None,
            wander: 0.005,
            flutter: 0.0,
            times: [0.0; 2],
            seen,
            sampler: Sampler::default(),
            identity: Identity::default().with_service("chat").with_version("1"),
            judges: Judges::default(),
            steps: Runs::default(),
            stored: None,
            ended: Vec::new(),
            next_tick: START + TICK,
            drift: 0.0,
            tick_noise: 0.0,
            node_speed: 1.0,
            warm_up: 8.0,
            recent: Default::default(),
            tick: Default::default(),
        }
    }

    pub fn incidents(&self) -> Vec<Incident> {
        let all = self.ended.iter().chain(self.judges.open_incidents());
        all.cloned().collect()
    }

    pub fn of_kind(&self, kind: Kind) -> Vec<Incident> {
        let mut incidents = self.incidents();
        incidents.retain(|incident| incident.kind == kind);
        incidents
    }

    pub fn note(&self) -> String {
        self.judges.get(&self.identity).unwrap().note().unwrap()
    }

    /// Stops the engine and its exporter for a minute. What was learnt goes through its JSON.
    pub fn restart(&mut self, version: &str) {
        let learnt = self.judges.baselines().into_values().next();
        self.stored = learnt.map(|baseline| serde_json::to_string(baseline).unwrap());
        self.judges.retain(|_| false);
        self.ended.extend(mem::take(&mut self.judges).take_ended());
        self.identity = self.identity.clone().with_version(version);
        self.steps.clear();
        self.engine.running.clear();
        self.engine.waiting.clear();
        self.now += 60.0;
        self.sampler = Sampler::default();
        (self.next_arrival.0, self.next_tick) = (self.now, self.now + TICK);
        (self.node_speed, self.warm_up) = (1.0 + 0.004 * self.normal(), 8.0);
    }

    pub fn run(&mut self, seconds: f64) {
        let end = self.now + seconds;
        while self.now < end {
            self.admit();
            if self.engine.held() == 0 {
                self.pass_time(self.next_arrival.0.min(end));
            } else {
                self.step();
            }
        }
    }

    fn admit(&mut self) {
        let is_due = |of: &Self| match of.clients {
            Some(clients) => of.engine.held() < clients,
            None => of.next_arrival.0 <= of.now,
        };
        while is_due(self) {
            let at = self.next_arrival.1 % ARRIVALS.len();
            let (gap, prompt, reply) = ARRIVALS[at];
            let arrived = self.clients.map_or(self.next_arrival.0, |_| self.now);
            self.next_arrival = (arrived + gap / self.rate, at + 1);
            // Clients give up when the queue is long.
            if self.engine.waiting.len() < 200 || self.clients.is_some() {
                let prompt = f64::from(prompt) * self.prompt_scale;
                self.engine.arrive(arrived, prompt as u32, reply);
            }
        }
    }

    fn step(&mut self) {
        let shape = self.engine.schedule(self.now, &mut self.random);
        let mut ops = GPU.of(&shape);
        let speed = self.node_speed * (self.drift + self.tick_noise + 0.012 * self.normal()).exp();
        for (op, recent) in ops.iter_mut().zip(&mut self.recent.0) {
            *op *= speed * (0.98 + 0.04 * self.random.f64());
            *recent += *op;
        }
        // Once in some minutes, the host collects its garbage.
        let pause = if self.random.u32(..10_000) == 0 {
            0.3
        } else {
            0.0
        };
        let host = HOST_SECONDS * (0.8 + 0.4 * self.random.f64()) + pause;
        let healthy = ops.iter().sum::<f64>() + host;
        self.recent.1 += healthy;
        match self.fault {
            Fault::None => {}
            Fault::Op(op, size) => ops[op] *= 1.0 + size * self.recent.1 / self.recent.0[op],
            Fault::All(size) => ops = ops.map(|op| op * (1.0 + size * healthy / (healthy - host))),
        }
        let seconds = ops.iter().sum::<f64>() + host;
        self.times = [self.times[0] + seconds, self.times[1] + healthy];

        let is_sampled = self.seen == Seen::SampledKernels
            && self.sampler.next_step(shape.phase(), &mut self.random);
        let seconds = seconds * (1.0 + TRACING * f64::from(is_sampled));
        let seconds = seconds + mem::take(&mut self.warm_up);
        self.pass_time(self.now + seconds);
        self.engine.complete(self.now);
        if self.seen != Seen::RequestSpans {
            self.record(shape, seconds, &ops, is_sampled);
        }
    }

    fn record(&mut self, shape: StepShape, seconds: f64, ops: &OpSeconds, is_sampled: bool) {
        self.steps.push(&shape, seconds, is_sampled);
        let sums = &mut self.tick[shape.phase() as usize];
        sums.steps += 1.0;
        sums.seconds += seconds;
        sums.batch += f64::from(shape.batch_size());
        for (field, value) in shape.fields() {
            sums.shape[field as usize] += f64::from(value);
        }
        let has_ops = match self.seen {
            Seen::Kernels => true,
            Seen::SampledKernels => is_sampled,
            _ => self.random.u32(..16) == 0,
        };
        if has_ops {
            sums.sampled += 1.0;
            sums.sampled_seconds += seconds;
            (sums.ops.iter_mut().zip(ops)).for_each(|(sum, op)| *sum += op);
        }
    }

    fn pass_time(&mut self, until: f64) {
        self.now = until;
        while self.next_tick <= until {
            let window = self.window();
            (self.judges.get_or_new(&self.identity)).add_steps(&mem::take(&mut self.steps));
            while let Err(setup) =
                (self.judges).advance(&self.identity, self.next_tick, &window, None)
            {
                let stored = self.stored.as_deref().map(serde_json::from_str::<Baseline>);
                (self.judges).remember(setup, stored.transpose().unwrap().unwrap_or_default());
            }
            self.ended.extend(self.judges.take_ended());
            self.next_tick += TICK;

            let kept = (-TICK / 180.0).exp();
            self.drift =
                kept * self.drift + self.wander * (1.0 - kept * kept).sqrt() * self.normal();
            if self.flutter > 0.0 {
                self.tick_noise = self.flutter * self.normal();
            }
            self.recent = (self.recent.0.map(|sum| 0.7 * sum), 0.7 * self.recent.1);
        }
    }

    fn window(&mut self) -> Window {
        let (events, mut window) = (mem::take(&mut self.engine.events), Window::default());
        // A span tells of its first token only when the request ends.
        let begun = match self.seen {
            Seen::RequestSpans => &events.finished,
            _ => &events.first_tokens,
        };
        let waits = |until: fn(&crate::engine::Request) -> f64| {
            let seconds = begun.iter().map(|of| until(of) - of.arrived).sum();
            Durations::new(begun.len() as f64, seconds)
        };
        window.requests.time_to_first_token = Some(waits(|of| of.first_token));
        window.requests.input_tokens = Some(begun.iter().map(|of| f64::from(of.prompt)).sum());
        for request in &events.finished {
            (self.judges.get_or_new(&self.identity)).add_request(&TimedRequest {
                end: UNIX_EPOCH + Duration::from_secs_f64(request.last_token),
                decoding: Duration::from_secs_f64(request.last_token - request.first_token),
                input_tokens: request.prompt,
                output_tokens: request.reply,
            });
        }
        if self.seen == Seen::RequestSpans {
            (window.stages).insert("queue".into(), waits(|of| of.scheduled.unwrap()));
            return window;
        }
        window.requests.inter_token_latency = Some(Durations::new(events.gaps.0, events.gaps.1));
        window.requests.in_flight = Some(self.engine.held() as f64);
        window.scheduler = BTreeMap::from([
            (SchedulerCount::Preemptions, events.preemptions),
            (SchedulerCount::PrefixCacheQueried, events.cache.0),
            (SchedulerCount::PrefixCacheHit, events.cache.1),
        ]);
        let phases = Phase::ALL.iter().zip(mem::take(&mut self.tick));
        let phases = phases.filter(|(_, sums)| sums.steps > 0.0);
        window.phases = (phases.map(|(&phase, sums)| (phase, self.steps(phase, &sums)))).collect();
        window
    }

    fn steps(&self, phase: Phase, sums: &Sums) -> Steps {
        let (event_type, gpu, clock) = match self.seen {
            Seen::Kernels | Seen::SampledKernels => {
                (EventType::Kernel, Gpu::Index(0), Clock::Device)
            }
            _ => (EventType::Module, Gpu::None, Clock::Host),
        };
        let op = |(&(name, calls), seconds): (&(&str, f64), f64)| {
            let name = name.into();
            let id = OpId {
                name,
                event_type,
                gpu,
                clock,
            };
            (
                id,
                Op::new(Durations::new(calls * sums.sampled, seconds), Some(seconds)),
            )
        };
        let mean = |(&field, sum): (_, f64)| (field, sum / sums.steps);
        let sample = KernelSample::Steps(Durations::new(sums.sampled, sums.sampled_seconds));
        let sample = (self.seen == Seen::SampledKernels).then_some((gpu.into(), sample));
        Steps {
            phase,
            kernel_samples: sample.into_iter().collect(),
            time: Durations::new(sums.steps, sums.seconds),
            mean_batch: Some(sums.batch / sums.steps),
            mean_shape: ShapeField::ALL.iter().zip(sums.shape).map(mean).collect(),
            sampled: sums.sampled,
            ops: OPS.iter().zip(sums.ops).map(op).collect(),
            ..Steps::default()
        }
    }

    /// Close enough to a normal variable, and far quicker.
    pub fn normal(&mut self) -> f64 {
        2.0 * (self.random.f64() + self.random.f64() + self.random.f64() - 1.5)
    }
}
