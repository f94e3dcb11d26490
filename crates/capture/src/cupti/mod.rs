//! Device work, from CUPTI's activity records.
//!
//! CUPTI fills [`buffers`] and delivers them to the [`inbox`]. A thread of ours, [`collect`],
//! passes their records through the [`aggregator`] to the recorder. No code of ours runs on a launch.

mod aggregator;
mod buffers;
mod busy;
mod calls;
mod collect;
mod decode;
mod driver;
mod inbox;
mod library;
mod locate;
mod phases;
mod record;
mod settings;
mod sys;

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Mutex, Once, OnceLock};
use std::time::Duration;
use std::{env, fs, mem, process, ptr};

use inferometer_model::Phase;
use inferometer_recorder::internal::{self, lock, warn};

use crate::guard;
use driver::Driver;
use library::{Cupti, Error};
use settings::Settings;
use sys::kind;

/// How long a program's exit waits for CUPTI's last buffers.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

static SESSION: OnceLock<Session> = OnceLock::new();

struct Session {
    cupti: Cupti,
    settings: Settings,
    process: u32,
    pool: Mutex<buffers::Pool>,
    inbox: Mutex<inbox::Inbox>,
    /// Asks the collecting thread for its last round. Present while capture is running.
    collector: Mutex<Option<Sender<SyncSender<()>>>>,
    follows_steps: Once,
}

impl Session {
    /// A forked child has none: CUDA does not work there, and its locks may be held for good.
    fn get() -> Option<&'static Self> {
        (SESSION.get()).filter(|session| session.process == process::id())
    }

    fn running() -> Option<&'static Self> {
        Self::get().filter(|session| lock(&session.collector).is_some())
    }

    fn start(&'static self, driver: Option<Driver>) -> Result<(), Error> {
        let (collector, exit) = mpsc::channel();
        self.cupti.register(buffer_requested, buffer_completed)?;
        let collect = move || collect::run(self, driver.as_ref(), &exit);
        internal::spawn("inferometer-gpu", collect)?;
        let pinned = self.cupti.pin_buffers();
        self.cupti.enable(kind::CONCURRENT_KERNEL)?;
        *lock(&self.collector) = Some(collector);
        // SAFETY: the handler is a plain function. Handlers run last to first, so this one runs
        // before those that CUPTI and the recorder have by now.
        unsafe { libc::atexit(at_exit) };
        // For a worker that leaves without running them.
        internal::before_last_flush(|| at_exit());

        if let Err(error) = pinned {
            warn(format_args!(
                "CUPTI's buffers stay in device memory: {error}"
            ));
        }
        let mut others = vec![
            ("copies", self.cupti.enable(kind::MEMCPY)),
            ("peer copies", self.cupti.enable(kind::MEMCPY2)),
            ("memsets", self.cupti.enable(kind::MEMSET)),
            ("allocations", self.cupti.enable(kind::MEMORY2)),
        ];
        if !self.settings.graph_nodes {
            if self.cupti.traces_graphs() {
                others.push(("whole graphs", self.cupti.enable(kind::GRAPH_TRACE)));
            } else {
                warn(format_args!(
                    "graphs are timed by node, as a CUPTI older than CUDA 12.6 can crash when it \
                     times them whole; use a later one for fewer records"
                ));
            }
        }
        if self.settings.api {
            others.push(("API calls", calls::record_all(&self.cupti)));
        } else if self.settings.sync {
            others.push(("waits", calls::record(&self.cupti, calls::waits)));
        }
        for (what, outcome) in others {
            if let Err(error) = outcome {
                warn(format_args!("{what} are not captured: {error}"));
            }
        }
        Ok(())
    }

    /// CUPTI ties a step only to the calls that it records, so launches are recorded from the
    /// first step that has a phase. A program without one does not pay for that.
    fn follow_steps(&self) -> Result<(), Error> {
        self.cupti.enable(kind::EXTERNAL_CORRELATION)?;
        if self.settings.api {
            return Ok(());
        }
        calls::record(&self.cupti, calls::launches)
    }

    /// Has CUPTI write no more records, for good.
    fn switch_off(&self) {
        // A first step with a phase would switch calls on again.
        self.follows_steps.call_once(|| ());
        calls::forget_chosen(&self.cupti);
        for kind in kind::ALL {
            self.cupti.disable(kind);
        }
    }

    /// Whether CUPTI holds `count` buffers, in a release that crashes if it is refused one.
    fn holds_at_least(&self, count: usize) -> bool {
        !self.cupti.accepts_null_buffer() && lock(&self.pool).out() >= count
    }
}

