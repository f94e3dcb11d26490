//! Finds the header in the first lines of a CSV file, and identifies the table by its columns.

use csv::StringRecord;

use crate::error::Cause;

/// A title, or the lines of a log, may come before the header.
const MAX_LINES_ABOVE: usize = 200;

/// The struct fields that columns fill. After a `|` comes the name in other releases or tables.
const FIELDS: &str = "accum_vgpr_count address|starting_address agent_id agent_type \
    allocation_size bytes|size correlation_id counter_name counter_value cu_count \
    destination_agent_id direction dispatch_id domain end_timestamp function \
    grid_size_x|grid_size grid_size_y grid_size_z guid kernel_name \
    lds_block_size|group_segment_size lds_size_in_kb logical_node_id max_waves_per_cu name node_id \
    operation process_id product_name source_agent_id start_timestamp thread_id \
    vgpr_count|arch_vgpr_count wave_front_size workgroup_max_size workgroup_size_x|workgroup_size \
    workgroup_size_y workgroup_size_z";

/// A run's tables are read in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Table {
    Agents,
    Kernels,
    Counters,
    Copies,
    Allocations,
    Calls,
}

pub(crate) struct Header {
    pub(crate) table: Table,
    /// The columns' names as the file spells them.
    pub(super) names: Vec<String>,
    pub(super) delimiter: u8,
    pub(super) terminator: u8,
    pub(super) line: u64,
    /// The offset of the first row.
    pub(super) end: u64,
    /// rocprofv3 quotes every name, and a spreadsheet that saves the file again does not.
    pub(super) is_quoted: bool,
}

impl Header {
    pub(crate) fn find(head: &[u8]) -> Result<Self, Cause> {
        let terminator = if head.contains(&b'\n') { b'\n' } else { b'\r' };
        let lines = head.split_inclusive(|&byte| byte == terminator);
        let mut end = 0;
        for (line, text) in (1..).zip(lines.take(MAX_LINES_ABOVE)) {
            end += text.len() as u64;
            let text = String::from_utf8_lossy(text);
            for delimiter in *b",;\t|" {
                let names = Vec::from_iter(text.split(char::from(delimiter)).map(unquote));
                if let Some(table) = identify(&names)? {
                    return Ok(Self {
                        table,
                        names: names.into_iter().map(str::to_owned).collect(),
                        delimiter,
                        terminator,
                        line,
                        end,
                        is_quoted: text.trim_start().starts_with('"'),
                    });
                }
            }
        }
        Err(Cause::Unknown)
    }

    /// The position of a column that the table must have exactly once.
    pub(super) fn require(&self, name: &str) -> Result<usize, Cause> {
        let mut found = (0..self.names.len()).filter(|&at| is_same_name(&self.names[at], name));
        let problem = match (found.next(), found.next()) {
            (Some(at), None) => return Ok(at),
            (None, _) => format!("no column {name}; give the file as rocprofv3 wrote it"),
            _ => format!("the column {name} twice; remove one"),
        };
        let line = self.line;
        Err(Cause::Invalid(format!(
            "line {line}: the header has {problem}"
        )))
    }

    /// The struct field that each column fills, which is blank for a column that we do not use.
    pub(super) fn fields(&self) -> StringRecord {
        let last = self.names.iter().rposition(|name| !name.is_empty());
        let mut fields = vec![""; last.map_or(0, |last| last + 1)];
        let position = |name| self.names.iter().position(|own| is_same_name(own, name));
        for names in FIELDS.split(' ') {
            if let Some(at) = names.split('|').find_map(position) {
                fields[at] = names.split_once('|').map_or(names, |(field, _)| field);
            }
        }
        fields.into()
    }
}

fn identify(names: &[&str]) -> Result<Option<Table>, Cause> {
    let has = |wanted| names.iter().any(|name| is_same_name(name, wanted));
    let unsupported = |what: &str| Err(Cause::Unsupported(what.into()));
    let has_time = has("Start_Timestamp") || has("End_Timestamp");
    if has("Node_Id") && has("Agent_Type") {
        Ok(Some(Table::Agents))
    } else if has("Counter_Name") && has("Counter_Value") && has("Kernel_Name") {
        Ok(Some(Table::Counters))
    } else if has("KernelName") && has("gpu-id") {
        unsupported("the output of rocprof and rocprofv2 cannot be read; record with rocprofv3")
    } else if has("Kernel_Name") && (has_time || has("Agent_Id")) {
        Ok(Some(Table::Kernels))
    } else if has("Direction") && has_time || has("Source_Agent_Id") {
        Ok(Some(Table::Copies))
    } else if has("Operation") && has("Alloc_Flags") {
        unsupported("scratch memory is not reported; give the run's other files")
    } else if has("Operation") && has("Allocation_Size") {
        Ok(Some(Table::Allocations))
    } else if has("Function") && has("Domain") || (has("Function") || has("Domain")) && has_time {
        Ok(Some(Table::Calls))
    } else if has("Name") && has("Calls") && has("TotalDurationNs") {
        unsupported(
            "a summary has no events to report; give the `_trace.csv` files that it sums up",
        )
    } else {
        Ok((has("Agent_Id") && has("Dispatch_Id") && has_time).then_some(Table::Kernels))
    }
}

/// Compares letters and digits only, and ignores case.
pub(super) fn is_same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes()
            .filter(u8::is_ascii_alphanumeric)
            .map(|byte| byte.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

/// Trims a cell and removes its quotes, which a CSV parser keeps if a space comes before them.
pub(super) fn unquote(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .map_or(cell, str::trim)
}
