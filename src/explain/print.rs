//! An explanation as text for a terminal: the verdict, the causes, and how the change adds up.

use std::fmt::{self, Display};

use inferometer_model::report::table::{Paragraph, Table, seconds};
use inferometer_model::{Clock, EventType, Gpu};

use super::part::{Judged, Kind, Part, total};
use super::{Explanation, verdict};

/// The formatter's width is that of the tables, and its precision the most rows that each shows.
impl Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Paragraph(&self.verdict).fmt(f)?;
        let sides = [("base", &self.base), ("current", &self.current)].map(|(role, side)| {
            let batch = side.mean_batch.map(|batch| format!("{batch:.1}"));
            vec![
                format!("{role}: {}", side.label),
                format!("{:.0}", side.steps),
                batch.unwrap_or_default(),
                seconds(side.seconds_per_step),
            ]
        });
        let steps = format!("{}s", self.step());
        let sides = Table::new(&["Compared"], &[&steps, "batch", "each"], sides.into_iter());
        in_full(&sides, f)?;
        table("Causes", &self.causes).fmt(f)?;
        table("Improvements", &self.improvements).fmt(f)?;
        table("Waiting for another GPU", &self.waiting).fmt(f)?;
        in_full(&self.sum(), f)?;
        if !self.notes.is_empty() {
            writeln!(f)?;
        }
        (self.notes.iter()).try_for_each(|note| Paragraph(&format!("- {note}")).fmt(f))
    }
}

/// A table that means nothing without all its rows.
fn in_full(table: &Table, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match f.width() {
        Some(width) => write!(f, "{table:width$}"),
        None => write!(f, "{table}"),
    }
}

fn signed(change: f64) -> String {
    match change {
        ..=-0.5e-9 => seconds(change),
        0.5e-9.. => format!("+{}", seconds(change)),
        _ => "0".into(),
    }
}

fn table(title: &str, parts: &[Part]) -> Table {
    let rows = parts.iter().map(|part| {
        let gpu = (part.gpu != Gpu::None).then(|| part.gpu.to_string());
        vec![
            part.op.clone(),
            part.kind.to_string(),
            gpu.unwrap_or_default(),
            signed(part.change),
            seconds(part.before),
            seconds(part.after),
            verdict::how(part),
        ]
    });
    let numbers = ["GPU", "change", "before", "after", "how"];
    Table::new(&[title, "type"], &numbers, rows).sparing(&["after", "before", "type", "how"])
}

impl Explanation {
    fn sum(&self) -> Table {
        let is_copy = |part: &Part| matches!(part.kind, Kind::Op(of, _) if of.is_copy() || of == EventType::Memset);
        let group = |part: &Part| match (part.kind, part.judged) {
            (Kind::Idle, _) => "GPU idle",
            (Kind::Overlap, _) => "overlap of ops",
            (_, Judged::Noise) => "within noise",
            (_, Judged::Waiting) => "waiting for another GPU",
            (Kind::Stage, _) => "stages",
            _ if is_copy(part) => "copies",
            _ if part.before == 0.0 => "new ops",
            _ if part.after == 0.0 => "vanished ops",
            _ => "",
        };
        let within = |name| self.parts.iter().filter(move |part| group(part) == name);
        let calls = || within("").filter_map(|part| part.calls);
        let by_calls = [
            ("time of calls", calls().map(|calls| calls.slower).sum()),
            ("number of calls", calls().map(|calls| calls.more).sum()),
        ];
        let groups = [
            "new ops",
            "vanished ops",
            "copies",
            "stages",
            "waiting for another GPU",
            "GPU idle",
            "overlap of ops",
            "within noise",
        ];
        let rows = (by_calls.into_iter())
            .chain(groups.map(|name| (name, total(within(name)))))
            .chain([("unexplained", self.unexplained)])
            .filter(|&(_, change)| signed(change) != "0");
        let mut rows = Vec::from_iter(rows);
        if !rows.is_empty() {
            rows.push(("total", self.change));
        }
        let title = match (self.clock, self.gpu) {
            (Clock::Device, gpu) => format!("How it adds up on GPU {gpu}"),
            (_, Gpu::None) => "How it adds up".into(),
            (_, gpu) => format!("How it adds up for GPU {gpu}"),
        };
        let rows = rows.into_iter();
        let rows = rows.map(|(name, change)| vec![name.into(), signed(change)]);
        Table::new(&[&title], &["change"], rows)
    }
}
