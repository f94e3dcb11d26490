//! Where a process's CPU time went, by samples of its stacks.

use serde::{Deserialize, Serialize};

/// The functions and source lines that took most CPU time while it was sampled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Hotspots {
    /// The stacks that were taken.
    pub samples: u64,
    /// The CPU time of all threads while sampling was on, by the kernel's count.
    pub cpu_seconds: f64,
    /// Functions, by self time, longest first.
    pub functions: Vec<HotspotRow>,
    /// Source lines, by self time, longest first.
    pub lines: Vec<HotspotRow>,
}

/// One function, or one line of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HotspotRow {
    /// The function's name or, if it has none, its library's in square brackets.
    pub function: String,
    /// Its source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The line in that file, in a row that is for one line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// CPU time in its own code.
    pub self_seconds: f64,
    /// CPU time in it and in what it called. Recursion counts once.
    pub inclusive_seconds: f64,
}
