//! The recorder in this process, as a source.

pub(crate) mod slow_steps;

use std::{mem, time::SystemTime};

use inferometer_analysis::steps_by_gpu::StepsByGpu;
use inferometer_model::Reading;
use inferometer_recorder::Subscription;

use crate::store::{Source, SourceError, Store};

pub(crate) struct RecorderSource {
    feed: Subscription,
    steps: StepsByGpu,
    last_poll: SystemTime,
}

impl RecorderSource {
    pub(crate) fn new(now: SystemTime) -> Self {
        Self {
            feed: Subscription::open(),
            steps: StepsByGpu::default(),
            last_poll: now,
        }
    }
}

impl Source for RecorderSource {
    fn name(&self) -> &'static str {
        "recorder"
    }

    fn poll(&mut self, store: &Store, now: SystemTime) -> Result<Vec<Reading>, SourceError> {
        let identity = inferometer_recorder::identity().only_standard();
        // A new series was last known to be zero at the poll before this one. Prometheus ignores a
        // start time that is later than the start of its scrape, as `now` is.
        let since = mem::replace(&mut self.last_poll, now);
        let mut events = Vec::from_iter(self.feed.take().into_events());
        self.steps.add_to(&mut events);
        store.record(&identity, events, since);
        Ok(Vec::new())
    }
}
