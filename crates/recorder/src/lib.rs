//! Records where an inference server's time goes, cheaply enough to leave on.
//!
//! ```
//! use inferometer_recorder::{self as recorder, EventType, Gpu, Op, Phase, RequestKind, Step, span};
//!
//! recorder::enable();
//! let chat = RequestKind::new("chat", "my-engine");
//! let upload = Op::new("upload", EventType::H2d, Gpu::Index(0));
//!
//! let mut request = chat.start();
//! for _ in 0..3 {
//!     let _step = Step::start(Phase::Decode, 1);
//!     upload.transfer(4096, std::time::Duration::from_micros(3));
//!     let _span = span!("sample");
//!     request.token();
//! }
//! request.finish();
//!
//! let report = recorder::report();
//! assert_eq!(report.transfers[0].bytes, 3 * 4096);
//! println!("{report}");
//! ```
//!
//! Recording returns nothing and cannot fail. Once a thread has used an op in a phase, it takes no
//! lock and allocates nothing: each thread writes its own cells, and whoever asks for a
//! [`snapshot`] adds them up. [`start`] in place of [`enable`] also sends them to an exporter.
//!
//! The API is what these pages show. Hidden items serve inferometer's own crates, which pin this
//! one exactly, and may change in any release.

mod cell;
mod clock;
mod collector;
#[cfg(feature = "cuda")]
pub mod cuda;
mod descriptors;
#[doc(hidden)]
pub mod engine;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod exit;
mod fork;
mod gauge;
mod host;
#[cfg(all(feature = "hotspots", target_os = "linux"))]
mod hotspots;
#[cfg(test)]
mod interleavings;
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "tracing")]
mod layer;
mod log;
mod named;
mod nvtx;
mod op;
mod os;
mod recent;
mod registry;
mod request;
mod sender;
mod shard;
mod site;
#[doc(hidden)]
pub mod slow;
mod span;
mod stage;
mod stderr;
mod step;
mod stopwatch;
mod submitted;
mod switch;
mod thread;

#[doc(hidden)]
pub use collector::Feed;
pub use collector::{identify, identity, report, reset, snapshot};
#[cfg(all(feature = "hotspots", target_os = "linux"))]
pub use hotspots::{start_sampling, stop_sampling};
pub use inferometer_analysis::report::Report;
pub use inferometer_model as model;
pub use inferometer_model::{
    Clock, EventType, Gpu, Identity, Launch, Memory, Phase, Snapshot, StepShape,
};
#[cfg(feature = "tracing")]
pub use layer::TracingLayer;
pub use log::EventLog;
pub use named::{begin, end, instant};
pub use nvtx::emit_nvtx;
pub use op::Op;
pub use recent::{keep_recent_ops, recent_report};
pub use request::{Request, RequestKind};
pub use sender::{flush, start};
#[doc(hidden)]
pub use site::Site;
#[doc(inline)]
pub use slow::{SlowSteps, trace_slow_steps};
pub use span::{OwnedSpan, Span};
pub use stage::{Stage, StageSpan};
pub use step::Step;
pub use switch::{disable, enable, is_enabled};

// A cell takes its atomics from its parent, so that `interleavings` can give it loom's.
use std::sync::atomic;

/// Locks `mutex` even if a holder panicked, since recording must not.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
