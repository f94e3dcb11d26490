//! Keeps a forked child from counting what its parent had open, which the parent will count.

use std::sync::atomic::{AtomicU32, Ordering};

use pyo3::prelude::*;

static FORKS: AtomicU32 = AtomicU32::new(0);

/// A guard of the recorder's, which records when it is dropped, but only in its own process.
pub(crate) struct Unforked<T> {
    guard: Option<T>,
    forks: u32,
}

impl<T> Unforked<T> {
    pub(crate) fn new(guard: T) -> Self {
        Self {
            guard: Some(guard),
            forks: FORKS.load(Ordering::Relaxed),
        }
    }

    pub(crate) fn get(&mut self) -> Option<&mut T> {
        if self.forks != FORKS.load(Ordering::Relaxed) {
            std::mem::forget(self.guard.take());
        }
        self.guard.as_mut()
    }

    pub(crate) fn take(&mut self) -> Option<T> {
        self.get()?;
        self.guard.take()
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        self.take();
    }
}

/// Runs in the child after each fork.
#[pyfunction]
pub(crate) fn forget_parent() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    *crate::nesting::lock() = Default::default();
    crate::task::Turn::forget();
    inferometer_recorder::internal::show_step(None);
}
