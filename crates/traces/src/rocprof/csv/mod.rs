//! Reads rocprofv3's CSV tables by the names of their columns, which change between releases.

mod header;
mod number;
mod row;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use inferometer_model::Launch;

use super::agents::{Agent, AgentId};
use super::run::{Allocation, Call, Dispatch, Run, Transfer, launch};
use crate::{error::Cause, input::Input, recording::Interval};
pub(super) use header::{Header, Table};
use number::{Fault, Rounded, Rounding};
use row::{Column, RESAVED, Row, for_each};

pub(super) fn read(input: Input, header: &Header, run: &mut Run) -> Result<(), Cause> {
    let mut shared = Shared::new(header)?;
    let read = match header.table {
        Table::Agents => agents,
        Table::Kernels => kernels,
        Table::Counters => counters,
        Table::Copies => copies,
        Table::Allocations => allocations,
        Table::Calls => calls,
    };
    read(input, header, &mut shared, run)?;
    match shared.rounding.verdict() {
        // A GPU's clock ticks every 10 ns, so rocprofv3's own file can look the same.
        Some(Rounded {
            line,
            value,
            is_certain,
        }) if is_certain && !header.is_quoted => Err(Cause::Invalid(format!(
            "line {line}: the timestamp {value}, like all the others, has lost precision in a spreadsheet, which keeps 15 digits; {RESAVED}"
        ))),
        Some(Rounded { line, value, .. }) => {
            run.note(format!("Timestamps such as {value} at line {line} may have lost precision: all end in zeros, as a spreadsheet that keeps 15 digits leaves them."));
            Ok(())
        }
        None => Ok(()),
    }
}

/// The columns that all tables of events have.
struct Shared {
    start: Column,
    end: Column,
    correlation: Column,
    guid: Column,
    rounding: Rounding,
}

impl Shared {
    fn new(header: &Header) -> Result<Self, Cause> {
        let time = |name| match header.table {
            Table::Agents | Table::Counters => Ok(header.optional(name)),
            _ => header.required(name),
        };
        Ok(Self {
            start: time("Start_Timestamp")?,
            end: time("End_Timestamp")?,
            correlation: header.optional("Correlation_Id"),
            guid: header.optional("Guid"),
            rounding: Rounding::default(),
        })
    }

    fn time(&mut self, row: &Row<'_>) -> Result<Interval, Cause> {
        let time = Interval {
            start: row.integer(self.start)?,
            end: row.integer(self.end)?,
        };
        // The end is often the last column, so a file that is cut within it has a whole last row.
        if time.end > 0 && time.end <= time.start / 9 {
            let (line, Interval { start, end }) = (row.line, time);
            return Err(Cause::Invalid(format!(
                "line {line}: End_Timestamp is {end}, with fewer digits than its start, {start}; was the file cut short?"
            )));
        }
        self.rounding.observe(row.line, time);
        Ok(time)
    }

    fn correlation(&self, row: &Row<'_>) -> Result<Option<u64>, Cause> {
        Ok(row.optional(self.correlation)?.filter(|&id| id != 0))
    }

    /// `rocpd convert` puts several processes in one file, each with a GUID and its own ids.
    fn process(&self, row: &Row<'_>) -> Option<u64> {
        let guid = row.text(self.guid);
        (!guid.is_empty()).then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(guid))
    }
}

/// `4`, `Agent 4`, `GPU 0` or `CPU 1`.
fn agent(row: &Row<'_>, column: Column) -> Result<AgentId, Cause> {
    let text = row.text(column);
    let (word, number) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or_default());
    let is = |name| header::is_same_name(word, name);
    match number::integer(number)
        .ok()
        .and_then(|number| number.try_into().ok())
    {
        Some(index) if is("GPU") => Ok(AgentId::Gpu(index)),
        Some(_) if is("CPU") => Ok(AgentId::Cpu),
        Some(node) if is("Agent") || word.is_empty() => Ok(AgentId::Node(node)),
        _ => Err(row.fault(column, Fault::NotANumber)),
    }
}

fn agents(input: Input, header: &Header, _: &mut Shared, run: &mut Run) -> Result<(), Cause> {
    let (node, kind) = (header.required("Node_Id")?, header.required("Agent_Type")?);
    let [
        logical,
        product,
        name,
        units,
        wave_size,
        waves,
        lds,
        workgroup,
    ] = [
        "Logical_Node_Id",
        "Product_Name",
        "Name",
        "Cu_Count",
        "Wave_Front_Size",
        "Max_Waves_Per_Cu",
        "Lds_Size_In_Kb",
        "Workgroup_Max_Size",
    ]
    .map(|name| header.optional(name));
    for_each(input, header, |row| {
        let product = Some(row.text(product)).filter(|text| !text.is_empty());
        run.agents.add(Agent {
            handle: None,
            node: row.integer(node)?,
            // An agent that the process cannot see has -1.
            logical_node: row.optional(logical).unwrap_or_default(),
            is_gpu: row.text(kind).eq_ignore_ascii_case("GPU"),
            product: product.unwrap_or_else(|| row.text(name)).into_owned(),
            compute_units: row.optional(units)?,
            wave_size: row.optional(wave_size)?,
            waves_per_unit: row.optional(waves)?,
            lds_kib: row.optional(lds)?,
            max_workgroup_size: row.optional(workgroup)?,
        });
        Ok(())
    })
}

struct DispatchColumns {
    name: Column,
    agent: Column,
    grid: [Column; 3],
    workgroup: [Column; 3],
    lds: Column,
    registers: [Column; 2],
}

