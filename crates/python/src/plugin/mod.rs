//! The parts of an engine's plugin that run on every step, where Python would cost too much.

mod observed;
mod step_timer;

pub(crate) use observed::Observed;
pub(crate) use step_timer::StepTimer;
