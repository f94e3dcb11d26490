//! TLS, passwords and tokens, through the real binary.

#[path = "../binary/mod.rs"]
mod binary;
mod client;
mod files;
mod ingest;
mod refusals;
#[allow(dead_code)]
#[path = "../scraper/mod.rs"]
mod scraper;
mod web;
