//! Why an exporter did not start.

use std::io;

/// A reason that the exporter cannot start. Its message names the address or setting at fault.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self(cause)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("cannot listen on {0:?}: {1}; {way_out}", way_out = way_to_listen(.1))]
    Listen(String, io::Error),
    #[error("OTEL_RESOURCE_ATTRIBUTES: {0:?} has no `=`; write the list as key=value,key=value")]
    ResourceAttributes(String),
    #[error(transparent)]
    Push(crate::outputs::push::SettingError),
    #[error("cannot start the exporter: {0}")]
    System(io::Error),
}

fn way_to_listen(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::AddrInUse => "stop the program that has the port, or choose another",
        io::ErrorKind::PermissionDenied => "choose a port above 1023",
        _ => "give an address of this machine as HOST:PORT, such as 127.0.0.1:9464",
    }
}
