//! Every figure that inferometer derives from totals, and its text. Nothing here does I/O or reads
//! a clock.
//!
//! Only [`report`] is API. The hidden modules serve inferometer's own crates, which pin this one
//! exactly. They take a `Window`: `breakdown` splits its steps into parts, and `comparison` explains
//! the change between two.

#[macro_use]
mod sums;

mod attention;
#[doc(hidden)]
pub mod breakdown;
#[doc(hidden)]
pub mod comparison;
#[doc(hidden)]
pub mod cost;
#[doc(hidden)]
pub mod counters;
#[doc(hidden)]
pub mod judge;
#[doc(hidden)]
pub mod latency;
pub mod report;
#[doc(hidden)]
pub mod steps_by_gpu;
#[doc(hidden)]
pub mod transfers;

use sums::quotient;
