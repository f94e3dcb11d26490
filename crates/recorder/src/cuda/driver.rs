//! The few driver calls that timing needs.
//!
//! They do not go through cudarc, which panics on a missing symbol, synchronises to read a time,
//! and would hand us, and so take from the application, an error that it had put aside.

#![allow(unsafe_code, reason = "calls the CUDA driver")]

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::sync::{Arc, OnceLock};
use std::{mem::transmute, ptr};

use cudarc::driver::sys::CUfunction_attribute;
use cudarc::driver::sys::{CUcontext, CUevent, CUfunction, CUstream};
use cudarc::driver::{CudaContext, CudaFunction, CudaStream};

use super::Unavailable;

/// A `CUresult` other than success. Newer drivers have codes that cudarc's enum lacks.
pub(super) type Code = c_uint;

const NOT_READY: Code = 600;
/// Said of the legacy stream while a stream that synchronises with it is captured.
const STREAM_CAPTURE_IMPLICIT: Code = 906;
const CAPTURE_MODE_RELAXED: c_uint = 2;

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)+) => {
        struct Functions {
            $($field: unsafe extern "C" fn($($argument),*) -> Code,)+
        }

        impl Functions {
            fn find(library: *mut c_void) -> Result<Self, Unavailable> {
                Ok(Self {$(
                    // SAFETY: the type is the one in `cuda.h`, and null is `None`.
                    $field: unsafe {
                        transmute::<*mut c_void, Option<unsafe extern "C" fn($($argument),*) -> Code>>(
                            libc::dlsym(library, $symbol.as_ptr()),
                        )
                    }
                    .ok_or_else(|| Unavailable::too_old($symbol))?,
                )+})
            }
        }
    };
}

functions! {
    init = c"cuInit"(c_uint);
    current_context = c"cuCtxGetCurrent"(*mut CUcontext);
    set_context = c"cuCtxSetCurrent"(CUcontext);
    uuid = c"cuDeviceGetUuid"(*mut [u8; 16], c_int);
    device_attribute = c"cuDeviceGetAttribute"(*mut c_int, c_uint, c_int);
    function_attribute = c"cuFuncGetAttribute"(*mut c_int, CUfunction_attribute, CUfunction);
    is_capturing = c"cuStreamIsCapturing"(CUstream, *mut c_uint);
    exchange_capture_mode = c"cuThreadExchangeStreamCaptureMode"(*mut c_uint);
    create_event = c"cuEventCreate"(*mut CUevent, c_uint);
    record_event = c"cuEventRecord"(CUevent, CUstream);
    query_event = c"cuEventQuery"(CUevent);
    elapsed = c"cuEventElapsedTime"(*mut f32, CUevent, CUevent);
    destroy_event = c"cuEventDestroy_v2"(CUevent);
}

fn functions() -> Result<&'static Functions, Unavailable> {
    static FUNCTIONS: OnceLock<Result<Functions, Unavailable>> = OnceLock::new();
    let load = || {
        // SAFETY: the driver's initialisers are safe to run, and it is never unloaded.
        let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY) };
        if library.is_null() {
            // SAFETY: after a failure, `dlerror` gives this thread a C string.
            return Err(Unavailable::no_driver(unsafe {
                CStr::from_ptr(libc::dlerror())
            }));
        }
        Functions::find(library)
    };
    FUNCTIONS.get_or_init(load).as_ref().map_err(Clone::clone)
}

fn check(code: Code) -> Result<(), Code> {
    if code == 0 { Ok(()) } else { Err(code) }
}

/// Loads and starts the driver.
pub(super) fn init() -> Result<(), Unavailable> {
    let functions = functions()?;
    // SAFETY: it takes no pointer.
    check(unsafe { (functions.init)(0) }).map_err(|code| Unavailable::failed("cuInit", code))
}

/// An event with timing, which only the [`Context`] that made it is given.
pub(super) struct Event(CUevent);

// SAFETY: the driver lets any thread use an event.
unsafe impl Send for Event {}

