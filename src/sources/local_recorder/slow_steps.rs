//! The slow steps of the recorder in this process.

use std::{sync::Arc, time::Duration};

use inferometer_recorder::slow::SlowStepReader;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::store::{Store, slow_steps::receive};

const INTERVAL: Duration = Duration::from_millis(500);

/// Passes new slow steps to the store until `stop`, and then once more.
pub(crate) async fn poll(store: Arc<Store>, stop: CancellationToken) {
    let mut watch = SlowStepReader::open();
    loop {
        let pause = stop.run_until_cancelled(sleep(INTERVAL)).await;
        for mark in watch.take() {
            let store = Arc::clone(&store);
            let gather = move || {
                let identity = inferometer_recorder::identity();
                let labels = identity.clone().only_standard();
                receive(&store, &labels, mark.gather(identity));
            };
            tokio::task::spawn_blocking(gather).await.ok();
        }
        if pause.is_none() {
            return;
        }
    }
}
