//! What other processes send: OTLP spans, and the totals of recorders.

mod body;
mod budget;
mod engines;
mod health;
pub(crate) mod otlp;
pub(crate) mod recorders;
mod refusal;
mod rules;
mod span;

use std::{sync::Arc, time::SystemTime};

pub(crate) use health::Health;
pub(crate) use rules::{Action, Rule, Rules};

use crate::store::Store;
use budget::Budget;

/// What every ingest route shares.
pub(crate) struct Ingest {
    store: Arc<Store>,
    rules: Rules,
    budget: Arc<Budget>,
    pub(crate) health: Arc<Health>,
}

impl Ingest {
    pub(crate) fn new(store: Arc<Store>, rules: Rules) -> Arc<Self> {
        let health = Arc::new(Health::new(SystemTime::now()));
        let readings = Arc::clone(&health);
        store.add_health(move || readings.readings());
        Arc::new(Self {
            store,
            rules,
            budget: Arc::default(),
            health,
        })
    }
}
