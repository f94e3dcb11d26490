//! What a guest in someone else's process needs from the C library.

#![allow(unsafe_code, reason = "calls the C library")]

use std::fs::File;
use std::io::{self, Write};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::FromRawFd;
use std::{ptr, thread};

/// Starts a thread that takes none of the host's signals, and to which a closed pipe is only an
/// error. A thread inherits its mask, so there is no moment at which it could take one.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned.map(drop)
}

pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function, and one that is `extern "C"` cannot unwind.
    unsafe { libc::atexit(handler) };
}

pub(crate) fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are plain functions, and ones that are `extern "C"` cannot unwind.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// Writes to standard error without the standard library's lock, which a fork could leave held.
pub(crate) fn write_to_stderr(text: &str) {
    // SAFETY: the descriptor is only borrowed, as the file is never dropped.
    let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = stderr.write_all(text.as_bytes());
}
