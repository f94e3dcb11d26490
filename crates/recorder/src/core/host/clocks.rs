//! CPU time in nanoseconds, from system calls.

#![allow(unsafe_code, reason = "calls the C library")]

use std::{collections::BTreeSet, fs, mem};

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
///
/// The kernel's list can skip a thread while another exits, and it would then come back as a new
/// one with its whole past. So those that are `known` are asked for by number.
pub(crate) fn of_threads(known: impl Iterator<Item = i32>) -> Vec<(i32, u64)> {
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten();
    let listed = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let ids = BTreeSet::from_iter(listed.chain(known)).into_iter();
    Vec::from_iter(ids.filter_map(|id| Some((id, read(thread_clock(id))?))))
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

#[cfg(test)]
mod tests {
    use std::{sync::Barrier, sync::mpsc, thread};

    use super::*;

    #[test]
    fn a_known_thread_is_found_while_those_before_it_exit() {
        for _ in 0..300 {
            let (leave, done) = (Barrier::new(9), Barrier::new(2));
            let (sender, receiver) = mpsc::channel();
            let is_found = thread::scope(|scope| {
                (0..8).for_each(|_| _ = scope.spawn(|| leave.wait()));
                scope.spawn(|| {
                    // SAFETY: it has no preconditions.
                    sender.send(unsafe { libc::gettid() }).unwrap();
                    done.wait();
                });
                let id = receiver.recv().unwrap();
                leave.wait();
                let has_it = |_| of_threads([id].into_iter()).iter().any(|of| of.0 == id);
                let is_found = (0..10).all(has_it);
                done.wait();
                is_found
            });
            assert!(is_found);
        }
    }
}
