//! Python's values as the recorder's.
//!
//! A wrong type or label is a mistake in the program, and raises. A measured number may turn out
//! to be anything in production, so one that is out of range is only left out.

use std::{fmt::Display, ops::Deref, str::FromStr, time::Duration};

use inferometer_model::{DropReason, ShapeField};
use inferometer_recorder::{self as recorder, Gpu, StepShape};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::{prelude::*, types::PyDict, types::PyString};

fn wrong_type(value: Borrowed<'_, '_, PyAny>, wanted: &str) -> PyErr {
    match value.get_type().name() {
        Ok(found) => PyTypeError::new_err(format!("expected {wanted}, not {found}")),
        Err(error) => error,
    }
}

/// A `str`, in which lone surrogates have become replacement characters.
#[derive(Default)]
pub(crate) struct Text(String);

impl FromPyObject<'_, '_> for Text {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let text = (value.cast::<PyString>()).map_err(|_| wrong_type(value, "a str"))?;
        Ok(Self(text.to_string_lossy().into_owned()))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// One of a label's fixed values, by its name.
#[derive(Default)]
pub(crate) struct Label<T>(pub(crate) T);

impl<T: FromStr<Err: Display>> FromPyObject<'_, '_> for Label<T> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let label = value.extract::<Text>()?.parse::<T>();
        (label.map(Self)).map_err(|error| PyValueError::new_err(error.to_string()))
    }
}

/// A GPU's index, or the host.
#[derive(Default)]
pub(crate) struct GpuIndex(pub(crate) Gpu);

impl FromPyObject<'_, '_> for GpuIndex {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match value.extract::<u32>() {
            Ok(index) => Ok(Self(Gpu::Index(index))),
            Err(error) if error.is_instance_of::<PyTypeError>(value.py()) => {
                Err(wrong_type(value, "a GPU's index or None"))
            }
            // PyTorch's `get_device()` gives -1 for the host.
            Err(_) if value.extract::<i8>().is_ok_and(|index| index == -1) => Ok(Self(Gpu::None)),
            Err(_) => Err(PyValueError::new_err(format!(
                "{} is no GPU; give an index from 0, or None",
                &*value
            ))),
        }
    }
}

/// Any real number. An `int` too large for a `float` is infinite.
fn number(value: Borrowed<'_, '_, PyAny>) -> PyResult<f64> {
    value.extract().or_else(|error: PyErr| {
        if error.is_instance_of::<PyOverflowError>(value.py()) {
            Ok(f64::INFINITY)
        } else {
            Err(wrong_type(value, "a number"))
        }
    })
}

/// A number of bytes, tokens or sequences, if it can be one.
#[derive(Clone, Copy)]
pub(crate) struct Amount(pub(crate) Option<u64>);

impl Amount {
    /// Up to here a `float` holds every integer, and totals are far from wrapping around.
    const LIMIT: f64 = (1u64 << 53) as f64;

    /// The amount, or zero, which the recorder takes for no tokens and for an unknown batch.
    pub(crate) fn or_zero(self) -> u32 {
        self.0.and_then(|it| it.try_into().ok()).unwrap_or(0)
    }
}

impl FromPyObject<'_, '_> for Amount {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let amount = number(value)?;
        let is_amount = (0.0..Self::LIMIT).contains(&amount);
        Ok(Self(is_amount.then_some(amount as u64)))
    }
}

/// The shape that keyword arguments give, if they give any sequence.
pub(crate) fn shape(keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Option<StepShape>> {
    let mut values = [None; ShapeField::ALL.len()];
    for (name, value) in keywords.into_iter().flatten() {
        let field = name.extract::<Text>()?.parse::<ShapeField>();
        let field = field.map_err(|error| PyTypeError::new_err(error.to_string()))?;
        let amount = value.extract::<Option<Amount>>()?;
        values[field as usize] = amount.map(Amount::or_zero);
    }
    Ok(StepShape::from_fields(|field| values[field as usize]))
}

/// A duration that was measured elsewhere.
pub(crate) struct Seconds(f64);

impl Seconds {
    /// The duration, unless it is negative or NaN, which is counted as a drop.
    pub(crate) fn admit(self) -> Option<Duration> {
        if self.0 >= 0.0 {
            return Some(Duration::try_from_secs_f64(self.0).unwrap_or(Duration::MAX));
        }
        if recorder::is_enabled() {
            recorder::internal::count_drop(DropReason::NegativeDuration);
        }
        None
    }
}

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        number(value).map(Self)
    }
}
