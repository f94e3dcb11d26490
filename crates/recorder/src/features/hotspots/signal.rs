//! The handler of the timers' signal, which allocates nothing and takes no lock of ours.

#![allow(unsafe_code, reason = "handles a signal")]

use std::ffi::{c_int, c_void};
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::{iter, mem, ops::Range, ptr};

use arrayvec::ArrayVec;
use crossbeam_queue::ArrayQueue;

use super::shares::Origin;
use super::{libraries, timers};

pub(super) const MAX_DEPTH: usize = 128;
const MAX_WAITING: usize = 4096;

/// How much of a stack was taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Whole,
    TooDeep,
    /// The thread was in code from which it is not safe to unwind.
    NoCallers,
}

pub(super) struct Stack {
    /// Innermost first. Each points past the start of its instruction, as a return address does.
    pub(super) addresses: ArrayVec<usize, MAX_DEPTH>,
    pub(super) extent: Extent,
    pub(super) origin: Origin,
}

/// What the handler uses. It is never freed, since a handler may still run after a stop.
struct Inbox {
    stacks: ArrayQueue<Stack>,
    lost: AtomicUsize,
    not_unwound: Vec<Range<usize>>,
}

static INBOX: AtomicPtr<Inbox> = AtomicPtr::new(ptr::null_mut());
static ON: AtomicBool = AtomicBool::new(false);
/// The thread that is doing [`OwnWork`], or 0.
static EXEMPT: AtomicI32 = AtomicI32::new(0);
static OWN_THREAD: AtomicI32 = AtomicI32::new(0);

impl Inbox {
    fn get() -> Option<&'static Self> {
        // SAFETY: the pointer is null or comes from a leaked box.
        unsafe { INBOX.load(SeqCst).as_ref() }
    }

    fn open() -> io::Result<&'static Self> {
        if let Some(inbox) = Self::get() {
            return Ok(inbox);
        }
        let mut code = libraries::loaded();
        code.retain(|code| !code.is_safe_to_unwind());
        if !code.iter().any(|code| code.library.starts_with("libc")) {
            let message = "cannot sample this program safely: link it with glibc dynamically";
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        // The unwinder sets itself up on first use, which must not be in the handler.
        backtrace::trace(|_| true);
        let inbox: &Self = Box::leak(Box::new(Self {
            stacks: ArrayQueue::new(MAX_WAITING),
            lost: AtomicUsize::new(0),
            not_unwound: code.into_iter().map(|code| code.addresses).collect(),
        }));
        INBOX.store(ptr::from_ref(inbox).cast_mut(), SeqCst);
        Ok(inbox)
    }

    fn sample(&self, interrupted: usize, origin: Origin) {
        let mut stack = Stack {
            addresses: ArrayVec::from_iter([interrupted + 1]),
            extent: Extent::NoCallers,
            origin,
        };
        if !(self.not_unwound.iter()).any(|code| code.contains(&interrupted)) {
            stack.extent = Extent::Whole;
            let mut past_handler = false;
            let visit = |frame: &backtrace::Frame| {
                let address = frame.ip() as usize;
                if !past_handler {
                    past_handler = address == interrupted;
                } else if address != 0 && stack.addresses.try_push(address).is_err() {
                    stack.extent = Extent::TooDeep;
                }
                stack.extent == Extent::Whole
            };
            // SAFETY: libgcc's unwinder may run on several threads at once, and this thread was
            // not interrupted inside it or inside the loader.
            unsafe { backtrace::trace_unsynchronized(visit) };
        }
        if self.stacks.push(stack).is_err() {
            self.lost.fetch_add(1, SeqCst);
        }
    }
}

extern "C" fn handle(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let thread = this_thread();
    let ours = [EXEMPT.load(SeqCst), OWN_THREAD.load(SeqCst)].contains(&thread);
    let wanted = ON.load(SeqCst) && !ours;
    let Some(inbox) = Inbox::get().filter(|_| wanted && !info.is_null() && !context.is_null())
    else {
        return;
    };
    // SAFETY: with `SA_SIGINFO` the arguments are the signal's details and the thread's context,
    // and `errno` is the thread's own.
    unsafe {
        let registers = &(*context.cast::<libc::ucontext_t>()).uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        let interrupted = registers.gregs[libc::REG_RIP as usize];
        #[cfg(target_arch = "aarch64")]
        let interrupted = registers.pc;
        let errno = *libc::__errno_location();
        let by_own_timer = (*info).si_code == libc::SI_TIMER;
        inbox.sample(
            interrupted as usize,
            Origin {
                thread,
                by_own_timer,
            },
        );
        *libc::__errno_location() = errno;
    }
}

