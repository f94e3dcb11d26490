//! Derives a report's rows from totals.

use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    FORMAT_VERSION, FedGpu, GpuRow, HostCpuUse, InSteps, Layer, Lengths, MeanShape, OpLabels,
    OpRow, Report, Scheduler, StageRow, StepRow, Summary, Throughput, TransferRow,
};
use inferometer_model::{
    BatchClass, Clock, Counter, Device, Event, EventType, Gauge, Gpu, Histogram, Latency, OpKey,
    OpTotals, Phase, Route, Service, TokenType, Totals, Transfers, is_communication,
};

impl Report {
    /// The report on the time from the start of `service` to `until`.
    pub fn of(service: &Service, until: SystemTime) -> Self {
        let mut report = Self::new(&service.totals, until.duration_since(service.since).ok());
        report.identity = service.identity.clone();
        report
    }

    /// The breakdown of `totals`. Rates need the wall time in which they were counted.
    #[doc(hidden)]
    pub fn new(totals: &Totals, elapsed: Option<Duration>) -> Self {
        Self::build(totals, None, elapsed)
    }

    /// The same, for a source that knows which calls belong to steps even where a step has no
    /// phase. `in_steps` holds those calls, and `totals` holds all.
    #[doc(hidden)]
    pub fn with_steps(totals: &Totals, in_steps: &Totals, elapsed: Option<Duration>) -> Self {
        Self::build(totals, Some(in_steps), elapsed)
    }

    /// Whether it has nothing to show but the CPU time that any process has.
    pub fn is_empty(&self) -> bool {
        let Self {
            version,
            elapsed_seconds,
            ..
        } = *self;
        let identity = self.identity.clone();
        *self
            == Self {
                version,
                identity,
                elapsed_seconds,
                host_cpu: self.host_cpu.clone(),
                ..Self::default()
            }
    }

    fn build(totals: &Totals, in_steps: Option<&Totals>, elapsed: Option<Duration>) -> Self {
        let elapsed_seconds = elapsed.map(|elapsed| elapsed.as_secs_f64());
        let steps = steps(totals);
        let ops = ops(totals, in_steps, &steps);
        let mut report = Self {
            version: FORMAT_VERSION,
            elapsed_seconds,
            throughput: throughput(totals, elapsed_seconds),
            time_to_first_token: summary(totals, |key| matches!(key, Latency::FirstToken(_))),
            inter_token_latency: summary(totals, |key| matches!(key, Latency::InterToken)),
            time_per_output_token: summary(totals, |key| matches!(key, Latency::PerOutputToken(_))),
            request_duration: summary(totals, |key| matches!(key, Latency::Request(..))),
            stages: stages(totals),
            prompt_length: Lengths::of(totals, TokenType::Input),
            reply_length: Lengths::of(totals, TokenType::Output),
            scheduler: Scheduler::of(totals),
            transfers: transfers(totals),
            gpus: gpus(totals),
            host_cpu: HostCpuUse::of(totals),
            dropped: dropped(totals),
            ops_across_gpus: ops_across_gpus(totals, in_steps, &steps),
            steps,
            ops,
            ..Self::default()
        };
        report.time_per_step = report.step_breakdowns();
        report.time_per_token = report.token_rows();
        report
    }
}

impl Summary {
    /// The statistics of `histogram`, unless it is empty.
    #[doc(hidden)]
    pub fn of(histogram: &Histogram) -> Option<Self> {
        Some(Self {
            count: histogram.count(),
            total_seconds: histogram.sum_seconds(),
            mean_seconds: ratio(histogram.sum_seconds(), histogram.count() as f64)?,
            stddev_seconds: histogram.standard_deviation()?.as_secs_f64(),
            min_seconds: histogram.min()?.as_secs_f64(),
            p50_seconds: histogram.quantile(0.50)?.as_secs_f64(),
            p95_seconds: histogram.quantile(0.95)?.as_secs_f64(),
            p99_seconds: histogram.quantile(0.99)?.as_secs_f64(),
            max_seconds: histogram.max()?.as_secs_f64(),
        })
    }
}

impl InSteps {
    fn of(op: &OpTotals) -> Option<Self> {
        Some(Self {
            duration: Summary::of(&op.durations)?,
            self_seconds: op.self_time.map(|time| time.as_secs_f64()),
        })
    }
}

