//! Streams a table's rows into structs. An error gives the line, the column and the value.

use std::io::{self, Read};

use csv::{ByteRecord, DeserializeErrorKind, ErrorKind, ReaderBuilder, StringRecord, Terminator};
use serde::de::DeserializeOwned;

use super::header::{Header, is_same_name, unquote};
use super::spreadsheet::{ADVICE, Fault, plain_number};
use crate::error::Cause;

/// Kernels' names reach tens of kilobytes.
const MAX_ROW_BYTES: u64 = 8 << 20;

pub(super) struct Row<'a> {
    pub(super) line: u64,
    header: &'a Header,
    fields: StringRecord,
    cells: StringRecord,
}

impl Row<'_> {
    /// Fills each field of `T` from its column; see [`Header::fields`].
    pub(super) fn parse<T: DeserializeOwned>(&mut self) -> Result<T, Cause> {
        loop {
            let error = match self.cells.deserialize(Some(&self.fields)) {
                Ok(parsed) => return Ok(parsed),
                Err(error) => error,
            };
            let (at, is_integer) = match error.kind() {
                ErrorKind::Deserialize { err, .. } if let Some(at) = err.field() => (
                    at as usize,
                    matches!(err.kind(), DeserializeErrorKind::ParseInt(_)),
                ),
                _ => return Err(cause(error)),
            };
            // A spreadsheet may have formatted the number, so try again with its plain form.
            let plain = match plain_number(&self.cells[at], is_integer) {
                Ok(plain) if plain != self.cells[at] => plain,
                result => return Err(self.fault(at, result.err().unwrap_or(Fault::Invalid))),
            };
            let mut cells = Vec::from_iter(&self.cells);
            cells[at] = &plain;
            self.cells = cells.into();
        }
    }

    /// The error for a column whose value is missing or makes no sense.
    pub(super) fn invalid(&self, column: &str) -> Cause {
        match self.header.require(column) {
            Ok(at) => self.fault(at, Fault::Invalid),
            Err(missing) => missing,
        }
    }

    fn fault(&self, at: usize, fault: Fault) -> Cause {
        let value: String = self.cells[at].chars().take(40).collect();
        let what = match fault {
            Fault::Invalid if value.is_empty() => "empty; mend or remove that line".into(),
            Fault::Invalid => {
                format!("`{value}`, which is not a valid value; mend or remove that line")
            }
            Fault::Shortened => {
                format!("`{value}`, which has lost precision in a spreadsheet; {ADVICE}")
            }
            Fault::Ambiguous => {
                format!("`{value}`, whose mark may be for decimals or for thousands; {ADVICE}")
            }
        };
        let (line, column) = (self.line, &self.header.names[at]);
        Cause::Invalid(format!("line {line}: {column} is {what}"))
    }
}

/// Visits the rows after the header, other than empty ones, comments, totals and repeated headers.
pub(super) fn for_each(
    mut source: impl Read,
    header: &Header,
    mut visit: impl FnMut(&mut Row<'_>) -> Result<(), Cause>,
) -> Result<(), Cause> {
    io::copy(&mut source.by_ref().take(header.end), &mut io::sink())?;
    // If even the last row has a terminator, the reader's line is always the one after the row.
    let ending = [header.terminator];
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(header.delimiter)
        .terminator(Terminator::Any(header.terminator))
        .buffer_capacity(64 << 10)
        .from_reader(source.chain(&ending[..]).take(MAX_ROW_BYTES));
    let mut row = Row {
        line: header.line,
        header,
        fields: header.fields(),
        cells: StringRecord::new(),
    };
    let width = row.fields.len();
    let name = (header
        .require("Kernel_Name")
        .or_else(|_| header.require("Function")))
    .ok();
    let mut raw = ByteRecord::new();
    while reader.read_byte_record(&mut raw).map_err(cause)? {
        let position = reader.position();
        let line = header.line + position.record().max(position.line() - 1);
        if reader.get_ref().limit() == 0 {
            let most = MAX_ROW_BYTES >> 20;
            return Err(Cause::Invalid(format!(
                "line {line}: the row is over {most} MiB long; is a quote left open?"
            )));
        }
        reader.get_mut().set_limit(MAX_ROW_BYTES);

        if let Some(name) = name.filter(|_| filled(&raw) > header.names.len()) {
            rejoin(&mut raw, name, width, header.delimiter);
        }
        row.line = line;
        row.cells.clear();
        for cell in &raw {
            match str::from_utf8(cell) {
                Ok(text) if text.is_ascii() => row.cells.push_field(unquote(text)),
                _ => row.cells.push_field(unquote(
                    &String::from_utf8_lossy(cell).replace('\u{a0}', " "),
                )),
            }
        }

        let (first, filled) = (&row.cells[0], filled(&raw));
        let is_comment = filled == 1 && first.starts_with(['#', '`']);
        let is_total = name != Some(0) && first.eq_ignore_ascii_case("total");
        let is_header = raw.len() > 1
            && (row.cells.iter().zip(&header.names)).all(|(cell, name)| is_same_name(cell, name));
        let advice = match raw.len() {
            _ if filled == 0 || is_comment || is_total || is_header => continue,
            _ if filled > header.names.len() => "mend that line",
            count if count < width => "was the file cut short?",
            _ => {
                visit(&mut row)?;
                continue;
            }
        };
        let count = raw.len();
        return Err(Cause::Invalid(format!(
            "line {line} has {count} of the header's {width} columns; {advice}"
        )));
    }
    Ok(())
}

/// The number of cells up to the last one that is not blank.
fn filled(cells: &ByteRecord) -> usize {
    let last = cells.iter().rposition(|cell| !cell.trim_ascii().is_empty());
    last.map_or(0, |last| last + 1)
}

/// rocprofv3 does not escape the quotes in a name, so the parser splits such a name at its commas.
fn rejoin(cells: &mut ByteRecord, name: usize, width: usize, delimiter: u8) {
    let pieces = name..=name + filled(cells) - width;
    let mut parts: Vec<&[u8]> = cells.iter().collect();
    let joined = parts[pieces.clone()].join(&delimiter);
    if joined.contains(&b'"') {
        parts.splice(pieces, [&joined[..]]);
        *cells = parts.into();
    }
}

fn cause(error: csv::Error) -> Cause {
    let message = format!("{error}; give the file as rocprofv3 wrote it");
    match error.into_kind() {
        ErrorKind::Io(error) => error.into(),
        _ => Cause::Invalid(message),
    }
}
