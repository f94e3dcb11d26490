//! Why an exporter did not start.

use std::io;

/// A reason that the exporter cannot start. Its message names the address or setting at fault.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] Cause);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    Listen(crate::net::BindError),
    #[error("OTEL_RESOURCE_ATTRIBUTES: {0:?} has no `=`; write the list as key=value,key=value")]
    ResourceAttributes(String),
    #[error(transparent)]
    Push(crate::outputs::push::SettingError),
    #[error("cannot start the exporter: {0}")]
    System(io::Error),
}
