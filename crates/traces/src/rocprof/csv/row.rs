//! Streams a table's rows, and says by line, column and value what is wrong with one.

use std::borrow::Cow;
use std::io::{self, Read};

use csv::{ByteRecord, ReaderBuilder, Terminator};

use super::header::{Header, is_same_name, unquote};
use super::number::{self, Fault};
use crate::error::Cause;

/// Kernels' names reach tens of kilobytes.
const MAX_ROW_BYTES: u64 = 8 << 20;

pub(super) const RESAVED: &str =
    "give the file as rocprofv3 wrote it, or import its columns into the spreadsheet as text";

/// A column, which the table may lack.
#[derive(Clone, Copy)]
pub(super) struct Column {
    name: &'static str,
    position: Option<usize>,
}

impl Header {
    /// A column by its names in different releases, as in `new|old`.
    pub(super) fn optional(&self, names: &'static str) -> Column {
        let found = names
            .split('|')
            .find_map(|name| Some((name, self.position(name)?)));
        Column {
            name: found.map_or(names, |(name, _)| name),
            position: found.map(|(_, at)| at),
        }
    }

    pub(super) fn required(&self, name: &'static str) -> Result<Column, Cause> {
        let line = self.line;
        match self
            .names
            .iter()
            .filter(|own| is_same_name(own, name))
            .count()
        {
            1 => Ok(self.optional(name)),
            0 => Err(Cause::Invalid(format!(
                "line {line}: the header has no column {name}; give the file as rocprofv3 wrote it"
            ))),
            _ => Err(Cause::Invalid(format!(
                "line {line}: the header has the column {name} twice; remove one"
            ))),
        }
    }
}

pub(super) struct Row<'a> {
    pub(super) line: u64,
    cells: &'a ByteRecord,
}

impl<'a> Row<'a> {
    /// Empty if the table lacks the column.
    pub(super) fn text(&self, column: Column) -> Cow<'a, str> {
        let cell = column
            .position
            .and_then(|at| self.cells.get(at))
            .unwrap_or_default();
        match String::from_utf8_lossy(cell) {
            Cow::Borrowed(text) if text.is_ascii() => unquote(text).into(),
            text => unquote(&text).replace('\u{a0}', " ").into(),
        }
    }

    pub(super) fn optional<T: TryFrom<u64>>(&self, column: Column) -> Result<Option<T>, Cause> {
        let text = self.text(column);
        let number = || {
            number::integer(&text)?
                .try_into()
                .map_err(|_| Fault::NotANumber)
        };
        (!text.is_empty())
            .then(number)
            .transpose()
            .map_err(|fault| self.fault(column, fault))
    }

    pub(super) fn integer<T: TryFrom<u64>>(&self, column: Column) -> Result<T, Cause> {
        self.optional(column)?
            .ok_or_else(|| self.fault(column, Fault::NotANumber))
    }

    pub(super) fn float(&self, column: Column) -> Result<f64, Cause> {
        number::float(&self.text(column)).map_err(|fault| self.fault(column, fault))
    }

    pub(super) fn fault(&self, column: Column, fault: Fault) -> Cause {
        let value: String = self.text(column).chars().take(40).collect();
        let what = match fault {
            Fault::NotANumber if value.is_empty() => "is empty; mend or remove that line".into(),
            Fault::NotANumber => {
                format!("is `{value}`, which is not a valid value; mend or remove that line")
            }
            Fault::Shortened => {
                format!("is `{value}`, which has lost precision in a spreadsheet; {RESAVED}")
            }
            Fault::Ambiguous => {
                format!("is `{value}`, whose mark may be for decimals or for thousands; {RESAVED}")
            }
        };
        Cause::Invalid(format!("line {}: {} {what}", self.line, column.name))
    }
}

/// Passes over empty rows, remarks, totals and repeats of the header.
pub(super) fn for_each(
    mut source: impl Read,
    header: &Header,
    mut visit: impl FnMut(&Row<'_>) -> Result<(), Cause>,
) -> Result<(), Cause> {
    io::copy(&mut source.by_ref().take(header.end), &mut io::sink())?;
    // With every row ended, the reader's line is always the one after the row.
    let ending = [header.terminator];
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(header.delimiter)
        .terminator(Terminator::Any(header.terminator))
        .buffer_capacity(64 << 10)
        .from_reader(source.chain(&ending[..]).take(MAX_ROW_BYTES));
    let width = header
        .names
        .iter()
        .rposition(|name| !name.is_empty())
        .map_or(0, |last| last + 1);
    let name = header.optional("Kernel_Name|Function").position;
    let mut cells = ByteRecord::new();
    while reader.read_byte_record(&mut cells).map_err(cause)? {
        let position = reader.position();
        let line = header.line + position.record().max(position.line() - 1);
        if reader.get_ref().limit() == 0 {
            let most = MAX_ROW_BYTES >> 20;
            return Err(Cause::Invalid(format!(
                "line {line}: the row is over {most} MiB long; is a quote left open?"
            )));
        }
        reader.get_mut().set_limit(MAX_ROW_BYTES);

        let Some(filled) = cells.iter().rposition(|cell| !cell.trim_ascii().is_empty()) else {
            continue;
        };
        let is_remark = filled == 0 && matches!(cells[0].first(), Some(b'#' | b'`'));
        let is_total = name != Some(0) && cells[0].trim_ascii().eq_ignore_ascii_case(b"total");
        if is_remark || is_total || is_header(&cells, header) {
            continue;
        }
        if let Some(name) = name.filter(|_| filled >= header.names.len()) {
            rejoin(&mut cells, name, filled + 1 - width, header.delimiter);
        }
        let is_too_wide = cells
            .iter()
            .skip(header.names.len())
            .any(|cell| !cell.trim_ascii().is_empty());
        if cells.len() < width || is_too_wide {
            let advice = if is_too_wide {
                "mend that line"
            } else {
                "was the file cut short?"
            };
            let count = cells.len();
            return Err(Cause::Invalid(format!(
                "line {line} has {count} of the header's {width} columns; {advice}"
            )));
        }
        visit(&Row {
            line,
            cells: &cells,
        })?;
    }
    Ok(())
}

fn is_header(cells: &ByteRecord, header: &Header) -> bool {
    let is_name = |(cell, name): (&[u8], &String)| {
        str::from_utf8(cell).is_ok_and(|cell| is_same_name(cell, name))
    };
    cells.len() > 1 && cells.iter().zip(&header.names).all(is_name)
}

/// rocprofv3 does not escape the quotes in a name, which then falls apart at its commas.
fn rejoin(cells: &mut ByteRecord, name: usize, surplus: usize, delimiter: u8) {
    let mut parts: Vec<&[u8]> = cells.iter().collect();
    let joined = parts[name..=name + surplus].join(&delimiter);
    if joined.contains(&b'"') {
        parts.splice(name..=name + surplus, [&joined[..]]);
        *cells = parts.into();
    }
}

fn cause(error: csv::Error) -> Cause {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error.into(),
        other => Cause::Invalid(format!(
            "the CSV cannot be read ({other:?}); record the trace again"
        )),
    }
}
