//! The window between two snapshots of a service's totals.

use std::collections::{BTreeMap, btree_map::Entry};
use std::{hash::Hash, time::Duration};

use super::{CpuDelays, Durations, KernelSample, Op, OpId, Requests, Steps, Window};
use crate::costs::Costs;
use crate::{
    BatchClass, Counter, Device, EventType, Gauge, Gpu, Histogram, HostCpu, Latency, OpKey,
    OpTotals, Phase, Table, TokenType, Totals, Transfers,
};

/// What is kept of the earlier snapshot. The default is the service's start.
///
/// A service's tables only grow at their end, so values are held by position and without names.
/// Ops keep only their sums, because a service may have thousands.
#[derive(Debug)]
pub struct Checkpoint {
    ops: Vec<OpSums>,
    /// Each series' count and sum.
    latencies: Vec<(u64, f64)>,
    counters: Vec<u64>,
    detail: Option<Detail>,
}

/// What a window needs for quantiles and costs. It takes most of a checkpoint's memory.
#[derive(Debug, Default)]
struct Detail {
    latencies: Vec<Histogram>,
    costs: Costs,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self::of(&Totals::default())
    }
}

#[derive(Debug, Default)]
struct OpSums {
    calls: u64,
    seconds: f64,
    self_seconds: f64,
    transfers: Box<[Transfers]>,
}

impl Checkpoint {
    pub fn of(totals: &Totals) -> Self {
        let detail = Detail {
            latencies: Vec::from_iter(totals.latencies.iter().map(|(_, all)| all.clone())),
            costs: totals.costs.clone(),
        };
        Self {
            detail: Some(detail),
            ..Self::of_sums(totals)
        }
    }

    /// A small checkpoint, whose windows have no quantiles, spreads or costs.
    pub fn of_sums(totals: &Totals) -> Self {
        let mut checkpoint = Self {
            ops: Vec::new(),
            latencies: Vec::new(),
            counters: Vec::new(),
            detail: None,
        };
        checkpoint.move_to_sums(totals);
        checkpoint
    }

    /// Becomes [`Self::of_sums`] in the memory that it has.
    pub fn move_to_sums(&mut self, totals: &Totals) {
        self.detail = None;
        refill(&mut self.ops, &totals.ops, |op| OpSums {
            calls: op.durations.count(),
            seconds: op.durations.sum_seconds(),
            self_seconds: op.self_time.unwrap_or_default().as_secs_f64(),
            transfers: op.transfers().iter().map(|&(_, sums)| sums).collect(),
        });
        let count_and_sum = |all: &Histogram| (all.count(), all.sum_seconds());
        refill(&mut self.latencies, &totals.latencies, count_and_sum);
        refill(&mut self.counters, &totals.counters, |&count| count);
    }

    /// Whether `totals` have counted nothing since.
    pub fn is_current(&self, totals: &Totals) -> bool {
        let calls = |at: usize| self.ops.get(at).map_or(0, |op| op.calls);
        let count = |at: usize| self.latencies.get(at).map_or(0, |&(count, _)| count);
        (totals.ops.iter().enumerate()).all(|(at, (_, op))| op.durations.count() == calls(at))
            && (totals.latencies.iter().enumerate()).all(|(at, (_, all))| all.count() == count(at))
            && self.counters(totals).all(|(_, rise)| rise == 0.0)
    }

    fn counters<'a>(&self, totals: &'a Totals) -> impl Iterator<Item = (&'a Counter, f64)> {
        totals.counters.iter().enumerate().map(|(at, (key, now))| {
            let earlier = self.counters.get(at).copied().unwrap_or_default();
            (key, now.saturating_sub(earlier) as f64)
        })
    }

    /// What the chosen series counted together, if there ever were any. They must share a layout.
    fn durations(&self, totals: &Totals, chosen: impl Fn(&Latency) -> bool) -> Option<Durations> {
        let series = totals.latencies.iter().enumerate();
        self.durations_of(series.filter_map(|(at, (key, all))| chosen(key).then_some((at, all))))
    }

    fn durations_of<'a>(
        &self,
        series: impl Iterator<Item = (usize, &'a Histogram)>,
    ) -> Option<Durations> {
        let Some(detail) = &self.detail else {
            let each = series.map(|(at, all)| {
                let (count, sum) = self.latencies.get(at).copied().unwrap_or_default();
                (all.count().saturating_sub(count), all.sum_seconds() - sum)
            });
            let (count, sum) = each.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
            return Some(Durations::new(count as f64, sum));
        };
        let mut new = series.map(|(at, all)| match detail.latencies.get(at) {
            Some(earlier) => all.since(earlier),
            None => all.clone(),
        });
        let mut merged = new.next()?;
        new.for_each(|more| merged.merge(&more));
        Some(Durations::of(&merged))
    }
}

