//! What a guest in someone else's process needs from the C library.

#![allow(unsafe_code, reason = "calls the C library")]

use std::{fs, io, mem::MaybeUninit, process, ptr, thread};

/// Starts a thread that takes none of the host's signals, and to which a closed pipe is only an
/// error. A thread inherits its mask, so there is no moment at which it could take one.
///
/// It shares its starter's descriptors. See [`crate::descriptors`] before it opens anything.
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

/// Eight random bytes, by a way that never falls back on keeping `/dev/urandom` open.
pub(crate) fn random() -> Option<u64> {
    let mut bytes = [0; 8];
    let (start, len) = (bytes.as_mut_ptr().cast::<libc::c_void>(), bytes.len());
    #[cfg(target_os = "linux")]
    // SAFETY: the pointer and the length are those of `bytes`.
    let is_filled =
        unsafe { libc::syscall(libc::SYS_getrandom, start, len, libc::GRND_NONBLOCK) } == 8;
    #[cfg(not(target_os = "linux"))]
    // SAFETY: the pointer and the length are those of `bytes`.
    let is_filled = unsafe { libc::getentropy(start, len) } == 0;
    is_filled.then(|| u64::from_ne_bytes(bytes))
}

/// What `/proc` says of a process's origin.
pub(crate) struct ProcessStat {
    pub(crate) parent: u32,
    /// It was forked, and has not called `exec` since.
    pub(crate) is_fork: bool,
    /// In clock ticks since the boot.
    pub(crate) started: u64,
}

impl ProcessStat {
    pub(crate) fn of(pid: u32) -> Option<Self> {
        const PF_FORKNOEXEC: u64 = 0x40;
        // The mounted `/proc` may be that of another namespace, with other numbers.
        if fs::read_link("/proc/self").ok()?.to_str()?.parse() != Ok(process::id()) {
            return None;
        }
        let stat = fs::read(format!("/proc/{pid}/task/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The second field is the name, which may hold anything.
        let (_, rest) = stat.rsplit_once(") ")?;
        let field = |number: usize| rest.split(' ').nth(number - 3)?.parse::<u64>().ok();
        Some(Self {
            parent: field(4)?.try_into().ok()?,
            is_fork: field(9)? & PF_FORKNOEXEC != 0,
            started: field(22)?,
        })
    }
}
