//! Plants one regression, or only noise, in a recording. Each regression knows its own size.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::trace::{Event, Kind, Trace};

/// What `explain` must put first.
#[derive(Debug)]
pub struct Planted {
    pub cause: Cause,
    pub seconds_per_step: f64,
}

#[derive(Debug)]
pub enum Cause {
    Op(String, &'static str, u32),
    Idle,
    Straggler(u32),
    Load,
}

fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low + rng.f64() * (high - low)
}

fn scaled(nanos: i64, factor: f64) -> i64 {
    (nanos as f64 * factor).round() as i64
}

impl Trace {
    /// Inserts each delay at its moment. Device work keeps its length, and host events stretch.
    fn delay(&mut self, mut delays: Vec<(i64, i64)>) {
        delays.sort_unstable();
        let mut sum = 0;
        let sums = Vec::from_iter(delays.iter().map(|&(_, nanos)| {
            sum += nanos;
            sum
        }));
        let moved = |at: i64| {
            let before = delays.partition_point(|&(moment, _)| moment <= at);
            at + sums[..before].last().unwrap_or(&0)
        };
        for event in &mut self.events {
            let start = moved(event.time.start);
            let end = if event.gpu.is_some() {
                start + event.nanos()
            } else {
                moved(event.time.end)
            };
            event.time = start..end;
        }
    }

    /// Slows the clock by `factor`, except within the device work that `keeps` its length.
    fn stretch(&mut self, factor: f64, keeps: impl Fn(&Event) -> bool) {
        for event in &mut self.events {
            let start = scaled(event.time.start, factor);
            let end = if keeps(event) {
                start + event.nanos()
            } else {
                scaled(event.time.end, factor)
            };
            event.time = start..end;
        }
    }

    /// For each piece of a GPU's work, in order: the idle time before it, and its exposed time.
    fn exposure(&self, gpu: u32) -> Vec<(usize, i64, i64)> {
        let mut work =
            Vec::from_iter((0..self.events.len()).filter(|&at| self.events[at].gpu == Some(gpu)));
        work.sort_by_key(|&at| self.events[at].time.start);
        let mut until = self.events[work[0]].time.start;
        let expose = |at: usize| {
            let time = &self.events[at].time;
            let (gap, own) = (time.start - until, time.end - time.start.max(until));
            until = until.max(time.end);
            (at, gap.max(0), own.max(0))
        };
        work.into_iter().map(expose).collect()
    }

    fn gpus(&self) -> Vec<u32> {
        let gpus =
            std::collections::BTreeSet::from_iter(self.events.iter().filter_map(|event| event.gpu));
        gpus.into_iter().collect()
    }

    fn per_step(&self, nanos: i64) -> f64 {
        nanos as f64 / 1e9 / self.steps() as f64
    }

    /// It includes work whose launch is not in the file, since the steps wait for that too.
    fn busy(&self, gpu: u32) -> i64 {
        self.exposure(gpu).into_iter().map(|(.., own)| own).sum()
    }

    /// The calls of one op on one GPU, which take at most `share` of its busy time. An op that
    /// runs beneath another stream's work is not chosen, since it has no one true size.
    fn choose(&self, rng: &mut Rng, kind: Kind, share: f64) -> (Cause, Vec<usize>) {
        let gpu = rng.choice(self.gpus()).unwrap();
        let mut ops = BTreeMap::<_, (Vec<usize>, i64, i64)>::new();
        for (at, _, own) in self.exposure(gpu) {
            let event = &self.events[at];
            if event.kind == kind && event.counts {
                let op = ops.entry(label(event)).or_default();
                op.0.push(at);
                (op.1, op.2) = (op.1 + own, op.2 + event.nanos());
            }
        }
        let most = scaled(self.busy(gpu), share);
        ops.retain(|_, &mut (_, own, all)| own >= scaled(all, 0.98) && own > 0 && all <= most);
        let ((name, event_type), (calls, ..)) = rng.choice(Vec::from_iter(ops)).unwrap();
        (Cause::Op(name, event_type, gpu), calls)
    }

    /// Makes a kernel with under 5% of the busy time 2 to 4 times as slow. What follows it is either
    /// delayed, or left where it was.
    pub fn slow_a_minor_kernel(&mut self, rng: &mut Rng, delays_the_rest: bool) -> Planted {
        let (cause, calls) = self.choose(rng, Kind::Kernel, 0.05);
        let factor = between(rng, 1.0, 3.0);
        let more = |at: &usize| {
            (
                self.events[*at].time.end,
                scaled(self.events[*at].nanos(), factor),
            )
        };
        let delays = Vec::from_iter(calls.iter().map(more));
        if delays_the_rest {
            self.delay(delays.clone());
        }
        for (&at, &(_, nanos)) in calls.iter().zip(&delays) {
            self.events[at].time.end += nanos;
        }
        self.planted(cause, &delays)
    }