fn refill<K: Hash + Eq, V, T>(list: &mut Vec<T>, table: &Table<K, V>, read: impl Fn(&V) -> T) {
    list.clear();
    list.reserve_exact(table.len());
    list.extend(table.iter().map(|(_, value)| read(value)));
}

impl Window {
    /// What `totals` have counted since `earlier`, which was `elapsed` ago. A series that counted
    /// nothing in that time is there with zero.
    pub fn since(earlier: &Checkpoint, totals: &Totals, elapsed: Option<Duration>) -> Self {
        let counters = BTreeMap::from_iter(earlier.counters(totals));
        let counter = |key| counters.get(&key).copied();
        let cpu = |delay| Some(counter(Counter::HostCpu(delay))? / 1e9);
        let durations = |chosen: &dyn Fn(&Latency) -> bool| earlier.durations(totals, chosen);
        let mut window = Self {
            seconds: elapsed.map(|elapsed| elapsed.as_secs_f64()),
            phases: phases(earlier, totals, &counters),
            has_skipped_kernels: totals.has_skipped_kernels,
            costs: (earlier.detail.as_ref())
                .map_or_else(Costs::default, |detail| totals.costs.since(&detail.costs)),
            requests: Requests {
                duration: durations(&|key| matches!(key, Latency::Request(..))),
                failed: durations(&|key| matches!(key, Latency::Request(_, Some(_))))
                    .map(|failed| failed.count),
                in_flight: totals.gauges.get(&Gauge::InFlight).copied(),
                time_to_first_token: durations(&|key| matches!(key, Latency::FirstToken(_))),
                inter_token_latency: durations(&|key| matches!(key, Latency::InterToken)),
                time_per_output_token: durations(&|key| matches!(key, Latency::PerOutputToken(_))),
                input_tokens: counter(Counter::Tokens(TokenType::Input)),
                output_tokens: counter(Counter::Tokens(TokenType::Output)),
            },
            cpu_delays: CpuDelays {
                wait: cpu(HostCpu::Wait),
                throttled: cpu(HostCpu::Throttled),
                saturated: cpu(HostCpu::Saturated),
            },
            ..Self::default()
        };
        for (at, (key, all)) in totals.latencies.iter().enumerate() {
            if let Latency::Stage(name) = key {
                let stage = earlier.durations_of([(at, all)].into_iter());
                window.stages.extend(Some(name.clone()).zip(stage));
            }
        }
        for (key, &rise) in &counters {
            match key {
                Counter::BusyNanos(device) => {
                    window.busy_seconds.insert(device.clone(), rise / 1e9);
                }
                Counter::GpuSampledNanos(device) => {
                    window.sampled_seconds.insert(device.clone(), rise / 1e9);
                }
                Counter::Scheduler(count) => _ = window.scheduler.insert(*count, rise),
                _ => {}
            }
        }
        window.sample_by_time();
        let start = OpSums::default();
        for (at, (key, now)) in totals.ops.iter().enumerate() {
            let ops = match window.phases.get_mut(&key.phase) {
                Some(steps) => &mut steps.ops,
                None => window.ops_without_steps.entry(key.phase).or_default(),
            };
            let op = op(earlier.ops.get(at).unwrap_or(&start), now);
            match ops.entry(key.into()) {
                Entry::Vacant(place) => _ = place.insert(op),
                Entry::Occupied(same) => same.into_mut().add(&op),
            }
        }
        window
    }
}

impl From<&OpKey> for OpId {
    fn from(key: &OpKey) -> Self {
        Self {
            name: key.name.clone(),
            event_type: key.event_type,
            gpu: key.device.gpu,
            clock: key.clock,
        }
    }
}

