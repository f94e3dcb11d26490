//! An exporter put together: a store, its push and its port, running until told to stop.

use std::{env, net::SocketAddr, sync::Arc};

use inferometer_model::Identity;
use reqwest::Url;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::error::{Cause, Error};
use crate::net::{self, Intake, Limits, Listener};
use crate::outputs::push::{Pusher, TracePusher};
use crate::store::Store;
use crate::store::slow_steps;

/// The tasks that serve and push one store. They run on the runtime that starts them.
pub(crate) struct Outputs {
    store: Arc<Store>,
    /// What the live page tells senders.
    pub(crate) intake: Intake,
    feeds: Tasks,
    tasks: Tasks,
}

#[derive(Default)]
struct Tasks {
    running: JoinSet<()>,
    stop: CancellationToken,
}

impl Tasks {
    fn spawn<T>(&mut self, task: impl FnOnce(CancellationToken) -> T)
    where
        T: Future<Output = ()> + Send + 'static,
    {
        self.running.spawn(task(self.stop.clone()));
    }

    async fn finish(mut self) {
        self.stop.cancel();
        while self.running.join_next().await.is_some() {}
    }
}

impl Outputs {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            intake: Intake::default(),
            feeds: Tasks::default(),
            tasks: Tasks::default(),
        }
    }

    /// Starts a task that fills the store. At shutdown it is told to stop, and ends, before the
    /// last push.
    pub(crate) fn feed<T>(&mut self, task: impl FnOnce(CancellationToken) -> T)
    where
        T: Future<Output = ()> + Send + 'static,
    {
        self.feeds.spawn(task);
    }

    /// Serves `/metrics` and the other routes on `address`, and returns the address that it got.
    pub(crate) fn listen(&mut self, address: &str) -> Result<SocketAddr, Error> {
        self.intake = Intake::embedded();
        Ok(self.serve_metrics(Listener::bind(address)?))
    }

    pub(crate) fn serve_metrics(&mut self, listener: Listener) -> SocketAddr {
        let address = listener.local_addr();
        let routes = net::routes(Arc::clone(&self.store), self.intake);
        (self.tasks).spawn(|stop| listener.serve(routes, Limits::SCRAPE, stop));
        address
    }

    /// Serves `/healthz` and `/readyz` alone.
    pub(crate) fn serve_probes(&mut self, listener: Listener) {
        (self.tasks).spawn(|stop| listener.serve(net::probe_routes(), Limits::PROBE, stop));
    }

    /// Checks the `OTEL_*` variables, and starts to push if they name an endpoint.
    pub(crate) fn push(&mut self) -> Result<(), Error> {
        self.push_where(|_| true)
    }

    /// Like [`Self::push`], but leaves out an endpoint that is not wanted.
    pub(crate) fn push_where(&mut self, is_wanted: impl Fn(&Url) -> bool) -> Result<(), Error> {
        check_resource_attributes(&variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default())?;
        if let Some(pusher) = Pusher::from_env(&variable).map_err(Cause::Push)?
            && is_wanted(pusher.url())
        {
            let (store, health) = (Arc::clone(&self.store), pusher.health());
            store.add_health(move || health.readings());
            (self.tasks).spawn(|stop| pusher.run(move || store.snapshot(), stop));
        }
        if let Some(pusher) = TracePusher::from_env(&variable).map_err(Cause::Push)?
            && is_wanted(pusher.url())
        {
            (self.tasks).spawn(|stop| pusher.run(Arc::clone(&self.store), stop));
        }
        Ok(())
    }

    /// Takes in the slow steps of the recorder in this process.
    pub(crate) fn watch_recorder(&mut self) {
        (self.feeds).spawn(|stop| slow_steps::watch_recorder(Arc::clone(&self.store), stop));
    }

    /// Closes the ports and makes the last push.
    pub(crate) async fn shut_down(self) {
        self.feeds.finish().await;
        self.tasks.finish().await;
    }
}

fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

fn check_resource_attributes(attributes: &str) -> Result<(), Cause> {
    match Identity::default().with_otel_settings("", attributes) {
        Ok(_) => Ok(()),
        Err(entry) => Err(Cause::ResourceAttributes(entry.trim().to_owned())),
    }
}
