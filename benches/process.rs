//! What a process has cost so far, as Linux counts it.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::fs;

/// The CPU time of all threads, user and system. It is the scheduler's count of nanoseconds, as in
/// `schedstat`, but that file forgets a thread when it ends.
#[allow(unsafe_code, reason = "std has no clock of another process")]
pub fn cpu_seconds(id: u32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: both calls only write to the locals that they are given.
    let failures = unsafe {
        [
            libc::clock_getcpuclockid(id.cast_signed(), &mut clock),
            libc::clock_gettime(clock, &mut time),
        ]
    };
    assert_eq!(failures, [0, 0], "process {id} has no CPU clock");
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// For each living thread, its id and how often it has been given a CPU.
pub fn runs(id: u32) -> Vec<(String, u64)> {
    let threads = fs::read_dir(format!("/proc/{id}/task")).unwrap();
    Vec::from_iter(threads.filter_map(|thread| {
        let thread = thread.ok()?;
        let schedstat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        let runs = schedstat.split_whitespace().nth(2)?.parse().ok()?;
        Some((thread.file_name().into_string().ok()?, runs))
    }))
}

pub fn resident_mebibytes(id: u32) -> f64 {
    mebibytes(id, "VmRSS:")
}

pub fn peak_mebibytes(id: u32) -> f64 {
    mebibytes(id, "VmHWM:")
}

fn mebibytes(id: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    let (_, rest) = status.split_once(field).unwrap();
    let kibibytes = rest.split_whitespace().next().unwrap();
    kibibytes.parse::<f64>().unwrap() / 1024.0
}
