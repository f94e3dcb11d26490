//! CPU time in nanoseconds, from system calls.

#![allow(unsafe_code, reason = "calls the C library")]

use std::mem;

/// User and system time, with that of threads that have exited.
pub(super) fn of_process() -> Option<[u64; 2]> {
    // SAFETY: all zeros are a valid `rusage`, and it outlives the call that fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::getrusage(libc::RUSAGE_SELF, &mut usage) == 0).then_some(usage)
    }?;
    let nanos = |time: libc::timeval| (time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64) * 1000;
    Some([usage.ru_utime, usage.ru_stime].map(nanos))
}

/// The time of one of this process's threads, unless it has exited.
pub(super) fn of_thread(id: i32) -> Option<u64> {
    // Linux's MAKE_THREAD_CPUCLOCK(id, CPUCLOCK_SCHED), as `pthread_getcpuclockid` computes it.
    let clock = (!id << 3 | 6) as libc::clockid_t;
    // SAFETY: all zeros are a valid `timespec`, and it outlives the call that fills it.
    let time = unsafe {
        let mut time: libc::timespec = mem::zeroed();
        (libc::clock_gettime(clock, &mut time) == 0).then_some(time)
    }?;
    Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
