//! The library that CUDA and NVTX load into an unmodified program to record it.

#![allow(unsafe_code, reason = "the whole crate is an interface to C")]

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Starts the recorder and its sender. Only the first call does anything.
fn start() {
    inferometer_recorder::start();
}

/// Runs the body of a function that C calls, where a panic would abort the program.
fn guard<T>(on_panic: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(on_panic)
}
