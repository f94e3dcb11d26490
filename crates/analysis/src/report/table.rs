//! Tables and quantities for a terminal.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use inferometer_model::printable;

/// The width and the rows of a table when the formatter gives none.
const DEFAULT_WIDTH: usize = 120;
const DEFAULT_ROWS: usize = 25;
const GAP: usize = 2;

/// A table gives up columns until its names have this much room.
const NAME_WIDTH: usize = 36;
/// Text is never cut shorter than this.
const MIN_TEXT_WIDTH: usize = 8;

/// A titled table whose first column holds names. It takes the formatter's width and, as the most
/// rows to show, its precision: `{:100.10}`. Names that do not fit lose their middle. Columns that
/// hold nothing are left out, and so is a table with no rows.
#[derive(Debug)]
pub struct Table {
    header: Vec<String>,
    text_columns: usize,
    rows: Vec<Vec<String>>,
    footer: Vec<Vec<String>>,
    optional: &'static [&'static str],
}

impl Table {
    /// How the line that counts the rows left out begins.
    pub const MORE: &str = "… and ";

    /// A table with columns of text on the left and of numbers on the right. The first heading is
    /// the title.
    pub fn new(text: &[&str], numbers: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Self {
        Self {
            header: text
                .iter()
                .chain(numbers)
                .map(|&heading| heading.into())
                .collect(),
            text_columns: text.len(),
            rows: rows.collect(),
            footer: Vec::new(),
            optional: &[],
        }
    }

    /// The same table, which gives up the columns with these headings, in this order, to fit.
    pub fn optional_columns(self, optional: &'static [&'static str]) -> Self {
        Self { optional, ..self }
    }

    /// The same table with last rows, such as a sum, which are shown however many others are.
    pub fn with_footer(self, footer: Vec<Vec<String>>) -> Self {
        Self { footer, ..self }
    }

    /// The most rows that a table shows in `f`, apart from its footer.
    pub fn most_rows(f: &fmt::Formatter<'_>) -> usize {
        f.precision().unwrap_or(DEFAULT_ROWS)
    }

    /// The index and width of each column that is shown. The first of `lines` is the header.
    fn layout(&self, lines: &[Vec<String>], width: usize) -> Vec<(usize, usize)> {
        let widest = |column: usize| lines.iter().map(|line| line[column].width()).max();
        let mut columns: Vec<(usize, usize)> = (0..self.header.len())
            .filter(|&column| column == 0 || lines[1..].iter().any(|row| !row[column].is_empty()))
            .map(|column| (column, widest(column).unwrap_or(0)))
            .collect();
        let total = |columns: &[(usize, usize)]| {
            columns.iter().map(|(_, width)| width + GAP).sum::<usize>() - GAP
        };
        let slack = columns[0].1.saturating_sub(NAME_WIDTH);
        for heading in self.optional {
            if total(&columns) - slack > width {
                columns.retain(|&(column, _)| column == 0 || self.header[column] != *heading);
            }
        }
        while total(&columns) > width {
            let text = columns
                .iter_mut()
                .filter(|(column, _)| *column < self.text_columns);
            let widest = text.map(|(_, width)| width).max();
            if let Some(width) = widest.filter(|width| **width > MIN_TEXT_WIDTH) {
                *width -= 1;
            } else if columns.len() > 1 {
                columns.pop();
            } else {
                break;
            }
        }
        columns
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.rows.len().min(Self::most_rows(f));
        if shown == 0 && self.footer.is_empty() {
            return Ok(());
        }
        let mut lines: Vec<Vec<String>> = ([&self.header].into_iter().chain(&self.rows[..shown]))
            .chain(&self.footer)
            .map(|line| line.iter().map(|cell| printable(cell)).collect())
            .collect();
        let columns = self.layout(&lines, f.width().unwrap_or(DEFAULT_WIDTH));
        for &(column, width) in &columns {
            drop_fingerprints(&mut lines, column, width);
        }
        writeln!(f)?;
        for line in &lines {
            let cells = columns.iter().map(|&(column, width)| {
                let cell = elide(&line[column], width);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                if column < self.text_columns {
                    cell + &padding
                } else {
                    padding + &cell
                }
            });
            writeln!(
                f,
                "{}",
                Vec::from_iter(cells).join(&" ".repeat(GAP)).trim_end()
            )?;
        }
        match self.rows.len() - shown {
            0 => Ok(()),
            hidden => writeln!(f, "{}{hidden} more", Self::MORE),
        }
    }
}

