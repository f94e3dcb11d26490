//! Finds a table's header in the first lines of a file, and tells the table by its columns.

use crate::error::Cause;

/// How far down the header may be, under a title or a log's lines.
const MAX_LINES_ABOVE: usize = 200;

/// In the order in which a run's tables are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::rocprof) enum Table {
    Agents,
    Kernels,
    Counters,
    Copies,
    Allocations,
    Calls,
}

pub(in crate::rocprof) struct Header {
    pub(in crate::rocprof) table: Table,
    /// As the file has them.
    pub(super) names: Vec<String>,
    pub(super) delimiter: u8,
    pub(super) terminator: u8,
    pub(super) line: u64,
    /// Where the rows begin.
    pub(super) end: u64,
    /// rocprofv3 quotes every name, and a spreadsheet that saves the file again does not.
    pub(super) is_quoted: bool,
}

impl Header {
    pub(in crate::rocprof) fn find(head: &[u8]) -> Result<Self, Cause> {
        let terminator = if head.contains(&b'\n') { b'\n' } else { b'\r' };
        let lines = head
            .split_inclusive(|&byte| byte == terminator)
            .take(MAX_LINES_ABOVE);
        let mut end = 0;
        for (line, text) in (1..).zip(lines) {
            end += text.len() as u64;
            let text = String::from_utf8_lossy(text);
            for delimiter in *b",;\t|" {
                let names = text
                    .split(char::from(delimiter))
                    .map(|name| unquote(name).to_owned());
                let is_quoted = text.trim_start().starts_with('"');
                let names = names.collect();
                let header = Self {
                    table: Table::Calls,
                    names,
                    delimiter,
                    terminator,
                    line,
                    end,
                    is_quoted,
                };
                if let Some(table) = header.identify()? {
                    return Ok(Self { table, ..header });
                }
            }
        }
        Err(Cause::Unknown)
    }

    /// The position of a column, however its name is cased and spaced.
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| is_same_name(own, name))
    }

    fn identify(&self) -> Result<Option<Table>, Cause> {
        let has = |names: &[&str]| names.iter().all(|name| self.position(name).is_some());
        let unsupported = |what: &str| Err(Cause::Unsupported(what.into()));
        let has_time = has(&["Start_Timestamp"]) || has(&["End_Timestamp"]);
        Ok(Some(match () {
            () if has(&["Node_Id", "Agent_Type"]) => Table::Agents,
            () if has(&["Counter_Name", "Counter_Value", "Kernel_Name"]) => Table::Counters,
            () if has(&["KernelName", "gpu-id"]) => {
                return unsupported(
                    "the output of rocprof and rocprofv2 cannot be read; record with rocprofv3",
                );
            }
            () if has(&["Kernel_Name"]) && (has_time || has(&["Agent_Id"])) => Table::Kernels,
            () if has(&["Direction"]) && has_time || has(&["Source_Agent_Id"]) => Table::Copies,
            () if has(&["Operation", "Alloc_Flags"]) => {
                return unsupported("scratch memory is not reported; give the run's other files");
            }
            () if has(&["Operation", "Allocation_Size"]) => Table::Allocations,
            () if has(&["Function", "Domain"]) => Table::Calls,
            () if (has(&["Function"]) || has(&["Domain"])) && has_time => Table::Calls,
            () if has(&["Name", "Calls", "TotalDurationNs"]) => {
                return unsupported(
                    "a summary has no events to report; give the `_trace.csv` files that it sums up",
                );
            }
            () if has(&["Agent_Id", "Dispatch_Id"]) && has_time => Table::Kernels,
            () => return Ok(None),
        }))
    }
}

pub(super) fn is_same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes()
            .filter(u8::is_ascii_alphanumeric)
            .map(|byte| byte.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

/// A space before a quote makes a CSV parser keep the quotes.
pub(super) fn unquote(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .map_or(cell, str::trim)
}
