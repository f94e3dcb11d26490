//! Each case runs in a forked child of a fresh copy of the test program, since hooks are for good.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::{env, ffi::c_int, mem, ptr};

use super::{hooks::terminate, worker::is_worker, *};
use crate::os::stderr::warn;

const CASE: &str = "INFEROMETER_TEST_CASE";

fn say_flushed() {
    warn(format_args!("flushed"));
}

/// How many flushes there were, and how the child ended, which records once and then runs `end`.
fn outcome(flush: fn(), end: fn()) -> (usize, ExitStatus) {
    let test = thread::current().name().unwrap().to_owned();
    if env::var_os(CASE).is_some() {
        watch(flush);
        let mut status = 0;
        // SAFETY: the harness's other thread only waits, so it holds no lock.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                resume();
                end();
                process::abort();
            }
            libc::waitpid(child, &mut status, 0);
        }
        warn(format_args!("status={status}"));
        process::exit(0);
    }
    let mut copy = Command::new(env::current_exe().unwrap());
    let output = copy.args(["--exact", &test]).env(CASE, "1").output();
    let said = String::from_utf8(output.unwrap().stderr).unwrap();
    let status = said.split_once("status=").expect(&said).1.trim();
    let status = ExitStatus::from_raw(status.parse().unwrap());
    (said.matches("flushed").count(), status)
}

fn exit_with_7() {
    // SAFETY: it ends the process.
    unsafe { libc::_exit(7) }
}

fn raise_sigterm() {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(libc::SIGTERM) };
}

#[test]
fn a_worker_flushes_before_a_bare_exit_and_keeps_its_status() {
    let (flushes, status) = outcome(say_flushed, exit_with_7);
    assert_eq!((flushes, status.code()), (1, Some(7)));
}

#[test]
fn a_worker_flushes_and_still_dies_of_sigterm() {
    let (flushes, status) = outcome(say_flushed, raise_sigterm);
    assert_eq!((flushes, status.signal()), (1, Some(libc::SIGTERM)));
}

#[test]
fn a_flush_that_hangs_does_not_keep_a_worker_alive() {
    let (_, status) = outcome(|| thread::sleep(Duration::MAX), exit_with_7);
    assert_eq!(status.code(), Some(7));
}

#[test]
fn a_handler_of_the_programs_that_calls_ours_is_not_killed_by_it() {
    extern "C" fn graceful(signal: c_int) {
        terminate(signal);
    }
    let (flushes, status) = outcome(say_flushed, || {
        // SAFETY: the handler only calls another.
        unsafe { libc::signal(libc::SIGTERM, graceful as *const () as usize) };
        raise_sigterm();
        exit_with_7();
    });
    assert_eq!((flushes, status.code()), (1, Some(7)));
}

#[test]
fn a_worker_sees_the_default_action_and_flushes_after_setting_it_again() {
    let (flushes, status) = outcome(say_flushed, || {
        // SAFETY: all zeros are the default action, and both outlive the calls.
        unsafe {
            let [mut ignore, mut before]: [libc::sigaction; 2] = mem::zeroed();
            ignore.sa_sigaction = libc::SIG_IGN;
            libc::sigaction(libc::SIGTERM, &raw const ignore, &raw mut before);
            assert_eq!(before.sa_sigaction, libc::SIG_DFL);
            libc::sigaction(libc::SIGTERM, &raw const before, ptr::null_mut());
            libc::pthread_kill(libc::pthread_self(), libc::SIGTERM);
        }
    });
    assert_eq!((flushes, status.signal()), (1, Some(libc::SIGTERM)));
}

#[test]
fn an_exit_during_the_flush_does_not_save_a_worker_from_sigterm() {
    let (_, status) = outcome(exit_with_7, raise_sigterm);
    assert_eq!(status.signal(), Some(libc::SIGTERM));
}

#[test]
fn sigterm_is_left_alone_in_a_process_that_is_no_worker() {
    assert!(!is_worker());
}