/// The handler stays after a stop, because by default a late `SIGPROF` ends the process.
fn install_handler() -> io::Result<()> {
    static INSTALLED: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
    // SAFETY: all zeros is a valid action, with an empty mask.
    let (mut present, mut ours): (libc::sigaction, libc::sigaction) = unsafe { mem::zeroed() };
    // SAFETY: it only writes to `present`.
    check(unsafe { libc::sigaction(libc::SIGPROF, ptr::null(), &raw mut present) })?;
    if ![libc::SIG_DFL, libc::SIG_IGN, INSTALLED.load(SeqCst)].contains(&present.sa_sigaction) {
        let message = "cannot sample: other code handles SIGPROF; turn the other profiler off";
        return Err(io::Error::new(ErrorKind::ResourceBusy, message));
    }
    ours.sa_sigaction = handle as *const () as usize;
    ours.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
    INSTALLED.store(ours.sa_sigaction, SeqCst);
    // SAFETY: `handle` has the signature that `SA_SIGINFO` calls for.
    check(unsafe { libc::sigaction(libc::SIGPROF, &raw const ours, ptr::null_mut()) })
}

/// Takes stacks until it is dropped. There is one at a time.
pub(super) struct Catcher(&'static Inbox);

impl Catcher {
    pub(super) fn start() -> io::Result<Self> {
        let inbox = Inbox::open()?;
        install_handler()?;
        let catcher = Self(inbox);
        catcher.take();
        OWN_THREAD.store(0, SeqCst);
        ON.store(true, SeqCst);
        Ok(catcher)
    }

    /// The stacks since the last call, and the number that were lost because the queue was full.
    pub(super) fn take(&self) -> (Vec<Stack>, usize) {
        let _own_work = (EXEMPT.load(SeqCst) == 0).then(OwnWork::start);
        let stacks = iter::from_fn(|| self.0.stacks.pop()).take(MAX_WAITING);
        (stacks.collect(), self.0.lost.swap(0, SeqCst))
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        ON.store(false, SeqCst);
    }
}

/// While it lives, its thread is not sampled. That keeps the sampler out of its own report, and
/// keeps a handler from waiting for a `pop` that it interrupted.
pub(super) struct OwnWork(f64);

impl OwnWork {
    pub(super) fn start() -> Self {
        EXEMPT.store(this_thread(), SeqCst);
        Self(timers::this_threads_time())
    }

    pub(super) fn seconds(self) -> f64 {
        timers::this_threads_time() - self.0
    }
}

impl Drop for OwnWork {
    fn drop(&mut self) {
        EXEMPT.store(0, SeqCst);
    }
}

/// A forked child abandons the queue, since another thread may have been half-way through a `push`.
pub(super) fn forget_parent() {
    ON.store(false, SeqCst);
    INBOX.store(ptr::null_mut(), SeqCst);
}

/// Has the sampler's thread receive `SIGPROF` and ignore it. If that thread blocked the signal, the
/// kernel would deliver it to one of the program's threads, which would get a false sample.
pub(super) fn discard_on_this_thread() {
    OWN_THREAD.store(this_thread(), SeqCst);
    // SAFETY: all zeros is an empty set, and only this thread's mask changes.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigaddset(&raw mut signals, libc::SIGPROF);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const signals, ptr::null_mut());
    }
}

pub(super) fn this_thread() -> i32 {
    // SAFETY: it has no preconditions, and is async-signal-safe. glibc wraps it only from 2.30 on.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

pub(super) fn check(status: c_int) -> io::Result<()> {
    if status == 0 {
        return Ok(());
    }
    let cause = io::Error::last_os_error();
    let message = format!("cannot sample: the system refused SIGPROF or its timer: {cause}");
    Err(io::Error::new(cause.kind(), message))
}
