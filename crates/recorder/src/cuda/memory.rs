//! cudarc's copies and allocations, with their bytes recorded.

use std::ops::{Deref, DerefMut};

use cudarc::driver::{
    CudaSlice, DevicePtr, DevicePtrMut, DeviceRepr, DriverError, HostSlice, ValidAsZeroBits,
};

use super::TimedStream;
use crate::{Op, is_enabled};

impl TimedStream {
    /// cudarc's `memcpy_htod`, as one transfer of `op`.
    ///
    /// # Errors
    /// cudarc's, which count as errors of `op` and move no bytes.
    pub fn memcpy_htod<T: DeviceRepr>(
        &self,
        op: Op,
        from: &(impl HostSlice<T> + ?Sized),
        to: &mut impl DevicePtrMut<T>,
    ) -> Result<(), DriverError> {
        let bytes = from.len() * size_of::<T>();
        self.transfer(op, bytes, || self.stream.memcpy_htod(from, to))
    }

    /// cudarc's `memcpy_dtoh`, as one transfer of `op`.
    ///
    /// # Errors
    /// cudarc's, which count as errors of `op` and move no bytes.
    pub fn memcpy_dtoh<T: DeviceRepr>(
        &self,
        op: Op,
        from: &impl DevicePtr<T>,
        to: &mut (impl HostSlice<T> + ?Sized),
    ) -> Result<(), DriverError> {
        // cudarc copies as much as `to` holds.
        let bytes = to.len() * size_of::<T>();
        self.transfer(op, bytes, || self.stream.memcpy_dtoh(from, to))
    }

    /// cudarc's `memcpy_dtod`, as one transfer of `op`.
    ///
    /// # Errors
    /// cudarc's, which count as errors of `op` and move no bytes.
    pub fn memcpy_dtod<T>(
        &self,
        op: Op,
        from: &impl DevicePtr<T>,
        to: &mut impl DevicePtrMut<T>,
    ) -> Result<(), DriverError> {
        self.transfer(op, from.num_bytes(), || self.stream.memcpy_dtod(from, to))
    }

    fn transfer(
        &self,
        op: Op,
        bytes: usize,
        copy: impl FnOnce() -> Result<(), DriverError>,
    ) -> Result<(), DriverError> {
        let mut span = self.start(op);
        let outcome = copy();
        match outcome {
            Ok(()) => span.set_bytes(bytes as u64),
            Err(_) => span.fail(),
        }
        outcome
    }

    /// cudarc's `alloc_zeros`, counted as memory of `op` until it is dropped.
    ///
    /// # Errors
    /// cudarc's, which count as errors of `op`.
    pub fn alloc_zeros<T: DeviceRepr + ValidAsZeroBits>(
        &self,
        op: Op,
        len: usize,
    ) -> Result<Allocation<T>, DriverError> {
        let slice = self.stream.alloc_zeros(len).inspect_err(|_| op.error())?;
        Ok(self.track(op, slice))
    }

    /// Counts a slice that was allocated in another way as memory of `op`, until it is dropped.
    pub fn track<T>(&self, op: Op, slice: CudaSlice<T>) -> Allocation<T> {
        // During a capture it is a node of the graph, and takes no memory until that runs.
        let counted = (is_enabled() && self.check_not_capturing().is_ok()).then(|| {
            let bytes = slice.num_bytes() as u64;
            op.allocate(bytes);
            (op, bytes)
        });
        Allocation { slice, counted }
    }
}

/// Device memory that counts as in use until it is dropped.
#[derive(Debug)]
pub struct Allocation<T> {
    slice: CudaSlice<T>,
    counted: Option<(Op, u64)>,
}

impl<T> Deref for Allocation<T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.slice
    }
}

impl<T> DerefMut for Allocation<T> {
    fn deref_mut(&mut self) -> &mut CudaSlice<T> {
        &mut self.slice
    }
}

impl<T> Drop for Allocation<T> {
    fn drop(&mut self) {
        // Even if recording is off by now, or the bytes would stay in use for ever.
        if let Some((op, bytes)) = self.counted {
            op.free_even_if_disabled(bytes);
        }
    }
}
