//! The lines and tables about an engine's load.

use super::step;
use crate::report::Report;
use crate::report::table::{Table, counted, or_blank, percent};

impl Report {
    /// A line on the scheduler's present levels, and one on its totals.
    pub(super) fn scheduler_lines(&self) -> Vec<String> {
        let scheduler = self.scheduler.unwrap_or_default();
        let rate = |part: Option<u64>, whole: Option<u64>| {
            let (part, whole) = (part?, whole.filter(|&whole| whole > 0)?);
            Some((percent(part as f64 / whole as f64), part, whole))
        };
        let levels = [
            (scheduler.waiting_requests)
                .map(|count| format!("{} waiting", counted(count, "request"))),
            (scheduler.kv_cache_usage).map(|share| format!("KV cache {} full", percent(share))),
        ];
        let hits = rate(
            scheduler.prefix_cache_hit_tokens,
            scheduler.prefix_cache_queried_tokens,
        );
        let totals = [
            scheduler
                .preemptions
                .map(|count| counted(count, "preemption")),
            hits.map(|(rate, ..)| format!("prefix cache hit rate {rate}")),
            rate(scheduler.accepted_tokens, scheduler.drafted_tokens).map(|(rate, part, whole)| {
                format!("{part} of {whole} drafted tokens accepted ({rate})")
            }),
        ];
        let line = |lead: &str, items: &[Option<String>]| {
            let items = Vec::from_iter(items.iter().flatten().map(String::as_str));
            (!items.is_empty()).then(|| format!("{lead}{}", items.join(", ")))
        };
        let lines = [line("", &totals), line("at the end: ", &levels)];
        lines.into_iter().flatten().collect()
    }

    pub(super) fn lengths(&self) -> Table {
        let lengths = [("prompt", self.prompt_length), ("reply", self.reply_length)];
        let rows = lengths.into_iter().filter_map(|(name, of)| {
            let of = of?;
            let mean = format!("{:.1}", of.mean_tokens);
            let others = [
                of.min_tokens,
                of.p50_tokens,
                of.p95_tokens,
                of.p99_tokens,
                of.max_tokens,
            ];
            let cells = [name.into(), of.count.to_string(), mean].into_iter();
            Some(cells.chain(others.map(|n| n.to_string())).collect())
        });
        let numbers = [&["count"][..], &super::STATISTICS].concat();
        Table::new(&["Length in tokens"], &numbers, rows)
            .optional_columns(super::OPTIONAL_STATISTICS)
    }

    pub(super) fn shapes(&self) -> Table {
        let rows = self.steps.iter().filter_map(|row| {
            let shape = row.mean_shape?;
            let means = [
                shape.prefill_sequences,
                shape.prefill_tokens,
                shape.prefill_context,
                shape.decode_sequences,
                shape.decode_context,
            ];
            let means = means.map(|mean| or_blank(mean, |mean| format!("{mean:.1}")));
            Some([step(row.phase)].into_iter().chain(means).collect())
        });
        let numbers = [
            "prefill seqs",
            "prefill tokens",
            "prefill context",
            "decode seqs",
            "decode context",
        ];
        Table::new(&["Mean shape"], &numbers, rows).optional_columns(&["prefill context"])
    }
}