/// A context that stays alive, with the calls that work in it.
pub(super) struct Context {
    functions: &'static Functions,
    context: Arc<CudaContext>,
}

impl Context {
    pub(super) fn new(context: &Arc<CudaContext>) -> Result<Self, Unavailable> {
        Ok(Self {
            functions: functions()?,
            context: Arc::clone(context),
        })
    }

    /// Makes this the thread's context and leaves it so, as each of cudarc's calls does.
    pub(super) fn bind(&self) -> Result<(), Code> {
        let mut current = ptr::null_mut();
        // SAFETY: the answer has a place, and the context is alive.
        unsafe {
            check((self.functions.current_context)(&mut current))?;
            if current != self.context.cu_ctx() {
                check((self.functions.set_context)(self.context.cu_ctx()))?;
            }
        }
        Ok(())
    }

    /// Under MIG this is the UUID of the whole GPU.
    pub(super) fn uuid(&self) -> Option<inferometer_model::Name> {
        let mut bytes = [0; 16];
        // SAFETY: a `CUuuid` is 16 bytes.
        check(unsafe { (self.functions.uuid)(&mut bytes, self.context.cu_device()) }).ok()?;
        Some(crate::nvidia::gpu_uuid(bytes))
    }

    pub(super) fn attribute(&self, attribute: c_uint) -> Option<u32> {
        let (mut value, device) = (0, self.context.cu_device());
        // SAFETY: the answer has a place.
        check(unsafe { (self.functions.device_attribute)(&mut value, attribute, device) }).ok()?;
        value.try_into().ok()
    }

    pub(super) fn function_attribute(
        &self,
        function: &CudaFunction,
        attribute: CUfunction_attribute,
    ) -> Option<u32> {
        self.bind().ok()?;
        let (mut value, function) = (0, function.cu_function());
        // SAFETY: the answer has a place, and a `CudaFunction` keeps its module loaded.
        check(unsafe { (self.functions.function_attribute)(&mut value, attribute, function) })
            .ok()?;
        value.try_into().ok()
    }

    /// Whether an event recorded on `stream` now would join a graph, or break one.
    pub(super) fn is_capturing(&self, stream: &CudaStream) -> Result<bool, Code> {
        let mut status = 0;
        // SAFETY: the answer has a place, and the stream is alive.
        match unsafe { (self.functions.is_capturing)(stream.cu_stream(), &mut status) } {
            STREAM_CAPTURE_IMPLICIT => Ok(true),
            code => check(code).map(|()| status != 0),
        }
    }

    /// By default, querying any event while another thread captures in the global mode
    /// invalidates that capture. This exempts the calling thread, for good.
    pub(super) fn ignore_captures(&self) -> Result<(), Code> {
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: the old mode has a place.
        check(unsafe { (self.functions.exchange_capture_mode)(&mut mode) })
    }

    pub(super) fn create_event(&self) -> Result<Event, Code> {
        let mut event = ptr::null_mut();
        // SAFETY: the answer has a place.
        check(unsafe { (self.functions.create_event)(&mut event, 0) }).map(|()| Event(event))
    }

    pub(super) fn record(&self, event: &Event, stream: &CudaStream) -> Result<(), Code> {
        // SAFETY: the event and the stream are alive.
        check(unsafe { (self.functions.record_event)(event.0, stream.cu_stream()) })
    }

    /// The milliseconds between two events, once the stream has passed both. It never waits.
    pub(super) fn elapsed(&self, start: &Event, end: &Event) -> Result<Option<f32>, Code> {
        let mut millis = 0.0;
        // SAFETY: the answer has a place, and the events are alive.
        let outcome = unsafe {
            check((self.functions.query_event)(end.0))
                .and_then(|()| check((self.functions.elapsed)(&mut millis, start.0, end.0)))
        };
        match outcome {
            Err(NOT_READY) => Ok(None),
            outcome => outcome.map(|()| Some(millis)),
        }
    }

    pub(super) fn destroy(&self, event: Event) {
        // SAFETY: the event is alive until here. The driver does not wait for it.
        unsafe { (self.functions.destroy_event)(event.0) };
    }
}