    /// Runs each call of a kernel or a copy 2 to 4 times in a row.
    pub fn repeat(&mut self, rng: &mut Rng, kind: Kind) -> Planted {
        let (cause, calls) = self.choose(rng, kind, 1.0);
        let times = rng.i64(1..=3);
        let more = |at: &usize| (self.events[*at].time.end, self.events[*at].nanos() * times);
        let delays = Vec::from_iter(calls.iter().map(more));
        self.delay(delays.clone());
        for at in calls {
            let mut again = self.events[at].clone();
            for _ in 0..times {
                again.time = again.time.end..again.time.end + again.nanos();
                self.events.push(again.clone());
            }
        }
        self.planted(cause, &delays)
    }

    /// Holds up the host, at 1 to 4 moments when the GPU waits for it, for 20 to 60% of the time
    /// from the first work to the last.
    pub fn stall_the_host(&mut self, rng: &mut Rng) -> Planted {
        let mut work = self.exposure(self.gpus()[0]);
        work.retain(|&(at, ..)| self.events[at].counts);
        let whole: i64 = work.iter().map(|&(_, gap, own)| gap + own).sum();
        let waits = work[1..].iter().filter(|&&(_, gap, _)| gap > 1);
        let moments = waits.map(|&(at, gap, _)| self.events[at].time.start - gap / 2);
        let count = rng.usize(1..=4);
        let each = scaled(whole, between(rng, 0.2, 0.6) / count as f64);
        let delays = Vec::from_iter(
            rng.choose_multiple(moments, count)
                .into_iter()
                .map(|at| (at, each)),
        );
        self.delay(delays.clone());
        self.planted(Cause::Idle, &delays)
    }

    /// Makes all work on `gpu` slower by `factor`. Any other GPU waits for it.
    pub fn slow_a_gpu(&mut self, gpu: u32, factor: f64) -> Option<Planted> {
        let is_here = self.gpus().contains(&gpu);
        let more = is_here.then(|| scaled(self.busy(gpu), factor - 1.0));
        self.stretch(factor, |event| event.gpu.is_some_and(|other| other != gpu));
        more.map(|nanos| self.planted(Cause::Straggler(gpu), &[(0, nanos)]))
    }

    /// Marks its steps as SGLang marks decoding.
    pub fn set_batch(&mut self, size: u32) {
        for step in self
            .events
            .iter_mut()
            .filter(|event| event.kind == Kind::Step)
        {
            step.name = format!("step[DECODE bs={size}]").into();
        }
    }

    /// Multiplies a batch of `size` by 2 to 4, and makes everything 20 to 80% longer.
    pub fn grow_the_batch(&mut self, rng: &mut Rng, size: u32) -> Planted {
        let work = self.exposure(self.gpus()[0]);
        let whole: i64 = work.iter().map(|&(_, gap, own)| gap + own).sum();
        let factor = between(rng, 1.2, 1.8);
        self.set_batch(size * rng.u32(2..=4));
        self.stretch(factor, |_| false);
        self.planted(Cause::Load, &[(0, scaled(whole, factor - 1.0))])
    }

    /// As if it were the recording of the rank on `gpu`.
    pub fn on_gpu(&self, gpu: u32) -> Self {
        let mut rank = self.clone();
        for event in rank.events.iter_mut().filter(|event| event.gpu.is_some()) {
            event.gpu = Some(gpu);
        }
        rank
    }

    /// Changes every piece of device work and every gap before one by up to `amount` either way,
    /// and moves the rest along.
    pub fn jitter(&mut self, rng: &mut Rng, amount: f64) {
        let (mut delays, mut changes) = (Vec::new(), Vec::new());
        for (at, gap, own) in self.exposure(self.gpus()[0]) {
            let time = &self.events[at].time;
            let change = scaled(own, between(rng, -amount, amount));
            delays.push((time.start, scaled(gap, between(rng, -amount, amount))));
            delays.push((time.end, change));
            changes.push((at, change));
        }
        self.delay(delays);
        for (at, change) in changes {
            self.events[at].time.end += change;
        }
        for event in &mut self.events {
            event.time.end = event.time.end.max(event.time.start);
        }
    }

    /// Changes each event's length by up to `amount` either way, and moves nothing.
    pub fn jitter_in_place(&mut self, rng: &mut Rng, amount: f64) {
        for event in self
            .events
            .iter_mut()
            .filter(|event| event.kind != Kind::Step)
        {
            event.time.end += scaled(event.nanos(), between(rng, -amount, amount));
        }
    }

    /// Runs the clock up to 2% faster or slower.
    pub fn drift(&mut self, rng: &mut Rng) {
        self.stretch(between(rng, 0.98, 1.02), |_| false);
    }

    fn planted(&self, cause: Cause, delays: &[(i64, i64)]) -> Planted {
        Planted {
            cause,
            seconds_per_step: self.per_step(delays.iter().map(|&(_, nanos)| nanos).sum()),
        }
    }
}

fn label(event: &Event) -> (String, &'static str) {
    if event.kind == Kind::Kernel {
        return (
            inferometer_model::kernel_name(&event.name).to_string(),
            "kernel",
        );
    }
    let types = [("HtoD", "h2d"), ("DtoH", "d2h"), ("DtoD", "d2d")];
    let (direction, event_type) = types
        .iter()
        .find(|(word, _)| event.name.contains(word))
        .unwrap();
    (format!("Memcpy {direction}"), event_type)
}
