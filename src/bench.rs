//! The store with its clock passed in, so that a benchmark can run hours in seconds.

#![allow(missing_docs, reason = "no part of the API")]

use std::time::SystemTime;

use inferometer_analysis::judge::Incidents;
use inferometer_model::{Event, Identity};

#[derive(Default)]
pub struct Store(crate::store::Store);

impl Store {
    pub fn record(&self, identity: &Identity, events: &[Event], now: SystemTime) {
        self.0.record(identity, events, now);
    }

    pub fn tick(&self, now: SystemTime) {
        self.0.tick(now);
    }

    pub fn with_room_for(max_series: usize) -> Self {
        Self(crate::store::Store::new(crate::store::Limits {
            max_series,
            ttl: None,
        }))
    }

    /// For a benchmark of the judge alone.
    pub fn without_history() -> Self {
        let store = Self::default();
        *store.0.history.lock() = crate::store::history::History::with_room_for(0);
        store
    }

    pub fn incidents(&self) -> Incidents {
        self.0.judging.incidents()
    }
}
