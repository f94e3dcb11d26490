//! Tells which of a run's agents are GPUs, and gives each its index among the GPUs.

use std::collections::{BTreeMap, BTreeSet};

use inferometer_model::{GpuProperties, Name, Vendor};

use crate::recording::MAX_GPUS;

/// How an event names an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AgentId {
    /// By its place among all agents, CPUs first.
    Node(u32),
    /// As `--agent-index type-relative` does.
    Gpu(u32),
    Cpu,
    /// As the JSON does.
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
    pub(super) product: String,
    pub(super) compute_units: Option<u32>,
    pub(super) wave_size: Option<u32>,
    pub(super) waves_per_unit: Option<u32>,
    pub(super) lds_kib: Option<u32>,
    pub(super) max_workgroup_size: Option<u32>,
}

#[derive(Clone, Default)]
pub(super) struct Agents {
    by_node: BTreeMap<u32, Agent>,
    /// The indexes of the GPUs that events have named.
    used: BTreeSet<u32>,
    /// The GPUs that the table lacks, and that so go by their number as an agent.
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

    /// Where an agent is that may be of either kind. The driver lists CPUs before GPUs.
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

    /// Of the GPUs that were used.
    pub(super) fn properties(&self) -> BTreeMap<u32, GpuProperties> {
        let describe = |index: u32| {
            let agent = self
                .gpus()
                .nth(index as usize)
                .filter(|_| !self.unlisted.contains(&index));
            let mut gpu = agent.map(Agent::properties).unwrap_or_default();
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
        let mut gpu = GpuProperties::default();
        gpu.name = (!self.product.is_empty()).then(|| Name::new(&self.product));
        (gpu.sm_count, gpu.warp_size) = (self.compute_units, self.wave_size);
        let waves = self.waves_per_unit.zip(self.wave_size);
        gpu.max_threads_per_sm = waves.and_then(|(waves, size)| waves.checked_mul(size));
        gpu.shared_memory_per_sm = self.lds_kib.and_then(|kib| kib.checked_mul(1024));
        gpu.max_threads_per_block = self.max_workgroup_size;
        gpu
    }
}
