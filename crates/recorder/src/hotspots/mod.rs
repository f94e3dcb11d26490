//! CPU hotspots: a timer's signal takes stacks, and a thread adds them up by function and line.
//!
//! The `pprof` crate samples in the same way, but merges stacks that pass through the same
//! functions, and so gives all of a function's time to the line of its first sample.

mod libraries;
mod signal;
mod symbols;
mod tally;

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::{mem, thread, time::Duration};

use inferometer_model::report::Report;

use crate::{fork, os};
use signal::{OwnWork, Timer};
use symbols::Symbols;
use tally::Tally;

#[cfg(doctest)]
#[doc = include_str!("../../hotspots.md")]
struct Manual;

/// No kernel ticks faster.
const HERTZ: RangeInclusive<u32> = 1..=1000;
const ADD_UP_EVERY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Sampler {
    run: Option<Run>,
    runs_started: u64,
    tally: Option<Tally>,
}

/// The time from one start to its stop.
struct Run {
    timer: Timer,
    symbols: Symbols,
    /// The process's CPU time that is accounted for: shared among samples, or the sampler's own.
    accounted: Duration,
}

/// Only a fork holds it together with another lock.
pub(crate) fn lock() -> MutexGuard<'static, Sampler> {
    static SAMPLER: LazyLock<Mutex<Sampler>> = LazyLock::new(Mutex::default);
    crate::lock(&SAMPLER)
}

impl Sampler {
    /// The kernel fires the timer at a tick at most, and merges signals that are pending. So a
    /// sample stands not for one period, but for its share of the CPU time that really passed.
    fn add_up(&mut self) {
        let (Some(run), Some(tally)) = (&mut self.run, &mut self.tally) else {
            return;
        };
        let own_work = OwnWork::start();
        let (stacks, lost) = run.timer.take();
        if !stacks.is_empty() {
            let passed = signal::process_time().saturating_sub(run.accounted);
            run.accounted += passed;
            let each = passed.as_secs_f64() / (stacks.len() + lost) as f64;
            for stack in &stacks {
                tally.add(&run.symbols.places(&stack.addresses), stack.extent, each);
            }
            tally.lose(each * lost as f64);
        }
        run.accounted += own_work.time();
    }

    /// A forked child has neither the timer nor the thread.
    pub(crate) fn forget_parent(&mut self) {
        signal::forget_parent();
        mem::forget((self.run.take(), self.tally.take()));
    }
}

/// Samples the stacks of all threads, `hertz` times for each second of CPU time, until
/// [`stop_sampling`]. [`report`](crate::report) then lists hotspots by function and source line.
///
/// The samples are taken on `SIGPROF`, which can end a blocking call with `EINTR`. Stop sampling
/// before an `exec` that no `fork` precedes, since the timer outlives its handler there.
///
/// # Errors
///
/// If `hertz` is not from 1 to 1000, sampling is already on, other code handles `SIGPROF`, or the
/// C library is linked statically.
pub fn start_sampling(hertz: u32) -> io::Result<()> {
    if !HERTZ.contains(&hertz) {
        let (least, most) = HERTZ.into_inner();
        let message = format!("cannot sample at {hertz} Hz: choose from {least} to {most}");
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    }
    fork::install();
    let mut sampler = lock();
    if sampler.run.is_some() {
        let message = "CPU sampling is already on: call stop_sampling() first";
        return Err(io::Error::new(ErrorKind::AlreadyExists, message));
    }
    sampler.runs_started += 1;
    let number = sampler.runs_started;
    os::spawn("inferometer-cpu", move || add_up_during(number))?;
    let timer = Timer::start(Duration::from_secs(1) / hertz)?;
    sampler.tally.get_or_insert_default();
    sampler.run = Some(Run {
        timer,
        symbols: Symbols::default(),
        accounted: signal::process_time(),
    });
    Ok(())
}

fn add_up_during(run: u64) {
    loop {
        thread::sleep(ADD_UP_EVERY);
        let mut sampler = lock();
        if sampler.run.is_none() || sampler.runs_started != run {
            return;
        }
        signal::discard_on_this_thread();
        sampler.add_up();
    }
}

/// Stops sampling, if it is on. The hotspots stay in the report until [`reset`](crate::reset), and
/// a later [`start_sampling`] adds to them.
pub fn stop_sampling() {
    let mut sampler = lock();
    sampler.add_up();
    if let (Some(run), Some(tally)) = (sampler.run.take(), &mut sampler.tally) {
        drop(run.timer);
        let since_last_sample = signal::process_time().saturating_sub(run.accounted);
        tally.pass(since_last_sample.as_secs_f64());
    }
}

pub(crate) fn added_to(mut report: Report) -> Report {
    let mut sampler = lock();
    sampler.add_up();
    if let Some(tally) = &sampler.tally {
        report.hotspots = Some(tally.hotspots());
        report.notes.extend(tally.notes());
    }
    report
}

pub(crate) fn reset() {
    let mut sampler = lock();
    sampler.tally = sampler.run.as_mut().map(|run| {
        run.timer.take();
        run.accounted = signal::process_time();
        Tally::default()
    });
}
