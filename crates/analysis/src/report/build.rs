//! Derives a report's rows from totals.

use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{cmp::Reverse, collections::BTreeMap, collections::BTreeSet};

use inferometer_model::window::{Checkpoint, Durations, OpId, Steps, Window};
use inferometer_model::{
    Clock, Counter, Device, Event, EventType, Gauge, Histogram, Latency, OpKey, OpTotals, Phase,
    Route, Service, TokenType, Totals, Transfers, is_communication,
};

use super::{
    Capture, FORMAT_VERSION, GpuRow, HostCpuUse, InSteps, Layer, Lengths, MeanShape, OpLabels,
    OpRow, Report, Scheduler, StageRow, StepRow, StepsOnGpu, Summary, Throughput, TransferRow,
};
use crate::breakdown::{self, gpus::steps_on_device, sampled};

impl Report {
    /// The report on the time from the start of `service` to `until`.
    pub fn of(service: &Service, until: SystemTime) -> Self {
        let mut report = Self::new(&service.totals, until.duration_since(service.since).ok());
        report.identity = service.identity.clone();
        let start = service.since.duration_since(UNIX_EPOCH).ok();
        report.start_unix_seconds = start.map(|start| start.as_millis() as f64 / 1e3);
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

    /// Whether it has nothing to show but the CPU time that any process has, and capture's state.
    pub fn is_empty(&self) -> bool {
        let empty = Self {
            version: self.version,
            identity: self.identity.clone(),
            start_unix_seconds: self.start_unix_seconds,
            elapsed_seconds: self.elapsed_seconds,
            capture: self.capture.clone(),
            host_cpu: self.host_cpu.clone(),
            ..Self::default()
        };
        *self == empty
    }

    fn build(totals: &Totals, in_steps: Option<&Totals>, elapsed: Option<Duration>) -> Self {
        let window = Window::since(&Checkpoint::default(), totals, elapsed);
        let requests = window.requests;
        let row = |steps| step_row(totals, steps);
        let mut report = Self {
            version: FORMAT_VERSION,
            elapsed_seconds: window.seconds,
            throughput: throughput(totals, window.seconds),
            time_to_first_token: requests.time_to_first_token.and_then(Summary::of),
            inter_token_latency: requests.inter_token_latency.and_then(Summary::of),
            time_per_output_token: requests.time_per_output_token.and_then(Summary::of),
            request_duration: requests.duration.and_then(Summary::of),
            stages: StageRow::all(&window),
            prompt_length: Lengths::of(totals, TokenType::Input),
            reply_length: Lengths::of(totals, TokenType::Output),
            scheduler: Scheduler::of(totals),
            transfers: transfers(totals),
            gpus: gpus(totals, &window),
            capture: Capture::of(totals),
            host_cpu: HostCpuUse::of(totals),
            dropped: dropped(totals),
            ops_across_gpus: ops_across_gpus(totals, in_steps, &window),
            steps: window.phases.values().filter_map(row).collect(),
            costs: totals.costs.clone(),
            longest_steps: totals.longest_steps.clone(),
            unsteadiness: totals.unsteadiness,
            ops: ops(totals, in_steps, &window),
            ..Self::default()
        };
        report.time_per_step = report.step_breakdowns();
        report.time_per_token = report.token_rows();
        report
    }
}

impl Summary {
    /// The statistics of `durations`, if there are any and their distribution is known.
    #[doc(hidden)]
    pub fn of(durations: Durations) -> Option<Self> {
        let quantiles = durations.quantiles?;
        Some(Self {
            count: durations.count as u64,
            total_seconds: durations.seconds,
            mean_seconds: ratio(durations.seconds, durations.count)?,
            stddev_seconds: durations.stddev?,
            min_seconds: quantiles.min,
            p50_seconds: quantiles.p50,
            p95_seconds: quantiles.p95,
            p99_seconds: quantiles.p99,
            max_seconds: quantiles.max,
        })
    }

