//! The interface of `include/inferometer.h`, which is generated from the `pub` items here and their
//! comments. Functions and constants may be added to it, and none may change.

#![allow(non_camel_case_types, reason = "the names are C's")]

mod labels;

mod control;

mod ops;

mod spans;

mod steps;

mod requests;

mod open;
#[cfg(test)]
mod tests;

/// Runs the body of a function of the header. After a panic it gives zero, which is no handle.
#[inline]
fn call<T: Default>(body: impl FnOnce() -> T) -> T {
    crate::guard(T::default(), || {
        steps::follow();
        body()
    })
}
