//! The data types that inferometer's crates share: labels, an [`Identity`], and a
//! [`Snapshot`] with the [`Family`] of each metric in the [`catalogue`]. It does no I/O.
//!
//! ```
//! use inferometer_model::{Snapshot, Value};
//!
//! fn print(snapshot: &Snapshot) {
//!     for family in snapshot.families() {
//!         for point in &family.points {
//!             if let Value::Histogram(durations) = point.value {
//!                 println!("{}: {:?}", family.metric.name, durations.quantile(0.99));
//!             }
//!         }
//!     }
//! }
//! ```
//!
//! The API is what these pages show. Hidden items, such as events and their totals, serve
//! inferometer's own crates, which pin this one exactly, and may change in any release.

pub mod catalogue;
#[doc(hidden)]
pub mod costs;
#[doc(hidden)]
pub mod cuda;
mod event;
mod family;
mod fold;
mod grid;
mod histogram;
mod identity;
mod kernel;
mod key;
mod labels;
mod longest_steps;
mod name;
mod occupancy;
mod op;
mod shape;
mod shared_indices;
#[doc(hidden)]
pub mod slow_step;
mod snapshot;
mod step_mark;
mod totals;
mod unsteadiness;
#[doc(hidden)]
pub mod window;
#[doc(hidden)]
pub mod wire;

pub use event::{Launch, Route};
pub use family::{Family, Point, Value};
pub use grid::MAX_DURATION;
pub use histogram::Histogram;
pub use identity::Identity;
pub use labels::{
    BatchClass, CaptureState, Clock, CpuEvent, CpuMode, Device, EventType, Gpu, Memory, Phase,
    UnknownLabel,
};
pub use name::Name;
pub use occupancy::Resource;
pub use shape::StepShape;
pub use snapshot::{Service, Snapshot};

// No part of the API: a source yields `Event`s, and `Totals` add them up.
#[doc(hidden)]
pub use {
    event::{Call, Event, TimedRequest, TimedStep, Timing},
    fold::fold,
    grid::{Grid, Layout},
    histogram::{Exemplar, TraceContext},
    kernel::{full_kernel_name, is_communication, kernel_name},
    key::{Counter, Gauge, HostCpu, Latency, OpKey, Operation},
    labels::{DropReason, SchedulerCount, ShapeField, TokenType},
    longest_steps::LongestSteps,
    name::printable,
    occupancy::{GpuProperties, Missing, Occupancy, Vendor},
    op::{OpTotals, Transfers},
    shared_indices::SharedIndices,
    snapshot::{BreakdownCounter, BreakdownSeries, Reading},
    step_mark::StepMark,
    totals::{Row, Table, Totals},
    unsteadiness::Unsteadiness,
};
