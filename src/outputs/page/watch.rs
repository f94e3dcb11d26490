//! The marks of the services that open pages are looking at, and the answer that is made from them.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use inferometer_model::{Gauge, Identity, Service, Snapshot};
use serde::Serialize;

use super::gpus::{Gpu, gpus};
use super::interval::{Interval, Mark};
use super::{Intake, figures::Figures};

/// Ten seconds, and room for the poll at the tenth to be late.
pub(super) const WINDOW: Duration = Duration::from_millis(10_500);
/// A page asks once a second. Further pages add no marks.
const MARK_SPACING: Duration = Duration::from_millis(750);
const MAX_LISTED: usize = 200;

/// Marks by service and start, oldest first. A service that starts again meets none of its old ones.
#[derive(Default)]
pub(super) struct Watch(BTreeMap<(Identity, SystemTime), VecDeque<(Instant, Mark)>>);

#[derive(Serialize)]
pub(super) struct Answer<'a> {
    intake: Intake,
    services: Vec<Listed<'a>>,
    unlisted_services: usize,
    service: Option<Shown<'a>>,
    gpus: Vec<Gpu<'a>>,
}

#[derive(Serialize)]
struct Listed<'a> {
    id: String,
    identity: &'a Identity,
}

#[derive(Serialize)]
struct Shown<'a> {
    id: String,
    start_unix_seconds: f64,
    in_flight: Option<f64>,
    recent: Option<Figures<'a>>,
    overall: Figures<'a>,
}

impl Watch {
    /// The answer about the service with the id `wanted`, or else the one with the most series.
    pub(super) fn answer<'a>(
        &'a mut self,
        snapshot: &'a Snapshot,
        wanted: Option<&str>,
        intake: Intake,
        now: Instant,
    ) -> Answer<'a> {
        static START: Mark = Mark::START;

        self.forget(now);
        let all = &snapshot.services;
        let chosen = match wanted {
            Some(wanted) => all.iter().find(|service| id(service) == wanted),
            None => all.iter().rev().max_by_key(|service| service.totals.len()),
        };
        let recent = chosen.and_then(|service| self.recent(service, now));
        let beyond = chosen.filter(|chosen| {
            (all.iter().skip(MAX_LISTED)).any(|service| service.identity == chosen.identity)
        });
        let services: Vec<Listed> = (all.iter().take(MAX_LISTED).chain(beyond))
            .map(|service| Listed {
                id: id(service),
                identity: &service.identity,
            })
            .collect();
        Answer {
            intake,
            unlisted_services: all.len() - services.len(),
            services,
            service: chosen.map(|service| Shown {
                id: id(service),
                start_unix_seconds: (service.since.duration_since(UNIX_EPOCH))
                    .map_or(0.0, |since| since.as_secs_f64()),
                in_flight: service.totals.gauges.get(&Gauge::InFlight).copied(),
                recent: recent.as_ref().map(Figures::of),
                overall: Figures::of(&Interval {
                    totals: &service.totals,
                    earlier: &START,
                    length: None,
                }),
            }),
            gpus: gpus(&snapshot.readings, recent.as_ref()),
        }
    }

    /// Marks `service`, and gives the interval from its oldest mark unless that is this one.
    fn recent<'a>(&'a mut self, service: &'a Service, now: Instant) -> Option<Interval<'a>> {
        let key = (service.identity.clone(), service.since);
        let marks = self.0.entry(key).or_default();
        if marks.back().is_none_or(|(at, _)| now - *at >= MARK_SPACING) {
            marks.push_back((now, Mark::of(&service.totals)));
        }
        let (at, earlier) = marks.front().filter(|(at, _)| *at < now)?;
        Some(Interval {
            totals: &service.totals,
            earlier,
            length: Some(now - *at),
        })
    }

    pub(super) fn forget(&mut self, now: Instant) {
        self.0.retain(|_, marks| {
            marks.retain(|(at, _)| now - *at <= WINDOW);
            !marks.is_empty()
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The same after a restart, so that an open page finds its service again.
fn id(service: &Service) -> String {
    let mut hasher = DefaultHasher::new();
    service.identity.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
