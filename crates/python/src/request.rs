//! Requests: the latencies that a client sees.

use std::sync::Mutex;

use inferometer_recorder::{self as recorder, RequestKind};
use pyo3::{exceptions::PyBaseException, prelude::*};

use crate::argument::{Amount, Text};
use crate::{fork::Unforked, lock, outcome::Outcome};

/// One request, from its arrival to its last token. Any thread or task may use it.
///
/// It ends once: with its `with` block or its stream, at `finish()` or at `fail()`. One that is
/// dropped before that is cancelled.
#[pyclass(frozen, module = "inferometer")]
pub(crate) struct Request(Mutex<Unforked<recorder::Request>>);

/// Starts a request now. Call it on arrival, so that time in the queue counts.
///
/// `operation` and `provider` are the labels `gen_ai_operation_name` and `gen_ai_provider_name`.
#[pyfunction]
#[pyo3(signature = (operation = None, provider = None, *, input_tokens = None))]
pub(crate) fn request(
    operation: Option<Text>,
    provider: Option<Text>,
    input_tokens: Option<Amount>,
) -> Request {
    let kind = RequestKind::new(
        &operation.unwrap_or_default(),
        &provider.unwrap_or_default(),
    );
    let request = Request::of(kind.start());
    if let Some(tokens) = input_tokens {
        request.input_tokens(tokens);
    }
    request
}

impl Request {
    pub(crate) fn of(request: recorder::Request) -> Self {
        Self(Mutex::new(Unforked::new(request)))
    }

    fn end(&self, end: impl FnOnce(recorder::Request)) {
        if let Some(request) = lock(&self.0).take() {
            end(request);
        }
    }
}

#[pymethods]
impl Request {
    /// Counts the prompt's tokens.
    fn input_tokens(&self, n: Amount) {
        if let (Some(request), tokens @ 1..) = (lock(&self.0).get(), n.or_zero()) {
            request.input_tokens(tokens);
        }
    }

    /// Counts tokens that were generated just now. They share the gap since the last.
    #[pyo3(signature = (n = Amount(Some(1))))]
    fn token(&self, n: Amount) {
        if let Some(request) = lock(&self.0).get() {
            request.tokens(n.or_zero());
        }
    }

    /// Passes on the items of a sync or async iterable, counts each as a token or as `count(item)`
    /// tokens, and ends the request with them.
    #[pyo3(signature = (tokens, *, count = None))]
    fn stream<'py>(
        this: &Bound<'py, Self>,
        tokens: &Bound<'py, PyAny>,
        count: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let streams = this.py().import("inferometer._stream")?;
        streams.call_method1("wrap", (this, tokens, count))
    }

    /// Ends the request as a success.
    fn finish(&self) {
        self.end(recorder::Request::finish);
    }

    /// Ends the request with an exception's class, or with a name such as `timeout`. That is a
    /// label, so give no message.
    fn fail(&self, error: &Bound<'_, PyAny>) -> PyResult<()> {
        let error_type: Text = if error.is_instance_of::<PyBaseException>() {
            error.get_type().name()?.extract()?
        } else {
            error.extract()?
        };
        self.end(|request| request.fail(&error_type));
        Ok(())
    }

    /// Lets go of a request whose end will not be seen. It gets no outcome.
    fn _abandon(&self) {
        self.end(recorder::Request::abandon);
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (_kind, exception, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        match Outcome::of(exception) {
            Outcome::Finished => self.finish(),
            Outcome::Failed => self.fail(exception)?,
            Outcome::Cancelled => self.end(drop),
        }
        Ok(())
    }
}
