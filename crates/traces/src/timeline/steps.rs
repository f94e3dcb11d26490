//! Turns step marks into steps that do not overlap, and finds the one around a moment.

use std::{cmp::Reverse, collections::HashMap};

use inferometer_model::Phase;

use crate::recording::{Interval, MarkRecord};

pub(super) struct Steps {
    /// Sorted by thread and time.
    steps: Vec<MarkRecord>,
    /// The process of each thread.
    processes: Vec<u64>,
    /// By process, the times that its steps without a phase cover, sorted and merged.
    unphased: HashMap<u64, Vec<Interval>>,
}

impl Steps {
    pub(super) fn new<'a>(
        marks: &mut [MarkRecord],
        threads: impl IntoIterator<Item = &'a (u64, u64)>,
    ) -> Self {
        marks.sort_by_key(|mark| (mark.thread, mark.time.start, Reverse(mark.time.end)));
        let steps: Vec<_> = marks
            .chunk_by(|a, b| a.thread == b.thread)
            .flat_map(merge_nested)
            .collect();
        let processes: Vec<u64> = threads.into_iter().map(|&(process, _)| process).collect();

        let mut unphased = HashMap::<_, Vec<_>>::new();
        for step in steps.iter().filter(|step| step.mark.phase == Phase::None) {
            unphased
                .entry(processes[step.thread as usize])
                .or_default()
                .push(step.time);
        }
        for times in unphased.values_mut() {
            times.sort_by_key(|time| time.start);
            times.dedup_by(|next, kept| {
                let overlaps = next.start <= kept.end;
                kept.end = if overlaps {
                    kept.end.max(next.end)
                } else {
                    kept.end
                };
                overlaps
            });
        }
        Self {
            steps,
            processes,
            unphased,
        }
    }

    pub(super) fn all(&self) -> &[MarkRecord] {
        &self.steps
    }

    /// The phase of the step that `thread` was in, if any. A step without a phase takes in its
    /// whole process, as PyTorch's takes in the thread that runs the backward pass.
    pub(super) fn phase_at(&self, thread: u32, at: i64) -> Option<Phase> {
        let begun = self
            .steps
            .partition_point(|step| (step.thread, step.time.start) <= (thread, at));
        let own = self.steps[..begun]
            .last()
            .filter(|step| step.thread == thread && at < step.time.end);
        own.map(|step| step.mark.phase).or_else(|| {
            let times = self.unphased.get(&self.processes[thread as usize])?;
            let begun = times.partition_point(|time| time.start <= at);
            (at < times[..begun].last()?.end).then_some(Phase::None)
        })
    }
}

/// Marks that lie one within the other are one step, as long as the outermost, and with what the
/// innermost tells. A mark that holds several side by side is no step itself.
fn merge_nested(marks: &[MarkRecord]) -> Vec<MarkRecord> {
    // Each open mark, with the number of steps that were complete when it began.
    let mut open: Vec<(MarkRecord, usize)> = Vec::new();
    let mut steps: Vec<MarkRecord> = Vec::new();
    for next in marks.iter().map(Some).chain([None]) {
        let has_ended = |(mark, _): &mut (MarkRecord, usize)| {
            next.is_none_or(|next| {
                next.time.start >= mark.time.end || next.time.end > mark.time.end
            })
        };
        while let Some((outer, before)) = open.pop_if(has_ended) {
            match &mut steps[before..] {
                [] => steps.push(outer),
                [inner] => {
                    inner.time = outer.time;
                    inner.prompt_tokens = inner.prompt_tokens.max(outer.prompt_tokens);
                    if inner.mark.phase == Phase::None {
                        inner.mark.phase = outer.mark.phase;
                    }
                    if inner.mark.batch_size == 0 {
                        inner.mark.batch_size = outer.mark.batch_size;
                    }
                }
                _ => {}
            }
        }
        open.extend(next.map(|&next| (next, steps.len())));
    }
    steps
}