impl DispatchColumns {
    /// The table of counters has only the product of each three dimensions.
    fn new(header: &Header) -> Result<Self, Cause> {
        let column = |name| header.optional(name);
        Ok(Self {
            name: header.required("Kernel_Name")?,
            agent: header.required("Agent_Id")?,
            grid: ["Grid_Size_X|Grid_Size", "Grid_Size_Y", "Grid_Size_Z"].map(column),
            workgroup: [
                "Workgroup_Size_X|Workgroup_Size",
                "Workgroup_Size_Y",
                "Workgroup_Size_Z",
            ]
            .map(column),
            lds: column("LDS_Block_Size|Group_Segment_Size"),
            registers: ["VGPR_Count|Arch_VGPR_Count", "Accum_VGPR_Count"].map(column),
        })
    }

    fn dispatch<'a>(
        &self,
        row: &Row<'_>,
        name: &'a str,
        shared: &Shared,
    ) -> Result<Dispatch<'a>, Cause> {
        Ok(Dispatch {
            name: if name.is_empty() {
                "unnamed kernel"
            } else {
                name.trim_end_matches(".kd")
            },
            agent: agent(row, self.agent)?,
            process: shared.process(row),
            correlation: shared.correlation(row)?,
            launch: self.launch(row)?,
        })
    }

    fn launch(&self, row: &Row<'_>) -> Result<Option<Launch>, Cause> {
        let Some((items, size)) = sides(row, self.grid)?.zip(sides(row, self.workgroup)?) else {
            return Ok(None);
        };
        let Some(mut launch) = launch(items, size) else {
            return Ok(None);
        };
        let [vector, accumulation] = self.registers;
        let accumulation = row.optional(accumulation)?.unwrap_or_default();
        launch.registers = row
            .optional::<u32>(vector)?
            .and_then(|vector| vector.checked_add(accumulation));
        launch.shared_memory_bytes = row.optional(self.lds)?;
        Ok(Some(launch))
    }
}

fn sides<T: TryFrom<u64> + From<u8>>(
    row: &Row<'_>,
    [x, y, z]: [Column; 3],
) -> Result<Option<[T; 3]>, Cause> {
    let [y, z] = [row.optional(y)?, row.optional(z)?].map(|side| side.unwrap_or(1.into()));
    Ok(row.optional(x)?.map(|x| [x, y, z]))
}

fn kernels(input: Input, header: &Header, shared: &mut Shared, run: &mut Run) -> Result<(), Cause> {
    let columns = DispatchColumns::new(header)?;
    for_each(input, header, |row| {
        let (time, name) = (shared.time(row)?, row.text(columns.name));
        run.add_kernel(&columns.dispatch(row, &name, shared)?, time);
        Ok(())
    })
}

fn counters(
    input: Input,
    header: &Header,
    shared: &mut Shared,
    run: &mut Run,
) -> Result<(), Cause> {
    let columns = DispatchColumns::new(header)?;
    let id = header
        .required("Dispatch_Id")
        .or_else(|error| header.required("Correlation_Id").map_err(|_| error))?;
    let (counter, value) = (
        header.required("Counter_Name")?,
        header.required("Counter_Value")?,
    );
    for_each(input, header, |row| {
        let time = (!row.text(shared.start).is_empty())
            .then(|| shared.time(row))
            .transpose()?;
        let name = row.text(columns.name);
        let dispatch = columns.dispatch(row, &name, shared)?;
        run.add_counter(
            (&dispatch, row.integer(id)?, time),
            &row.text(counter),
            row.float(value)?,
        );
        Ok(())
    })
}

fn copies(input: Input, header: &Header, shared: &mut Shared, run: &mut Run) -> Result<(), Cause> {
    let (from, to) = (
        header.required("Source_Agent_Id")?,
        header.required("Destination_Agent_Id")?,
    );
    let (direction, bytes) = (
        header.optional("Direction|Operation"),
        header.optional("Bytes|Size"),
    );
    for_each(input, header, |row| {
        run.add_transfer(Transfer {
            direction: &row.text(direction),
            from: Some(agent(row, from)?),
            to: Some(agent(row, to)?),
            process: shared.process(row),
            time: shared.time(row)?,
            correlation: shared.correlation(row)?,
            bytes: row.optional(bytes)?,
        });
        Ok(())
    })
}

fn allocations(
    input: Input,
    header: &Header,
    shared: &mut Shared,
    run: &mut Run,
) -> Result<(), Cause> {
    let (operation, bytes) = (
        header.required("Operation")?,
        header.required("Allocation_Size")?,
    );
    let (owner, address) = (
        header.required("Agent_Id")?,
        header.optional("Address|Starting_Address"),
    );
    for_each(input, header, |row| {
        let is_free = row.text(operation).to_ascii_uppercase().ends_with("FREE");
        run.add_allocation(Allocation {
            is_free,
            agent: (!is_free).then(|| agent(row, owner)).transpose()?,
            bytes: row.optional(bytes)?.unwrap_or_default(),
            process: shared.process(row),
            address: row.optional(address)?,
            time: shared.time(row)?,
        });
        Ok(())
    })
}

fn calls(input: Input, header: &Header, shared: &mut Shared, run: &mut Run) -> Result<(), Cause> {
    let (domain, function) = (header.required("Domain")?, header.required("Function")?);
    let (process, thread) = (header.optional("Process_Id"), header.optional("Thread_Id"));
    for_each(input, header, |row| {
        run.add_call(Call {
            domain: &row.text(domain),
            name: &row.text(function),
            process: shared
                .process(row)
                .or(row.optional(process)?)
                .unwrap_or_default(),
            thread: row.optional(thread)?.unwrap_or(1),
            time: shared.time(row)?,
            correlation: shared.correlation(row)?,
            status: None,
            is_detached: false,
        });
        Ok(())
    })
}
