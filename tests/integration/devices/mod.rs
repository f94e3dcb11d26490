//! Device readings and `doctor`, on a stand-in for NVML and on sysfs trees written here.

#![cfg(target_os = "linux")]

mod amd;
mod doctor;
mod indices;
mod node;
mod nvidia;
