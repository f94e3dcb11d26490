//! The object that times a block or a function as an op, a step or a stage.

mod pass;

use std::{collections::VecDeque, sync::Mutex};

use inferometer_model::DropReason;
use inferometer_recorder::{self as recorder, EventType, Gpu, OwnedSpan, Phase, Stage};
use pyo3::types::{PyDict, PyString};
use pyo3::{exceptions::PyTypeError, prelude::*, sync::PyOnceLock};

use crate::argument::{self, Amount, GpuIndex, Label, Text};
use crate::task::{Task, TaskId};
use crate::{lock, op::Op, outcome::Outcome};
use pass::{Pass, Subject};

/// Past this many passes open on one object, the oldest is taken to have lost its end.
const MAX_OPEN: usize = 16_384;
const MAX_CACHED_NAMES: usize = 16_384;

/// Times a `with` block, each call of a function that it decorates, or what lies between `begin()`
/// and `end()`. One object may be entered again, and by many threads and tasks at once.
#[pyclass(frozen, module = "inferometer")]
pub(crate) struct Span {
    subject: Subject,
    open: Mutex<VecDeque<Pass>>,
}

/// Times an op on the host's clock. With `bytes` it is a transfer too.
#[pyfunction]
#[pyo3(signature = (name, event_type = Label::default(), gpu = None, *, bytes = None))]
pub(crate) fn span(
    name: &Bound<'_, PyAny>,
    event_type: Label<EventType>,
    gpu: Option<GpuIndex>,
    bytes: Option<Amount>,
) -> PyResult<Span> {
    let op = match (event_type.0, gpu.unwrap_or_default().0) {
        (EventType::Op, Gpu::None) if name.is_exact_instance_of::<PyString>() => plain_op(name)?,
        _ if name.is_callable() => {
            let message = r#"a span needs a name: write @inferometer.span("name")"#;
            return Err(PyTypeError::new_err(message));
        }
        (event_type, gpu) => recorder::Op::new(&name.extract::<Text>()?, event_type, gpu),
    };
    Ok(Span::of_op(op, bytes))
}

/// A `str` keeps its hash, so a dict finds its op faster than the recorder does.
fn plain_op(name: &Bound<'_, PyAny>) -> PyResult<recorder::Op> {
    static OPS: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = name.py();
    let ops = OPS.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
    if let Some(op) = ops.get_item(name)? {
        return Ok(op.cast_exact::<Op>()?.get().0);
    }
    let op = recorder::Op::new(&name.extract::<Text>()?, EventType::Op, Gpu::None);
    if ops.len() < MAX_CACHED_NAMES {
        ops.set_item(name, Op(op))?;
    }
    Ok(op)
}

/// Times one pass of the engine over a batch. Ops that begin in it, on its thread or task, have its
/// phase: `prefill`, `decode`, `mixed` or `none`.
///
/// The keywords are the fields of its shape: `prefill_sequences`, `prefill_tokens`,
/// `prefill_context`, `decode_sequences`, `decode_context` and, under speculative decoding,
/// `decode_positions` and `decode_tokens`. With them, the phase and the batch size may be left out.
#[pyfunction]
#[pyo3(signature = (phase = None, batch_size = None, **shape))]
pub(crate) fn step(
    phase: Option<Label<Phase>>,
    batch_size: Option<Amount>,
    shape: Option<&Bound<'_, PyDict>>,
) -> PyResult<Span> {
    if phase.is_none() && shape.is_none() {
        return Err(PyTypeError::new_err("a step needs a phase or a shape"));
    }
    let shape = argument::shape(shape)?;
    let given = shape.unwrap_or_default();
    let phase = phase.map_or(given.phase(), |phase| phase.0);
    let batch_size = batch_size.map_or(given.batch_size(), Amount::or_zero);
    Ok(Span::new(Subject::Step((phase, batch_size, shape))))
}

