//! Makes this the one recorder of a process that `inferometer run` loads the capture library into.
//!
//! The library holds its own copy of this crate, perhaps from another release or compiler, so the
//! two meet only through the C types below. They are frozen: a change needs a new [`ENTRY`].
//! The library's side is [`crate::library`].

#![allow(unsafe_code, reason = "calls the capture library")]

use std::ffi::{CStr, CString, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::{env, mem, os::unix::ffi::OsStrExt, path::Path, process, slice, thread, time::Duration};

use inferometer_model::{Phase, slow_step::SlowStep, wire::Batch};
use once_cell::race::OnceRef;

use super::sampling;
use crate::core::collector;

/// Gives null if another recorder has attached already.
type Entry = extern "C" fn(&'static Program) -> Option<&'static Library>;
const ENTRY: &CStr = c"InitializeInjectionInferometer1";
const SONAME: &CStr = c"libinferometer_capture.so";
const NVTX_VARIABLE: &str = "NVTX_INJECTION64_PATH";

/// What the library may call in the program's recorder.
#[repr(C)]
pub struct Program {
    /// Restarts the sender in a forked child, where the library may be the first to record.
    pub(crate) resume: extern "C" fn(),
    pub(crate) flush: extern "C" fn() -> bool,
}

/// What the program's recorder may call in the library. Neither side holds a lock across a call,
/// because a fork takes the two sides' locks in an unknown order.
#[repr(C)]
pub struct Library {
    /// Gives what was recorded since the last call, as encoded batches.
    pub(crate) take_totals: extern "C" fn(Sink),
    pub(crate) take_slow_steps: extern "C" fn(Sink),
    /// Takes the calling thread's step as an index into [`PHASES`]. Any other number is no step.
    pub(crate) set_step: extern "C" fn(usize),
    /// Collects CUPTI's last records, before the last batch is sent.
    pub(crate) finish: extern "C" fn(),
}

/// Receives any number of messages. It is valid during the call that it is passed to.
#[repr(C)]
pub(crate) struct Sink {
    context: *mut c_void,
    write: unsafe extern "C" fn(*mut c_void, *const u8, usize),
}

pub(crate) const PHASES: [Phase; 4] = [Phase::None, Phase::Prefill, Phase::Decode, Phase::Mixed];

static LIBRARY: OnceRef<'static, Library> = OnceRef::new();

impl Sink {
    pub(crate) fn write(&self, message: &[u8]) {
        // SAFETY: the context is the function's own, and the message outlives the call.
        unsafe { (self.write)(self.context, message.as_ptr(), message.len()) }
    }
}

fn receive(take: extern "C" fn(Sink)) -> Vec<Vec<u8>> {
    unsafe extern "C" fn write(messages: *mut c_void, bytes: *const u8, len: usize) {
        // SAFETY: the context is the list below, and the library passes a whole message.
        unsafe { (*messages.cast::<Vec<Vec<u8>>>()).push(slice::from_raw_parts(bytes, len).into()) }
    }
    let mut messages = Vec::new();
    let context = (&raw mut messages).cast();
    take(Sink { context, write });
    messages
}

/// Other profilers use the same variables, and loading one of theirs could start it.
fn library_path(variable: &str) -> Option<CString> {
    let path = env::var_os(variable)?;
    let file = Path::new(&path).file_name()?.to_string_lossy();
    let is_ours = file.contains("inferometer");
    is_ours.then(|| CString::new(path.as_bytes()).ok())?
}

/// Attaches to the library that the environment names, and says whether this call did so.
pub(crate) fn attach(program: &'static Program) -> bool {
    static WAS_TRIED: AtomicBool = AtomicBool::new(false);
    let load = || {
        let path = library_path("CUDA_INJECTION64_PATH").or_else(|| library_path(NVTX_VARIABLE))?;
        let open = |name: &CStr, flags| {
            // SAFETY: the user chose to run this library in the process, and it is never unloaded.
            Some(unsafe { libc::dlopen(name.as_ptr(), flags) }).filter(|handle| !handle.is_null())
        };
        open(&path, libc::RTLD_LAZY)?;
        // If the program links a copy of the library, that one does the recording.
        let first_copy = open(SONAME, libc::RTLD_LAZY | libc::RTLD_NOLOAD)?;
        // SAFETY: the name fixes the function's type, and null is `None`.
        let entry: Option<Entry> =
            unsafe { mem::transmute(libc::dlsym(first_copy, ENTRY.as_ptr())) };
        let library = entry?(program)?;
        // SAFETY: the same holds for this one.
        let sampler: Option<sampling::Entry> =
            unsafe { mem::transmute(libc::dlsym(first_copy, sampling::ENTRY.as_ptr())) };
        if let Some(sampler) = sampler {
            sampling::set_sampler(sampler());
        }
        Some(library)
    };
    let Some(library) = (!WAS_TRIED.swap(true, SeqCst)).then(load).flatten() else {
        return false;
    };
    stay_loaded();
    collector::BEFORE_COLLECTING.add(import_totals);
    LIBRARY.set(library).is_ok()
}

/// The library keeps pointers to this code, which may be in a plugin that the program unloads.
fn stay_loaded() {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: `dladdr` fills `info` if it succeeds, and `RTLD_NOLOAD` runs no library's code.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(stay_loaded as *const c_void, &raw mut info) != 0 {
            libc::dlopen(info.dli_fname, flags);
        }
    }
}

pub(crate) fn is_attached() -> bool {
    LIBRARY.get().is_some()
}

/// Whether CUDA loads the library, and that has its default of sampling kernels.
#[cfg(feature = "cuda")]
pub(crate) fn samples_kernels() -> bool {
    let graphs = env::var("INFEROMETER_GRAPHS").unwrap_or_default();
    let traces_all = ["whole", "nodes"].map(|all| graphs.trim().eq_ignore_ascii_case(all));
    library_path("CUDA_INJECTION64_PATH").is_some() && !traces_all.contains(&true)
}

pub(crate) fn is_the_nvtx_tool() -> bool {
    is_attached() && library_path(NVTX_VARIABLE).is_some()
}

/// Threads take turns, or one could read the totals while another still holds a part of them. The
/// lock holds a process id, so that a forked child finds it free.
fn import_totals() {
    static IMPORTING: AtomicU32 = AtomicU32::new(0);
    let Some(library) = LIBRARY.get() else { return };
    while IMPORTING.swap(process::id(), SeqCst) == process::id() {
        thread::sleep(Duration::from_micros(100));
    }
    crate::os::guard((), || {
        let bodies = receive(library.take_totals);
        for (batch, _) in bodies.iter().flat_map(|body| Batch::decode(body)) {
            collector::lock().submit(batch.events);
        }
    });
    IMPORTING.store(0, SeqCst);
}

pub(crate) fn take_slow_steps() -> impl Iterator<Item = SlowStep> {
    let bodies = (LIBRARY.get()).map_or(Vec::new(), |library| receive(library.take_slow_steps));
    bodies.into_iter().flat_map(|body| SlowStep::decode(&body))
}

/// Gives the phase of this thread's step to the work that the library captures.
#[inline]
pub(crate) fn set_step(phase: Option<Phase>) {
    if let Some(library) = LIBRARY.get() {
        let index = PHASES.iter().position(|&known| Some(known) == phase);
        (library.set_step)(index.unwrap_or(usize::MAX));
    }
}

pub(crate) fn finish() {
    LIBRARY.get().inspect(|library| (library.finish)());
}
