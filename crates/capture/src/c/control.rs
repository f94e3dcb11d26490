//! Switching the recorder on and off, and reading it.

use std::{ffi::c_char, ptr};

use inferometer_recorder as recorder;

use super::call;

/// Turns recording on, and sends the totals to `inferometer serve` each second and at exit.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_start() {
    call(crate::start);
}

/// Turns recording on, for the report alone or after `inferometer_disable`.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_enable() {
    call(recorder::library::enable);
}

/// Turns recording off, and keeps what was recorded.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_disable() {
    call(recorder::disable);
}

/// Sends the totals now, and says whether the exporter took them within half a second.
/// A Go program runs no exit handlers, so it must call this before it ends.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_flush() -> bool {
    call(recorder::library::flush)
}

/// Starts the report afresh, as after a warm-up. The exporter's counters go on.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_reset() {
    call(recorder::reset);
}

/// The report as tables. Release it with `free`. It is null if there is no memory for it.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_report_text() -> *mut c_char {
    for_c(|| Some(recorder::report().to_string()))
}

/// The report as JSON. Release it with `free`. It is null if there is no memory for it.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_report_json() -> *mut c_char {
    for_c(|| serde_json::to_string(&recorder::report()).ok())
}

fn for_c(write: impl FnOnce() -> Option<String>) -> *mut c_char {
    // SAFETY: `strndup` reads no more than the text's length.
    let copy = |text: String| unsafe { libc::strndup(text.as_ptr().cast(), text.len()) };
    call(write).map_or(ptr::null_mut(), copy)
}
