//! The host's CPU, through the commands.

#![cfg(target_os = "linux")]

#[path = "../binary/mod.rs"]
mod binary;
mod counters;
mod explain;
#[path = "../scraper/mod.rs"]
mod scraper;
