//! What an exception that leaves a block says about the work in it.

use pyo3::exceptions::{PyException, PyStopAsyncIteration, PyStopIteration};
use pyo3::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Finished,
    Failed,
    /// Stopped from outside, as by `CancelledError`, `GeneratorExit` or `KeyboardInterrupt`.
    Cancelled,
}

impl Outcome {
    /// `exception` is `None` if there was none.
    pub(crate) fn of(exception: &Bound<'_, PyAny>) -> Self {
        if exception.is_none()
            || exception.is_instance_of::<PyStopIteration>()
            || exception.is_instance_of::<PyStopAsyncIteration>()
        {
            Self::Finished
        } else if exception.is_instance_of::<PyException>() {
            Self::Failed
        } else {
            Self::Cancelled
        }
    }
}
