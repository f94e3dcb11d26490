//! Sends totals for a process that measures another, and has no recorder of its own.

use inferometer_model::{Identity, Totals};

use super::{http::Exporter, outbox::Outbox, random};

/// A way to the exporter that the environment names.
pub struct Courier {
    exporter: Exporter,
    identity: Identity,
    outbox: Outbox,
}

impl Courier {
    /// `None` if the environment's settings are malformed.
    pub fn new(identity: Identity) -> Option<Self> {
        Some(Self {
            exporter: Exporter::from_env().ok()?,
            identity,
            outbox: Outbox::new(random()),
        })
    }

    /// Sends what `collect` gives. That is not called while an earlier batch is unanswered.
    pub fn send(&mut self, collect: impl FnOnce() -> Totals, is_last: bool) {
        let collect = || (self.identity.clone(), collect());
        let _ = (self.outbox).send(collect, is_last, |body| self.exporter.post(body));
    }
}
