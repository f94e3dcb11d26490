//! Fills a window from a report, so that a trace and its saved report are explained alike.

use std::collections::BTreeMap;

use inferometer_model::window::{
    CpuDelays, Durations, Gaps, GpuTime, KernelSample, Op, OpId, Quantiles, Requests, Steps, Unit,
    Window,
};
use inferometer_model::{Clock, Device, Gpu, Phase, SharedIndices};

use super::{GpuRow, MeanShape, OpLabels, OpRow, Report, Scheduler, StepRow, Summary};
use crate::breakdown::gpus::{Pod, steps_on_device};
use crate::breakdown::{Layer, outside, sampled};
use crate::comparison::noise::in_quadrature;

impl Report {
    /// What the service did in the time that this report covers.
    #[doc(hidden)]
    pub fn window(&self, label: String) -> Window {
        let (served, cpu) = (self.throughput, self.host_cpu.clone().unwrap_or_default());
        let mut window = Window {
            label,
            seconds: self.elapsed_seconds,
            phases: phases(self),
            sampled_seconds: self.sampled_seconds(),
            has_skipped_kernels: self.has_skipped_kernels(),
            costs: self.costs.clone(),
            longest_steps: self.longest_steps.clone(),
            unsteadiness: self.unsteadiness,
            scheduler: self
                .scheduler
                .into_iter()
                .flat_map(Scheduler::counts)
                .collect(),
            stages: (self.stages.iter())
                .map(|row| (row.stage.clone(), row.duration.into()))
                .collect(),
            requests: Requests {
                duration: self.request_duration.map(Into::into),
                failed: served.map(|served| served.failed_requests as f64),
                in_flight: None,
                time_to_first_token: self.time_to_first_token.map(Into::into),
                inter_token_latency: self.inter_token_latency.map(Into::into),
                time_per_output_token: self.time_per_output_token.map(Into::into),
                input_tokens: served.and_then(|served| Some(served.input_tokens? as f64)),
                output_tokens: served.and_then(|served| Some(served.output_tokens? as f64)),
            },
            cpu_delays: CpuDelays {
                wait: cpu.wait_seconds,
                throttled: cpu.throttled_seconds,
                saturated: cpu.saturated_seconds,
            },
            ..Window::default()
        };
        let dropped = self.dropped.values().map(|&count| count as f64);
        if let dropped @ 1.0.. = dropped.sum::<f64>() {
            let note = format!("Events dropped from {}: {dropped}.", window.label);
            window.notes.push(note);
        }
        window.notes.extend(self.note_on_gpus_without_steps());
        if self.recordings.is_none() {
            let note = outside::note_on_missing_phases(&window, parts(self).map(|row| row.phase));
            window.notes.extend(note);
            window.notes.extend(note_on_concurrent_steps(self));
        }
        window
    }

    /// Names the GPUs that share an index by their UUIDs, if both reports have the same ones. GPUs of
    /// different runs can be compared only by their index, as a mean.
    #[doc(hidden)]
    pub fn tell_gpus_apart(&mut self, other: &mut Self) {
        let shared = |of: &Self| SharedIndices::among(of.ops.iter().map(|row| &row.labels.device));
        let Some(shared) = shared(self).filter(|own| Some(own) == shared(other).as_ref()) else {
            return;
        };
        for report in [self, other] {
            let own_steps = (report.steps.iter_mut())
                .flat_map(|row| row.gpus.iter_mut().chain(&mut row.sampled_on_gpus));
            (report.ops.iter_mut().map(|row| &mut row.labels.device))
                .chain(
                    report
                        .transfers
                        .iter_mut()
                        .map(|row| &mut row.labels.device),
                )
                .chain(report.gpus.iter_mut().map(|row| &mut row.device))
                .chain(own_steps.map(|own| &mut own.device))
                .for_each(|device| shared.rename(device));
        }
    }

    pub(super) fn has_skipped_kernels(&self) -> bool {
        (self.capture.as_ref()).is_some_and(|capture| capture.has_skipped_kernels)
    }

    fn sample_by_time(&self, steps: &mut Steps) {
        let elapsed = self.elapsed_seconds.filter(|_| self.has_skipped_kernels());
        steps.sample_by_time(&self.sampled_seconds(), elapsed);
    }

    fn sampled_seconds(&self) -> BTreeMap<Device, f64> {
        let of = |row: &GpuRow| Some((row.device.clone(), row.sampled_seconds?));
        self.gpus.iter().filter_map(of).collect()
    }

    /// The steps of `row`, without their ops.
    pub(super) fn steps_of(&self, row: &StepRow) -> Steps {
        let by_gpu = (row.gpus.iter()).map(|own| (own.device.clone(), own.durations()));
        let samples = (row.sampled_on_gpus.iter())
            .map(|own| (own.device.clone(), KernelSample::Steps(own.durations())));
        let mut steps = Steps {
            phase: row.phase,
            time: row.duration.into(),
            mean_batch: row.mean_batch,
            mean_shape: BTreeMap::from_iter(row.mean_shape.into_iter().flat_map(MeanShape::fields)),
            sampled: row.sampled_steps.unwrap_or_default() as f64,
            by_gpu: by_gpu.collect(),
            kernel_samples: samples.collect(),
            ..Steps::default()
        };
        self.sample_by_time(&mut steps);
        steps
    }
}

