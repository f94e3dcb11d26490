//! Reads one process of rocprofv3's JSON. Its records refer to tables that may come after them,
//! so they are kept with their ids and resolved when the process's object ends.

mod records;

use std::collections::HashMap;

use serde::de::DeserializeOwned;

use super::agents::AgentId;
use super::run::{Allocation, Call, Dispatch, Run, Transfer};
use crate::{error::Cause, json::Stream, recording::Interval};
use records::*;

pub(super) fn read(stream: &mut Stream<'_>) -> Result<Run, Cause> {
    let mut process = Process::default();
    stream.object(|stream, key| match key {
        "agents" => each(stream, |agent: AgentRecord| {
            process.run.agents.add(agent.into())
        }),
        "counters" => each(stream, |counter: CounterInfo| {
            process
                .counter_names
                .insert(counter.id.handle, counter.name);
        }),
        "kernel_symbols" => each(stream, |symbol: Symbol| {
            process.symbols.insert(symbol.kernel_id, symbol);
        }),
        "strings" => stream.object(|stream, key| process.read_strings(stream, key)),
        "buffer_records" | "callback_records" => {
            stream.object(|stream, key| process.read_records(stream, key))
        }
        _ => stream.skip(),
    })?;
    Ok(process.resolve())
}

fn each<T: DeserializeOwned>(
    stream: &mut Stream<'_>,
    mut visit: impl FnMut(T),
) -> Result<(), Cause> {
    if stream.peek()? == Some(b'n') {
        return stream.skip();
    }
    stream.array(|stream| stream.value().map(&mut visit))
}

fn interval(start: i64, end: i64) -> Interval {
    Interval { start, end }
}

#[derive(Default)]
struct Process {
    run: Run,
    kinds: Vec<Kind>,
    /// The names of ROCTx ranges, by correlation id.
    messages: HashMap<u64, String>,
    symbols: HashMap<u64, Symbol>,
    counter_names: HashMap<u64, String>,
    kernels: Vec<KernelRecord>,
    counters: Vec<CounterRecord>,
    copies: Vec<CopyRecord>,
    allocations: Vec<AllocationRecord>,
    calls: Vec<CallRecord>,
}

impl Process {
    fn read_strings(&mut self, stream: &mut Stream<'_>, key: &str) -> Result<(), Cause> {
        match key {
            "buffer_records" => each(stream, |kind| self.kinds.push(kind)),
            "marker_api" => each(stream, |message: Message| {
                self.messages.insert(message.key, message.value);
            }),
            _ => stream.skip(),
        }
    }

    fn read_records(&mut self, stream: &mut Stream<'_>, key: &str) -> Result<(), Cause> {
        match key {
            "kernel_dispatch" => each(stream, |kernel| self.kernels.push(kernel)),
            "counter_collection" => each(stream, |mut record: CounterRecord| {
                record.sum_over_the_chip();
                self.counters.push(record);
            }),
            "memory_copy" => each(stream, |copy| self.copies.push(copy)),
            "memory_allocation" => each(stream, |allocation| self.allocations.push(allocation)),
            _ if key.ends_with("_api") => each(stream, |call| self.calls.push(call)),
            _ => stream.skip(),
        }
    }

    fn resolve(mut self) -> Run {
        let mut run = std::mem::take(&mut self.run);
        for kernel in &self.kernels {
            let time = interval(kernel.start_timestamp, kernel.end_timestamp);
            run.add_kernel(
                &self.dispatch(&kernel.dispatch_info, kernel.correlation_id),
                time,
            );
        }
        for (index, record) in (0..).zip(&self.counters) {
            let data = &record.dispatch_data;
            let dispatch = self.dispatch(&data.dispatch_info, data.correlation_id);
            let time = data
                .start_timestamp
                .zip(data.end_timestamp)
                .map(|(start, end)| interval(start, end));
            for CounterValue { counter_id, value } in &record.records {
                let name = self
                    .counter_names
                    .get(&counter_id.handle)
                    .map_or("unnamed counter", String::as_str);
                run.add_counter((&dispatch, index, time), name, *value);
            }
        }
        for copy in &self.copies {
            run.add_transfer(Transfer {
                direction: self.names(copy.kind, copy.operation).1,
                from: copy.src_agent_id.map(AgentId::from),
                to: copy.dst_agent_id.map(AgentId::from),
                process: None,
                time: interval(copy.start_timestamp, copy.end_timestamp),
                correlation: copy.correlation_id.id(),
                bytes: copy.bytes,
            });
        }
        for record in &self.allocations {
            run.add_allocation(Allocation {
                is_free: self
                    .names(record.kind, record.operation)
                    .1
                    .ends_with("FREE"),
                agent: record.agent_id.map(AgentId::from),
                bytes: record.allocation_size,
                process: None,
                address: record.address.as_ref().and_then(Address::number),
                time: interval(record.start_timestamp, record.end_timestamp),
            });
        }
        self.calls
            .iter()
            .for_each(|call| run.add_call(self.call(call)));
        run
    }

    fn call(&self, call: &CallRecord) -> Call<'_> {
        let (domain, function) = self.names(call.kind, call.operation);
        let has_message = domain.starts_with("MARKER_CORE") && function.ends_with('A');
        let message = has_message
            .then(|| self.messages.get(&call.correlation_id.internal))
            .flatten();
        Call {
            domain,
            name: message.map_or(function, String::as_str),
            process: 0,
            thread: call.thread_id,
            time: interval(call.start_timestamp, call.end_timestamp),
            correlation: call.correlation_id.id(),
            status: call.retval.hip,
            is_detached: matches!(function, "roctxRangeStartA" | "roctxProcessRangeA"),
        }
    }

    fn dispatch(&self, info: &DispatchInfo, correlation: Correlation) -> Dispatch<'_> {
        let symbol = self.symbols.get(&info.kernel_id);
        Dispatch {
            name: symbol.and_then(Symbol::name).unwrap_or("unnamed kernel"),
            agent: info.agent_id.into(),
            process: None,
            correlation: correlation.id(),
            launch: info.launch(symbol),
        }
    }

    /// The names of a record's kind and operation, whose numbers differ between releases.
    fn names(&self, kind: u32, operation: i32) -> (&str, &str) {
        let kind = self.kinds.get(kind as usize);
        let operation = kind.and_then(|kind| kind.operations.get(usize::try_from(operation).ok()?));
        (
            kind.map_or("", |kind| &kind.kind),
            operation.map_or("unnamed call", String::as_str),
        )
    }
}
