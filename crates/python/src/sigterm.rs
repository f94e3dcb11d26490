//! Sends a worker's last totals when its pool ends it with SIGTERM.
//!
//! A handler in Python would run only once the main thread is back in the interpreter, so a worker
//! that hangs in a library could no longer be ended. This one needs no GIL.

#![allow(unsafe_code, reason = "sets a signal handler")]

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::{mem, process, ptr};

use inferometer_recorder::{self as recorder, Phase, internal};
use pyo3::prelude::*;

/// The process that has the thread. A forked child inherits the handler without it.
static WATCHED_PID: AtomicU32 = AtomicU32::new(0);
static PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn wake_thread(signal: c_int) {
    // SAFETY: all these calls are safe in a handler, and the byte outlives `write`.
    unsafe {
        let is_woken = WATCHED_PID.load(SeqCst) == process::id()
            && libc::write(PIPE.load(SeqCst), b"x".as_ptr().cast(), 1) == 1;
        if !is_woken {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

/// Has the first SIGTERM wait for a flush, and then do what it would have done.
#[pyfunction]
pub(crate) fn flush_on_sigterm() -> io::Result<()> {
    if WATCHED_PID.load(SeqCst) == process::id() {
        return Ok(());
    }
    // The capture library sets its handler at a worker's first range, and only if there is none.
    internal::show_step(Some((Phase::None, 0)));
    internal::show_step(None);

    let handler = wake_thread as *const () as usize;
    // SAFETY: zeroes are the default action, and the call only fills it in.
    let mut before = unsafe {
        let mut before: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGTERM, ptr::null(), &raw mut before);
        before
    };
    if before.sa_sigaction == handler {
        before.sa_sigaction = libc::SIG_DFL;
    }
    let (mut woken, wake) = io::pipe()?;
    internal::spawn("inferometer-end", move || {
        if woken.read_exact(&mut [0]).is_err() {
            return WATCHED_PID.store(0, SeqCst);
        }
        recorder::flush();
        // SAFETY: the action is one that the process had.
        unsafe {
            libc::sigaction(libc::SIGTERM, &raw const before, ptr::null_mut());
            libc::kill(libc::getpid(), libc::SIGTERM);
        }
    })?;
    PIPE.store(wake.into_raw_fd(), SeqCst);
    WATCHED_PID.store(process::id(), SeqCst);
    // SAFETY: the handler makes only calls that are safe in one, and is never unloaded.
    unsafe { libc::signal(libc::SIGTERM, handler) };
    Ok(())
}
