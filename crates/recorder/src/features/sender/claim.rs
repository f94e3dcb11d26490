//! Keeps a process's CPU time from being sent twice if it has recorders that know nothing of each
//! other, such as the Python package and a library that links the Rust crate.

use std::fs::{File, TryLockError};

/// Whether the caller is the first in this process to lock the process's own `stat` file. The lock
/// lasts as long as the thread's descriptor table. Where locking fails, everyone is first.
pub(super) fn claim() -> bool {
    let Ok(file) = File::open("/proc/self/stat") else {
        return true;
    };
    let outcome = file.try_lock().map(|()| std::mem::forget(file));
    !matches!(outcome, Err(TryLockError::WouldBlock))
}
