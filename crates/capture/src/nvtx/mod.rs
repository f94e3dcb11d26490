//! The tool's side of NVTX v3: ranges become ops or steps, and marks become instants.

mod api;
mod detached;
mod message;
mod names;
mod stack;
mod steps;
#[cfg(test)]
mod tests;

use std::ffi::{c_int, c_uint, c_void};
use std::{mem, ptr, sync::Once};

pub(crate) use message::read_name;
pub(crate) use stack::set_own_step;

const CALLBACKS_TABLE: u32 = 1;
const CORE_MODULE: c_uint = 1;
const CORE2_MODULE: c_uint = 5;

type GetExportTable = unsafe extern "C" fn(id: u32) -> *const c_void;

/// Where a client keeps the address of one of its calls.
type Slot = *mut *const ();

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    get_module: Option<unsafe extern "C" fn(c_uint, *mut *const Slot, *mut c_uint) -> c_int>,
}

/// NVTX is all headers, so each library that uses it has its own copy, and each copy calls this
/// before its first event. Zero makes that copy's calls do nothing.
///
/// # Safety
/// `get_export_table` is null, or NVTX's function of that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    get_export_table: Option<GetExportTable>,
) -> c_int {
    type Initialize = unsafe extern "C" fn(Option<GetExportTable>) -> c_int;
    crate::guard(0, || {
        if let Some(first) = crate::first_copy::function(c"InitializeInjectionNvtx2") {
            // SAFETY: it is this function, in another copy.
            return unsafe { mem::transmute::<*mut c_void, Initialize>(first)(get_export_table) };
        }
        crate::start();
        // SAFETY: the caller's promise.
        unsafe { attach(get_export_table) }.is_some().into()
    })
}

/// Points a client's calls at ours. It turns the rest into no-ops by itself.
unsafe fn attach(get_export_table: Option<GetExportTable>) -> Option<()> {
    static FORK_HANDLER: Once = Once::new();
    // SAFETY: the handler is a plain function of a library that is never unloaded.
    FORK_HANDLER.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });

    // SAFETY: the table is null or a static of the client, and starts with its size.
    let get_module = unsafe {
        let table = get_export_table?(CALLBACKS_TABLE);
        if *table.cast::<usize>().as_ref()? < size_of::<Callbacks>() {
            return None;
        }
        (*table.cast::<Callbacks>()).get_module?
    };
    let fill = |module, calls: &[(c_uint, *const ())]| {
        let (mut slots, mut len) = (ptr::null(), 0);
        // SAFETY: on success `slots` points to `len` pointers, each null or writable, and each of
        // `calls` has the signature that the headers give to its id.
        unsafe {
            if get_module(module, &mut slots, &mut len) == 0 || slots.is_null() {
                return None;
            }
            for &(id, call) in calls.iter().filter(|(id, _)| *id < len) {
                if let Some(slot) = slots.add(id as usize).read().as_mut() {
                    *slot = call;
                }
            }
        }
        Some(())
    };
    // The oldest clients have no domains.
    fill(CORE2_MODULE, api::CORE2);
    fill(CORE_MODULE, api::CORE)
}

/// What was open at the fork is the parent's to count.
extern "C" fn in_child() {
    crate::guard((), || {
        stack::disown();
        detached::disown();
    });
}
