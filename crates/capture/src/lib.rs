//! The library that CUDA and NVTX load into an unmodified program to record it.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]
#![allow(unsafe_code, reason = "the whole crate is an interface to C")]

mod cupti;
mod exit;
mod nvtx;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Starts the recorder and its sender, once in a process however many libraries ask.
fn start() {
    inferometer_recorder::start();
    exit::watch(inferometer_recorder::device::last_flush);
}

/// Runs the body of a function that C calls, where a panic would abort the program.
fn guard<T>(on_panic: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(on_panic)
}
