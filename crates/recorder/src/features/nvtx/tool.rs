//! The client's side of NVTX v3, which NVIDIA ships only as C headers.
//!
//! A tool names its library in `NVTX_INJECTION64_PATH`. The client loads it and hands it tables of
//! function pointers, which the tool fills in.

#![allow(unsafe_code, reason = "calls a profiler's C interface")]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{env, mem::transmute, ptr};

const DOMAIN: &CStr = c"inferometer";
const NVTX_VERSION: u16 = 3;

/// The length of each module's table, by `NvtxCallbackModule`. Tools expect them all to exist.
const TABLE_LENGTHS: [c_uint; 7] = [0, 16, 9, 15, 7, 16, 7];
const LONGEST_TABLE: usize = 16;

/// `NVTX_CB_MODULE_CORE2`, and the places in it of the calls that take a domain.
const CORE2: usize = 5;
const PUSH: usize = 4;
const POP: usize = 5;
const CREATE_DOMAIN: usize = 12;

type Function = AtomicPtr<c_void>;
type Module = [Function; LONGEST_TABLE];

static FUNCTIONS: [Module; TABLE_LENGTHS.len()] =
    [const { [const { Function::new(ptr::null_mut()) }; LONGEST_TABLE] }; TABLE_LENGTHS.len()];

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(c_uint, *mut *const *const Function, *mut c_uint) -> c_int,
}

/// `NvtxExportTableVersionInfo`.
#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_tool_version: extern "C" fn(u32),
}

/// `nvtxEventAttributes_v2`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_type: i32,
    message: *const c_char,
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks {
        size: size_of::<Callbacks>(),
        module_table,
    };
    static VERSION_INFO: VersionInfo = VersionInfo {
        size: size_of::<VersionInfo>(),
        version: NVTX_VERSION as u32,
        reserved: 0,
        set_tool_version: ignore,
    };
    match id {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION_INFO).cast(),
        _ => ptr::null(),
    }
}

unsafe extern "C" fn module_table(
    module: c_uint,
    table: *mut *const *const Function,
    length: *mut c_uint,
) -> c_int {
    let module = module as usize;
    let Some(&entries @ 1..) = TABLE_LENGTHS.get(module) else {
        return 0;
    };
    // A table starts and ends with a null pointer, and a tool may keep it.
    let mut places = vec![ptr::null(); entries as usize + 1];
    for index in 1..entries as usize {
        places[index] = &raw const FUNCTIONS[module][index];
    }
    // SAFETY: the tool passes null or a place for each answer.
    unsafe {
        if let Some(table) = table.as_mut() {
            *table = places.leak().as_ptr();
        }
        if let Some(length) = length.as_mut() {
            *length = entries;
        }
    }
    1
}

type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
type CreateDomain = unsafe extern "C" fn(*const c_char) -> *mut c_void;
type Push = unsafe extern "C" fn(*mut c_void, *const Attributes) -> c_int;
type Pop = unsafe extern "C" fn(*mut c_void) -> c_int;

/// A profiler that listens to this process.
pub(super) struct Tool {
    domain: AtomicPtr<c_void>,
    push: Push,
    pop: Pop,
}

impl Tool {
    /// Loads the tool that the environment names, if there is one and it wants ranges.
    pub(super) fn attach() -> Option<Self> {
        let path = env::var_os("NVTX_INJECTION64_PATH").filter(|path| !path.is_empty())?;
        let tool = Self::load(&CString::new(path.clone().into_vec()).ok()?);
        if tool.is_none() {
            crate::os::stderr::warn(format_args!(
                "NVTX_INJECTION64_PATH names {path:?}, which takes no NVTX ranges; none are emitted"
            ));
        }
        tool
    }

    fn load(path: &CStr) -> Option<Self> {
        let function = |index: usize| FUNCTIONS[CORE2][index].load(Ordering::Acquire);
        // SAFETY: the library is one that the user chose to run in this process, and it is never
        // unloaded. Each type is the one that NVIDIA's `nvtxTypes.h` gives, and null is `None`.
        unsafe {
            let library = ptr::NonNull::new(libc::dlopen(path.as_ptr(), libc::RTLD_LAZY))?;
            let entry = libc::dlsym(library.as_ptr(), c"InitializeInjectionNvtx2".as_ptr());
            if transmute::<*mut c_void, Option<Initialize>>(entry)?(export_table) == 0 {
                return None;
            }
            let create = transmute::<*mut c_void, Option<CreateDomain>>(function(CREATE_DOMAIN))?;
            Some(Self {
                push: transmute::<*mut c_void, Option<Push>>(function(PUSH))?,
                pop: transmute::<*mut c_void, Option<Pop>>(function(POP))?,
                domain: create(DOMAIN.as_ptr()).into(),
            })
        }
    }

    pub(super) fn push(&self, message: &CStr) {
        const ASCII: i32 = 1;
        let attributes = Attributes {
            version: NVTX_VERSION,
            size: size_of::<Attributes>() as u16,
            category_colour_and_payload: [0; 7],
            message_type: ASCII,
            message: message.as_ptr(),
        };
        // SAFETY: the domain is the tool's own, and the tool copies the message.
        unsafe { (self.push)(self.domain.load(Ordering::Relaxed), &attributes) };
    }

    pub(super) fn pop(&self) {
        // SAFETY: the domain is the tool's own.
        unsafe { (self.pop)(self.domain.load(Ordering::Relaxed)) };
    }
}
