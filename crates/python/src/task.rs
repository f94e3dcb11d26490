//! Finds the running task: an asyncio task, or the thread itself where there is no such task.
//!
//! Context variables cannot tell, since a new task starts with a copy of its creator's.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use inferometer_recorder::internal;
use pyo3::types::{PyDict, PyWeakrefReference};
use pyo3::{intern, prelude::*, sync::PyOnceLock};

struct Asyncio {
    running_loop: Py<PyAny>,
    current_task: Py<PyAny>,
    /// Before Python 3.12, `current_task` is a function in Python that only looks in this dict.
    current_tasks: Option<Py<PyDict>>,
}

impl Asyncio {
    fn task_of(&self, event_loop: &Bound<'_, PyAny>) -> PyResult<Option<Task>> {
        thread_local! {
            /// Held so that a task's next span finds the reference, and need not make one.
            static KEPT: RefCell<Option<Py<PyWeakrefReference>>> = const { RefCell::new(None) };
        }
        let py = event_loop.py();
        let task = match &self.current_tasks {
            Some(tasks) => tasks.bind(py).get_item(event_loop)?,
            None => Some(self.current_task.bind(py).call1((event_loop,))?),
        };
        let Some(task) = task.filter(|task| !task.is_none()) else {
            return Ok(None);
        };
        let reference = PyWeakrefReference::new(&task)?.unbind();
        KEPT.with_borrow_mut(|kept| {
            if !kept.as_ref().is_some_and(|kept| kept.is(&reference)) {
                *kept = Some(reference.clone_ref(py));
            }
        });
        Ok(Some(Task::Asyncio(reference)))
    }
}

static ASYNCIO: PyOnceLock<Asyncio> = PyOnceLock::new();

pub(crate) fn prepare(py: Python<'_>) -> PyResult<()> {
    let asyncio = py.import("asyncio")?;
    let current_tasks = if py.version_info() < (3, 12) {
        let tasks = py.import("asyncio.tasks")?.getattr("_current_tasks")?;
        tasks.cast_into().ok().map(Bound::unbind)
    } else {
        None
    };
    let functions = Asyncio {
        // Exported for event loops. Unlike `get_running_loop`, it does not raise outside one.
        running_loop: asyncio.getattr("_get_running_loop")?.unbind(),
        current_task: asyncio.getattr("current_task")?.unbind(),
        current_tasks,
    };
    ASYNCIO.get_or_init(py, || functions);
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum TaskId {
    Thread(u64),
    Asyncio(usize),
}

pub(crate) enum Task {
    Thread(u64),
    /// Python hands out one plain weak reference to an object at a time. While this one is held,
    /// its address stands for the task, and for no later one.
    Asyncio(Py<PyWeakrefReference>),
}

impl Task {
    /// The running task, and the loop that it runs in.
    pub(crate) fn with_loop(py: Python<'_>) -> PyResult<(Self, Option<Bound<'_, PyAny>>)> {
        let Some(asyncio) = ASYNCIO.get(py) else {
            return Ok((Self::thread(), None));
        };
        // Before Python 3.12, asking for the running loop takes a system call.
        if let Some(event_loop) = Turn::event_loop(py)
            && let Some(task) = asyncio.task_of(&event_loop)?
        {
            return Ok((task, Some(event_loop)));
        }
        let event_loop = asyncio.running_loop.bind(py).call0()?;
        if event_loop.is_none() {
            return Ok((Self::thread(), None));
        }
        let task = asyncio.task_of(&event_loop)?.unwrap_or_else(Self::thread);
        Ok((task, Some(event_loop)))
    }

    pub(crate) fn current(py: Python<'_>) -> PyResult<Self> {
        Ok(Self::with_loop(py)?.0)
    }

    pub(crate) fn thread() -> Self {
        Self::Thread(internal::this_thread())
    }

    pub(crate) fn id(&self) -> TaskId {
        match self {
            Self::Thread(number) => TaskId::Thread(*number),
            Self::Asyncio(reference) => TaskId::Asyncio(reference.as_ptr().addr()),
        }
    }
}

/// A turn of an event loop, which shows whether a span was suspended.
///
/// A loop runs callbacks in order. So one that is queued while a task runs is called before that
/// task can be resumed, and after the task has let go.
#[derive(Clone, Default)]
pub(crate) struct Turn(Weak<Py<PyAny>>);

thread_local! {
    /// With the address of its loop.
    static LATEST: RefCell<(usize, Turn)> = const { RefCell::new((0, Turn(Weak::new()))) };
}

impl Turn {
    /// The present turn. Only the first call in each queues a callback.
    pub(crate) fn of(event_loop: &Bound<'_, PyAny>) -> PyResult<Self> {
        let latest = LATEST.with_borrow(|(address, turn)| {
            (*address == event_loop.as_ptr().addr() && !turn.is_over()).then(|| turn.clone())
        });
        if let Some(turn) = latest {
            return Ok(turn);
        }
        let held = Arc::new(event_loop.clone().unbind());
        let turn = Self(Arc::downgrade(&held));
        let call_soon = intern!(event_loop.py(), "call_soon");
        event_loop.call_method1(call_soon, (EndOfTurn(Some(held)),))?;
        LATEST.set((event_loop.as_ptr().addr(), turn.clone()));
        Ok(turn)
    }

    /// Whether this thread is still in the turn.
    pub(crate) fn is_present(&self) -> bool {
        !self.is_over() && LATEST.with_borrow(|(_, latest)| latest.0.ptr_eq(&self.0))
    }

    pub(crate) fn is_over(&self) -> bool {
        self.0.strong_count() == 0
    }

    /// A forked child is in no turn of its parent's loop.
    pub(crate) fn forget() {
        LATEST.take();
    }

    /// The loop that this thread is in a turn of, if a span has begun in that turn.
    fn event_loop(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
        LATEST.with_borrow(|(_, turn)| Some(turn.0.upgrade()?.bind(py).clone()))
    }
}

/// Keeps a turn going until it is called, or dropped by a loop that is closed.
#[pyclass(module = "inferometer._native")]
struct EndOfTurn(Option<Arc<Py<PyAny>>>);

#[pymethods]
impl EndOfTurn {
    fn __call__(&mut self) {
        self.0.take();
    }
}
