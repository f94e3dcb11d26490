//! Spans sent to the real binary, good and bad.

mod grpc;
#[cfg(target_os = "linux")]
mod limits;
mod refusals;
mod repeats;
pub mod sender;
mod spans;
