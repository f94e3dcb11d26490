//! The tables that rank ops by time.

use std::collections::BTreeMap;

use super::{SPARE_STATISTICS, STATISTICS, number, phase, share, statistics, step};
use crate::Clock;
use crate::report::table::{Table, or_blank, percent, seconds};
use crate::report::{OpRow, Report, StepRow};

impl Report {
    /// The two clocks are ranked apart, since the host's waits would drown the kernels.
    fn ops_on(&self, clock: Clock) -> impl Iterator<Item = &OpRow> + Clone {
        let is_merged = clock == Clock::Device && !self.ops_across_gpus.is_empty();
        let ops = if is_merged {
            &self.ops_across_gpus
        } else {
            &self.ops
        };
        ops.iter().filter(move |row| row.labels.clock == clock)
    }

    pub(super) fn ops(&self, clock: Clock) -> Table {
        let whole = self.ops_on(clock).filter_map(|row| row.self_seconds).sum();
        let rows = self.ops_on(clock).map(|row| {
            let own = row.own_seconds();
            let total = row.duration.total_seconds;
            // The total is news only where it is not the self time.
            let differs = row.self_seconds.is_none() || seconds(total) != seconds(own);
            let cells = vec![
                phase(row.phase),
                or_blank(row.self_seconds, |own| share(own, whole)),
                or_blank(row.self_seconds, seconds),
                or_blank((differs || clock == Clock::Host).then_some(total), seconds),
                row.duration.count.to_string(),
            ];
            [self.labels(&row.labels), cells, statistics(&row.duration)].concat()
        });
        let title = match clock {
            Clock::Host => "Host time",
            Clock::Device if self.ops_across_gpus.is_empty() => "GPU time",
            Clock::Device => "GPU time, all GPUs",
        };
        let numbers = [&["share", "self", "total", "count"][..], &STATISTICS].concat();
        let table = Table::new(&[title, "type", "on", "phase"], &numbers, rows);
        if self.ops_on(clock).all(|row| row.self_seconds.is_some()) {
            table.sparing(SPARE_STATISTICS)
        } else {
            table.sparing(&SPARE_STATISTICS[1..])
        }
    }

    /// A table for each phase. Where tokens were counted, the time per token takes their place.
    pub(super) fn time_per_step(&self, clock: Clock) -> Vec<Table> {
        let table = |steps: &StepRow| {
            let of_phase = self.ops_on(clock).filter(|row| row.phase == steps.phase);
            let mut rows =
                Vec::from_iter(of_phase.filter_map(|row| Some((row, row.seconds_per_step?))));
            rows.sort_by(|(_, a), (_, b)| b.total_cmp(a));
            let whole = rows.iter().map(|(_, time)| time).sum();
            let rows = rows.into_iter().map(|(row, time)| {
                let calls = row
                    .in_steps
                    .filter(|calls| calls.own_seconds() > 0.0)
                    .map(|calls| {
                        format!(
                            "{:.1}",
                            calls.duration.count as f64 * time / calls.own_seconds()
                        )
                    });
                let calls = or_blank(calls, |calls| calls.trim_end_matches(".0").into());
                let cells = vec![share(time, whole), seconds(time), calls];
                [self.labels(&row.labels), cells].concat()
            });
            let side = if clock == Clock::Host { "Host" } else { "GPU" };
            let title = format!("{side} time per {}", step(steps.phase));
            Table::new(&[&title, "type", "on"], &["share", "self", "calls"], rows)
                .sparing(&["type"])
        };
        self.steps
            .iter()
            .filter(|_| self.time_per_token.is_empty())
            .map(table)
            .collect()
    }

    pub(super) fn time_per_token(&self) -> Table {
        let rows = self.time_per_token.iter().map(|row| {
            let cells = vec![
                row.labels.clock.to_string(),
                percent(row.share),
                seconds(row.seconds_per_token),
            ];
            [self.labels(&row.labels), cells].concat()
        });
        Table::new(
            &["Time per token", "type", "on", "clock"],
            &["share", "time"],
            rows,
        )
        .sparing(&["type"])
    }

    pub(super) fn origins(&self) -> Table {
        let mut sums = BTreeMap::<_, (u64, f64)>::new();
        for origin in self.ops.iter().flat_map(|row| &row.launched_by) {
            let place = match (&origin.op, &origin.range) {
                (Some(op), range) => (Some(op), range.as_ref()),
                (None, range) => (range.as_ref(), None),
            };
            let (count, time) = sums.entry(place).or_default();
            (*count, *time) = (
                count.saturating_add(origin.count),
                *time + origin.self_seconds,
            );
        }
        if sums.keys().all(|(inner, _)| inner.is_none()) {
            sums.clear();
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by(|(_, (_, a)), (_, (_, b))| b.total_cmp(a));
        let whole = self
            .ops_on(Clock::Device)
            .filter_map(|row| row.self_seconds)
            .sum();
        let rows = sums.into_iter().map(|((inner, outer), (count, time))| {
            vec![
                inner.map_or("(no op or range)", |name| name).into(),
                number(outer),
                share(time, whole),
                seconds(time),
                count.to_string(),
            ]
        });
        Table::new(
            &["GPU time launched by", "within"],
            &["share", "self", "count"],
            rows,
        )
    }

    pub(super) fn errors(&self) -> Table {
        let mut failed = Vec::from_iter(self.ops.iter().filter(|row| row.errors > Some(0)));
        failed.sort_by_key(|row| std::cmp::Reverse(row.errors));
        let rows = failed.into_iter().map(|row| {
            let cells = vec![
                phase(row.phase),
                row.errors.unwrap_or_default().to_string(),
                row.duration.count.to_string(),
            ];
            [self.labels(&row.labels), cells].concat()
        });
        Table::new(
            &["Failed calls", "type", "on", "phase"],
            &["errors", "calls"],
            rows,
        )
    }
}
