//! A process that outlives `exec`, and that the program never meets: `wait` does not return it, it
//! gets no signal from the terminal, and it keeps no pipe open.

#![allow(unsafe_code, reason = "the standard library has no fork")]

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};
use std::{env, fs, io, ptr, time::Duration};

use rustix::process::{self, PidfdFlags};

/// The process that called [`start`].
pub(super) struct Program(OwnedFd);

impl Program {
    pub(super) fn ends_within(&self, time: Duration) -> bool {
        let mut watched = libc::pollfd {
            fd: self.0.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: `watched` is one valid entry, and outlives the call.
        unsafe { libc::poll(&mut watched, 1, time.as_millis() as i32) > 0 }
    }
}

/// Runs `work` in a copy of this process that has only the descriptors in `kept`, unless the system
/// refuses one. This process must have one thread.
pub(super) fn start(kept: &[RawFd], work: impl FnOnce(&Program)) {
    let Ok(program) = process::pidfd_open(process::getpid(), PidfdFlags::empty()) else {
        return;
    };
    let adopts_orphans = adopts_orphans();
    // SAFETY: with one thread, a copy holds no lock that it cannot release. It leaves by `_exit`,
    // so nothing that owns a descriptor which it has closed is used or dropped.
    unsafe {
        // A fork with no exit signal, which `wait` ignores unless it is given `__WCLONE`.
        let none: libc::c_long = 0;
        match libc::syscall(libc::SYS_clone, none, none, none, none, none) {
            0 => {
                let kept = [kept, &[program.as_raw_fd()]].concat();
                if withdraw(&kept).is_ok() && (adopts_orphans || libc::fork() == 0) {
                    let _ = catch_unwind(AssertUnwindSafe(|| work(&Program(program))));
                }
                libc::_exit(0);
            }
            child @ 1.. if !adopts_orphans => {
                libc::waitpid(child as libc::pid_t, ptr::null_mut(), libc::__WCLONE);
            }
            _ => {}
        }
    }
}

/// Runs `command` off to the side, with `input` as its standard input and no other descriptor of
/// this process, which must have one thread.
pub(super) fn spawn(mut command: Command, input: OwnedFd) {
    let (kept, is_our_child) = (input.as_raw_fd(), adopts_orphans());
    command.stdin(input);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    start(&[kept], move |_| {
        // `exec` makes a child visible to `wait` again, so the hidden one stays in between.
        if is_our_child {
            let child = command.spawn();
            drop(command);
            let _ = child.and_then(|mut child| child.wait());
        } else {
            let _ = command.exec();
        }
    });
}

/// An orphan would come back to a container's first process as an ordinary child.
fn adopts_orphans() -> bool {
    process::getpid().is_init() || matches!(process::child_subreaper(), Ok(Some(_)))
}

/// # Safety
/// No descriptor other than `kept` may be used afterwards.
unsafe fn withdraw(kept: &[RawFd]) -> io::Result<()> {
    process::setsid()?;
    env::set_current_dir("/")?;
    let open = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<RawFd>().ok());
    for descriptor in Vec::from_iter(open.filter(|open| !kept.contains(open))) {
        // SAFETY: the caller's promise.
        unsafe { libc::close(descriptor) };
    }
    // These become the standard streams, so that no socket does.
    for _ in 0..3 {
        std::mem::forget(fs::File::open("/dev/null")?);
    }
    Ok(())
}
