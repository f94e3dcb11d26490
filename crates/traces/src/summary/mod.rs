//! Adds recordings up into the same totals as live data, and into a report with further details.

mod details;
mod gpus;
mod series;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

use inferometer_analysis::report::{CounterRow, Report};
use inferometer_model::{Clock, Event, EventType, Gpu, Name, Totals};

use super::recording::CounterSum;
use super::timeline::Timeline;
use details::{Details, WorkGroups};
use gpus::Gpus;
use series::Series;

/// The sum of any number of recordings.
pub struct Summary {
    series: Series,
    details: Details,
    gpus: Gpus,
    /// By kernel, GPU and the counter's name.
    counters: BTreeMap<(Name, u32, Name), CounterSum>,
    recordings: u64,
    /// Whether any of them is no step log, and so could have had work on a GPU.
    has_profile: bool,
    /// Device events whose launch is not in their file, and kernels whose geometry is not.
    without_launch: u64,
    without_geometry: u64,
    graphs_without_kernels: u64,
    longest: Option<Duration>,
    notes: BTreeSet<String>,
    dropped: BTreeMap<&'static str, u64>,
}

impl Summary {
    /// Past `max_series`, the ops that took least time are counted under the overflow name.
    pub fn new(max_series: usize) -> Self {
        Self {
            series: Series::new(max_series),
            details: Details::default(),
            gpus: Gpus::default(),
            counters: BTreeMap::new(),
            recordings: 0,
            has_profile: false,
            without_launch: 0,
            without_geometry: 0,
            graphs_without_kernels: 0,
            longest: None,
            notes: BTreeSet::new(),
            dropped: BTreeMap::new(),
        }
    }

    /// Adds one recording.
    pub fn add(&mut self, timeline: &Timeline) {
        let recording = &timeline.recording;
        let mut groups = WorkGroups::default();
        timeline.for_each(|timed| {
            if let (Event::Op(key, call), Some(origin)) = (&timed.event, timed.origin) {
                groups.add(key, call, origin);
                self.gpus.add_work(key, call, timed.end, timed.in_step);
                self.without_launch += u64::from(!origin.has_launch);
                self.without_geometry +=
                    u64::from(key.event_type == EventType::Kernel && call.launch.is_none());
            }
            if self.series.record(timed.event, timed.in_step) {
                groups.retain(|key| self.series.has(key));
            }
        });
        self.series.end_recording();
        self.details.add(groups, &recording.gpus);
        let graphs = timeline.graphs_without_kernels();
        self.graphs_without_kernels += graphs as u64;
        self.gpus.end_recording(timeline, graphs > 0);

        for (&(kernel, gpu, counter), more) in &recording.counters {
            let key = (
                timeline.label(kernel).clone(),
                gpu,
                timeline.label(counter).clone(),
            );
            let total = self.counters.entry(key).or_default();
            total.dispatches += more.dispatches;
            total.sum += more.sum;
        }
        self.recordings += 1;
        self.has_profile |= recording.logged_steps.is_empty();
        self.longest = self.longest.max(timeline.duration());
        self.notes.extend(recording.notes.iter().cloned());
        for (reason, count) in &recording.dropped {
            let total = self.dropped.entry(reason).or_default();
            *total = total.saturating_add(*count);
        }
    }

    /// Returns the totals, from which metrics are made, and the report.
    pub fn finish(mut self) -> (Totals, Report) {
        let (mut totals, in_steps) = self.series.finish(&mut self.notes);
        let mut report = Report::with_steps(&totals, &in_steps, self.longest);
        self.gpus.describe(&mut report);
        for occupancy in self.details.describe(&mut report) {
            totals.record(occupancy, UNIX_EPOCH);
        }

        let whole_names = (report.ops.iter())
            .filter_map(|row| Some((&row.labels.op, row.full_names.first()?.as_str())));
        totals.set_full_names(&whole_names.collect());

        let counters = self
            .counters
            .into_iter()
            .filter(|(_, total)| total.sum.is_finite());
        report
            .counters
            .extend(counters.map(|((kernel, gpu, counter), total)| {
                CounterRow::new(
                    kernel,
                    Gpu::Index(gpu).into(),
                    counter,
                    total.dispatches,
                    total.sum,
                )
            }));
        if self.has_profile
            && !report
                .ops
                .iter()
                .any(|row| row.labels.clock == Clock::Device)
        {
            self.notes
                .insert("No kernels or copies on a GPU were recorded.".into());
        }
        let gaps = [
            (
                self.without_launch,
                "GPU events whose launch was not recorded, and so in no step or range",
            ),
            (
                self.without_geometry,
                "Kernel calls recorded without grid and block, and so without occupancy",
            ),
            (
                self.graphs_without_kernels,
                "Graph launches with no kernels in the file, so that idle time is unknown",
            ),
        ];
        let gaps = gaps.into_iter().filter(|&(count, _)| count > 0);
        self.notes
            .extend(gaps.map(|(count, what)| format!("{what}: {count}.")));
        report.recordings = Some(self.recordings);
        report.notes = self.notes.into_iter().collect();
        for (reason, count) in self.dropped {
            *report.dropped.entry(reason.into()).or_default() += count;
        }
        (totals, report)
    }
}
