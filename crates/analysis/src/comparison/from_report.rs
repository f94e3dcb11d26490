//! Makes a side of a report, so that a trace and its saved report are explained alike.

use std::collections::{BTreeMap, BTreeSet};

use crate::breakdown::{Layer, is_request_or_start_up};
use crate::report::{GpuRow, OpLabels, OpRow, Report, StepRow, Summary};
use inferometer_model::{Clock, Gpu, Phase};

use super::noise::in_quadrature;
use super::side::{Calls, Gaps, GpuTime, HostCpu, Op, OpId, Requests, Side, Steps, Unit};

/// One sequence of steps cannot take longer than the time that passes. The rest is a margin for
/// steps that began before it.
pub const CONCURRENT_STEPS: f64 = 1.5;

impl Side {
    pub fn of_report(label: String, report: &Report) -> Self {
        let stages = report.stages.iter();
        let served = report.throughput.as_ref();
        let token_latency = report.inter_token_latency.or(report.time_per_output_token);
        let mut side = Self {
            label,
            phases: phases(report),
            stages: stages
                .map(|row| (row.stage.clone(), row.duration.into()))
                .collect(),
            requests: Requests {
                duration: report.request_duration.map(Calls::from),
                time_to_first_token: report.time_to_first_token.map(Calls::from),
                token_latency: token_latency.map(Calls::from),
                input_tokens: served.and_then(|served| Some(served.input_tokens? as f64)),
                output_tokens: served.and_then(|served| Some(served.output_tokens? as f64)),
            },
            host_cpu: (report.host_cpu.as_ref()).map_or_else(HostCpu::default, |cpu| HostCpu {
                elapsed: report.elapsed_seconds,
                wait: cpu.wait_seconds,
                throttled: cpu.throttled_seconds,
                saturated: cpu.saturated_seconds,
            }),
            ..Self::default()
        };
        let dropped = report.dropped.values().map(|&count| count as f64);
        if let dropped @ 1.0.. = dropped.sum::<f64>() {
            let label = &side.label;
            side.notes
                .push(format!("Events dropped from {label}: {dropped}."));
        }
        side.notes.extend(report.note_on_gpus_without_steps());
        if report.recordings.is_none() {
            let phases = parts(report).map(|row| row.phase);
            side.notes.extend(side.note_on_missing_phases(phases));
        }
        if has_steps_of_unknown_gpus(report) {
            let note = "Steps ran side by side, and each is taken to feed every GPU. If threads of \
                        one process each mark those of their own GPU, a GPU's times per step are \
                        too low by their number.";
            side.notes.push(note.into());
        }
        side
    }
}

fn has_steps_of_unknown_gpus(report: &Report) -> bool {
    let time: f64 = (report.steps.iter())
        .map(|row| row.duration.total_seconds)
        .sum();
    let mut gpus = BTreeSet::from_iter(report.ops.iter().map(|row| row.labels.device.gpu));
    gpus.remove(&Gpu::None);
    gpus.len() > 1
        && report.recordings.is_none()
        && report.steps.iter().all(|row| row.gpus.is_empty())
        && (report.elapsed_seconds).is_some_and(|elapsed| time > CONCURRENT_STEPS * elapsed)
}

