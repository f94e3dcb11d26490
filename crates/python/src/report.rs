//! The breakdown of what this process has recorded.

use inferometer_recorder as recorder;
use pyo3::{exceptions::PyValueError, prelude::*};

/// Token latencies, steps, stages, ops, transfers and memory. It prints as tables.
#[pyclass(frozen, module = "inferometer")]
pub(crate) struct Report(recorder::Report);

/// The breakdown of everything recorded in this process since the start or the last `reset()`.
#[pyfunction]
pub(crate) fn report(py: Python<'_>) -> Report {
    Report(py.detach(recorder::report))
}

#[pymethods]
impl Report {
    /// Every row, as JSON. Times are in seconds, and what was not measured is absent.
    fn to_json(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| serde_json::to_string(&self.0))
            .map_err(|error| PyValueError::new_err(error.to_string()))
    }

    /// What `to_json()` gives, as dicts and lists.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("json")?
            .call_method1("loads", (self.to_json(py)?,))
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
