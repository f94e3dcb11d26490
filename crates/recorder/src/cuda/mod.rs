//! Spans, copies and allocations timed on an NVIDIA GPU, for programs that use [`cudarc`].
//!
//! ```no_run
//! use inferometer_recorder::{self as recorder, EventType, cuda};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! recorder::enable();
//! let stream = cuda::context(0)?.default_stream();
//! let gpu = cuda::TimedStream::new(&stream)?;
//! let [inputs, upload, forward] = [
//!     gpu.op("inputs", EventType::Alloc),
//!     gpu.op("upload", EventType::H2d),
//!     gpu.op("forward", EventType::Op),
//! ];
//!
//! let mut tokens = gpu.alloc_zeros::<u32>(inputs, 3)?;
//! gpu.memcpy_htod(upload, &[5, 17, 3], &mut *tokens)?;
//! {
//!     let _span = gpu.start(forward);
//!     // Launch kernels on `stream`.
//! }
//! # Ok(())
//! # }
//! ```

mod driver;
mod exit;
mod memory;
mod queue;
mod stream;

use std::{ffi::CStr, fmt, sync::Arc};

pub use cudarc;
use cudarc::driver::CudaContext;

pub use memory::Allocation;
pub use stream::{DeviceSpan, Kernel, TimedStream};

#[cfg(doctest)]
#[doc = include_str!("../../cuda.md")]
struct Manual;

/// cudarc's `CudaContext::new`, but with an error where that panics for lack of a driver.
///
/// # Errors
/// If there is no driver, or no GPU with this ordinal.
pub fn context(ordinal: usize) -> Result<Arc<CudaContext>, Unavailable> {
    driver::init()?;
    CudaContext::new(ordinal)
        .map_err(|error| Unavailable::failed(&format!("opening GPU {ordinal}"), error.0 as u32))
}

/// Why a GPU cannot be used or timed.
#[derive(Clone, Debug)]
pub struct Unavailable(String);

impl Unavailable {
    fn no_driver(cause: &CStr) -> Self {
        Self(format!(
            "NVIDIA's driver cannot be loaded ({}); install it, or start the container with a GPU",
            cause.to_string_lossy()
        ))
    }

    fn too_old(function: &CStr) -> Self {
        let function = function.to_string_lossy();
        Self(format!(
            "NVIDIA's driver lacks {function}; install one for CUDA 12 or later"
        ))
    }

    fn failed(what: &str, code: driver::Code) -> Self {
        Self(format!(
            "{what} gave CUDA error {code}; see whether nvidia-smi lists the GPU, and whether \
             CUDA_VISIBLE_DEVICES hides it"
        ))
    }

    fn no_thread(cause: impl fmt::Display) -> Self {
        Self(format!(
            "cannot start the thread that reads GPU times: {cause}"
        ))
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}