/// A name loses the hash at its end, unless only that tells it from another that is shown.
fn drop_fingerprints(lines: &mut [Vec<String>], column: usize, width: usize) {
    let bare = |name: &str| match name.rsplit_once('~') {
        Some((stem, hash)) if hash.len() == 8 && hash.bytes().all(|b| b.is_ascii_hexdigit()) => {
            elide(stem, width)
        }
        _ => elide(name, width),
    };
    let mut names = BTreeMap::<String, BTreeSet<String>>::new();
    for name in lines.iter().map(|line| &line[column]) {
        names.entry(bare(name)).or_default().insert(name.clone());
    }
    for name in lines.iter_mut().map(|line| &mut line[column]) {
        if names[&bare(name)].len() == 1 {
            *name = bare(name);
        }
    }
}

/// Kernels often differ only at the end of their names, so the middle goes.
fn elide(text: &str, width: usize) -> String {
    fn bytes_within(chars: impl Iterator<Item = char>, mut room: usize) -> usize {
        let fits = |c: &char| {
            let left = room.checked_sub(c.width().unwrap_or(0));
            left.map(|left| room = left).is_some()
        };
        chars.take_while(fits).map(char::len_utf8).sum()
    }
    if text.width() <= width {
        return text.into();
    }
    let end_room = width * 2 / 5;
    let start = bytes_within(text.chars(), width - end_room - 1);
    let end = text.len() - bytes_within(text[start..].chars().rev(), end_room);
    format!("{}…{}", &text[..start], &text[end..])
}

/// Sentences for a terminal, which wrap at the formatter's width. After `- ` they are indented.
#[derive(Debug)]
pub struct Paragraph<'a>(pub &'a str);

impl fmt::Display for Paragraph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = f.width().unwrap_or(DEFAULT_WIDTH).max(MIN_TEXT_WIDTH);
        let indent = if self.0.starts_with("- ") { "  " } else { "" };
        let mut line = String::new();
        for word in printable(self.0)
            .split(' ')
            .map(|word| elide(word, width - indent.len()))
        {
            if !line.is_empty() && line.width() + word.width() > width {
                writeln!(f, "{}", line.trim_end())?;
                line = indent.into();
            }
            line.extend([&word, " "]);
        }
        writeln!(f, "{}", line.trim_end())
    }
}

/// Prints `notes` as a list after a blank line, unless there are none.
pub(crate) fn print_notes(notes: &[String], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    if !notes.is_empty() {
        writeln!(f)?;
    }
    (notes.iter()).try_for_each(|note| fmt::Display::fmt(&Paragraph(&format!("- {note}")), f))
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
    // humansize panics past its last unit, and never returns from infinity.
    if bytes_per_second.abs() >= 1e26 {
        return format!("{bytes_per_second:.1e} B/s");
    }
    humansize::format_size_i(
        bytes_per_second,
        humansize::DECIMAL.decimal_places(1).suffix("/s"),
    )
}

/// A share from 0 to 1 as a percentage.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// A count with its noun, in the plural where that is needed.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// An empty cell for what was not measured.
pub fn or_blank<T>(value: Option<T>, format: impl FnOnce(T) -> String) -> String {
    value.map(format).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bandwidth_past_the_last_unit_is_still_printed() {
        assert_eq!(
            [2.5e9, 1.8e28, -1e308, f64::INFINITY].map(super::bandwidth),
            ["2.5 GB/s", "1.8e28 B/s", "-1.0e308 B/s", "inf B/s"]
        );
    }
}
