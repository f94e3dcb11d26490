//! Reads this process's CPU time, waits for a core and throttling, when totals are collected.

mod cgroup;
pub(crate) mod clocks;
mod threads;

use std::collections::BTreeMap;
use std::{mem, time::Instant};

use inferometer_model::{Counter, CpuMode, Event, HostCpu};

use cgroup::Throttling;
use threads::Threads;

/// Bounds the cost in a process with very many busy threads.
const THREAD_FILES_PER_SECOND: usize = 100;

/// Keeps the last readings, to report what each has gained.
pub(crate) struct CpuReader {
    read: Instant,
    user_and_system: [u64; 2],
    threads: Threads,
    throttling: Throttling,
}

impl CpuReader {
    /// Counts from now on.
    pub(crate) fn from_now() -> Self {
        let mut host = Self::from_zero();
        host.threads.rise(usize::MAX);
        host.increases();
        host
    }

    /// The kernel starts a forked child's times from zero, so this needs no I/O.
    pub(crate) fn from_zero() -> Self {
        Self {
            read: Instant::now(),
            user_and_system: [0; 2],
            threads: Threads::default(),
            throttling: Throttling::default(),
        }
    }

    /// What each counter has gained since the last call.
    pub(crate) fn increases(&mut self) -> Vec<Event> {
        let now = Instant::now();
        let elapsed = (now - mem::replace(&mut self.read, now)).as_nanos() as u64;
        let mut increases = Vec::new();
        if let Some(times) = clocks::of_process() {
            let before = mem::replace(&mut self.user_and_system, times);
            for (at, mode) in [CpuMode::User, CpuMode::System].into_iter().enumerate() {
                increases.push((HostCpu::Time(mode), times[at].saturating_sub(before[at])));
            }
        }
        let seconds = (elapsed / 1_000_000_000).max(1) as usize;
        if let Some(threads) = self.threads.rise(seconds * THREAD_FILES_PER_SECOND) {
            increases.extend(threads.wait.map(|wait| (HostCpu::Wait, wait)));
            let is_saturated = threads.longest_run >= elapsed / 10 * 9;
            increases.push((HostCpu::Saturated, if is_saturated { elapsed } else { 0 }));
        }
        increases.extend((self.throttling.rise()).map(|nanos| (HostCpu::Throttled, nanos)));
        let event = |(key, nanos)| Event::Count(Counter::HostCpu(key), nanos);
        increases.into_iter().map(event).collect()
    }

    /// The totals from which the last rise of throttling came, by cgroup.
    pub(crate) fn throttled_cgroups(&self) -> BTreeMap<u64, u64> {
        self.throttling.totals.clone()
    }
}
