//! Picks the one recorder that sends a process's CPU readings.
//!
//! Under `inferometer run` a program may hold its own recorder and the capture library's. They
//! share no memory, and either may start first, so they agree through the kernel.

use std::fs::{File, TryLockError};

/// Whether the caller is the first in this process to ask. A forked child starts afresh.
///
/// Each process has its own `stat`, and a lock on it excludes even another descriptor in the same
/// process. Where there is no such file or lock, everyone is first. The claim lasts as long as
/// the descriptor table of the calling thread.
pub(crate) fn claim() -> bool {
    let Ok(file) = File::open("/proc/self/stat") else {
        return true;
    };
    match file.try_lock() {
        Ok(()) => std::mem::forget(file),
        Err(TryLockError::WouldBlock) => return false,
        Err(TryLockError::Error(_)) => {}
    }
    true
}
