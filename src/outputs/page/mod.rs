//! The live page: its embedded files, and the route that it polls.
//!
//! Each poll takes a checkpoint of the service's totals, and shows the window since the oldest one.
//! Checkpoints are kept for ten seconds, so nothing is held while no page is open.

mod figures;
mod gpus;
mod ops;
mod recent;
#[cfg(test)]
mod tests;

use std::{net::SocketAddr, sync::Arc};

use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use axum::{Router, body::Body, routing::get};
use serde::Serialize;
use tokio::{sync::Mutex, time};

use crate::store::Store;
use recent::{Checkpoints, RECENT};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'";

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! assets {
    ($($name:literal: $kind:expr,)+) => {
        [$(($name, $kind, include_str!(concat!("assets/", $name)))),+]
    };
}

static ASSETS: &[(&str, &str, &str)] = &assets! {
    "charts.js": SCRIPT,
    "icon.svg": "image/svg+xml",
    "page.css": CSS,
    "page.js": SCRIPT,
    "tables.js": SCRIPT,
    "text.js": SCRIPT,
    "welcome.js": SCRIPT,
    "uplot/LICENSE": "text/plain; charset=utf-8",
    "uplot/uPlot.iife.min.js": SCRIPT,
    "uplot/uPlot.min.css": CSS,
};

/// How data reaches this exporter, for the page to tell someone who has sent none.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Intake {
    pub(crate) is_embedded: bool,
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
    (router.route(&format!("{parent}/live/data"), get(data))).with_state(Live::new(store, intake))
}

fn reply(kind: &'static str, body: impl Into<Body>) -> Response {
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
    /// It is `Some` while [`forget_when_closed`] runs. Polls queue for this lock, so together they
    /// use one thread at most.
    checkpoints: Arc<Mutex<Option<Checkpoints>>>,
}

impl Live {
    fn new(store: Arc<Store>, intake: Intake) -> Self {
        Self {
            store,
            intake,
            checkpoints: Arc::default(),
        }
    }
}

/// The query is the id of a service, or empty.
async fn data(State(live): State<Live>, RawQuery(query): RawQuery) -> Response {
    let mut checkpoints = Arc::clone(&live.checkpoints).lock_owned().await;
    let now = time::Instant::now().into_std();
    let encode = move || {
        let checkpoints = checkpoints.get_or_insert_with(|| {
            tokio::spawn(forget_when_closed(live.checkpoints));
            Checkpoints::default()
        });
        let wanted = query.as_deref().filter(|id| !id.is_empty());
        serde_json::to_vec(&checkpoints.answer(&live.store.snapshot(), wanted, live.intake, now))
    };
    match tokio::task::spawn_blocking(encode).await {
        Ok(Ok(json)) => reply("application/json", json),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn forget_when_closed(checkpoints: Arc<Mutex<Option<Checkpoints>>>) {
    loop {
        time::sleep(RECENT).await;
        let mut checkpoints = checkpoints.lock().await;
        checkpoints.take_if(|checkpoints| {
            checkpoints.forget(time::Instant::now().into_std());
            checkpoints.is_empty()
        });
        if checkpoints.is_none() {
            return;
        }
    }
}