fn op(earlier: &OpSums, now: &OpTotals) -> Op {
    let calls = Durations::new(
        now.durations.count().saturating_sub(earlier.calls) as f64,
        now.durations.sum_seconds() - earlier.seconds,
    );
    let self_seconds = (now.self_time).map(|time| time.as_secs_f64() - earlier.self_seconds);
    let mut op = Op::new(calls, self_seconds);
    for (at, (route, now)) in now.transfers().iter().enumerate() {
        let earlier = earlier.transfers.get(at).copied().unwrap_or_default();
        let bytes = now.bytes.saturating_sub(earlier.bytes);
        *op.bytes.entry(route.memory).or_default() += bytes as f64;
        op.copy_seconds += now.time.saturating_sub(earlier.time).as_secs_f64();
    }
    op
}

impl Steps {
    /// The steps of each phase in which the service has ever marked any, without their ops.
    pub fn since(earlier: &Checkpoint, totals: &Totals) -> BTreeMap<Phase, Self> {
        phases(earlier, totals, &earlier.counters(totals).collect())
    }
}

fn phases(
    earlier: &Checkpoint,
    totals: &Totals,
    counters: &BTreeMap<&Counter, f64>,
) -> BTreeMap<Phase, Steps> {
    let of_phase = |&phase| Some((phase, steps(earlier, totals, counters, phase)?));
    Phase::ALL.iter().filter_map(of_phase).collect()
}

fn steps(
    earlier: &Checkpoint,
    totals: &Totals,
    counters: &BTreeMap<&Counter, f64>,
    phase: Phase,
) -> Option<Steps> {
    let counter = |key| counters.get(&key).copied();
    let of_phase = |key: &Latency| matches!(key, Latency::Step(other, _) if *other == phase);
    let time = earlier.durations(totals, of_phase)?;
    let without_size = Latency::Step(phase, BatchClass::Unknown);
    let without_size = earlier.durations(totals, |key| *key == without_size);
    let sized = time.count - without_size.unwrap_or_default().count;
    let mean = |sum: f64, count: f64| (count > 0.0).then(|| sum / count);
    let mut steps = Steps {
        phase,
        time,
        mean_batch: counter(Counter::Sequences(phase)).and_then(|sum| mean(sum, sized)),
        sampled: counter(Counter::SampledSteps(EventType::Module, phase)).unwrap_or_default(),
        ..Steps::default()
    };

    let shaped = counter(Counter::ShapedSteps(phase)).unwrap_or_default();
    for (key, &sum) in counters {
        match key {
            Counter::Shape(of, field) if *of == phase && shaped > 0.0 => {
                steps.mean_shape.insert(*field, sum / shaped);
            }
            // A GPU whose steps are counted only in other phases had none of this one.
            Counter::GpuSteps(device, _) => {
                let count = counter(Counter::GpuSteps(device.clone(), phase));
                let nanos = counter(Counter::GpuStepNanos(device.clone(), phase));
                let (count, nanos) = count.zip(nanos).unwrap_or_default();
                (steps.by_gpu).insert(device.clone(), Durations::new(count, nanos / 1e9));
            }
            Counter::GpuSampledSteps(device, _) => {
                let count = counter(Counter::GpuSampledSteps(device.clone(), phase));
                let nanos = counter(Counter::GpuSampledStepNanos(device.clone(), phase));
                let (count, nanos) = count.zip(nanos).unwrap_or_default();
                let sample = KernelSample::Steps(Durations::new(count, nanos / 1e9));
                steps.kernel_samples.insert(device.clone(), sample);
            }
            // Only a window knows the time that has passed.
            Counter::GpuSampledNanos(device) => {
                let (sampled, elapsed) = (sum / 1e9, 0.0);
                let sample = KernelSample::Time { sampled, elapsed };
                steps.kernel_samples.entry(device.clone()).or_insert(sample);
            }
            _ => {}
        }
    }
    // Past the limit on series, a counter loses its GPU label. Such a GPU has no known steps.
    if steps.by_gpu.contains_key(&Device::default()) {
        for (key, _) in totals.ops.iter().filter(|(key, _)| key.phase == phase) {
            steps.by_gpu.entry(key.device.clone()).or_default();
        }
    }
    steps.by_gpu.retain(|device, _| device.gpu != Gpu::None);
    if steps.kernel_samples.remove(&Device::default()).is_some() {
        let ops = totals.ops.iter().filter(|(key, _)| key.phase == phase);
        for (key, _) in ops.filter(|(key, _)| key.device.gpu != Gpu::None) {
            let none = KernelSample::Steps(Durations::default());
            (steps.kernel_samples.entry(key.device.clone())).or_insert(none);
        }
    }
    Some(steps)
}
