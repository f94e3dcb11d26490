//! A report as text for a terminal.

use std::fmt::{self, Display};

use super::table::{Table, bandwidth, bytes, or_blank, percent, seconds};
use super::{OpLabels, Report, Summary};
use crate::{Clock, Gpu, Phase, printable};

const STATISTICS: [&str; 6] = ["mean", "min", "p50", "p95", "p99", "max"];

/// The formatter's width, as in `{:100}`, is that of the tables.
impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.heading(f)?;
        let tables = [
            self.latencies(),
            self.stages(),
            self.gpus(),
            self.ops(),
            self.time_per_token(),
            self.transfers(),
            self.launches(),
            self.dropped(),
        ];
        tables.iter().try_for_each(|table| table.fmt(f))
    }
}

impl Report {
    fn heading(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "inferometer report")?;
        if let Some(elapsed) = self.elapsed_seconds {
            write!(f, " over {}", seconds(elapsed))?;
        }
        writeln!(f)?;
        for (key, value) in self.identity.iter() {
            writeln!(f, "{}: {}", printable(key), printable(value))?;
        }
        let Some(served) = self.throughput else {
            return Ok(());
        };
        let parts = [
            Some(format!("{} requests", served.requests)),
            (served.failed_requests > 0).then(|| format!("{} failed", served.failed_requests)),
            (served.cancelled_requests > 0)
                .then(|| format!("{} cancelled", served.cancelled_requests)),
            served
                .input_tokens
                .map(|tokens| format!("{tokens} tokens in")),
            served
                .output_tokens
                .map(|tokens| format!("{tokens} tokens out")),
            served
                .output_tokens_per_second
                .map(|rate| format!("{rate:.1} tokens/s")),
        ];
        writeln!(
            f,
            "{}",
            parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        )
    }

    fn latencies(&self) -> Table {
        let tokens = [
            ("time to first token", self.time_to_first_token),
            ("inter-token latency", self.inter_token_latency),
            ("time per output token", self.time_per_output_token),
            ("request", self.request_duration),
        ];
        let tokens = tokens
            .into_iter()
            .filter_map(|(name, of)| Some((name.into(), None, of?)));
        let steps = self.steps.iter().map(|row| {
            let name = match row.phase {
                Phase::None => "step".into(),
                phase => format!("{phase} step"),
            };
            (name, row.mean_batch, row.duration)
        });
        let rows = tokens.chain(steps).map(|(name, batch, duration)| {
            let batch = or_blank(batch, |batch| format!("{batch:.1}"));
            [
                vec![name, batch, duration.count.to_string()],
                statistics(&duration),
            ]
            .concat()
        });
        Table::new(
            &["Latency"],
            &[&["batch", "count"][..], &STATISTICS].concat(),
            rows,
        )
    }

    fn stages(&self) -> Table {
        let rows = self.stages.iter().map(|row| {
            let Summary {
                count,
                total_seconds,
                ..
            } = row.duration;
            let cells = vec![
                row.stage.to_string(),
                percent(row.share),
                count.to_string(),
                seconds(total_seconds),
            ];
            [cells, statistics(&row.duration)].concat()
        });
        Table::new(
            &["Stages"],
            &[&["share", "count", "total"][..], &STATISTICS].concat(),
            rows,
        )
    }

    fn gpus(&self) -> Table {
        let rows = self.gpus.iter().map(|row| {
            vec![
                match row.device.gpu {
                    Gpu::None => "host".into(),
                    gpu => format!("GPU {gpu}"),
                },
                or_blank(row.busy_seconds, seconds),
                or_blank(row.memory_in_use_bytes, bytes),
                or_blank(row.memory_peak_bytes, bytes),
            ]
        });
        Table::new(
            &["Devices"],
            &["busy", "memory in use", "peak memory"],
            rows,
        )
    }

    fn ops(&self) -> Table {
        let rows = self.ops.iter().map(|row| {
            let cells = vec![
                or_blank(Some(row.phase).filter(|&phase| phase != Phase::None), |p| {
                    p.to_string()
                }),
                row.duration.count.to_string(),
                or_blank(Some(row.errors).filter(|&errors| errors > 0), |n| {
                    n.to_string()
                }),
                seconds(row.duration.total_seconds),
                or_blank(row.self_seconds, seconds),
            ];
            [labels(&row.labels), cells, statistics(&row.duration)].concat()
        });
        let numbers = [&["count", "errors", "total", "self"][..], &STATISTICS].concat();
        Table::new(&["Ops", "type", "on", "phase"], &numbers, rows)
    }

    fn time_per_token(&self) -> Table {
        let rows = self.time_per_token.iter().map(|row| {
            [
                labels(&row.labels),
                vec![seconds(row.seconds_per_token), percent(row.share)],
            ]
            .concat()
        });
        Table::new(&["Time per token", "type", "on"], &["time", "share"], rows)
    }

    fn transfers(&self) -> Table {
        let rows = self.transfers.iter().map(|row| {
            let cells = vec![
                or_blank(row.route.memory, |memory| memory.to_string()),
                or_blank(row.route.peer_gpu, |peer| peer.to_string()),
                row.count.to_string(),
                bytes(row.bytes),
                seconds(row.total_seconds),
                or_blank(row.mean_bytes_per_second, bandwidth),
                or_blank(row.peak_bytes_per_second, bandwidth),
            ];
            [labels(&row.labels), cells].concat()
        });
        let text = ["Transfers", "type", "on", "memory", "peer"];
        Table::new(&text, &["count", "bytes", "time", "mean", "peak"], rows)
    }

    fn launches(&self) -> Table {
        let dimensions = |[x, y, z]: [u32; 3]| format!("{x}×{y}×{z}");
        let rows = self.ops.iter().filter_map(|row| {
            let launch = row.launch?;
            let cells = vec![
                dimensions(launch.grid),
                dimensions(launch.block),
                or_blank(launch.registers, |registers| registers.to_string()),
                or_blank(launch.shared_memory_bytes.map(u64::from), bytes),
            ];
            Some([labels(&row.labels), cells].concat())
        });
        Table::new(
            &["Launches", "type", "on"],
            &["grid", "block", "registers", "shared"],
            rows,
        )
    }

    fn dropped(&self) -> Table {
        let rows = self
            .dropped
            .iter()
            .map(|(reason, n)| vec![reason.clone(), n.to_string()]);
        Table::new(&["Dropped"], &["count"], rows)
    }
}

fn labels(labels: &OpLabels) -> Vec<String> {
    let place = match (labels.device.gpu, labels.clock) {
        (Gpu::None, Clock::Host) => String::new(),
        (Gpu::None, Clock::Device) => "GPU".into(),
        (gpu, Clock::Device) => format!("GPU {gpu}"),
        (gpu, Clock::Host) => format!("host→{gpu}"),
    };
    vec![labels.op.to_string(), labels.event_type.to_string(), place]
}

fn statistics(of: &Summary) -> Vec<String> {
    let values = [
        of.mean_seconds,
        of.min_seconds,
        of.p50_seconds,
        of.p95_seconds,
        of.p99_seconds,
        of.max_seconds,
    ];
    values.map(seconds).into()
}
