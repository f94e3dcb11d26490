//! The services that the page can show, and which of them it opens on.

use std::collections::BTreeMap;
use std::hash::Hasher;

use inferometer_analysis::judge::{Incident, Setup};
use inferometer_model::{Identity, Service, Snapshot};
use serde::Serialize;

use crate::store::{history::History, judging::unix_seconds};

const MAX_LISTED: usize = 200;
/// An OpenTelemetry SDK sends every five seconds, and a Collector may hold that back as long again.
const QUIET_AFTER: f64 = 15.0;

/// From the least alive to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum State {
    /// Its series have expired, and only its history or its incidents are left.
    Gone,
    Silent,
    /// Its recorder still sends, but it has no work.
    Idle,
    Live,
}

#[derive(Serialize)]
pub(super) struct Listed<'a> {
    pub(super) id: String,
    pub(super) identity: Identity,
    pub(super) state: State,
    has_incident: bool,
    /// When its latest work arrived, in Unix seconds.
    last_work: Option<f64>,
    #[serde(skip)]
    pub(super) service: Option<&'a Service>,
}

/// Sorted by identity.
pub(super) struct Services<'a>(Vec<Listed<'a>>);

impl<'a> Services<'a> {
    /// Those of the snapshot, of the history, and of the incident that is on show.
    pub(super) fn new(
        snapshot: &'a Snapshot,
        history: &History,
        incidents: &[Incident],
        shown: Option<&Incident>,
    ) -> Self {
        let now = unix_seconds(snapshot.taken);
        let mut all = BTreeMap::from_iter(shown.map(|incident| (&incident.labels, None)));
        all.extend(history.iter().map(|(identity, _)| (identity, None)));
        all.extend(snapshot.services.iter().map(|of| (&of.identity, Some(of))));
        let listed = |(identity, service): (&Identity, Option<&'a Service>)| {
            let remembered = || history.get(identity).map(|of| of.last_work());
            let last_work = service.map_or_else(remembered, last_work);
            let is_recent = |time: f64| now - time < QUIET_AFTER;
            Listed {
                id: id(identity),
                identity: identity.clone(),
                state: match service {
                    None => State::Gone,
                    Some(_) if last_work.is_some_and(is_recent) => State::Live,
                    Some(of) if is_recent(unix_seconds(of.last_seen)) => State::Idle,
                    Some(_) => State::Silent,
                },
                has_incident: (incidents.iter())
                    .any(|of| of.end.is_none() && of.labels == *identity),
                last_work: last_work.filter(|&time| time > 0.0),
                service,
            }
        };
        Self(all.into_iter().map(listed).collect())
    }

    pub(super) fn get(&self, id: &str) -> Option<&Listed<'a>> {
        self.0.iter().find(|listed| listed.id == id)
    }

    /// One that still sends and has an incident, or else the liveliest with the most series.
    pub(super) fn first(&self) -> Option<&Listed<'a>> {
        self.0.iter().rev().max_by_key(|of| {
            let is_there = of.state >= State::Idle;
            let last_work = of.last_work.filter(|_| !is_there).map(|time| time as u64);
            let series = of.service.map(|service| service.totals.len());
            (is_there && of.has_incident, of.state, last_work, series)
        })
    }

    /// The newest pod or version that still sends, if `old` does not and it began later.
    pub(super) fn successor(&self, old: &Listed) -> Option<&Listed<'a>> {
        let labels = Setup::lasting_labels(&old.identity);
        let since = |of: &Listed| of.service.map(|service| service.since);
        let is_successor = |new: &&Listed| {
            old.state < State::Idle
                && new.state >= State::Idle
                && since(new) > since(old)
                && Setup::lasting_labels(&new.identity) == labels
        };
        self.0
            .iter()
            .filter(is_successor)
            .max_by_key(|of| since(of))
    }

    /// Those that fit in a menu, `shown` among them, and the number of the others.
    pub(super) fn menu(&self, shown: Option<&Listed>) -> (Vec<&Listed<'a>>, usize) {
        let mut menu = Vec::from_iter(&self.0);
        let is_shown = |of: &Listed| shown.is_some_and(|shown| shown.id == of.id);
        menu.sort_by_key(|of| std::cmp::Reverse((is_shown(of), of.has_incident, of.state)));
        menu.truncate(MAX_LISTED);
        menu.sort_by_key(|of| &of.identity);
        let others = self.0.len() - menu.len();
        (menu, others)
    }
}

fn last_work(service: &Service) -> Option<f64> {
    let totals = &service.totals;
    let ops = totals.ops.rows().map(|(_, row)| row.updated);
    let latencies = totals.latencies.rows().map(|(_, row)| row.updated);
    ops.chain(latencies).max().map(unix_seconds)
}

/// It stays the same after a restart or an upgrade, so that an address keeps its meaning.
pub(super) fn id(identity: &Identity) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(identity.to_otel_settings().as_bytes());
    format!("{:016x}", hasher.finish())
}
