//! The timers that raise `SIGPROF` as CPU time passes, and the clocks that they run on.

#![allow(unsafe_code, reason = "calls the C library")]

use std::{io, mem, ptr, time::Duration};

use super::shares::Clocks;
use super::signal::check;
use crate::core::host::clocks;

/// Signals whichever thread is running. There is one at a time.
pub(super) struct ProcessTimer(());

impl ProcessTimer {
    pub(super) fn start(period: Duration) -> io::Result<Self> {
        Self::set(period).map(Self)
    }

    fn set(period: Duration) -> io::Result<()> {
        let period = libc::timeval {
            tv_sec: period.as_secs() as _,
            tv_usec: period.subsec_micros().into(),
        };
        let timer = libc::itimerval {
            it_interval: period,
            it_value: period,
        };
        // SAFETY: it only reads `timer`.
        check(unsafe { libc::setitimer(libc::ITIMER_PROF, &raw const timer, ptr::null_mut()) })
    }
}

impl Drop for ProcessTimer {
    fn drop(&mut self) {
        let _ = Self::set(Duration::ZERO);
    }
}

/// Signals one thread, on that thread's own clock.
pub(super) struct ThreadTimer(libc::timer_t);

// SAFETY: the pointer is only the number of a timer, which any thread may use.
unsafe impl Send for ThreadTimer {}

impl ThreadTimer {
    /// Fails if the thread has ended, or the process has as many timers as it may.
    pub(super) fn start(thread: i32, period: Duration) -> io::Result<Self> {
        let period = libc::timespec {
            tv_sec: period.as_secs() as _,
            tv_nsec: period.subsec_nanos().into(),
        };
        let times = libc::itimerspec {
            it_interval: period,
            it_value: period,
        };
        let (clock, mut id) = (clocks::thread_clock(thread), ptr::null_mut());
        // SAFETY: all zeros is a valid event, and each pointer outlives its call.
        unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = libc::SIGPROF;
            event.sigev_notify_thread_id = thread;
            check(libc::timer_create(clock, &raw mut event, &raw mut id))?;
            let timer = Self(id);
            check(libc::timer_settime(id, 0, &times, ptr::null_mut()))?;
            Ok(timer)
        }
    }
}

impl Drop for ThreadTimer {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and is deleted only here.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// Without `/proc` there are no threads, and the process's timer serves them all.
pub(super) fn read_clocks(known: impl Iterator<Item = i32>) -> Clocks {
    let threads = clocks::of_threads(known).into_iter();
    Clocks {
        threads: threads.map(|(id, nanos)| (id, seconds(nanos))).collect(),
        process: seconds(clocks::read(libc::CLOCK_PROCESS_CPUTIME_ID).unwrap_or_default()),
    }
}

pub(super) fn this_threads_time() -> f64 {
    seconds(clocks::read(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default())
}

fn seconds(nanos: u64) -> f64 {
    Duration::from_nanos(nanos).as_secs_f64()
}
