//! Sends the last totals of a process that ends without running its exit handlers.
//!
//! Python's workers leave through `_exit`, or are ended with SIGTERM when their pool closes. Either
//! can happen in a signal handler or with any lock held, so the leaving thread only posts a
//! semaphore and waits for a limited time, while a thread of ours flushes.

mod imports;
#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};
use std::{cell::UnsafeCell, env, ffi::c_int, fs, mem, mem::MaybeUninit, process, ptr, thread};

use inferometer_recorder::internal;

/// The recorder's half second, and a little for the hooks before it.
const PATIENCE: Duration = Duration::from_millis(600);

struct Semaphore(UnsafeCell<MaybeUninit<libc::sem_t>>);

// SAFETY: it is only used through the C library's calls, which are made for several threads.
unsafe impl Sync for Semaphore {}

impl Semaphore {
    fn as_ptr(&self) -> *mut libc::sem_t {
        self.0.get().cast()
    }
}

static FLUSH: OnceLock<fn()> = OnceLock::new();
static LEAVING: Semaphore = Semaphore(UnsafeCell::new(MaybeUninit::uninit()));
static IS_FLUSHED: AtomicBool = AtomicBool::new(false);
static NEEDS_THREAD: AtomicBool = AtomicBool::new(false);
/// The process that has the thread. A child of `vfork` shares this memory, but not this id.
static WATCHED_PID: AtomicU32 = AtomicU32::new(0);

/// Has `flush` run before `_exit`, and before a worker dies of SIGTERM.
pub(crate) fn watch(flush: fn()) {
    extern "C" fn in_child() {
        WATCHED_PID.store(0, Relaxed);
        NEEDS_THREAD.store(true, Relaxed);
    }
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        FLUSH.get_or_init(|| flush);
        NEEDS_THREAD.store(true, Relaxed);
        // SAFETY: both are plain functions of a library that is never unloaded, and `exit_now` has
        // the signature of `_exit`.
        unsafe {
            libc::pthread_atfork(None, None, Some(in_child));
            imports::redirect(c"_exit", exit_now as *const ());
        }
    });
    watch_after_fork();
}

/// Call before each event. A child that records nothing, or only calls `exec`, gets no thread.
#[inline]
pub(crate) fn watch_after_fork() {
    if NEEDS_THREAD.load(Relaxed) && NEEDS_THREAD.swap(false, Relaxed) {
        start_thread();
    }
}

#[cold]
fn start_thread() {
    IS_FLUSHED.store(false, Relaxed);
    // SAFETY: no thread of this process uses the semaphore until the one below is started.
    unsafe { libc::sem_init(LEAVING.as_ptr(), 0, 0) };
    let started = internal::spawn("inferometer-end", || {
        // SAFETY: it was initialised above.
        while unsafe { libc::sem_wait(LEAVING.as_ptr()) } != 0 {}
        FLUSH.get().inspect(|flush| flush());
        IS_FLUSHED.store(true, Release);
    });
    if started.is_ok() {
        WATCHED_PID.store(process::id(), Release);
        if is_worker() && sigterm_handler() == libc::SIG_DFL {
            // SAFETY: the handler makes only calls that are safe in one.
            unsafe { libc::signal(libc::SIGTERM, terminate as *const () as usize) };
        }
    }
}

/// Whether the process was forked and has not called `exec`, or was spawned by `multiprocessing`.
/// Any other may yet look at SIGTERM to decide what to do with it, so there it is left alone.
fn is_worker() -> bool {
    const PF_FORKNOEXEC: u32 = 0x40;
    let flags = || -> Option<u32> {
        let stat = fs::read_to_string(format!("/proc/self/task/{}/stat", process::id())).ok()?;
        let (_name, fields) = stat.rsplit_once(") ")?;
        fields.split(' ').nth(6)?.parse().ok()
    };
    // The first process of a container is not ended by SIGTERM.
    process::id() != 1
        && (flags().is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
            || env::args_os().any(|argument| argument == "--multiprocessing-fork"))
}

fn sigterm_handler() -> libc::sighandler_t {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action nothing is changed.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGTERM, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

/// Takes no lock and allocates nothing.
fn wait_for_flush() {
    if WATCHED_PID.load(Acquire) != process::id() {
        return;
    }
    // SAFETY: a watched process has initialised it.
    unsafe { libc::sem_post(LEAVING.as_ptr()) };
    let start = Instant::now();
    while !IS_FLUSHED.load(Acquire) && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_micros(200));
    }
}

extern "C" fn exit_now(status: c_int) -> ! {
    wait_for_flush();
    loop {
        // SAFETY: this is all that `_exit` does. Calling it by name could lead back here.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

extern "C" fn terminate(signal: c_int) {
    // A handler that the program installed later may call the one that it replaced.
    if sigterm_handler() != terminate as *const () as usize {
        return;
    }
    wait_for_flush();
    // SAFETY: both are safe in a handler. The signal arrives when this one returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