impl From<Summary> for Calls {
    fn from(of: Summary) -> Self {
        Self {
            count: of.count as f64,
            mean: of.mean_seconds,
            stddev: Some(of.stddev_seconds),
            quantiles: Some([
                of.min_seconds,
                of.p50_seconds,
                of.p95_seconds,
                of.max_seconds,
            ]),
            noise: None,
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
    let mut phases = BTreeMap::from_iter(marked.map(|row| {
        let mut steps = Steps {
            time: row.duration.into(),
            mean_batch: row.mean_batch,
            fed: fed(row),
            ..Steps::default()
        };
        let sampled = row.sampled_steps.unwrap_or_default() as f64;
        steps.set_sampled(sampled, modules(report, row.phase));
        (row.phase, steps)
    }));
    if phases.is_empty() {
        phases.extend(unmarked(report).map(|steps| (Phase::None, steps)));
    }
    let all_time: f64 = phases.values().map(|steps| steps.time.total()).sum();
    for (&phase, steps) in &mut phases {
        let share = (steps.time.total() / all_time).min(1.0);
        let busy = add_ops(report, phase, share, steps);
        let time = |row: &GpuRow| {
            let gpu = row.device.gpu;
            Some((gpu, gpu_time(row, phase, steps, *busy.get(&gpu)?)?))
        };
        steps.gpus = report.gpus.iter().filter_map(time).collect();
    }
    phases
}

fn modules(report: &Report, phase: Phase) -> BTreeMap<OpId, Op> {
    let mut modules = BTreeMap::<_, Op>::new();
    for row in report.ops.iter().filter(|row| row.phase == phase) {
        if Layer::of(row.labels.event_type) == Layer::Model {
            let sum = modules.entry((&row.labels).into()).or_default();
            sum.add(&op(row.duration, row.own_seconds(), 1.0));
        }
    }
    modules
}

/// The ops that can be part of a step, or of a request or recording that stands for one.
fn parts(report: &Report) -> impl Iterator<Item = &OpRow> {
    report.ops.iter().filter(|row| {
        Layer::of(row.labels.event_type) == Layer::Step
            && (row.phase != Phase::None || !is_request_or_start_up(&row.labels.op))
    })
}

/// Cards that share an index are one GPU here.
fn fed(row: &StepRow) -> BTreeMap<Gpu, Calls> {
    let mut fed = BTreeMap::<_, Calls>::new();
    for gpu in row.gpus.iter().filter(|gpu| gpu.count > 0) {
        fed.entry(gpu.device.gpu).or_default().add(&Calls {
            count: gpu.count as f64,
            mean: gpu.total_seconds / gpu.count as f64,
            ..Calls::default()
        });
    }
    fed
}

/// Without step marks a recording is one step, and a service's work is shared among its requests.
fn unmarked(report: &Report) -> Option<Steps> {
    let is_timed = |row: &OpRow| row.self_seconds.is_some() || row.labels.clock == Clock::Device;
    let (unit, time) = match report.request_duration {
        Some(requests) if parts(report).any(is_timed) => (Unit::Request, requests.into()),
        None if parts(report).next().is_some() => {
            let own = || parts(report).map(OpRow::own_seconds).sum();
            let time = Calls {
                count: report.recordings.unwrap_or(1).max(1) as f64,
                mean: report.elapsed_seconds.unwrap_or_else(own),
                ..Calls::default()
            };
            (Unit::Recording, time)
        }
        _ => return None,
    };
    Some(Steps {
        unit,
        time,
        ..Steps::default()
    })
}

/// Returns each GPU's busy time. `share` is the phase's part of all steps' time, and it gets as much
/// of the device work that the file cannot place: that whose launch is missing, or all of it if no
/// step launched any.
fn add_ops(report: &Report, phase: Phase, share: f64, steps: &mut Steps) -> BTreeMap<Gpu, f64> {
    let is_recording = report.recordings.is_some();
    let on_device = |row: &OpRow| row.labels.clock == Clock::Device;
    let steps_hold_work = (report.ops.iter()).any(|row| on_device(row) && row.in_steps.is_some());
    let mut recorded_calls = BTreeMap::<OpId, f64>::new();
    let mut busy = BTreeMap::new();
    let marked = (report.steps.iter()).find(|row| row.phase == phase && row.duration.count > 0);
    let is_fed = |row: &&OpRow| marked.is_none_or(|steps| steps.count_for(&row.labels.device) > 0);
    let of_phase = marked.map(StepRow::steps);
    for row in parts(report).filter(is_fed) {
        *recorded_calls.entry((&row.labels).into()).or_default() += row.duration.count as f64;
        let is_recorded_work = is_recording && on_device(row);
        let is_outside = (of_phase.as_ref()).is_some_and(|of| of.count_for(&row.work()).is_none());
        if is_outside && !is_recorded_work {
            continue;
        }
        let in_steps = (row.in_steps.filter(|_| row.phase == phase))
            .map(|calls| op(calls.duration, calls.own_seconds(), 1.0));
        let all = |part| Some(op(row.duration, row.own_seconds(), part));
        let ops = if steps.unit != Unit::Step || !is_recording && row.phase == phase {
            [all(1.0), None]
        } else if is_recorded_work && !steps_hold_work {
            [all(share), None]
        } else {
            [
                in_steps,
                unlaunched(row, share).filter(|_| is_recorded_work),
            ]
        };
        for mut op in ops.into_iter().flatten() {
            if is_recorded_work {
                *busy.entry(row.labels.device.gpu).or_default() += op.own_seconds;
                // A kernel that starts under another has slowed no less for that.
                op.own_seconds = op.calls.total();
            }
            let sum = steps.ops.entry((&row.labels).into()).or_default();
            sum.add(&op);
            // A geometry has only self time, which says little of calls that ran under others.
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
        if let (Some(op), Some(memory)) = (steps.ops.get_mut(&id), row.route.memory) {
            let part = op.calls.count / recorded_calls[&id];
            *op.bytes.entry(memory).or_default() += row.bytes as f64 * part;
        }
    }
    if is_recording {
        steps.recorded_calls = recorded_calls;
    }
    busy
}

fn op(duration: Summary, own_seconds: f64, part: f64) -> Op {
    Op {
        calls: Calls {
            count: duration.count as f64 * part,
            ..duration.into()
        },
        own_seconds: own_seconds * part,
        ..Op::default()
    }
}

/// A part of the calls whose launch is not in the file, at the mean of all that are in no step.
fn unlaunched(row: &OpRow, part: f64) -> Option<Op> {
    let launched: f64 = row.launched_by.iter().map(|from| from.count as f64).sum();
    let count = (row.duration.count as f64 - launched) * part;
    let (mut outside, mut own_seconds) = (row.duration, row.own_seconds());
    if let Some(placed) = row.in_steps {
        outside.count = outside.count.saturating_sub(placed.duration.count);
        outside.total_seconds -= placed.duration.total_seconds;
        outside.mean_seconds = outside.total_seconds / outside.count as f64;
        own_seconds -= placed.own_seconds();
    }
    (count > 0.0 && outside.count > 0 && row.phase == Phase::None).then(|| {
        let mut op = op(outside, own_seconds, count / outside.count as f64);
        op.calls.count = count;
        op
    })
}

fn gpu_time(row: &GpuRow, phase: Phase, steps: &Steps, busy: f64) -> Option<GpuTime> {
    let between_work = row.idle_seconds?;
    let marked = (row.steps.iter()).find(|marked| marked.phase == phase && marked.count > 0);
    let count = match (marked, steps.unit, row.recordings) {
        (Some(marked), ..) => marked.count as f64,
        (None, Unit::Recording, Some(recordings @ 1..)) => recordings as f64,
        _ => steps.time.count,
    };
    let (idle, root_sum_square) = match marked {
        Some(marked) => (marked.idle_seconds, marked.idle_rss_seconds),
        None => {
            let idle = (steps.time.mean * count - busy).max(0.0);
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
