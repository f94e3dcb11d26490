//! Exports the token latency, op times and transfers of an inference server to Prometheus and
//! OpenTelemetry.
//!
//! ```
//! use inferometer::recorder::{EventType, Gpu, Op};
//!
//! let exporter = inferometer::embed("127.0.0.1:0")?;
//! println!("http://{}/metrics", exporter.local_addr());
//!
//! let matmul = Op::new("matmul", EventType::Kernel, Gpu::Index(0));
//! let span = matmul.start();
//! drop(span);
//!
//! exporter.shutdown();
//! # Ok::<(), inferometer::Error>(())
//! ```
//!
//! An application that has an HTTP server or a `prometheus` registry already can use [`attach`].
//! Depend on this crate with `default-features = false`: the default feature, `cli`, is the command.
//!
//! The API is what these pages show, with `axum` 0.8 and `prometheus` 0.14 in its signatures. Hidden
//! items serve the `inferometer` command, and may change in any release.

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, reason = "the commands use more of each layer")
)]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod bench;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
mod config;
mod embed;
mod error;
mod exporter;
#[cfg(feature = "cli")]
mod fault;
mod net;
mod outputs;
mod sources;
mod store;
#[cfg(test)]
mod tests;

pub use embed::{Attached, Exporter, attach, embed};
pub use error::Error;
pub use inferometer_recorder as recorder;

/// The manual's examples run as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/instrument.md")]
struct Manual;
