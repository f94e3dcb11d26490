//! CPU sampling of programs whose split of work is known. A release build needs debug info for
//! these, as `.ci/run` gives it.

#![cfg(all(feature = "hotspots", target_os = "linux"))]
#![allow(unsafe_code, reason = "forks, raises signals and reads CPU clocks")]

use std::hint::black_box;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{backtrace::Backtrace, io::ErrorKind, panic, thread};

use inferometer_analysis::report::{HotspotRow, Hotspots};
use inferometer_recorder::{self as recorder, Report, start_sampling, stop_sampling};

/// There is one sampler, and it sees every thread.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    stop_sampling();
    recorder::reset();
    turn
}

fn thread_seconds() -> f64 {
    // SAFETY: all zeros is a valid time, and the call only writes to it.
    unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    }
}

fn repeat_for(cpu_seconds: f64, mut work: impl FnMut()) {
    let end = thread_seconds() + cpu_seconds;
    while thread_seconds() < end {
        work();
    }
}

/// Burns CPU time, all on the line that uses it. It seldom reads the clock, because on a busy
/// machine that lets the scheduler switch between ticks, which costs samples.
#[collapse_debuginfo(yes)]
macro_rules! burn {
    ($seconds:expr) => {{
        let end = thread_seconds() + $seconds;
        while let left @ 0.0.. = end - thread_seconds() {
            let mut n = 100_000 + (left * 5e7) as u64;
            while n > 0 {
                // SAFETY: it is empty. Unlike `black_box`, it is not a call in a debug build.
                unsafe { std::arch::asm!("") };
                n -= 1;
            }
        }
        line!()
    }};
}

#[inline(never)]
fn seventy(seconds: f64) -> u32 {
    burn!(0.7 * seconds)
}

#[inline(always)]
fn thirty_inlined(seconds: f64) -> u32 {
    burn!(0.3 * seconds)
}

#[inline(never)]
fn both_in_one(seconds: f64) -> [u32; 2] {
    let most = burn!(0.7 * seconds);
    let least = burn!(0.3 * seconds);
    [most, least]
}

#[inline(never)]
fn descend(depth: u32, seconds: f64) {
    if depth == 0 {
        seventy(seconds);
        thirty_inlined(seconds);
    } else {
        descend(depth - 1, seconds);
    }
    black_box(depth);
}

fn sampled(hertz: u32, work: impl FnOnce()) -> (Hotspots, Report) {
    start_sampling(hertz).unwrap();
    work();
    stop_sampling();
    let report = recorder::report();
    println!("{report}");
    (report.hotspots.clone().unwrap(), report)
}

fn function<'a>(hotspots: &'a Hotspots, name: &str) -> &'a HotspotRow {
    let named = |row: &&HotspotRow| row.function.rsplit("::").next() == Some(name);
    hotspots.functions.iter().find(named).expect(name)
}

#[track_caller]
fn assert_share(seconds: f64, whole: f64, percent: f64) {
    let found = 100.0 * seconds / whole;
    assert!((found - percent).abs() <= 5.0, "{found}%, not {percent}%");
}

#[test]
fn a_70_30_split_between_functions_is_found_under_recursion() {
    let _turn = alone();
    let (hotspots, report) = sampled(250, || descend(20, 2.0));
    assert_share(hotspots.cpu_seconds, 2.0, 100.0);
    for (name, own, inclusive) in [
        ("seventy", 70.0, 70.0),
        ("thirty_inlined", 30.0, 30.0),
        ("descend", 0.0, 100.0),
    ] {
        let row = function(&hotspots, name);
        assert_share(row.self_seconds, 2.0, own);
        assert_share(row.inclusive_seconds, 2.0, inclusive);
    }
    assert!(!report.to_string().contains("start_thread"));
    let json = serde_json::to_string(&report).unwrap();
    assert!(!json.contains("src/hotspots/") && !json.contains("backtrace"));
    let saved: Report = serde_json::from_str(&json).unwrap();
    assert!(saved.to_string().contains("Hot lines"));
    assert_eq!(saved.to_string(), report.to_string());
}

#[test]
fn a_70_30_split_between_lines_of_one_function_is_found() {
    let _turn = alone();
    let mut lines = [0; 2];
    let (hotspots, _) = sampled(250, || lines = both_in_one(2.0));
    for ((row, line), percent) in hotspots.lines[..2].iter().zip(lines).zip([70.0, 30.0]) {
        assert_eq!(row.line, Some(line));
        assert!(row.file.as_ref().unwrap().ends_with(file!()));
        assert_share(row.self_seconds, 2.0, percent);
    }
}

#[test]
fn threads_add_up_in_true_seconds_at_a_frequency_above_the_kernels_tick() {
    let _turn = alone();
    let (hotspots, _) = sampled(1000, || {
        thread::scope(|scope| {
            scope.spawn(|| seventy(4.0));
            scope.spawn(|| thirty_inlined(4.0));
        });
    });
    assert_share(hotspots.cpu_seconds, 4.0, 100.0);
    assert_share(function(&hotspots, "seventy").self_seconds, 4.0, 70.0);
}

