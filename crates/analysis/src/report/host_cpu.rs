//! What a service's processes got of the host's CPUs.

use serde::{Deserialize, Serialize};

use super::Report;
use super::table::{Table, or_blank, seconds};
use inferometer_model::{Counter, CpuEvent, CpuMode, HostCpu, Totals};

/// The CPU time of a service's processes, and what held them up. Times are sums over threads and
/// processes, so they may exceed the wall time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HostCpuUse {
    /// Time on a core, in the program's own code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_seconds: Option<f64>,
    /// Time on a core, in the kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_seconds: Option<f64>,
    /// Time in which threads were ready to run and had no core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_seconds: Option<f64>,
    /// Time in which a cgroup's CPU limit held them back, summed over cores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_seconds: Option<f64>,
    /// Time in which one thread of a process used a whole core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saturated_seconds: Option<f64>,
    /// The CPU's own counters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<CpuEventRow>,
}

/// One of the CPU's own counters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CpuEventRow {
    /// What it counts.
    pub event: CpuEvent,
    /// In which code.
    pub mode: CpuMode,
    /// What it counted. This is never scaled up.
    pub count: u64,
    /// CPU time in which the event had no counter, and which `count` therefore lacks.
    pub missed_seconds: f64,
}

impl HostCpuUse {
    pub(super) fn of(totals: &Totals) -> Option<Self> {
        let time = |key| Some(*totals.counters.get(&Counter::HostCpu(key))? as f64 / 1e9);
        let events = totals.counters.iter().filter_map(|(key, &count)| {
            let &Counter::HostCpu(HostCpu::Events(event, mode)) = key else {
                return None;
            };
            Some(CpuEventRow {
                event,
                mode,
                count,
                missed_seconds: time(HostCpu::Missed(event))?,
            })
        });
        let found = Self {
            user_seconds: time(HostCpu::Time(CpuMode::User)),
            system_seconds: time(HostCpu::Time(CpuMode::System)),
            wait_seconds: time(HostCpu::Wait),
            throttled_seconds: time(HostCpu::Throttled),
            saturated_seconds: time(HostCpu::Saturated),
            events: events.collect(),
        };
        (found != Self::default()).then_some(found)
    }
}

impl Report {
    pub(super) fn host_cpu_tables(&self) -> [Table; 2] {
        let cpu = self.host_cpu.clone().unwrap_or_default();
        let times = [
            ("user", cpu.user_seconds),
            ("system", cpu.system_seconds),
            ("waiting for a core", cpu.wait_seconds),
            ("throttled by the cgroup", cpu.throttled_seconds),
            ("a thread used a whole core", cpu.saturated_seconds),
        ];
        let elapsed = self.elapsed_seconds.filter(|&elapsed| elapsed > 0.0);
        let times = times.into_iter().filter_map(|(name, time)| {
            let time = time?;
            let cores = or_blank(elapsed, |elapsed| format!("{:.2}", time / elapsed));
            Some(vec![name.into(), seconds(time), cores])
        });
        let events = cpu.events.iter().map(|row| {
            let missed = Some(row.missed_seconds).filter(|&missed| missed > 0.0);
            vec![
                row.event.to_string(),
                row.mode.to_string(),
                row.count.to_string(),
                or_blank(missed, seconds),
            ]
        });
        [
            Table::new(&["Host CPU"], &["total", "cores"], times),
            Table::new(&["CPU events", "mode"], &["count", "not counted"], events),
        ]
    }
}
