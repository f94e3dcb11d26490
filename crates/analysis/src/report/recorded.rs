//! The parts of a report that only a recording of single events can fill.

use serde::{Deserialize, Serialize};

use inferometer_model::{Device, Launch, Name, Phase, Resource};

/// The calls of a kernel that shared one geometry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LaunchRow {
    /// The geometry.
    #[serde(flatten)]
    pub launch: Launch,
    /// How many calls.
    pub count: u64,
    /// Their self time.
    pub self_seconds: f64,
    /// The warps, or AMD's wavefronts, that one call runs in all its blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warps: Option<u64>,
    /// Theoretical occupancy, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occupancy: Option<f64>,
    /// The resource that limits the occupancy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limited_by: Option<Resource>,
    /// Why there is no occupancy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_occupancy: Option<String>,
}

impl LaunchRow {
    /// Calls of which nothing has been derived yet.
    #[doc(hidden)]
    pub fn new(launch: Launch, count: u64, self_seconds: f64) -> Self {
        Self {
            launch,
            count,
            self_seconds,
            warps: None,
            occupancy: None,
            limited_by: None,
            no_occupancy: None,
        }
    }
}

/// The device work that was launched from one place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OriginRow {
    /// The innermost framework op around the launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op: Option<Name>,
    /// The innermost marked range around the launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<Name>,
    /// How many calls.
    pub count: u64,
    /// Their self time.
    pub self_seconds: f64,
}

/// One GPU's part in the steps of one phase, in the processes that use it. Steps are timed on the
/// host, and the work that one launches may run after it has ended, so there are two views.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuSteps {
    /// The phase.
    pub phase: Phase,
    /// How many steps.
    pub count: u64,
    /// The part of their time in which the GPU did any work.
    pub busy_seconds: f64,
    /// The rest.
    pub idle_seconds: f64,
    /// The root of the sum of the squared idle gaps. It is large if they are few and long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_rss_seconds: Option<f64>,
    /// The self time of the work that they launched, whenever it ran.
    pub launched_seconds: f64,
    /// The time for which the GPU was idle right before such work.
    pub gap_seconds: f64,
    /// The prompt tokens that they read, if their step marks give any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<u64>,
}

/// One hardware counter of one kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CounterRow {
    /// The kernel.
    pub op: Name,
    /// Where it ran.
    #[serde(flatten)]
    pub device: Device,
    /// The vendor's name for the counter.
    pub counter: Name,
    /// The dispatches that were counted.
    pub dispatches: u64,
    /// The sum over them.
    pub sum: f64,
}

impl CounterRow {
    /// A counter's sum over some dispatches.
    #[doc(hidden)]
    pub fn new(op: Name, device: Device, counter: Name, dispatches: u64, sum: f64) -> Self {
        Self {
            op,
            device,
            counter,
            dispatches,
            sum,
        }
    }
}
