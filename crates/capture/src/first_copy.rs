//! Keeps a process to one recorder when it links one copy of this library and is given another.
//!
//! CUDA and NVTX load the injected library by its path, so the loader does not see that it has one
//! already. The later copy therefore hands their calls to the first.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;

/// As `build.rs` sets it.
const SONAME: &CStr = c"libinferometer_capture.so";

/// The function `name` of the copy that was loaded first, unless that is this one.
pub(crate) fn function(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: both names end in a zero, and `RTLD_NOLOAD` runs no library's code.
    let found = unsafe {
        let first = libc::dlopen(SONAME.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if first.is_null() {
            return None;
        }
        libc::dlsym(first, name.as_ptr())
    };
    // The address of an exported function could itself be the first copy's.
    (library_of(found)? != library_of(library_of as *const c_void)?).then_some(found)
}

fn library_of(address: *const c_void) -> Option<*mut c_void> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` only looks the address up, and fills `info` if it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
}