impl From<&OpKey> for OpLabels {
    fn from(key: &OpKey) -> Self {
        Self {
            op: key.name.clone(),
            event_type: key.event_type,
            device: key.device.clone(),
            clock: key.clock,
        }
    }
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// The statistics of the chosen series together. They must share a layout.
fn summary(totals: &Totals, chosen: impl Fn(&Latency) -> bool) -> Option<Summary> {
    let mut histograms = totals.latencies.iter().filter(|(key, _)| chosen(key));
    let mut merged = histograms.next()?.1.clone();
    histograms.for_each(|(_, histogram)| merged.merge(histogram));
    Summary::of(&merged)
}

fn count(totals: &Totals, chosen: impl Fn(&Latency) -> bool) -> u64 {
    summary(totals, chosen).map_or(0, |summary| summary.count)
}

fn counter(totals: &Totals, key: Counter) -> Option<u64> {
    totals.counters.get(&key).copied()
}

fn throughput(totals: &Totals, elapsed: Option<f64>) -> Option<Throughput> {
    let requests = count(totals, |key| matches!(key, Latency::Request(..)));
    let output_tokens = counter(totals, Counter::Tokens(TokenType::Output));
    let ended_early = |cancelled: bool| {
        count(totals, |key| match key {
            Latency::Request(_, Some(error)) => (**error == *Latency::CANCELLED) == cancelled,
            _ => false,
        })
    };
    let rate = |count: u64| ratio(count as f64, elapsed?);
    (requests > 0 || output_tokens > Some(0)).then(|| Throughput {
        requests,
        failed_requests: ended_early(false),
        cancelled_requests: ended_early(true),
        input_tokens: counter(totals, Counter::Tokens(TokenType::Input)),
        output_tokens,
        requests_per_second: rate(requests),
        output_tokens_per_second: output_tokens.and_then(rate),
    })
}

fn steps(totals: &Totals) -> Vec<StepRow> {
    let row = |&phase: &Phase| {
        let of_phase = |key: &Latency| matches!(key, Latency::Step(other, _) if *other == phase);
        let sized = count(totals, |key| {
            of_phase(key) && *key != Latency::Step(phase, BatchClass::Unknown)
        });
        let sequences = counter(totals, Counter::Sequences(phase));
        let duration = summary(totals, of_phase)?;
        Some(StepRow {
            phase,
            mean_batch: sequences.and_then(|sequences| ratio(sequences as f64, sized as f64)),
            mean_shape: MeanShape::of(totals, phase),
            sampled_steps: counter(totals, Counter::SampledSteps(EventType::Module, phase)),
            gpus: FedGpu::all(totals, phase, duration.count),
            duration,
        })
    };
    Phase::ALL.iter().filter_map(row).collect()
}

fn stages(totals: &Totals) -> Vec<StageRow> {
    let mut rows: Vec<StageRow> = (totals.latencies.iter())
        .filter_map(|(key, histogram)| match key {
            Latency::Stage(name) => Some((name.clone(), Summary::of(histogram)?)),
            _ => None,
        })
        .map(|(stage, duration)| StageRow {
            stage,
            share: 0.0,
            duration,
        })
        .collect();
    let whole = rows.iter().map(|row| row.duration.total_seconds).sum();
    for row in &mut rows {
        row.share = ratio(row.duration.total_seconds, whole).unwrap_or_default();
    }
    rows.sort_by(|a, b| b.share.total_cmp(&a.share));
    rows
}

fn ops(totals: &Totals, in_steps: Option<&Totals>, steps: &[StepRow]) -> Vec<OpRow> {
    let phases = Vec::from_iter(steps.iter().map(|row| (row, row.steps())));
    let row = |(key, op): (&OpKey, &OpTotals)| {
        let within = match in_steps {
            Some(in_steps) => in_steps.ops.get(key),
            None => Some(op),
        };
        let steps = phases.iter().find(|(row, _)| row.phase == key.phase);
        let within = within.and_then(InSteps::of).zip(steps);
        let mut row = OpRow {
            labels: key.into(),
            phase: key.phase,
            duration: Summary::of(&op.durations)?,
            self_seconds: op.self_time.map(|time| time.as_secs_f64()),
            in_steps: within.map(|(calls, _)| calls),
            seconds_per_step: None,
            errors: op.errors,
            launch: op.launch,
            launches: Vec::new(),
            full_names: Vec::new(),
            launched_by: Vec::new(),
        };
        row.seconds_per_step = within.and_then(|(calls, (of_phase, steps))| {
            let count = steps.count_for(&row.work())?;
            // A row is of one device, where the breakdown takes all that share an index as one.
            let count = match Layer::of(key.event_type) {
                Layer::Step => of_phase.count_for(&key.device) as f64,
                Layer::Model => count,
            };
            ratio(calls.own_seconds(), count)
        });
        // Live data cannot tell a step without a phase from no step.
        if in_steps.is_none() && key.phase == Phase::None {
            row.in_steps = None;
        }
        Some(row)
    };
    let mut rows: Vec<OpRow> = totals.ops.iter().filter_map(row).collect();
    rows.sort_by(|a, b| b.own_seconds().total_cmp(&a.own_seconds()));
    rows
}

fn ops_across_gpus(totals: &Totals, in_steps: Option<&Totals>, steps: &[StepRow]) -> Vec<OpRow> {
    let mut devices = device_ops(totals).map(|(key, _)| &key.device);
    if devices
        .next()
        .is_none_or(|first| devices.all(|other| other == first))
    {
        return Vec::new();
    }
    let together = |totals: &Totals| {
        let mut together = Totals::default();
        for (key, op) in device_ops(totals) {
            let mut key = key.clone();
            key.device = Device::default();
            let mut op = op.clone();
            op.launch = None;
            together.record(Event::Ops(key, op), UNIX_EPOCH);
        }
        together
    };
    ops(&together(totals), in_steps.map(together).as_ref(), steps)
}

fn device_ops(totals: &Totals) -> impl Iterator<Item = (&OpKey, &OpTotals)> {
    totals
        .ops
        .iter()
        .filter(|(key, _)| key.clock == Clock::Device)
}

fn transfers(totals: &Totals) -> Vec<TransferRow> {
    let mut sums = BTreeMap::<(OpLabels, Route), Transfers>::new();
    for (key, op) in totals.ops.iter() {
        for (route, transfers) in op.transfers() {
            sums.entry((key.into(), *route))
                .or_default()
                .merge(transfers);
        }
    }

    // A copy that both clocks saw is shown once, as the device timed it.
    let on_device: std::collections::BTreeSet<_> = (sums.keys())
        .filter(|(labels, _)| labels.clock == Clock::Device)
        .flat_map(|(labels, _)| [labels.device.gpu, Gpu::None].map(|gpu| (labels.event_type, gpu)))
        .collect();
    sums.retain(|(labels, _), _| {
        labels.clock == Clock::Device
            || !on_device.contains(&(labels.event_type, labels.device.gpu))
    });

    let mut rows: Vec<TransferRow> = (sums.into_iter())
        .map(|((labels, route), sum)| TransferRow {
            labels,
            route,
            count: sum.count,
            bytes: sum.bytes,
            largest_bytes: None,
            total_seconds: sum.time.as_secs_f64(),
            mean_bytes_per_second: ratio(sum.bytes as f64, sum.time.as_secs_f64()),
            peak_bytes_per_second: (sum.peak_rate > 0.0).then_some(sum.peak_rate),
        })
        .collect();
    rows.sort_by_key(|row| Reverse(row.bytes));
    rows
}

fn gpus(totals: &Totals) -> Vec<GpuRow> {
    let mut rows = BTreeMap::<&Device, GpuRow>::new();
    for (key, &nanos) in totals.counters.iter() {
        if let Counter::BusyNanos(device) = key {
            rows.entry(device).or_default().busy_seconds = Some(nanos as f64 / 1e9);
        }
    }
    for (device, [compute, communication, copies]) in split(totals) {
        if let Some(row) = rows.get_mut(device) {
            row.compute_seconds = Some(compute.as_secs_f64());
            row.communication_seconds = Some(communication.as_secs_f64());
            row.copy_seconds = Some(copies.as_secs_f64());
        }
    }
    for (key, &level) in totals.gauges.iter() {
        let bytes = Some(level as u64);
        match key {
            Gauge::MemoryInUse(device) => {
                rows.entry(device).or_default().memory_in_use_bytes = bytes
            }
            Gauge::MemoryPeak(device) => rows.entry(device).or_default().memory_peak_bytes = bytes,
            _ => {}
        }
    }
    rows.into_iter()
        .map(|(device, row)| GpuRow {
            device: device.clone(),
            ..row
        })
        .collect()
}

/// Each GPU's self time in compute, communication and copies.
fn split(totals: &Totals) -> BTreeMap<&Device, [Duration; 3]> {
    let mut split = BTreeMap::<_, [Duration; 3]>::new();
    for (key, op) in device_ops(totals) {
        let part = match key.event_type {
            EventType::Kernel if is_communication(&key.name) => 1,
            EventType::Kernel | EventType::Graph => 0,
            other if other.is_copy() || other == EventType::Memset => 2,
            _ => continue,
        };
        if let Some(time) = op.self_time {
            let sum = &mut split.entry(&key.device).or_default()[part];
            *sum = sum.saturating_add(time);
        }
    }
    split
}

fn dropped(totals: &Totals) -> BTreeMap<String, u64> {
    (totals.counters.iter())
        .filter_map(|(key, &count)| match key {
            Counter::Dropped(reason) if count > 0 => Some((reason.to_string(), count)),
            _ => None,
        })
        .collect()
}
