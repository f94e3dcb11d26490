//! Each source knows one outside format, and turns it into the model's events.

pub(crate) mod gpus;
pub(crate) mod ingest;
pub(crate) mod otlp;
pub(crate) mod prometheus;
pub(crate) mod recorders;
pub(crate) mod replay;
