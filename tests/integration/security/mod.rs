//! TLS, passwords and tokens, through the real binary.

mod client;
pub(crate) mod files;
mod ingest;
mod refusals;
mod web;
