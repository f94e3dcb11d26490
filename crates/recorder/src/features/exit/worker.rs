//! Tells a worker from a program's first process.

use std::ffi::{c_int, c_void};
use std::{mem, process, ptr, slice};

use libc::wchar_t;

use crate::os;

/// Whether the process was forked and has not called `exec`, or was spawned by `multiprocessing`.
pub(super) fn is_worker() -> bool {
    os::process_stat(process::id() as i32).is_some_and(|stat| os::is_fork(&stat))
        || has_python_argument("--multiprocessing-fork")
}

/// Asks Python for its copy, since a worker that sets its title, as vLLM's do, overwrites the
/// process's own arguments.
fn has_python_argument(wanted: &str) -> bool {
    type GetArguments = unsafe extern "C" fn(*mut c_int, *mut *const *const wchar_t);

    let (mut count, mut arguments) = (0, ptr::null());
    // SAFETY: that is the function's signature. It needs no GIL, and gives `count` strings that
    // end in a zero and last as long as the interpreter.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"Py_GetArgcArgv".as_ptr());
        if let Some(get) = mem::transmute::<*mut c_void, Option<GetArguments>>(found) {
            get(&raw mut count, &raw mut arguments);
        }
        (0..count as usize).any(|index| {
            let argument = *arguments.add(index);
            let argument = slice::from_raw_parts(argument, libc::wcslen(argument));
            (argument.iter().copied()).eq(wanted.bytes().map(wchar_t::from))
        })
    }
}
