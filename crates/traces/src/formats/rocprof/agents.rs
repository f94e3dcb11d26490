//! ROCm calls both CPUs and GPUs agents. This finds the GPUs, and gives each its index among them.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_model::{GpuProperties, Name, Vendor};
use serde::Deserialize;

use crate::recording::MAX_GPUS;

/// How an event names an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AgentId {
    /// By its place among all agents, CPUs first.
    Node(u32),
    /// By its place among the GPUs, as with `--agent-index type-relative`.
    Gpu(u32),
    Cpu,
    /// By the opaque handle that the JSON uses.
    Handle(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Host,
    Gpu(u32),
}

/// A row of the run's table of agents.
#[derive(Clone, Default)]
pub(super) struct Agent {
    pub(super) handle: Option<u64>,
    pub(super) node: u32,
    /// Its number among the agents that the process could see.
    pub(super) logical_node: Option<u32>,
    pub(super) is_gpu: bool,
    pub(super) hardware: Hardware,
}

/// An agent's properties, which have the same names in the CSV and the JSON.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Hardware {
    product_name: Option<String>,
    name: Option<String>,
    cu_count: Option<u32>,
    wave_front_size: Option<u32>,
    max_waves_per_cu: Option<u32>,
    lds_size_in_kb: Option<u32>,
    workgroup_max_size: Option<u32>,
}

#[derive(Clone, Default)]
pub(super) struct Agents {
    by_node: BTreeMap<u32, Agent>,
    /// The indexes of the GPUs that events have named.
    used: BTreeSet<u32>,
    /// The GPUs that are missing from the table. Their agent number serves as their index.
    unlisted: BTreeSet<u32>,
}

impl Agents {
    pub(super) fn add(&mut self, agent: Agent) {
        if self.by_node.len() < MAX_GPUS {
            self.by_node.entry(agent.node).or_insert(agent);
        }
    }

    /// Where an agent is, if the table or its id says.
    pub(super) fn place(&self, id: AgentId) -> Option<Place> {
        let mut agents = self.by_node.values();
        let agent = match id {
            AgentId::Cpu => return Some(Place::Host),
            AgentId::Gpu(index) => return Some(Place::Gpu(index)),
            AgentId::Handle(handle) => agents.find(|agent| agent.handle == Some(handle)),
            AgentId::Node(node) => agents
                .find(|agent| agent.logical_node == Some(node))
                .or(self.by_node.get(&node)),
        }?;
        let index = self.gpus().position(|gpu| gpu.node == agent.node);
        Some(index.map_or(Place::Host, |index| Place::Gpu(index as u32)))
    }

    /// The index of an agent that an event shows to be a GPU, unless the table says otherwise.
    pub(super) fn gpu(&mut self, id: AgentId) -> Option<u32> {
        let index = match (self.place(id), id) {
            (Some(Place::Gpu(index)), _) => index,
            (None, AgentId::Node(number)) => self.unlisted(number),
            (None, AgentId::Handle(number)) => self.unlisted(number as u32),
            _ => return None,
        };
        self.used.insert(index);
        Some(index)
    }

    /// Whether an agent is a CPU or a GPU. Without the table, this relies on CPUs being listed first.
    pub(super) fn deduce(&mut self, id: AgentId) -> Option<Place> {
        let follows_a_gpu = |number| self.unlisted.first().is_some_and(|&gpu| gpu <= number);
        match (self.place(id), id) {
            (Some(Place::Host), _) | (None, AgentId::Node(0)) => Some(Place::Host),
            (None, AgentId::Node(number)) if !follows_a_gpu(number) => None,
            (None, AgentId::Handle(_)) => None,
            _ => self.gpu(id).map(Place::Gpu),
        }
    }

    pub(super) fn has_unlisted(&self) -> bool {
        !self.unlisted.is_empty()
    }

    /// The properties of the GPUs that were used, by index.
    pub(super) fn properties(&self) -> BTreeMap<u32, GpuProperties> {
        let describe = |index: u32| {
            let agent = self
                .gpus()
                .nth(index as usize)
                .filter(|_| !self.unlisted.contains(&index));
            let mut gpu = agent.map_or_else(GpuProperties::default, Agent::properties);
            gpu.vendor = Some(Vendor::Amd);
            (index, gpu)
        };
        self.used.iter().copied().map(describe).collect()
    }

    fn unlisted(&mut self, number: u32) -> u32 {
        self.unlisted.insert(number);
        number
    }

    fn gpus(&self) -> impl Iterator<Item = &Agent> {
        self.by_node.values().filter(|agent| agent.is_gpu)
    }
}

impl Agent {
    fn properties(&self) -> GpuProperties {
        let (hardware, mut gpu) = (&self.hardware, GpuProperties::default());
        let mut names = hardware.product_name.iter().chain(&hardware.name);
        gpu.name = names
            .find(|name| !name.is_empty())
            .map(|name| Name::new(name));
        (gpu.sm_count, gpu.warp_size) = (hardware.cu_count, hardware.wave_front_size);
        let waves = hardware.max_waves_per_cu.zip(hardware.wave_front_size);
        gpu.max_threads_per_sm = waves.and_then(|(waves, size)| waves.checked_mul(size));
        gpu.shared_memory_per_sm = hardware.lds_size_in_kb.and_then(|kb| kb.checked_mul(1024));
        gpu.max_threads_per_block = hardware.workgroup_max_size;
        gpu
    }
}