/// Called by the CUDA driver as it starts, if `CUDA_INJECTION64_PATH` names this library.
///
/// It always reports success, as the program must run whatever becomes of capture.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    static BEGIN: Once = Once::new();
    guard((), || {
        BEGIN.call_once(|| {
            if let Some(first) = crate::first_copy::function(c"InitializeInjection") {
                // SAFETY: it is this function, in another copy.
                unsafe { mem::transmute::<*mut c_void, extern "C" fn() -> c_int>(first)() };
            } else if let Err(error) = begin() {
                warn(format_args!("GPU work is not captured: {error}"));
            }
        });
    });
    1
}

fn begin() -> Result<(), Error> {
    crate::start();
    let text = |name| env::var_os(name).unwrap_or_default();
    let settings = Settings::parse(
        &text("INFEROMETER_GRAPHS").to_string_lossy(),
        &text("INFEROMETER_CAPTURE").to_string_lossy(),
        |complaint| warn(format_args!("{complaint}")),
    );

    let driver = Driver::loaded();
    let path = |name| Some(PathBuf::from(text(name))).filter(|path| !path.as_os_str().is_empty());
    let cupti = Cupti::load(&locate::candidates(
        &String::from_utf8_lossy(&fs::read("/proc/self/maps").unwrap_or_default()),
        path("INFEROMETER_CUPTI_LIB"),
        &path("CUDA_HOME").unwrap_or_else(|| "/usr/local/cuda".into()),
        driver.as_ref().and_then(Driver::release),
    ))?;

    let subscriber = cupti.subscribe()?;
    let session = SESSION.get_or_init(|| Session {
        cupti,
        settings,
        process: process::id(),
        pool: Mutex::default(),
        inbox: Mutex::default(),
        collector: Mutex::default(),
        follows_steps: Once::new(),
    });
    (session.start(driver)).inspect_err(|_| session.cupti.unsubscribe(subscriber))
}

/// Gives `phase` to the work that this thread launches until [`step_ended`].
pub(crate) fn step_began(phase: Phase) {
    let Some(session) = Session::running() else {
        return;
    };
    if phase != Phase::None {
        session.follows_steps.call_once(|| {
            if let Err(error) = session.follow_steps() {
                warn(format_args!("GPU work will have no phase: {error}"));
            }
        });
    }
    session.cupti.push_step(phases::to_id(phase));
}

pub(crate) fn step_ended() {
    if let Some(session) = Session::running() {
        session.cupti.pop_step();
    }
}

/// Runs on the program's threads, once for thousands of records. A null buffer declines.
unsafe extern "C" fn buffer_requested(buffer: *mut *mut u8, size: *mut usize, limit: *mut usize) {
    let lent = guard(None, || {
        let session = Session::get()?;
        lock(&session.pool).lend(session.cupti.accepts_null_buffer())
    });
    // SAFETY: CUPTI passes three places to write to.
    unsafe {
        buffer.write(lent.unwrap_or(ptr::null_mut()));
        size.write(lent.map_or(0, |_| buffers::SIZE));
        limit.write(0);
    }
}

unsafe extern "C" fn buffer_completed(
    _context: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    length: usize,
) {
    let Some(session) = Session::get().filter(|_| !buffer.is_null()) else {
        return;
    };
    if length > 0 {
        // SAFETY: CUPTI has filled `length` bytes, and is done with the buffer.
        guard((), || unsafe {
            lock(&session.inbox).read(&session.cupti, session.settings, buffer, length);
        });
    }
    guard((), || lock(&session.pool).take_back(buffer));
}

/// The last flush is the collecting thread's, so that a stuck driver cannot hold up the exit.
extern "C" fn at_exit() {
    guard(None, || {
        let collector = lock(&Session::get()?.collector).take()?;
        let (done, outcome) = mpsc::sync_channel(1);
        collector.send(done).ok()?;
        outcome.recv_timeout(EXIT_TIMEOUT).ok()
    });
}
