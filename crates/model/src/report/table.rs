//! Tables and quantities for a terminal.

use std::fmt;

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, presets};

use crate::printable;

/// The width of a table when the formatter gives none.
const DEFAULT_WIDTH: usize = 120;
const GAP: u16 = 2;

/// Until names have this much room, a table gives up these columns, in this order.
const NAME_WIDTH: u16 = 20;
const DISPENSABLE: [&str; 5] = ["min", "p95", "max", "p50", "p99"];

/// A titled table whose first column holds names. It takes the formatter's width, as in
/// `{:100}`, and wraps the names to fit. Columns that hold nothing are left out, and so is a
/// table with no rows.
#[derive(Debug)]
pub struct Table {
    header: Vec<String>,
    text_columns: usize,
    rows: Vec<Vec<String>>,
    hidden_rows: usize,
}

impl Table {
    /// The most rows that a table shows.
    pub const MAX_ROWS: usize = 25;

    /// A table with columns of text on the left and of numbers on the right. The first heading is
    /// the title.
    pub fn new(text: &[&str], numbers: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Self {
        let mut rows = rows.fuse();
        Self {
            header: text
                .iter()
                .chain(numbers)
                .map(|&heading| heading.into())
                .collect(),
            text_columns: text.len(),
            rows: rows.by_ref().take(Self::MAX_ROWS).collect(),
            hidden_rows: rows.count(),
        }
    }

    fn with_columns(&self, columns: &[usize]) -> comfy_table::Table {
        let mut table = comfy_table::Table::new();
        for row in [&self.header].into_iter().chain(&self.rows) {
            table.add_row(columns.iter().map(|&column| printable(&row[column])));
        }
        table
    }

    fn columns_that_fit(&self, width: u16) -> Vec<usize> {
        let mut columns: Vec<usize> = (0..self.header.len())
            .filter(|&column| self.rows.iter().any(|row| !row[column].is_empty()))
            .collect();
        for heading in DISPENSABLE {
            let widths = self.with_columns(&columns).column_max_content_widths();
            let others = widths
                .iter()
                .skip(1)
                .map(|&width| usize::from(width) + usize::from(GAP));
            let names = widths.first().map_or(0, |&names| names.min(NAME_WIDTH));
            if others.sum::<usize>() + usize::from(names) <= width.into() {
                break;
            }
            columns.retain(|&column| self.header[column] != heading);
        }
        columns
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        let width = f
            .width()
            .unwrap_or(DEFAULT_WIDTH)
            .try_into()
            .unwrap_or(u16::MAX);
        let shown = self.columns_that_fit(width);
        let mut table = self.with_columns(&shown);
        table.load_style(presets::NOTHING);
        table
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(width);
        for (column, &source) in table.column_iter_mut().zip(&shown) {
            if source == 0 {
                column.set_padding((0, 0));
            } else {
                column
                    .set_padding((GAP, 0))
                    .set_constraint(ColumnConstraint::ContentWidth);
            }
            if source >= self.text_columns {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        writeln!(f, "\n{}", table.trim_fmt())?;
        if self.hidden_rows > 0 {
            writeln!(f, "and {} more, which the JSON lists", self.hidden_rows)?;
        }
        Ok(())
    }
}

/// Seconds to three figures, in the unit that suits them.
pub fn seconds(seconds: f64) -> String {
    let (value, unit) = match seconds.abs() {
        0.0 => return "0".into(),
        ..0.9995e-6 => return format!("{:.0} ns", seconds * 1e9),
        ..0.9995e-3 => (seconds * 1e6, "µs"),
        ..0.9995 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    let decimals = usize::from(value.abs() < 9.995) + usize::from(value.abs() < 99.95);
    format!("{value:.decimals$} {unit}")
}

/// Bytes in binary units.
pub fn bytes(bytes: u64) -> String {
    humansize::format_size(bytes, humansize::BINARY.decimal_places(1))
}

/// Bytes per second in decimal units, as vendors state bandwidth.
pub fn bandwidth(bytes_per_second: f64) -> String {
    humansize::format_size_i(
        bytes_per_second,
        humansize::DECIMAL.decimal_places(1).suffix("/s"),
    )
}

/// A share from 0 to 1 as a percentage.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// An empty cell for what was not measured.
pub fn or_blank<T>(value: Option<T>, format: impl FnOnce(T) -> String) -> String {
    value.map(format).unwrap_or_default()
}
