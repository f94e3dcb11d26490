//! The capture library, for `cargo install`, which installs only binary targets. `build.rs` links
//! this one as a shared library, and `inferometer run` finds it beside itself.

#![cfg_attr(target_os = "linux", no_main)]

use inferometer_capture as _;

#[cfg(not(target_os = "linux"))]
fn main() {}