impl OpLabels {
    /// Those of `steps` in which this op was recorded, or `None` if it was in all.
    pub(super) fn sample_of(&self, steps: &Steps) -> Option<Durations> {
        sampled::is_sampled(self.event_type, self.clock)
            .then(|| sampled::steps_of_device(steps, &self.device))?
    }
}

fn note_on_concurrent_steps(report: &Report) -> Option<String> {
    let mut pod = Pod::default();
    (report.steps.iter()).for_each(|row| pod.steps.add(&row.duration.into()));
    pod.gpus = BTreeMap::from_iter(report.ops.iter().map(|row| (row.labels.device.gpu, 0.0)));
    pod.gpus.remove(&Gpu::None);
    let are_counted = report.steps.iter().any(|row| !row.gpus.is_empty());
    let note = "Steps ran side by side, and each is taken to feed every GPU. If threads of one \
                process each mark those of their own GPU, a GPU's times per step are too low by \
                their number.";
    (!are_counted && pod.has_concurrent_steps(report.elapsed_seconds?)).then(|| note.into())
}

impl From<Summary> for Durations {
    fn from(of: Summary) -> Self {
        Self {
            stddev: Some(of.stddev_seconds),
            quantiles: Some(Quantiles {
                min: of.min_seconds,
                p50: of.p50_seconds,
                p95: of.p95_seconds,
                p99: of.p99_seconds,
                max: of.max_seconds,
            }),
            ..Self::new(of.count as f64, of.total_seconds)
        }
    }
}

impl OpRow {
    /// Its calls in steps where the source tells them from the others, and else all its calls.
    pub(super) fn calls_in_steps(&self) -> Op {
        match self.in_steps {
            Some(calls) => Op::new(calls.duration.into(), calls.self_seconds),
            None => Op::new(self.duration.into(), self.self_seconds),
        }
    }
}

impl From<&OpLabels> for OpId {
    fn from(labels: &OpLabels) -> Self {
        Self {
            name: labels.op.clone(),
            event_type: labels.event_type,
            gpu: labels.device.gpu,
            clock: labels.clock,
        }
    }
}

fn phases(report: &Report) -> BTreeMap<Phase, Steps> {
    let marked = report.steps.iter().filter(|row| row.duration.count > 0);
    let mut phases = BTreeMap::from_iter(marked.map(|row| (row.phase, report.steps_of(row))));
    if phases.is_empty() {
        phases.extend(unmarked(report).map(|steps| (Phase::None, steps)));
    }
    let all_time: f64 = phases.values().map(|steps| steps.time.seconds).sum();
    for steps in phases.values_mut() {
        let share = (steps.time.seconds / all_time).min(1.0);
        let busy = add_ops(report, share, steps);
        let time = |row: &GpuRow| {
            let gpu = row.device.gpu;
            Some((gpu, gpu_time(row, steps, *busy.get(&gpu)?)?))
        };
        steps.gpus = report.gpus.iter().filter_map(time).collect();
    }
    phases
}

/// The ops that can be part of a step, or of a request or recording that stands for one.
fn parts(report: &Report) -> impl Iterator<Item = &OpRow> {
    report.ops.iter().filter(|row| {
        Layer::of(row.labels.event_type) == Layer::Step
            && outside::can_be_in_step(&row.labels.op, row.phase)
    })
}

/// Without step marks a recording is one step, and a service's work is shared among its requests.
fn unmarked(report: &Report) -> Option<Steps> {
    let is_timed = |row: &OpRow| row.self_seconds.is_some() || row.labels.clock == Clock::Device;
    let (unit, time) = match report.request_duration {
        Some(requests) if parts(report).any(is_timed) => (Unit::Request, requests.into()),
        None if parts(report).next().is_some() => {
            let own = || parts(report).map(OpRow::own_seconds).sum();
            let each = Durations::new(1.0, report.elapsed_seconds.unwrap_or_else(own));
            let recordings = report.recordings.unwrap_or(1).max(1);
            (Unit::Recording, each.scaled(recordings as f64))
        }
        _ => return None,
    };
    let mut steps = Steps {
        unit,
        time,
        ..Steps::default()
    };
    report.sample_by_time(&mut steps);
    Some(steps)
}

