//! Gives the program that `run` executes the SIGPIPE action and closed streams that `run`
//! inherited.
//!
//! Before `main` the runtime ignores SIGPIPE and opens /dev/null on closed standard streams, and at
//! `exec` it gives SIGPIPE its default action, whatever that was at first.

#![allow(unsafe_code, reason = "calls the C library before `main` and `exec`")]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{mem, os::unix::process::CommandExt, process::Command, ptr};

static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);
static CLOSED_STREAMS: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: all zeros are a valid `sigaction`, and both calls only read the process's state.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        IGNORED_SIGPIPE.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        for (stream, was_closed) in (0..).zip(&CLOSED_STREAMS) {
            was_closed.store(libc::fcntl(stream, libc::F_GETFD) == -1, Relaxed);
        }
    }
}

pub(super) fn restore_for(command: &mut Command) {
    // SAFETY: the closure makes only system calls, which take no pointer.
    unsafe {
        command.pre_exec(|| {
            if IGNORED_SIGPIPE.load(Relaxed) {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            }
            for (stream, was_closed) in (0..).zip(&CLOSED_STREAMS) {
                if was_closed.load(Relaxed) {
                    libc::fcntl(stream, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
            Ok(())
        });
    }
}
