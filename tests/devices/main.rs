//! Device readings and `doctor`, on a stand-in for NVML and on sysfs trees written here.

#![cfg(target_os = "linux")]

mod amd;
#[path = "../binary/mod.rs"]
mod binary;
mod doctor;
mod indices;
mod node;
mod nvidia;
#[path = "../scraper/mod.rs"]
#[allow(dead_code, reason = "these tests use a part")]
mod scraper;