/// Adds the report's ops to `steps`, and returns each GPU's busy time in a recording.
///
/// A recording cannot place device work whose launch is missing, nor any if no step launched work.
/// The phase gets `share` of that, which is its share of the time of all steps.
fn add_ops(report: &Report, share: f64, steps: &mut Steps) -> BTreeMap<Gpu, f64> {
    let is_recording = report.recordings.is_some();
    let on_device = |row: &OpRow| row.labels.clock == Clock::Device;
    let steps_hold_work = (report.ops.iter()).any(|row| on_device(row) && row.in_steps.is_some());
    let mut recorded_calls = BTreeMap::<OpId, f64>::new();
    let mut busy = BTreeMap::new();
    for row in &report.ops {
        let is_module = Layer::of(row.labels.event_type) == Layer::Model;
        let has_steps = is_module || steps_on_device(steps, &row.labels.device).count > 0.0;
        if !has_steps || !outside::can_be_in_step(&row.labels.op, row.phase) {
            continue;
        }
        *recorded_calls.entry((&row.labels).into()).or_default() += row.duration.count as f64;
        let is_recorded_work = is_recording && on_device(row) && !is_module;
        let is_in_steps = row.phase == steps.phase && (!is_recording || row.in_steps.is_some());
        let all = |part| Some(part_of(row.duration.into(), row.self_seconds, part));
        let ops = if steps.unit != Unit::Step {
            [all(1.0), None]
        } else if is_recorded_work && !steps_hold_work {
            [all(share), None]
        } else {
            [
                is_in_steps.then(|| row.calls_in_steps()),
                without_launch(row, share).filter(|_| is_recorded_work),
            ]
        };
        for mut op in ops.into_iter().flatten() {
            if is_recorded_work {
                *busy.entry(row.labels.device.gpu).or_default() += op.own_seconds;
                // Kernels are compared by their whole length, however much another overlaps them.
                op.own_seconds = op.calls.seconds;
            }
            let sum = steps.ops.entry((&row.labels).into()).or_default();
            sum.add(&op);
            // A geometry has only self time, which is misleading if other work overlapped it.
            let is_alone = row.own_seconds() > 0.9999 * row.duration.total_seconds;
            for shape in row
                .launches
                .iter()
                .filter(|shape| is_alone && shape.count > 0)
            {
                let count = shape.count as f64;
                let calls = (
                    shape.self_seconds / count,
                    count / row.duration.count as f64,
                );
                sum.geometries.entry(shape.launch).or_insert(calls);
            }
        }
    }
    // A report has no phase on its transfers, so each phase gets bytes by its part of the calls.
    for row in &report.transfers {
        let id = OpId::from(&row.labels);
        if let Some(op) = steps.ops.get_mut(&id) {
            let part = op.calls.count / recorded_calls[&id];
            *op.bytes.entry(row.route.memory).or_default() += row.bytes as f64 * part;
            op.copy_seconds += row.total_seconds * part;
        }
    }
    if is_recording {
        steps.recorded_calls = recorded_calls;
    }
    busy
}

fn part_of(calls: Durations, self_seconds: Option<f64>, part: f64) -> Op {
    Op::new(calls.scaled(part), self_seconds.map(|all| all * part))
}

/// A part of the calls whose launch is not in the file. They are taken to last as long as the mean
/// call outside steps.
fn without_launch(row: &OpRow, part: f64) -> Option<Op> {
    let launched: f64 = row.launched_by.iter().map(|from| from.count as f64).sum();
    let count = (row.duration.count as f64 - launched) * part;
    let (mut outside, mut own_seconds) = (Durations::from(row.duration), row.own_seconds());
    if let Some(placed) = row.in_steps {
        outside.count -= placed.duration.count as f64;
        outside.seconds -= placed.duration.total_seconds;
        own_seconds -= placed.own_seconds();
    }
    (count > 0.0 && outside.count > 0.0 && row.phase == Phase::None).then(|| {
        let mut op = part_of(outside, Some(own_seconds), count / outside.count);
        op.calls.count = count;
        op
    })
}

fn gpu_time(row: &GpuRow, steps: &Steps, busy: f64) -> Option<GpuTime> {
    let between_work = row.idle_seconds?;
    let marked = (row.steps.iter()).find(|of| of.phase == steps.phase && of.count > 0);
    let count = match (marked, steps.unit, row.recordings) {
        (Some(marked), ..) => marked.count as f64,
        (None, Unit::Recording, Some(recordings @ 1..)) => recordings as f64,
        _ => steps.time.count,
    };
    let (idle, root_sum_square) = match marked {
        Some(marked) => (marked.idle_seconds, marked.idle_rss_seconds),
        None => {
            let idle = (steps.time.mean() * count - busy).max(0.0);
            let at_the_ends = (idle - between_work).max(0.0);
            let with_ends = |rss| in_quadrature(rss, at_the_ends);
            (idle, row.idle_rss_seconds.map(with_ends))
        }
    };
    Some(GpuTime {
        steps: count,
        busy: busy / count,
        idle: idle / count,
        idle_noise: None,
        prompt_tokens: marked.and_then(|marked| Some(marked.prompt_tokens? as f64 / count)),
        gaps: Some(Gaps {
            root_sum_square: root_sum_square.unwrap_or(idle) / count,
            between_work: between_work / count,
            between_work_root_sum_square: row.idle_rss_seconds.unwrap_or(between_work) / count,
            before_launched: marked.map_or(between_work, |marked| marked.gap_seconds) / count,
        }),
    })
}
