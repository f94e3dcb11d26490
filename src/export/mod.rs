//! The outputs that carry a snapshot to a metrics back end.

pub(crate) mod push;
pub(crate) mod scrape;