    pub(super) fn of_histogram(histogram: &Histogram) -> Option<Self> {
        Self::of(Durations::of(histogram))
    }
}

impl InSteps {
    fn of(op: &OpTotals) -> Option<Self> {
        Some(Self {
            duration: Summary::of_histogram(&op.durations)?,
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

fn counter(totals: &Totals, key: Counter) -> Option<u64> {
    totals.counters.get(&key).copied()
}

fn throughput(totals: &Totals, elapsed: Option<f64>) -> Option<Throughput> {
    let count = |chosen: fn(Option<&str>) -> bool| {
        let counts = totals.latencies.iter().map(|(key, all)| match key {
            Latency::Request(_, error) if chosen(error.as_deref()) => all.count(),
            _ => 0,
        });
        counts.fold(0, u64::saturating_add)
    };
    let requests = count(|_| true);
    let output_tokens = counter(totals, Counter::Tokens(TokenType::Output));
    let rate = |count: u64| ratio(count as f64, elapsed?);
    (requests > 0 || output_tokens > Some(0)).then(|| Throughput {
        requests,
        failed_requests: count(|error| error.is_some_and(|error| error != Latency::CANCELLED)),
        cancelled_requests: count(|error| error == Some(Latency::CANCELLED)),
        input_tokens: counter(totals, Counter::Tokens(TokenType::Input)),
        output_tokens,
        requests_per_second: rate(requests),
        output_tokens_per_second: output_tokens.and_then(rate),
    })
}

fn step_row(totals: &Totals, steps: &Steps) -> Option<StepRow> {
    let phase = steps.phase;
    Some(StepRow {
        phase,
        mean_batch: steps.mean_batch,
        mean_shape: MeanShape::of(steps),
        sampled_steps: counter(totals, Counter::SampledSteps(EventType::Module, phase)),
        gpus: StepsOnGpu::all(steps),
        sampled_on_gpus: StepsOnGpu::sampled(steps),
        duration: Summary::of(steps.time)?,
    })
}

impl StageRow {
    /// The stages of `window`, longest first.
    #[doc(hidden)]
    pub fn all(window: &Window) -> Vec<Self> {
        let whole = window.stages.values().map(|stage| stage.seconds).sum();
        let mut rows = Vec::from_iter(window.stages.iter().filter_map(|(stage, &durations)| {
            Some(Self {
                stage: stage.clone(),
                share: ratio(durations.seconds, whole).unwrap_or_default(),
                duration: Summary::of(durations)?,
            })
        }));
        rows.sort_by(|a, b| b.share.total_cmp(&a.share));
        rows
    }
}

fn ops(totals: &Totals, in_steps: Option<&Totals>, window: &Window) -> Vec<OpRow> {
    let full_names = totals.full_names();
    let row = |(key, op): (&OpKey, &OpTotals)| {
        let within = match in_steps {
            Some(in_steps) => in_steps.ops.get(key),
            None => Some(op),
        };
        let steps = (window.phases.get(&key.phase)).filter(|steps| steps.time.count > 0.0);
        let within = within.and_then(InSteps::of).zip(steps);
        let mut row = OpRow {
            labels: key.into(),
            phase: key.phase,
            duration: Summary::of_histogram(&op.durations)?,
            self_seconds: op.self_time.map(|time| time.as_secs_f64()),
            in_steps: within.map(|(calls, _)| calls),
            seconds_per_step: None,
            errors: op.errors,
            launch: op.launch,
            launches: Vec::new(),
            full_names: Vec::from_iter(full_names.get(&key.name).map(|&name| name.into())),
            launched_by: Vec::new(),
        };
        row.seconds_per_step = within.and_then(|(calls, steps)| {
            let count = breakdown::count_for(steps, &(&row.labels).into(), &row.calls_in_steps())?;
            // A row is about one device, whereas the breakdown joins those that share an index.
            let count = match (Layer::of(key.event_type), row.labels.sample_of(steps)) {
                (Layer::Step, Some(sample)) => sample.count,
                (Layer::Step, None) => steps_on_device(steps, &key.device).count,
                (Layer::Model, _) => count,
            };
            ratio(calls.own_seconds(), count)
        });
        // In live data, a call in a step without a phase looks the same as one outside steps.
        if in_steps.is_none() && key.phase == Phase::None {
            row.in_steps = None;
        }
        Some(row)
    };
    let mut rows: Vec<OpRow> = totals.ops.iter().filter_map(row).collect();
    rows.sort_by(|a, b| {
        let by_labels = || (&a.labels, a.phase).cmp(&(&b.labels, b.phase));
        (b.own_seconds().total_cmp(&a.own_seconds())).then_with(by_labels)
    });
    rows
}

fn ops_across_gpus(totals: &Totals, in_steps: Option<&Totals>, window: &Window) -> Vec<OpRow> {
    if BTreeSet::from_iter(device_ops(totals).map(|(key, _)| &key.device)).len() < 2 {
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
    ops(&together(totals), in_steps.map(together).as_ref(), window)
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

    let is_counted = crate::transfers::counted(Vec::from_iter(
        sums.keys().map(|(labels, _)| OpId::from(labels)),
    ));
    sums.retain(|(labels, _), _| is_counted(&labels.into()));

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

fn gpus(totals: &Totals, window: &Window) -> Vec<GpuRow> {
    let mut rows = BTreeMap::<&Device, GpuRow>::new();
    for (device, &seconds) in &window.busy_seconds {
        rows.entry(device).or_default().busy_seconds = Some(seconds);
    }
    for (device, [compute, communication, copies]) in time_by_kind(totals) {
        if let Some(row) = rows.get_mut(device) {
            row.compute_seconds = Some(compute.as_secs_f64());
            row.communication_seconds = Some(communication.as_secs_f64());
            row.copy_seconds = Some(copies.as_secs_f64());
        }
    }
    for (device, &seconds) in &window.sampled_seconds {
        let row = rows.entry(device).or_default();
        row.sampled_seconds = Some(seconds);
        row.busy_share = sampled::busy_share(window, device);
        if seconds == 0.0 {
            (row.busy_seconds, row.compute_seconds) = (None, None);
            row.communication_seconds = None;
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
fn time_by_kind(totals: &Totals) -> BTreeMap<&Device, [Duration; 3]> {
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
