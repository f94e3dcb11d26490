//! Where the program and its libraries lie in memory.

#![allow(unsafe_code, reason = "asks the dynamic loader")]

use std::ffi::{CStr, c_int, c_void};
use std::{ops::Range, slice};

/// Code that may hold a lock which the unwinder takes, or whose unwind tables are not right at
/// every instruction.
const NOT_UNWOUND: [&str; 8] = [
    "libc.",
    "libc-",
    "libgcc_s",
    "libunwind",
    "libpthread",
    "ld-",
    "linux-vdso",
    "linux-gate",
];

/// A segment of one file's machine code.
pub(super) struct Code {
    /// The file's name without its folder. The program's own is empty.
    pub(super) library: String,
    pub(super) addresses: Range<usize>,
}

impl Code {
    pub(super) fn is_safe_to_unwind(&self) -> bool {
        !(NOT_UNWOUND.iter()).any(|name| self.library.starts_with(name))
    }
}

pub(super) fn loaded() -> Vec<Code> {
    let mut code = Vec::new();
    // SAFETY: `list` takes its last argument for this vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(list), (&raw mut code).cast()) };
    code
}

unsafe extern "C" fn list(info: *mut libc::dl_phdr_info, _: usize, code: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid entry, and the pointer that `loaded` gave it.
    let (info, code) = unsafe { (&*info, &mut *code.cast::<Vec<Code>>()) };
    if info.dlpi_name.is_null() || info.dlpi_phdr.is_null() {
        return 0;
    }
    // SAFETY: the name is a C string, and there are as many headers as the entry says.
    let (path, headers) = unsafe {
        (
            CStr::from_ptr(info.dlpi_name).to_string_lossy(),
            slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
        )
    };
    for header in headers {
        if header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0 {
            let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            code.push(Code {
                library: path.rsplit('/').next().unwrap_or_default().into(),
                addresses: start..start + header.p_memsz as usize,
            });
        }
    }
    0
}
