//! The host's CPU, through the commands.

#![cfg(target_os = "linux")]

mod counters;
mod explain;
