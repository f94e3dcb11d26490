//! The host's counters under real contention. Other load can only add to a wait, so waits have
//! lower bounds alone. A pause of a virtual machine may count as CPU time, so that is held to
//! readings of the process's clock on both sides.

#![cfg(target_os = "linux")]
#![allow(
    unsafe_code,
    reason = "the standard library has no fork, affinity or CPU clock"
)]

use std::{mem, sync::Barrier, thread};

use inferometer_recorder as recorder;

/// The kernel gives user and system time in whole microseconds.
const ROUNDING: f64 = 2e-6;

fn cpu_seconds(clock: libc::clockid_t) -> f64 {
    // SAFETY: all zeros are a valid `timespec`, and it outlives the call.
    unsafe {
        let mut time: libc::timespec = mem::zeroed();
        libc::clock_gettime(clock, &mut time);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    }
}

fn used() -> f64 {
    cpu_seconds(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn spin(seconds: f64) {
    let until = cpu_seconds(libc::CLOCK_THREAD_CPUTIME_ID) + seconds;
    while cpu_seconds(libc::CLOCK_THREAD_CPUTIME_ID) < until {}
}

/// Keeps this thread, and those that it starts, on the core that it is on.
fn pin() {
    // SAFETY: all zeros are an empty set, and it outlives the call.
    unsafe {
        let mut cores: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
    }
}

/// The time on a core, the wait for one, and the time in which a thread had a whole one.
fn reported() -> (f64, f64, f64) {
    let cpu = recorder::report().host_cpu.unwrap();
    let ran = cpu.user_seconds.unwrap() + cpu.system_seconds.unwrap();
    let saturated = cpu.saturated_seconds.unwrap_or_default();
    (ran, cpu.wait_seconds.unwrap(), saturated)
}

#[test]
fn threads_on_one_core_wait_and_only_a_fork_or_a_reset_starts_the_sums_again() {
    spin(0.1);
    let before_start = used();
    recorder::enable();
    let after_start = used();
    pin();
    let gate = Barrier::new(4);
    let (least, (ran, waited, saturated)) = thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                gate.wait();
                spin(0.1);
                gate.wait();
                gate.wait();
            });
        }
        gate.wait();
        gate.wait();
        let found = (used() - after_start, reported());
        gate.wait();
        found
    });
    let expected = least - ROUNDING..used() - before_start + ROUNDING;
    assert!(expected.contains(&ran), "{ran} of {expected:?}");
    // Even if they ran one after another, the second waited 0.1 s and the third 0.2 s.
    assert!(waited > 0.25, "{waited}");
    assert!(reported().1 >= waited);
    assert_eq!(saturated, 0.0, "no thread had a core to itself");

    let mut status = 0;
    // SAFETY: the child leaves through `_exit`, and `status` outlives the wait.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            spin(0.02);
            let ran = reported().0;
            libc::_exit(i32::from(!(0.02 - ROUNDING..used()).contains(&ran)));
        }
        libc::waitpid(child, &raw mut status, 0);
    }
    assert_eq!(status, 0, "the child did not count from zero");

    let before_reset = used();
    recorder::reset();
    assert!(reported().0 < used() - before_reset + ROUNDING);
}
