//! The recorder in this process, as a source.

use std::{mem, time::SystemTime};

use inferometer_model::Reading;
use inferometer_recorder::Feed;

use super::{Source, SourceError, Store};

pub(crate) struct RecorderSource {
    feed: Feed,
    last_poll: SystemTime,
}

impl RecorderSource {
    pub(crate) fn new(now: SystemTime) -> Self {
        Self {
            feed: Feed::new(),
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
        store.record(&identity, self.feed.take().into_events(), since);
        Ok(Vec::new())
    }
}
