//! Each GPU's name and idle time, over all recordings that have its index.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_model::report::{GpuSteps, Report};
use inferometer_model::{Call, Clock, Gpu, Name, OpKey, Phase};

use crate::traces::timeline::Timeline;

#[derive(Default)]
pub(super) struct Gpus(BTreeMap<Gpu, Sums>);

/// Times are in nanoseconds.
#[derive(Default)]
struct Sums {
    names: BTreeSet<Name>,
    recordings: u64,
    idle: u128,
    idle_squares: u128,
    exposed_communication: Option<u128>,
    /// The count, busy time, idle time and squared idle stretches of each phase's steps.
    steps: BTreeMap<Phase, (u64, u128, u128, u128)>,
    /// The self time of the work that each phase's steps launched, and the gaps before it.
    launched: BTreeMap<Phase, (u128, u128)>,
    prompt_tokens: BTreeMap<Phase, u64>,
    /// Where the work so far ends, in the recording that is being read.
    busy_until: Option<i64>,
}

impl Gpus {
    /// Takes a recording's device work in the order of its starts.
    pub(super) fn add_work(&mut self, key: &OpKey, call: &Call, end: i64, in_step: bool) {
        let sums = self.0.entry(key.device.gpu).or_default();
        let start = end - call.duration.as_nanos() as i64;
        if in_step {
            let (work, gaps) = sums.launched.entry(key.phase).or_default();
            *work += call.self_time.unwrap_or_default().as_nanos();
            *gaps += sums
                .busy_until
                .map_or(0, |until| start.max(until).abs_diff(until).into());
        }
        sums.busy_until = sums.busy_until.max(Some(end));
    }

    pub(super) fn end_recording(&mut self, timeline: &Timeline) {
        for (index, times) in timeline.gpu_times() {
            let sums = self.0.entry(Gpu::Index(index)).or_default();
            sums.names.extend(
                timeline
                    .recording
                    .gpus
                    .get(&index)
                    .and_then(|gpu| gpu.name.clone()),
            );
            sums.recordings += 1;
            sums.busy_until = None;
            sums.idle += u128::from(times.idle);
            sums.idle_squares = sums.idle_squares.saturating_add(times.idle_squares);
            if let Some(more) = times.exposed_communication {
                *sums.exposed_communication.get_or_insert(0) += u128::from(more);
            }
            for (phase, more) in times.steps {
                let (count, busy, idle, squares) = sums.steps.entry(phase).or_default();
                *count += more.count;
                *sums.prompt_tokens.entry(phase).or_default() += more.prompt_tokens;
                *busy += u128::from(more.busy);
                *idle += u128::from(more.idle);
                *squares = squares.saturating_add(more.idle_squares);
            }
        }
    }

    pub(super) fn describe(&self, report: &mut Report) {
        let seconds = |nanos: u128| nanos as f64 / 1e9;
        for row in &mut report.gpus {
            let Some(sums) = self.0.get(&row.device.gpu) else {
                continue;
            };
            let names = Vec::from_iter(sums.names.iter().map(|name| &**name));
            row.name = (!names.is_empty()).then(|| names.join(", "));
            row.recordings = Some(sums.recordings);
            row.idle_seconds = Some(seconds(sums.idle));
            row.idle_rss_seconds = Some(seconds(sums.idle_squares.isqrt()));
            row.exposed_communication_seconds = sums.exposed_communication.map(seconds);
            row.steps.extend(
                sums.steps
                    .iter()
                    .map(|(&phase, &(count, busy, idle, squares))| {
                        let mut steps = GpuSteps::default();
                        (steps.phase, steps.count) = (phase, count);
                        (steps.busy_seconds, steps.idle_seconds) = (seconds(busy), seconds(idle));
                        steps.idle_rss_seconds = Some(seconds(squares.isqrt()));
                        let (work, gaps) = sums.launched.get(&phase).copied().unwrap_or_default();
                        (steps.launched_seconds, steps.gap_seconds) =
                            (seconds(work), seconds(gaps));
                        let tokens = sums.prompt_tokens.get(&phase).copied();
                        steps.prompt_tokens = tokens.filter(|&tokens| tokens > 0);
                        steps
                    }),
            );
        }

        // Every rank marks its own steps, and a GPU takes part only in those of its ranks.
        for row in report
            .ops
            .iter_mut()
            .filter(|row| row.labels.clock == Clock::Device)
        {
            let steps = self
                .0
                .get(&row.labels.device.gpu)
                .and_then(|sums| sums.steps.get(&row.phase));
            if let Some((calls, &(count, ..))) = row.in_steps.zip(steps) {
                row.seconds_per_step = Some(calls.own_seconds() / count as f64);
            }
        }
    }
}
