//! What other processes send: OTLP spans, and the totals of recorders.

mod engines;
mod health;
pub(crate) mod recorders;
mod rules;
mod span;

use std::{sync::Arc, time::SystemTime};

pub(crate) use health::Health;
pub(crate) use rules::{Action, Rule, Rules};

use crate::store::Store;

/// What every ingest route shares.
pub(crate) struct Ingest {
    store: Arc<Store>,
    rules: Rules,
    pub(crate) health: Arc<Health>,
}

impl Ingest {
    pub(crate) fn new(store: Arc<Store>, rules: Rules) -> Arc<Self> {
        let health = Arc::new(Health::new(SystemTime::now()));
        let readings = Arc::clone(&health);
        store.add_health(move || readings.readings());
        Arc::new(Self { store, rules, health })
    }
}