/// The kernel does the like when one core's tick comes just before the others'.
#[test]
fn a_thread_that_takes_far_more_signals_gets_only_its_own_time() {
    let _turn = alone();
    let (hotspots, _) = sampled(250, || {
        thread::scope(|scope| {
            scope.spawn(|| seventy(4.0));
            scope.spawn(|| {
                repeat_for(1.2, || {
                    thirty_inlined(0.003);
                    // SAFETY: it has no preconditions.
                    unsafe { libc::raise(libc::SIGPROF) };
                });
            });
        });
    });
    assert_share(function(&hotspots, "seventy").self_seconds, 4.0, 70.0);
}

#[test]
fn the_time_of_a_thread_that_blocks_the_signal_goes_to_no_other() {
    let _turn = alone();
    let blocking = || {
        // SAFETY: all zeros is an empty set, and only this thread's mask changes.
        unsafe {
            let mut signals = std::mem::zeroed();
            libc::sigaddset(&raw mut signals, libc::SIGPROF);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const signals, std::ptr::null_mut());
        }
        thirty_inlined(4.0);
    };
    let (hotspots, report) = sampled(250, || {
        thread::scope(|scope| {
            scope.spawn(|| seventy(4.0));
            scope.spawn(blocking);
        });
    });
    assert_share(hotspots.cpu_seconds, 4.0, 100.0);
    assert_share(function(&hotspots, "seventy").self_seconds, 4.0, 70.0);
    assert!(report.to_string().contains("block SIGPROF"));
}

#[test]
fn cpu_time_is_true_when_a_run_ends_before_its_first_sample() {
    let _turn = alone();
    let (hotspots, _) = sampled(1, || descend(0, 0.5));
    assert_share(hotspots.cpu_seconds, 0.5, 100.0);
}

#[test]
fn allocation_panics_backtraces_and_new_threads_survive_and_all_time_is_accounted_for() {
    let _turn = alone();
    let chores: [fn(); 4] = [
        || drop(black_box(vec![1_u8; 100_000])),
        || drop(panic::catch_unwind(|| panic::resume_unwind(Box::new(())))),
        || drop(Backtrace::force_capture()),
        || thread::spawn(|| ()).join().unwrap(),
    ];
    let (hotspots, report) = sampled(1000, || {
        thread::scope(|scope| {
            for chore in chores {
                scope.spawn(move || repeat_for(0.5, chore));
            }
        });
    });
    let in_rows = hotspots.functions.iter().map(|row| row.self_seconds).sum();
    assert_share(in_rows, hotspots.cpu_seconds, 100.0);
    assert!(report.notes[0].contains("not in its callers' inclusive time"));
}

#[test]
fn runs_add_up_until_a_reset_and_a_late_signal_is_harmless() {
    let _turn = alone();
    sampled(250, || descend(0, 0.5));
    // SAFETY: it has no preconditions.
    unsafe { libc::raise(libc::SIGPROF) };
    descend(0, 0.2);
    let (hotspots, _) = sampled(100, || descend(0, 0.5));
    assert_share(hotspots.cpu_seconds, 1.0, 100.0);

    let (hotspots, _) = sampled(250, || {
        descend(0, 0.2);
        recorder::reset();
        both_in_one(0.5);
    });
    assert_share(hotspots.cpu_seconds, 0.5, 100.0);
    recorder::reset();
    assert_eq!(recorder::report().hotspots, None);
}

#[test]
fn a_forked_child_starts_with_sampling_off_and_can_turn_it_on() {
    let _turn = alone();
    let in_child = || {
        let clean = recorder::report().hotspots.is_none() && start_sampling(250).is_ok();
        // On a busy machine, a short burst of work can fall wholly between ticks.
        let is_sampled = |_| {
            seventy(0.1);
            recorder::report().hotspots.is_some_and(|of| of.samples > 0)
        };
        clean && (0..30).any(is_sampled)
    };
    let (hotspots, _) = sampled(1000, || {
        thread::scope(|scope| {
            scope.spawn(|| thirty_inlined(3.0));
            for _ in 0..5 {
                let mut status = -1;
                // SAFETY: the child leaves through `_exit`, and `status` outlives the wait.
                unsafe {
                    let child = libc::fork();
                    if child == 0 {
                        libc::alarm(60);
                        libc::_exit(i32::from(!in_child()));
                    }
                    libc::waitpid(child, &raw mut status, 0);
                }
                assert_eq!(status, 0);
            }
        });
    });
    assert!(hotspots.functions[0].function.ends_with("thirty_inlined"));
}

#[test]
fn a_start_that_cannot_work_says_why() {
    extern "C" fn theirs(_: i32) {}
    let _turn = alone();
    let refusal = |hertz| start_sampling(hertz).unwrap_err();
    assert_eq!(refusal(0).kind(), ErrorKind::InvalidInput);
    assert!(refusal(1001).to_string().contains("from 1 to 1000"));

    let theirs = theirs as *const () as usize;
    // SAFETY: the handler does nothing.
    let before = unsafe { libc::signal(libc::SIGPROF, theirs) };
    assert!(refusal(99).to_string().contains("handles SIGPROF"));
    // SAFETY: sampling is off, so what was there before ignores its arguments.
    assert_eq!(unsafe { libc::signal(libc::SIGPROF, before) }, theirs);
    assert_eq!(recorder::report().hotspots, None);

    start_sampling(1).unwrap();
    assert!(refusal(99).to_string().contains("already on"));
    stop_sampling();
}