/// Times a part of serving: `tokenization`, `forward`, `sampling`, `constraints`, `detokenization`
/// or one of your own.
#[pyfunction]
pub(crate) fn stage(name: Text) -> Span {
    Span::new(Subject::Stage(Stage::new(&name)))
}

/// The pass that a call from the task `here` applies to: its own innermost, or else the oldest.
fn find_pass(open: &VecDeque<Pass>, here: TaskId) -> usize {
    (open.iter().rposition(|pass| pass.task() == here)).unwrap_or(0)
}

impl Span {
    fn new(subject: Subject) -> Self {
        let open = Mutex::default();
        Self { subject, open }
    }

    pub(crate) fn of_op(op: recorder::Op, bytes: Option<Amount>) -> Self {
        Self::new(Subject::Op {
            op,
            bytes: bytes.and_then(|bytes| bytes.0),
            nests: true,
        })
    }

    fn change(&self, py: Python<'_>, change: impl FnOnce(&mut OwnedSpan)) -> PyResult<()> {
        self.change_pass(py, |pass| pass.op_span().map_or((), change))
    }

    fn change_pass(&self, py: Python<'_>, change: impl FnOnce(&mut Pass)) -> PyResult<()> {
        let here = Task::current(py)?;
        let mut open = lock(&self.open);
        let at = find_pass(&open, here.id());
        if let Some(pass) = open.get_mut(at) {
            change(pass);
        }
        Ok(())
    }
}

#[pymethods]
impl Span {
    /// Begins a pass, as `with` does, and returns the span.
    fn begin(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let pass = Pass::begin(this.py(), this.get().subject)?;
        let mut open = lock(&this.get().open);
        if open.len() == MAX_OPEN {
            open.pop_front();
        }
        open.push_back(pass);
        drop(open);
        Ok(this)
    }

    /// Ends the innermost pass of this thread or task, or else the oldest that another began.
    fn end(&self, py: Python<'_>) -> PyResult<()> {
        let here = Task::current(py)?;
        let mut open = lock(&self.open);
        let at = find_pass(&open, here.id());
        match open.remove(at) {
            Some(pass) => pass.end(here.id()),
            None if recorder::is_enabled() => {
                recorder::internal::count_drop(DropReason::UnmatchedEnd)
            }
            None => {}
        }
        Ok(())
    }

    /// Counts the open pass of an op as an error too.
    fn fail(&self, py: Python<'_>) -> PyResult<()> {
        self.change(py, OwnedSpan::fail)
    }

    /// Counts the open pass of an op as a transfer of so many bytes.
    fn set_bytes(&self, py: Python<'_>, bytes: Amount) -> PyResult<()> {
        (bytes.0).map_or(Ok(()), |bytes| self.change(py, |it| it.set_bytes(bytes)))
    }

    /// Gives the open pass of a step its shape, in the keywords of `step`.
    #[pyo3(signature = (**shape))]
    fn set_shape(&self, py: Python<'_>, shape: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        let shape = argument::shape(shape)?;
        self.change_pass(py, |pass| pass.set_shape(shape))
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        Self::begin(this)
    }

    #[pyo3(signature = (_kind, exception, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        if Outcome::of(exception) == Outcome::Failed {
            self.fail(exception.py())?;
        }
        // The usual case, in which there is no need to ask asyncio who is running.
        let mut open = lock(&self.open);
        if open.len() == 1
            && let Some(pass) = open.pop_front_if(|pass| pass.is_where_it_began())
        {
            let here = pass.task();
            pass.end(here);
            return Ok(());
        }
        drop(open);
        self.end(exception.py())
    }

    #[pyo3(signature = (function, /))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        function: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let is_step = matches!(this.get().subject, Subject::Step(_));
        let decorators = this.py().import("inferometer._decorate")?;
        decorators.call_method1("decorate", (this, function, is_step))
    }

    /// A span of the same subject for one call that may be suspended, which therefore does not nest.
    fn _suspendable(&self) -> Self {
        let mut subject = self.subject;
        if let Subject::Op { nests, .. } = &mut subject {
            *nests = false;
        }
        Self::new(subject)
    }
}
