//! The tables of CPU hotspots.

use std::fmt::{self, Display};

use super::share;
use crate::report::table::{Paragraph, Table, or_blank, seconds};
use crate::report::{HotspotRow, Hotspots};

/// Enough of a path to tell one crate's `src/lib.rs` from another's.
const PATH_PARTS: usize = 3;

impl Hotspots {
    pub(super) fn print(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (samples, cpu) = (self.samples, seconds(self.cpu_seconds));
        writeln!(f)?;
        Paragraph(&format!(
            "CPU hotspots: {samples} samples in {cpu} of CPU time"
        ))
        .fmt(f)?;

        let ran = |row: &&HotspotRow| row.self_seconds > 0.0;
        let calls = |row: &&HotspotRow| row.inclusive_seconds > row.self_seconds;
        let mut callers = Vec::from_iter(self.functions.iter().filter(calls));
        callers.sort_by(|a, b| b.inclusive_seconds.total_cmp(&a.inclusive_seconds));
        let tables = [
            self.table(["Hot functions", "file"], self.functions.iter().filter(ran)),
            self.table(["Hot callers", "file"], callers.into_iter()),
            self.table(["Hot lines", "function"], self.lines.iter().filter(ran)),
        ];
        tables.iter().try_for_each(|table| table.fmt(f))
    }

    fn table<'a>(&self, text: [&str; 2], rows: impl Iterator<Item = &'a HotspotRow>) -> Table {
        let rows = rows.map(|row| {
            let file = or_blank(row.file.as_deref(), end_of_path);
            let mut cells = match row.line {
                Some(line) => vec![format!("{file}:{line}"), row.function.clone()],
                None => vec![row.function.clone(), file],
            };
            for time in [row.self_seconds, row.inclusive_seconds] {
                cells.extend([share(time, self.cpu_seconds), seconds(time)]);
            }
            cells
        });
        let numbers = ["self", "self time", "inclusive", "incl. time"];
        Table::new(&text, &numbers, rows).optional_columns(&["incl. time", "file", "function"])
    }
}

fn end_of_path(path: &str) -> String {
    let slash = path.rmatch_indices('/').nth(PATH_PARTS - 1);
    path[slash.map_or(0, |(at, _)| at + 1)..].into()
}
