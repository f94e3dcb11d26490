//! The tasks that make up a running exporter, and the order in which they stop.

use std::time::{Duration, SystemTime};
use std::{env, net::SocketAddr, path::PathBuf, sync::Arc};

use inferometer_analysis::judge::TICK;
use inferometer_model::Identity;
use reqwest::Url;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::Cause;
use crate::net::{Limits, Listener};
use crate::outputs::push::{Pusher, TracePusher};
use crate::outputs::{self, page::Intake};
use crate::store::{Store, judging::StateDir};

/// Names the state folder of an exporter that has no flags.
pub(crate) const STATE_VARIABLE: &str = "INFEROMETER_STATE_DIR";

/// A disk that hangs must not keep the exporter from ending.
const LAST_STORE: Duration = Duration::from_secs(5);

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

    /// For a task that runs on another thread.
    #[cfg(feature = "cli")]
    pub(crate) fn stop_token(&self) -> CancellationToken {
        self.stop.clone()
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

    /// Starts to judge the services, and to keep what is learnt in the folder `state`.
    pub(crate) fn judge(&mut self, state: Option<PathBuf>) {
        let store = Arc::clone(&self.store);
        if let Some(path) = state {
            store.judging.keep_in(StateDir::open(path));
        }
        self.outputs.spawn(|stop| async move {
            let ticks = async {
                loop {
                    sleep(Duration::from_secs_f64(TICK)).await;
                    let store = Arc::clone(&store);
                    spawn_blocking(move || store.tick(SystemTime::now()))
                        .await
                        .ok();
                }
            };
            stop.run_until_cancelled(ticks).await;
            let finish = spawn_blocking(move || store.judging.finish(SystemTime::now()));
            timeout(LAST_STORE, finish).await.ok();
        });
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
            store.keep_until_pushed();
            (self.outputs).spawn(|stop| pusher.run(move || store.snapshot_to_push(), stop));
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

pub(crate) fn is_off(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("off")
}

/// The state folder that a flag or a variable gives, unless it turns the state off.
pub(crate) fn state_folder(setting: PathBuf) -> Option<PathBuf> {
    (!setting.to_str().is_some_and(is_off)).then_some(setting)
}

/// The path in an environment variable, unless that is unset or empty.
pub(crate) fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}
