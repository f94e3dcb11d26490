//! Spans sent to the real binary, good and bad.

#[path = "../binary/mod.rs"]
mod binary;
mod grpc;
#[cfg(target_os = "linux")]
mod limits;
mod refusals;
mod repeats;
#[path = "../scraper/mod.rs"]
mod scraper;
mod sender;
mod spans;
