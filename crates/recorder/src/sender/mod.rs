//! The thread that sends totals to `inferometer serve`, and what starts and flushes it.

pub(crate) mod courier;
mod family;
mod http;
mod outbox;
mod process;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use inferometer_model::DropReason;

use crate::collector::{read_variables, sent_identity};
use crate::descriptors::{self, Keep};
use crate::internal::{WARNED_VARIABLE, warn};
use crate::slow::{Mark, Watch};
use crate::stderr::Warner;
use crate::{Feed, Identity, host, os, thread};
use family::Family;
use http::{Exporter, Failure};
use outbox::Outbox;

const INTERVAL: Duration = Duration::from_secs(1);
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

struct Flush {
    is_last: bool,
    delivered: SyncSender<bool>,
}

struct Settings {
    exporter: Exporter,
    feed: Feed,
    family: Family,
}

pub(crate) struct Control {
    /// Set by [`start`], and kept across a fork.
    settings: Option<Arc<Settings>>,
    /// The way to this process's thread.
    flushes: Option<mpsc::Sender<Flush>>,
    pub(crate) before_last_flush: Vec<fn()>,
}

pub(crate) fn lock() -> MutexGuard<'static, Control> {
    static CONTROL: Mutex<Control> = Mutex::new(Control {
        settings: None,
        flushes: None,
        before_last_flush: Vec::new(),
    });
    crate::lock(&CONTROL)
}

impl Control {
    /// Starts the thread if one is wanted and this process has none.
    pub(crate) fn resume(&mut self) {
        let Some(settings) = self.settings.clone().filter(|_| self.flushes.is_none()) else {
            return;
        };
        let (flushes, requests) = mpsc::channel();
        self.flushes = Some(flushes);
        read_variables();
        let warner = (!was_warned()).then(Warner::start);
        let may_be_shared = process::may_be_shared();
        let (claiming, claimed) = mpsc::sync_channel::<()>(0);
        let started = os::spawn("inferometer", move || {
            descriptors::leave_shared_table(Keep::Nothing);
            let mut outbox = Outbox::new(random());
            outbox.sends_cpu_readings = host::claim();
            drop(claiming);
            outbox.process = may_be_shared.then(process::id).flatten();
            run(&settings, outbox, warner, &requests)
        });
        if let Err(error) = started {
            return warn(format_args!("cannot start the thread that sends: {error}"));
        }
        #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
        crate::exit::resume();
        if may_be_shared {
            // Of two recorders, the one that starts first is to send the CPU readings.
            let _ = claimed.recv_timeout(FLUSH_TIMEOUT);
        }
    }

    /// The parent's thread is not in a forked child. Its channel may be in mid-use, so it stays.
    pub(crate) fn forget_parent(&mut self) {
        std::mem::forget(self.flushes.take());
        #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
        crate::exit::forget_parent();
    }
}

/// Turns recording on, and sends the totals to `inferometer serve` each second and at exit.
///
/// They go to `INFEROMETER_ENDPOINT`, by default `http://127.0.0.1:4318`, with `INFEROMETER_TOKEN`
/// if that is set. While the exporter is away they wait, merged, and one line on standard error
/// says so for the program and all its workers. Calling this again turns recording on, and reads
/// `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` anew.
pub fn start() {
    crate::enable();
    read_variables();
    let mut control = lock();
    if control.settings.is_none() {
        let family = Family::of_this_process();
        let exporter = match Exporter::from_env() {
            Ok(exporter) => exporter,
            Err(error) if was_warned() || !family.is_first_to_say(error) => return,
            Err(error) => return warn(format_args!("{error}; nothing will be sent")),
        };
        control.settings = Some(Arc::new(Settings {
            exporter,
            feed: Feed::new(),
            family,
        }));
        os::at_exit(at_exit);
    }
    control.resume();
}

/// Sends what has been recorded now, and says whether the exporter took it within half a second.
///
/// A normal exit does this by itself. Call it before one that runs no exit handlers, such as
/// `_exit` or `exec`.
pub fn flush() -> bool {
    request_flush(false)
}

pub(crate) extern "C" fn at_exit() {
    let hooks = lock().before_last_flush.clone();
    hooks
        .into_iter()
        .for_each(|hook| _ = std::panic::catch_unwind(hook));
    request_flush(true);
}

fn request_flush(is_last: bool) -> bool {
    let Some(flushes) = lock().flushes.clone() else {
        return false;
    };
    let (delivered, outcome) = mpsc::sync_channel(1);
    flushes.send(Flush { is_last, delivered }).is_ok()
        && outcome.recv_timeout(FLUSH_TIMEOUT) == Ok(true)
}

fn run(
    settings: &Settings,
    mut outbox: Outbox,
    mut warner: Option<Warner>,
    flushes: &Receiver<Flush>,
) {
    let Settings {
        exporter,
        feed,
        family,
    } = settings;
    let mut watch = Watch::new();
    let mut send = |is_last| {
        // Taken first, so that a step is in the totals before its exemplar arrives.
        let slow_steps = watch.take();
        let collect = || (sent_identity(), feed.take());
        let result = outbox.send(collect, is_last, |body| exporter.post(body));
        if let Err(failure) = &result
            && let Some(warner) = warner.take()
        {
            let warning = exporter.explain(failure);
            if family.is_first_to_say(&warning) {
                warner.warn(&warning);
            }
        }
        send_slow_steps(exporter, slow_steps, result.is_ok());
        result
    };

    let mut due = Instant::now() + INTERVAL;
    loop {
        match flushes.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(flush) => {
                let _ = flush.delivered.send(send(flush.is_last).is_ok());
                if flush.is_last {
                    return;
                }
            }
            Err(RecvTimeoutError::Timeout) => {
                due = Instant::now() + INTERVAL;
                let _ = send(false);
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// Each has one try, and none once the exporter has failed, so that they never hold up the totals
/// for long.
fn send_slow_steps(exporter: &Exporter, marks: Vec<Mark>, mut is_up: bool) {
    for mark in marks {
        let sent = is_up.then(|| exporter.post_slow_step(&mark.gather(sent_identity())));
        is_up = matches!(sent, Some(Ok(()) | Err(Failure::Refused(_))));
        if !matches!(sent, Some(Ok(()))) {
            thread::count_drops(DropReason::SlowStepUnsent, 1);
        }
    }
}

pub(crate) fn check(identity: Identity) -> Result<(), String> {
    let exporter =
        Exporter::from_env().map_err(|error| format!("{error}; nothing will be sent"))?;
    let exporter = Arc::new(exporter);
    let (answer, answered) = mpsc::sync_channel(1);
    let asked = Arc::clone(&exporter);
    os::spawn("inferometer", move || {
        descriptors::leave_shared_table(Keep::Nothing);
        let nothing = || (identity, Default::default());
        let _ = answer.send(Outbox::new(random()).send(nothing, true, |body| asked.post(body)));
    })
    .map_err(|error| format!("cannot start the thread that sends: {error}"))?;
    let silence = || Failure::Unanswered("no answer within half a second".into());
    (answered.recv_timeout(FLUSH_TIMEOUT))
        .unwrap_or_else(|_| Err(silence()))
        .map_err(|failure| exporter.explain(&failure))
}

fn was_warned() -> bool {
    std::env::var_os(WARNED_VARIABLE).is_some()
}

pub(crate) fn random() -> u64 {
    os::random()
        .unwrap_or_else(|| crate::clock::Ticks::now().0 ^ u64::from(std::process::id()) << 40)
}
