//! The tasks that make up a running exporter, and the order in which they stop.

use std::{env, net::SocketAddr, sync::Arc};

use inferometer_model::Identity;
use reqwest::Url;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::error::Cause;
use crate::net::{Limits, Listener};
use crate::outputs::push::{Pusher, TracePusher};
use crate::outputs::{self, page::Intake};
use crate::store::Store;

/// The tasks that fill, serve and push one store. They run on the runtime that starts them.
#[derive(Default)]
pub(crate) struct Tasks {
    pub(crate) store: Arc<Store>,
    /// The ports that accept data, for the live page to show.
    pub(crate) intake: Intake,
    pub(crate) sources: TaskGroup,
    pub(crate) outputs: TaskGroup,
}

#[derive(Default)]
pub(crate) struct TaskGroup {
    running: JoinSet<()>,
    stop: CancellationToken,
}

impl TaskGroup {
    /// Starts a task, which must end soon after its token is cancelled.
    pub(crate) fn spawn<T>(&mut self, task: impl FnOnce(CancellationToken) -> T)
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

impl Tasks {
    /// Serves `/metrics` and the other routes, and returns their address.
    pub(crate) fn serve_metrics(&mut self, listener: Listener) -> SocketAddr {
        let address = listener.local_addr();
        let routes = outputs::routes(Arc::clone(&self.store), self.intake);
        (self.outputs).spawn(|stop| listener.serve(routes, Limits::SCRAPE, stop));
        address
    }

    /// Checks the `OTEL_*` variables, and starts to push to each endpoint that `is_wanted`.
    pub(crate) fn push(&mut self, is_wanted: impl Fn(&Url) -> bool) -> Result<(), Cause> {
        let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
        if let Err(entry) = Identity::default().with_otel_settings("", &attributes) {
            return Err(Cause::ResourceAttributes(entry.trim().to_owned()));
        }
        if let Some(pusher) = Pusher::from_env(&variable).map_err(Cause::Push)?
            && is_wanted(pusher.url())
        {
            let (store, health) = (Arc::clone(&self.store), pusher.health());
            store.add_health(move || health.readings());
            (self.outputs).spawn(|stop| pusher.run(move || store.snapshot(), stop));
        }
        if let Some(pusher) = TracePusher::from_env(&variable).map_err(Cause::Push)?
            && is_wanted(pusher.url())
        {
            (self.outputs).spawn(|stop| pusher.run(Arc::clone(&self.store), stop));
        }
        Ok(())
    }

    /// Stops the sources first, so that the last push has everything that they accepted.
    pub(crate) async fn shut_down(self) {
        self.sources.finish().await;
        self.outputs.finish().await;
    }
}

/// The value of an environment variable, even if it is not UTF-8.
pub(crate) fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}
