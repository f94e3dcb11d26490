//! The vocabulary that inferometer's sources and outputs share. It does no I/O.
//!
//! A source yields [`Event`]s, [`Totals`] add them up, and an output reads the result from a
//! [`Snapshot`], either as the [`Family`] of each metric in the [`catalogue`] or as a [`report`].
//!
//! ```
//! use inferometer_model::{Call, Event, EventType, Gpu, OpKey, Totals, report::Report};
//! use std::time::{Duration, SystemTime};
//!
//! let matmul = OpKey::new("matmul", EventType::Kernel, Gpu::Index(0));
//! let mut totals = Totals::default();
//! totals.record(Event::Op(matmul, Call::new(Duration::from_micros(40))), SystemTime::now());
//!
//! assert_eq!(Report::new(&totals, None).ops[0].duration.count, 1);
//! ```

pub mod catalogue;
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
mod name;
mod occupancy;
mod op;
pub mod report;
#[doc(hidden)]
pub mod slow_step;
mod snapshot;
mod step_mark;
mod totals;
#[doc(hidden)]
pub mod wire;

pub use event::{Call, Event, Launch, Route, Timing};
pub use family::{Family, Point, Value};
pub use fold::fold;
pub use grid::{Grid, Layout, MAX_DURATION};
pub use histogram::{Exemplar, Histogram, TraceContext};
pub use identity::Identity;
pub use kernel::{is_communication, kernel_name};
pub use key::{Counter, Gauge, HostCpu, Latency, OpKey, Operation};
pub use labels::{
    BatchClass, Clock, CpuEvent, CpuMode, Device, DropReason, EventType, Gpu, Memory, Phase,
    TokenType, UnknownLabel,
};
pub use name::{Name, printable};
pub use occupancy::{GpuProperties, Missing, Occupancy, Resource, Vendor};
pub use op::{OpTotals, Transfers};
pub use snapshot::{Reading, Service, Snapshot};
pub use step_mark::StepMark;
pub use totals::{Row, Table, Totals};
