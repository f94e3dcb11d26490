//! What other processes send: OTLP spans, and the totals of recorders.

mod body;
mod budget;
mod engines;
mod health;
mod names;
pub(crate) mod otlp;
pub(crate) mod recorders;
mod refusal;
mod rules;
mod span;

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

pub(crate) use health::Health;
pub(crate) use rules::{Action, Rule, Rules};

use crate::{devices::Indices, store::Store};
use budget::Budget;
use names::Names;

/// What every ingest route shares.
pub(crate) struct Ingest {
    store: Arc<Store>,
    rules: Rules,
    indices: Arc<Indices>,
    budget: Arc<Budget>,
    /// A batch takes them away while it works, so one that comes meanwhile starts with none.
    names: Mutex<Names>,
    repeats: Mutex<engines::Repeats>,
    pub(crate) health: Arc<Health>,
}

impl Ingest {
    pub(crate) fn new(store: Arc<Store>, rules: Rules, indices: Arc<Indices>) -> Arc<Self> {
        let health = Arc::new(Health::new(SystemTime::now()));
        let readings = Arc::clone(&health);
        store.add_health(move || readings.readings());
        Arc::new(Self {
            store,
            rules,
            indices,
            budget: Arc::default(),
            names: Mutex::default(),
            repeats: Mutex::default(),
            health,
        })
    }
}
