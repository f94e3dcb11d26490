//! What other processes send: OTLP spans, and the totals of recorders.

pub(super) mod body;
pub(super) mod budget;
pub(super) mod engines;
pub(super) mod health;
pub(super) mod names;
pub(super) mod refusal;
pub(super) mod rules;
pub(super) mod span;

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

pub(crate) use health::Health;
pub(crate) use rules::{Action, Rule, Rules};

use crate::sources::gpus::Indices;
use crate::store::Store;
use budget::Budget;
use names::Names;

/// What every ingest route shares.
pub(crate) struct Ingest {
    pub(super) store: Arc<Store>,
    pub(super) rules: Rules,
    pub(super) indices: Arc<Indices>,
    pub(super) budget: Arc<Budget>,
    /// A batch takes them away while it works, so one that comes meanwhile starts with none.
    pub(super) names: Mutex<Names>,
    pub(super) repeats: Mutex<engines::Repeats>,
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
