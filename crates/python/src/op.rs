//! The resolved handle of an op.

use inferometer_recorder::{self as recorder, Clock, EventType, Memory};
use pyo3::prelude::*;

use crate::argument::{Amount, GpuIndex, Label, Seconds, Text};
use crate::{nesting, span::Span, task::Task};

/// A named piece of work. Resolve it once, and record through it from any thread or task.
#[pyclass(frozen, module = "inferometer")]
pub(crate) struct Op(pub(crate) recorder::Op);

impl Op {
    /// The handle, for a call that is to have the phase of the running task.
    fn in_phase(&self, py: Python<'_>) -> PyResult<recorder::Op> {
        let task = Task::current(py)?;
        recorder::internal::set_phase(nesting::lock().phase(task.id()));
        Ok(self.0)
    }
}

#[pymethods]
impl Op {
    #[new]
    #[pyo3(signature = (
        name, event_type = Label::default(), gpu = None,
        *, clock = Label::default(), memory = None, peer_gpu = None,
    ))]
    fn new(
        name: Text,
        event_type: Label<EventType>,
        gpu: Option<GpuIndex>,
        clock: Label<Clock>,
        memory: Option<Label<Memory>>,
        peer_gpu: Option<GpuIndex>,
    ) -> Self {
        let op = recorder::Op::new(&name, event_type.0, gpu.unwrap_or_default().0);
        let op = op.with_clock(clock.0);
        let op = memory.map_or(op, |memory| op.with_memory(memory.0));
        Self(peer_gpu.map_or(op, |peer| op.with_peer(peer.0)))
    }

    /// A span of this op, for `with`, as a decorator, or for `begin()` and `end()`.
    #[pyo3(signature = (*, bytes = None))]
    fn span(&self, bytes: Option<Amount>) -> Span {
        Span::of_op(self.0, bytes)
    }

    /// Counts a call that was timed elsewhere. It does not nest, and has no self time.
    fn record(&self, py: Python<'_>, seconds: Seconds) -> PyResult<()> {
        self.transfer(py, Amount(None), seconds)
    }

    /// Counts a copy or memset that was timed elsewhere.
    fn transfer(&self, py: Python<'_>, bytes: Amount, seconds: Seconds) -> PyResult<()> {
        match (bytes.0, seconds.admit()) {
            (Some(bytes), Some(duration)) => self.in_phase(py)?.transfer(bytes, duration),
            (None, Some(duration)) => self.in_phase(py)?.record(duration),
            (_, None) => {}
        }
        Ok(())
    }

    /// Counts an error outside any span.
    fn error(&self, py: Python<'_>) -> PyResult<()> {
        self.in_phase(py).map(recorder::Op::error)
    }

    /// Counts bytes as allocated on this op's GPU, and as in use until they are freed.
    fn allocate(&self, py: Python<'_>, bytes: Amount) -> PyResult<()> {
        if let Some(bytes) = bytes.0 {
            self.in_phase(py)?.allocate(bytes);
        }
        Ok(())
    }

    /// Counts bytes as freed on this op's GPU.
    fn free(&self, py: Python<'_>, bytes: Amount) -> PyResult<()> {
        if let Some(bytes) = bytes.0 {
            self.in_phase(py)?.free(bytes);
        }
        Ok(())
    }
}
