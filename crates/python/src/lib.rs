//! The native half of the `inferometer` package for Python: a thin layer over the recorder.
//!
//! No lock in this crate is held while Python code runs or the GIL is released. So none is ever
//! waited for, and none is held when another thread forks.

mod argument;
mod engine;
mod fork;
mod nesting;
mod op;
mod outcome;
mod plugin;
mod report;
mod request;
mod span;
mod task;

use inferometer_recorder::internal::lock;
use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use std::time::Duration;

    use inferometer_recorder::{self as recorder, SlowSteps};
    use pyo3::{exceptions::PyValueError, prelude::*};

    use crate::argument::Text;
    #[pymodule_export]
    use crate::{
        engine::{
            Shape, TimedCall, begin_sampled_step, clear_levels, count, count_drops,
            expect_requests, identity, late_request, set_levels, show_step, vllm_operation,
        },
        fork::forget_parent,
        op::Op,
        plugin::{Observed, StepTimer},
        report::{Report, report},
        request::{Request, request},
        span::{Span, span, stage, step},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::task::prepare(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// Sets the parts of the identity that are given, and starts the thread that sends.
    #[pyfunction]
    fn start(service: Option<Text>, version: Option<Text>, model: Option<Text>) {
        if service.is_some() || version.is_some() || model.is_some() {
            let identity = recorder::identity()
                .with_service(&service.unwrap_or_default())
                .with_version(&version.unwrap_or_default())
                .with_model(&model.unwrap_or_default());
            recorder::identify(identity);
        }
        recorder::start();
        recorder::internal::watch_exits();
        enable();
    }

    /// Turns recording on, without sending anything.
    #[pyfunction]
    fn enable() {
        // These read the environment, which the GIL keeps other threads from changing meanwhile.
        recorder::enable();
        recorder::emit_nvtx();
    }

    /// Turns recording off, and keeps what was recorded.
    #[pyfunction]
    fn disable() {
        recorder::disable();
    }

    /// Whether recording is on.
    #[pyfunction]
    fn is_enabled() -> bool {
        recorder::is_enabled()
    }

    /// Sends what has been recorded, and says whether the exporter took it within half a second.
    #[pyfunction]
    fn flush(py: Python<'_>) -> bool {
        py.detach(recorder::flush)
    }

    /// Starts `report()` afresh, as after a warm-up. The exporter's counters go on.
    #[pyfunction]
    fn reset(py: Python<'_>) {
        py.detach(recorder::reset);
    }

    /// Sends a trace of each step that takes `factor` times as long as usual, and at least `floor`
    /// seconds.
    #[pyfunction]
    #[pyo3(signature = (*, factor = 3.0, floor = 0.01))]
    fn trace_slow_steps(factor: f64, floor: f64) -> PyResult<()> {
        if !(1.0..f64::INFINITY).contains(&factor) {
            let message = format!("factor is {factor}; give a number from 1");
            return Err(PyValueError::new_err(message));
        }
        let floor = Duration::try_from_secs_f64(floor)
            .map_err(|_| PyValueError::new_err(format!("floor is {floor}; give seconds from 0")))?;
        recorder::trace_slow_steps(SlowSteps::default().with_factor(factor).with_floor(floor));
        Ok(())
    }
}
