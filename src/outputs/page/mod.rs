//! The live page: its embedded files, and the routes that it reads. The exporter holds nothing for
//! an open page, so every viewer of one address sees the same.

mod answer;
mod charts;
mod gpus;
mod ops;
mod services;
mod slow_steps;
mod tables;
#[cfg(test)]
mod tests;
mod transfers;
mod verdict;
mod waterfall;

use std::{net::SocketAddr, sync::Arc};

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use axum::{Router, body::Body, routing::get};
use inferometer_analysis::report::Report;
use serde::Serialize;
use tokio::sync::Mutex;

use crate::store::Store;
use answer::Question;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'";

pub(super) const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! assets {
    ($($name:literal: $kind:expr,)+) => {
        [$(($name, $kind, include_str!(concat!("assets/", $name)))),+]
    };
}

static ASSETS: &[(&str, &str, &str)] = &assets! {
    "address.js": SCRIPT,
    "charts.js": SCRIPT,
    "dom.js": SCRIPT,
    "icon.svg": "image/svg+xml",
    "ops.js": SCRIPT,
    "page.css": CSS,
    "page.js": SCRIPT,
    "plot.js": SCRIPT,
    "slow.js": SCRIPT,
    "tables.js": SCRIPT,
    "text.js": SCRIPT,
    "verdict.js": SCRIPT,
    "welcome.js": SCRIPT,
    "why.js": SCRIPT,
    "uplot/LICENSE": TEXT,
    "uplot/uPlot.iife.min.js": SCRIPT,
    "uplot/uPlot.min.css": CSS,
};

/// How data reaches this exporter, for the page to tell someone who has sent none.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Intake {
    pub(crate) is_embedded: bool,
    pub(crate) is_replay: bool,
    pub(crate) grpc: Option<SocketAddr>,
    pub(crate) http: Option<SocketAddr>,
    pub(crate) tls: Option<SocketAddr>,
    pub(crate) needs_token: bool,
}

impl Intake {
    pub(crate) fn embedded() -> Self {
        Self {
            is_embedded: true,
            ..Self::default()
        }
    }
}

/// The page at `path`, and what it loads in the folder `live` beside it.
pub(crate) fn routes<S>(path: &str, store: Arc<Store>, intake: Intake) -> Router<S> {
    let (parent, _) = path.rsplit_once('/').unwrap_or_default();
    let page = async || reply(HTML, include_str!("assets/index.html"));
    let mut router = Router::new().route(path, get(page));
    for &(name, kind, text) in ASSETS {
        let asset = async move || reply(kind, text);
        router = router.route(&format!("{parent}/live/{name}"), get(asset));
    }
    (router.route(&format!("{parent}/live/data"), get(data)))
        .route(&format!("{parent}/live/report"), get(report))
        .route(&format!("{parent}/live/slow-step/{{id}}"), get(slow_step))
        .with_state(Live {
            store,
            intake,
            turn: Arc::default(),
        })
}

pub(super) fn reply(kind: &'static str, body: impl Into<Body>) -> Response {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, body.into()).into_response()
}

#[derive(Clone)]
struct Live {
    store: Arc<Store>,
    intake: Intake,
    /// Requests queue for this lock, so together they use one thread at most.
    turn: Arc<Mutex<()>>,
}

impl Live {
    async fn reply(
        self,
        kind: &'static str,
        write: impl FnOnce(&Store) -> String + Send + 'static,
    ) -> Response {
        let turn = self.turn.lock_owned().await;
        match tokio::task::spawn_blocking(move || (write(&self.store), turn)).await {
            Ok((body, _)) => reply(kind, body),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

async fn data(State(live): State<Live>, Query(question): Query<Question>) -> Response {
    let intake = live.intake;
    let write = move |store: &Store| question.answer(store, &store.current(), intake).to_string();
    live.reply(JSON, write).await
}

/// The tables of `inferometer report`, for the service that the page shows or else for all.
async fn report(State(live): State<Live>, Query(question): Query<Question>) -> Response {
    let write = move |store: &Store| {
        let snapshot = store.current();
        let is_wanted = |id| question.service.as_ref().is_none_or(|wanted| *wanted == id);
        let services =
            (snapshot.services.iter()).filter(|of| is_wanted(services::id(&of.identity)));
        let reports = services.map(|service| Report::of(service, snapshot.taken).to_string());
        let reports = reports.reduce(|all, next| all + "\n" + &next);
        reports.unwrap_or("Nothing has been recorded, or the service has expired.\n".into())
    };
    live.reply(TEXT, write).await
}

async fn slow_step(State(live): State<Live>, Path(id): Path<String>) -> Response {
    let write = move |store: &Store| {
        let step = store.slow_steps.find(&id);
        serde_json::json!(step.map(|step| slow_steps::timeline(&step))).to_string()
    };
    live.reply(JSON, write).await
}
