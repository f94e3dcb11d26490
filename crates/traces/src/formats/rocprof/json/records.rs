//! The parts of rocprofv3's JSON records that are in use.

use inferometer_model::Launch;
use serde::Deserialize;

use crate::formats::rocprof::agents::{Agent, AgentId, Hardware};
use crate::formats::rocprof::run::launch;

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Handle {
    pub(super) handle: u64,
}

impl From<Handle> for AgentId {
    fn from(id: Handle) -> Self {
        Self::Handle(id.handle)
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Correlation {
    pub(super) internal: u64,
}

impl Correlation {
    pub(super) fn id(self) -> Option<u64> {
        (self.internal != 0).then_some(self.internal)
    }
}

#[derive(Deserialize)]
pub(super) struct AgentRecord {
    id: Handle,
    r#type: u32,
    node_id: Option<u32>,
    #[serde(flatten)]
    hardware: Hardware,
}

impl From<AgentRecord> for Agent {
    fn from(record: AgentRecord) -> Self {
        const GPU: u32 = 2;
        Self {
            handle: Some(record.id.handle),
            node: record.node_id.unwrap_or(record.id.handle as u32),
            logical_node: None,
            is_gpu: record.r#type == GPU,
            hardware: record.hardware,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Kind {
    pub(super) kind: String,
    pub(super) operations: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Message {
    pub(super) key: u64,
    pub(super) value: String,
}

#[derive(Deserialize)]
pub(super) struct CounterInfo {
    pub(super) id: Handle,
    pub(super) name: String,
}

#[derive(Deserialize)]
pub(super) struct Symbol {
    pub(super) kernel_id: u64,
    pub(super) formatted_kernel_name: Option<String>,
    pub(super) kernel_name: Option<String>,
    pub(super) arch_vgpr_count: Option<u32>,
    pub(super) accum_vgpr_count: Option<u32>,
}

impl Symbol {
    /// `.kd` marks the kernel's descriptor.
    pub(super) fn name(&self) -> Option<&str> {
        let mut names = [&self.formatted_kernel_name, &self.kernel_name]
            .into_iter()
            .flatten();
        names
            .find(|name| !name.is_empty())
            .map(|name| name.trim_end_matches(".kd"))
    }
}

#[derive(Deserialize)]
pub(super) struct Dimensions<T> {
    x: T,
    y: T,
    z: T,
}

#[derive(Deserialize)]
pub(super) struct DispatchInfo {
    pub(super) agent_id: Handle,
    pub(super) kernel_id: u64,
    pub(super) group_segment_size: Option<u32>,
    pub(super) workgroup_size: Option<Dimensions<u32>>,
    pub(super) grid_size: Option<Dimensions<u64>>,
}

impl DispatchInfo {
    pub(super) fn launch(&self, symbol: Option<&Symbol>) -> Option<Launch> {
        let (grid, group) = self.grid_size.as_ref().zip(self.workgroup_size.as_ref())?;
        let mut launch = launch([grid.x, grid.y, grid.z], [group.x, group.y, group.z])?;
        launch.shared_memory_bytes = self.group_segment_size;
        launch.registers = symbol.and_then(|symbol| {
            symbol
                .arch_vgpr_count?
                .checked_add(symbol.accum_vgpr_count.unwrap_or_default())
        });
        Some(launch)
    }
}

#[derive(Deserialize)]
pub(super) struct KernelRecord {
    #[serde(default)]
    pub(super) correlation_id: Correlation,
    pub(super) start_timestamp: i64,
    pub(super) end_timestamp: i64,
    pub(super) dispatch_info: DispatchInfo,
}

#[derive(Deserialize)]
pub(super) struct CounterRecord {
    pub(super) dispatch_data: CountedDispatch,
    pub(super) records: Vec<CounterValue>,
}

impl CounterRecord {
    /// A counter can have hundreds of values, one for each part of the chip.
    pub(super) fn sum_over_the_chip(&mut self) {
        self.records.sort_by_key(|record| record.counter_id.handle);
        self.records.dedup_by(|next, kept| {
            let is_same = next.counter_id.handle == kept.counter_id.handle;
            kept.value += if is_same { next.value } else { 0.0 };
            is_same
        });
        self.records.shrink_to_fit();
    }
}

#[derive(Deserialize)]
pub(super) struct CountedDispatch {
    #[serde(default)]
    pub(super) correlation_id: Correlation,
    pub(super) start_timestamp: Option<i64>,
    pub(super) end_timestamp: Option<i64>,
    pub(super) dispatch_info: DispatchInfo,
}

#[derive(Deserialize)]
pub(super) struct CounterValue {
    pub(super) counter_id: Handle,
    pub(super) value: f64,
}

#[derive(Deserialize)]
pub(super) struct CopyRecord {
    #[serde(default)]
    pub(super) kind: u32,
    #[serde(default)]
    pub(super) operation: i32,
    #[serde(default)]
    pub(super) correlation_id: Correlation,
    pub(super) start_timestamp: i64,
    pub(super) end_timestamp: i64,
    pub(super) src_agent_id: Option<Handle>,
    pub(super) dst_agent_id: Option<Handle>,
    pub(super) bytes: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct AllocationRecord {
    pub(super) kind: u32,
    pub(super) operation: i32,
    pub(super) start_timestamp: i64,
    pub(super) end_timestamp: i64,
    pub(super) agent_id: Option<Handle>,
    #[serde(alias = "starting_address")]
    pub(super) address: Option<Address>,
    #[serde(default)]
    pub(super) allocation_size: u64,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Address {
    Hex(Box<str>),
    Number(u64),
    Handle(Handle),
}

impl Address {
    pub(super) fn number(&self) -> Option<u64> {
        match self {
            Self::Hex(text) => u64::from_str_radix(text.trim_start_matches("0x"), 16).ok(),
            Self::Number(handle) | Self::Handle(Handle { handle }) => Some(*handle),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct CallRecord {
    pub(super) kind: u32,
    pub(super) operation: i32,
    #[serde(default)]
    pub(super) thread_id: u64,
    #[serde(default)]
    pub(super) correlation_id: Correlation,
    pub(super) start_timestamp: i64,
    pub(super) end_timestamp: i64,
    #[serde(default)]
    pub(super) retval: Returned,
}

#[derive(Default, Deserialize)]
pub(super) struct Returned {
    #[serde(rename = "hipError_t_retval")]
    pub(super) hip: Option<i64>,
}
