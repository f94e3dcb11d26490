//! The recorder as a C library, which CUDA and NVTX also load into an unmodified program.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]
#![allow(unsafe_code, reason = "the whole crate is an interface to C")]

mod c;
mod cupti;
mod first_copy;
mod nvtx;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Starts the recorder and its sender, once in a process however many libraries ask.
fn start() {
    inferometer_recorder::start();
    inferometer_recorder::internal::watch_exits();
}

/// Runs the body of a function that C calls, where a panic would abort the program.
fn guard<T>(on_panic: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(on_panic)
}

/// An enabled and empty recorder, which is one test's until the guard is dropped.
#[cfg(test)]
fn fresh_recorder() -> std::sync::MutexGuard<'static, ()> {
    use std::sync::{Mutex, PoisonError};

    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    inferometer_recorder::enable();
    inferometer_recorder::reset();
    turn
}
