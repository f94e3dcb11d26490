//! Calls observers around one of an engine's methods.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern, prelude::*};

/// A method with observers, which run while their `Hook` is on and report their errors to it.
#[pyclass(frozen, dict, module = "inferometer._native")]
pub(crate) struct Observed {
    hook: Py<PyAny>,
    method: Py<PyAny>,
    before: Option<Py<PyAny>>,
    after: Option<Py<PyAny>>,
}

#[pymethods]
impl Observed {
    #[new]
    fn new(
        hook: Py<PyAny>,
        method: Py<PyAny>,
        before: Option<Py<PyAny>>,
        after: Option<Py<PyAny>>,
    ) -> Self {
        Self {
            hook,
            method,
            before,
            after,
        }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = args.py();
        if let Some(before) = &self.before {
            self.notify(before, args, kwargs)?;
        }
        let result = self.method.bind(py).call(args, kwargs)?;
        if let Some(after) = &self.after {
            let args = Vec::from_iter([result.clone()].into_iter().chain(args));
            self.notify(after, &PyTuple::new(py, args)?, kwargs)?;
        }
        Ok(result)
    }

    /// The method's owner holds this in turn, and must still be freed when its engine is.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.hook)?;
        visit.call(&self.method)?;
        visit.call(&self.before)?;
        visit.call(&self.after)
    }
}

impl Observed {
    /// Only what is no `Exception` gets through, such as the `SystemExit` of a signal's handler.
    fn notify(
        &self,
        observer: &Py<PyAny>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let py = args.py();
        let hook = self.hook.bind(py);
        if !hook.getattr(intern!(py, "is_on"))?.is_truthy()? {
            return Ok(());
        }
        // A panic in our own native code comes back through Python, and is resumed here.
        let called = catch_unwind(AssertUnwindSafe(|| observer.bind(py).call(args, kwargs)));
        match called.unwrap_or_else(|_| Err(PyRuntimeError::new_err("a panic"))) {
            Err(error) if error.is_instance_of::<PyException>(py) => {
                hook.call_method1("turn_off", (error,)).map(drop)
            }
            result => result.map(drop),
        }
    }
}
