//! The handles and functions that a program calls. They tie the core and the features together.

pub(crate) mod control;
pub(crate) mod dispatch;
pub(crate) mod named;
pub(crate) mod op;
pub(crate) mod request;
pub(crate) mod site;
pub(crate) mod span;
pub(crate) mod stage;
pub(crate) mod step;
pub(crate) mod stopwatch;
