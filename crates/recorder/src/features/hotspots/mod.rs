//! CPU hotspots: timers' signals take stacks, and a thread adds them up by function and line.
//!
//! The `pprof` crate samples in the same way, but merges stacks that pass through the same
//! functions, and so gives all of a function's time to the line of its first sample.

mod libraries;
mod profile;
mod shares;
mod signal;
mod symbols;
mod timers;

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::{iter, mem, thread, time::Duration};

use inferometer_analysis::report::Report;

use crate::core::collector;
use crate::os;
use crate::os::descriptors::{self, Keep};
use crate::os::fork;
use profile::Profile;
use shares::Shares;
use signal::{Catcher, OwnWork};
use symbols::Symbols;
use timers::{ProcessTimer, ThreadTimer};

#[cfg(doctest)]
#[doc = include_str!("../../../hotspots.md")]
struct Manual;

/// No kernel ticks faster.
const HERTZ: RangeInclusive<u32> = 1..=1000;
const ADD_UP_EVERY: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Sampler {
    run: Option<Run>,
    runs_started: u64,
    profile: Option<Profile>,
}

/// The time from one start to its stop.
struct Run {
    period: Duration,
    _timer: ProcessTimer,
    shares: Shares<ThreadTimer>,
    catcher: Catcher,
    symbols: Symbols,
}

impl Run {
    fn start(period: Duration) -> io::Result<Self> {
        // Without its handler, a timer's signal would end the process.
        let catcher = Catcher::start()?;
        Ok(Self {
            period,
            _timer: ProcessTimer::start(period)?,
            shares: Self::shares_from_now(period),
            catcher,
            symbols: Symbols::default(),
        })
    }

    fn shares_from_now(period: Duration) -> Shares<ThreadTimer> {
        let start_timer = |thread, period| ThreadTimer::start(thread, period).ok();
        Shares::new(period, start_timer, &timers::read_clocks(iter::empty()))
    }

    fn add_up(&mut self, profile: &mut Profile) {
        let own_work = OwnWork::start();
        let (stacks, lost) = self.catcher.take();
        let origins = Vec::from_iter(stacks.iter().map(|stack| stack.origin));
        let now = timers::read_clocks(self.shares.threads());
        let seconds = self.shares.share(&now, &origins);

        let kept = stacks.len() as f64 / (stacks.len() + lost) as f64;
        for (stack, seconds) in stacks.iter().zip(seconds) {
            let Some(seconds) = seconds else { continue };
            let places = self.symbols.places(&stack.addresses);
            profile.add(&places, stack.extent, seconds * kept);
            profile.lose(seconds * (1.0 - kept));
        }
        (self.shares).excuse(signal::this_thread(), own_work.seconds());
    }

    fn discard_samples(&mut self) {
        self.catcher.take();
        self.shares = Self::shares_from_now(self.period);
    }
}

fn lock() -> MutexGuard<'static, Sampler> {
    static SAMPLER: LazyLock<Mutex<Sampler>> = LazyLock::new(Mutex::default);
    static AT_FORK: fork::Handler =
        fork::Handler::new(|| fork::hold(lock(), |sampler| sampler.forget_parent()));
    AT_FORK.register();
    os::lock(&SAMPLER)
}

impl Sampler {
    fn add_up(&mut self) {
        if let (Some(run), Some(profile)) = (&mut self.run, &mut self.profile) {
            run.add_up(profile);
        }
    }

    /// A forked child has neither the timers nor the thread.
    fn forget_parent(&mut self) {
        signal::forget_parent();
        mem::forget((self.run.take(), self.profile.take()));
    }
}

/// Samples the stacks of all threads, `hertz` times for each second of CPU time, until
/// [`stop_sampling`]. [`report`](crate::report()) then lists hotspots by function and source line.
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
    collector::lock().mark_start();
    let mut sampler = lock();
    if sampler.run.is_some() {
        let message = "CPU sampling is already on: call stop_sampling() first";
        return Err(io::Error::new(ErrorKind::AlreadyExists, message));
    }
    sampler.runs_started += 1;
    let number = sampler.runs_started;
    os::spawn("inferometer-cpu", move || add_up_during(number))?;
    sampler.run = Some(Run::start(Duration::from_secs(1) / hertz)?);
    sampler.profile.get_or_insert_default();
    Ok(())
}

fn add_up_during(run: u64) {
    descriptors::leave_shared_table(Keep::Nothing);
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
    if let (Some(run), Some(profile)) = (sampler.run.take(), &mut sampler.profile) {
        let now = timers::read_clocks(run.shares.threads());
        profile.pass(run.shares.finish(&now));
    }
}

pub(crate) fn added_to(mut report: Report) -> Report {
    let mut sampler = lock();
    sampler.add_up();
    if let Some(profile) = &sampler.profile {
        report.hotspots = Some(profile.hotspots());
        report.notes.extend(profile.notes());
    }
    report
}

pub(crate) fn reset() {
    let mut sampler = lock();
    sampler.profile = sampler.run.as_mut().map(|run| {
        run.discard_samples();
        Profile::default()
    });
}
