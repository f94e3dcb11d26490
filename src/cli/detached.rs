//! Starts a helper process that survives this one's `exec` and is invisible to the new program:
//! `wait` does not return it, it gets no signal from the terminal, and it keeps no pipe open.

#![allow(unsafe_code, reason = "the standard library has no fork")]

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};
use std::{env, fs, io, time::Duration};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, PidfdFlags, WaitOptions};

/// The process that called [`start`].
pub(super) struct Program(OwnedFd);

impl Program {
    pub(super) fn ends_within(&self, time: Duration) -> bool {
        let mut pidfd = [PollFd::new(&self.0, PollFlags::IN)];
        poll(&mut pidfd, Timespec::try_from(time).ok().as_ref()) == Ok(1)
    }
}

/// Runs `work` in a fork of this process that has only the descriptors in `kept`. It does nothing
/// if the system refuses the fork. This process must have one thread.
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
                if detach(&kept).is_ok() && (adopts_orphans || libc::fork() == 0) {
                    let _ = catch_unwind(AssertUnwindSafe(|| work(&Program(program))));
                }
                libc::_exit(0);
            }
            child @ 1.. if !adopts_orphans => {
                let hidden = WaitOptions::from_bits_retain(libc::__WCLONE as u32);
                let _ = process::waitpid(Pid::from_raw(child as i32), hidden);
            }
            _ => {}
        }
    }
}

/// Runs `command` as a detached process, with `input` as its standard input and no other descriptor
/// of this process, which must have one thread.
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

/// Whether an orphaned grandchild would become our child, as it does if we are PID 1 of a
/// container.
fn adopts_orphans() -> bool {
    process::getpid().is_init() || matches!(process::child_subreaper(), Ok(Some(_)))
}

/// # Safety
/// No descriptor other than `kept` may be used afterwards.
unsafe fn detach(kept: &[RawFd]) -> io::Result<()> {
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
