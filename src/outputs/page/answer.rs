//! What the page asks at each poll, and the answer.

use inferometer_analysis::judge::{Incident, Setup};
use inferometer_analysis::report::Capture;
use inferometer_model::Snapshot;
use serde::Deserialize;
use serde_json::{Value, json};

use super::services::{self, Listed, Services};
use super::{Intake, charts, gpus, slow_steps, tables, verdict, waterfall};
use crate::store::history::Timeline;
use crate::store::{Store, judging::unix_seconds};

/// The tables cover this many seconds, unless a span or an incident is chosen.
const DEFAULT_SPAN: f64 = 300.0;
const DEFAULT_RANGE: f64 = 900.0;
const MAX_INCIDENTS: usize = 50;

/// Times are in Unix seconds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Question {
    pub(super) service: Option<String>,
    pub(super) incident: Option<u64>,
    /// The seconds that the charts cover.
    pub(super) range: Option<f64>,
    /// The span of the tables.
    pub(super) from: Option<f64>,
    pub(super) to: Option<f64>,
    /// Only the rows whose names hold this text are wanted.
    pub(super) search: String,
    pub(super) sort: Option<Sort>,
    pub(super) all_rows: bool,
    pub(super) by_gpu: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Sort {
    Time,
    Change,
}

impl Question {
    pub(super) fn answer(&self, store: &Store, snapshot: &Snapshot, intake: Intake) -> Value {
        let (now, incidents) = (
            unix_seconds(snapshot.taken),
            store.judging.incidents().incidents,
        );
        let incident = incidents.iter().find(|of| Some(of.id) == self.incident);
        let mut history = store.history.lock();
        let services = Services::new(snapshot, &history, &incidents, incident);
        let wanted = (incident.map(|of| services::id(&of.labels))).or(self.service.clone());
        let shown = wanted.map_or_else(|| services.first(), |id| services.get(&id));
        if let Some(service) = shown.and_then(|shown| shown.service) {
            history.follow(service, snapshot.taken);
        }

        let nothing = Timeline::default();
        let timeline = shown
            .and_then(|shown| history.get(&shown.identity))
            .unwrap_or(&nothing);
        let recent = timeline.span(now - charts::RECENT, now);
        let service = shown.map(|shown| {
            let scene = Scene {
                question: self,
                store,
                shown,
                timeline,
                now,
            };
            let mut about = scene.describe(&incidents, incident);
            let judged = recent.as_ref().map(|recent| &recent.judged);
            about["verdict"] = json!(verdict::of(store, shown, judged, intake));
            about["successor"] = json!(services.successor(shown));
            about
        });
        let (menu, unlisted) = services.menu(shown);
        json!({
            "now": now,
            "intake": intake,
            "services": menu,
            "unlisted_services": unlisted,
            "service": service,
            "gpus": gpus::gpus(&snapshot.readings, recent.as_ref().map(|recent| &recent.window)),
        })
    }
}

/// The service on show.
pub(super) struct Scene<'a> {
    pub(super) question: &'a Question,
    pub(super) store: &'a Store,
    pub(super) shown: &'a Listed<'a>,
    pub(super) timeline: &'a Timeline,
    now: f64,
}

impl Scene<'_> {
    fn describe(&self, incidents: &[Incident], chosen: Option<&Incident>) -> Value {
        let (question, identity) = (self.question, &self.shown.identity);
        let chosen_span = question.from.zip(question.to);
        let open = (self.store.judging)
            .read(|judges| judges.get(identity)?.open_incidents().next().cloned());
        let incident = chosen.or(open.as_ref()).filter(|_| chosen_span.is_none());
        let (from, to) = chosen_span.unwrap_or_else(|| match incident {
            Some(incident) => (incident.start, incident.end.unwrap_or(self.now)),
            None => (self.timeline.last_work() - DEFAULT_SPAN, self.now),
        });
        let span = self.timeline.span(from, to);
        let baseline = (self.store.judging).read(|judges| judges.baseline_of(identity).cloned());
        let compared = baseline.as_ref().zip(span.as_ref());
        let waterfalls = match incident {
            Some(incident) => waterfall::of_incident(incident),
            None => waterfall::of_span(compared),
        };

        // Other pods and versions of the service have their incidents listed too.
        let labels = Setup::lasting_labels(identity);
        let related =
            (incidents.iter().rev()).filter(|of| Setup::lasting_labels(&of.labels) == labels);
        let range = question.range.unwrap_or_else(|| {
            // An incident is shown with some of the time before it.
            incident
                .map_or(0.0, |of| 1.25 * (self.now - of.start))
                .max(DEFAULT_RANGE)
        });
        let totals = self.shown.service.map(|service| &*service.totals);
        let mut about = json!(self.shown);
        let more = json!({
            "start": self.shown.service.map(|service| unix_seconds(service.since)),
            "capture": totals.and_then(Capture::of).and_then(|capture| capture.in_words()),
            "present": totals.map(|_| charts::present(self.timeline, self.now)),
            "range": range,
            "charts": charts::points(self.timeline, self.now - range),
            "incidents": Vec::from_iter(related.clone().take(MAX_INCIDENTS).map(summary)),
            "unlisted_incidents": related.count().saturating_sub(MAX_INCIDENTS),
            "incident": incident,
            "waterfalls": waterfalls,
            "batch_costs": compared.map(|(baseline, span)| baseline.batch_costs(&span.judged)),
            "span": span.as_ref().map(|span| tables::of(self, span, baseline.as_ref(), incident)),
            "slow_steps": slow_steps::list(self),
        });
        if let (Some(about), Value::Object(more)) = (about.as_object_mut(), more) {
            about.extend(more);
        }
        about
    }
}

fn summary(incident: &Incident) -> Value {
    json!({
        "id": incident.id,
        "service": services::id(&incident.labels),
        "labels": incident.labels,
        "kind": incident.kind,
        "start": incident.start,
        "end": incident.end,
        "verdict": incident.verdict,
    })
}
