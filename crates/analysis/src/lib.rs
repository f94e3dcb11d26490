//! Every figure that inferometer derives from totals, and its text. Nothing here does I/O or reads
//! a clock.

#[doc(hidden)]
pub mod breakdown;
#[doc(hidden)]
pub mod comparison;
pub mod report;
#[doc(hidden)]
pub mod steps_by_gpu;
