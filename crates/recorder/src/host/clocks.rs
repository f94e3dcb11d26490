//! CPU time in nanoseconds, from system calls.

#![allow(unsafe_code, reason = "calls the C library")]

use std::{fs, mem};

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

/// The number and time of each of this process's threads.
pub(crate) fn of_threads() -> Option<impl Iterator<Item = (i32, u64)>> {
    let entries = fs::read_dir("/proc/self/task").ok()?;
    let ids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Some(ids.filter_map(|id| Some((id, read(thread_clock(id))?))))
}

/// Linux's `MAKE_THREAD_CPUCLOCK(id, CPUCLOCK_SCHED)`, as `pthread_getcpuclockid` computes it.
pub(crate) fn thread_clock(id: i32) -> libc::clockid_t {
    (!id << 3 | 6) as libc::clockid_t
}

/// The clock of a thread that has exited gives nothing.
pub(crate) fn read(clock: libc::clockid_t) -> Option<u64> {
    // SAFETY: all zeros are a valid `timespec`, and it outlives the call that fills it.
    let time = unsafe {
        let mut time: libc::timespec = mem::zeroed();
        (libc::clock_gettime(clock, &mut time) == 0).then_some(time)
    }?;
    Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
