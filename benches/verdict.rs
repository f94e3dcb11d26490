//! Holds a benchmark's ratio against its target.

use std::{fmt::Debug, ops::RangeBounds};

/// Prints the ratio beside its target, and says whether it was met.
pub fn check(name: &str, ratio: f64, target: impl RangeBounds<f64> + Debug) -> bool {
    let met = target.contains(&ratio);
    let verdict = if met { "met" } else { "MISSED" };
    println!("  {name:<48}{ratio:>8.3}×   target {target:?}: {verdict}");
    met
}
