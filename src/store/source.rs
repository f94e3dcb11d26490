//! The sources that the store polls whenever it makes a snapshot.

use std::time::{Instant, SystemTime};

use inferometer_model::{Reading, catalogue};

use super::Store;

pub(crate) type SourceError = Box<dyn std::error::Error>;

/// Every output waits for each poll, so a source with slow calls must cache their results.
pub(crate) trait Source: Send {
    /// The `source` label.
    fn name(&self) -> &'static str;

    /// Records a service's events in `store`, and returns the numbers that belong to no service.
    fn poll(&mut self, store: &Store, now: SystemTime) -> Result<Vec<Reading>, SourceError>;
}

/// The readings of `source`, with its success and the time that it took.
pub(super) fn poll(source: &mut dyn Source, store: &Store, now: SystemTime) -> Vec<Reading> {
    let begun = Instant::now();
    let result = source.poll(store, now);
    let seconds = begun.elapsed().as_secs_f64();

    let name = source.name();
    let success = f64::from(result.is_ok());
    let mut readings = result.unwrap_or_else(|error| {
        tracing::warn!("cannot read the {name} source: {error}");
        Vec::new()
    });
    readings.extend([
        Reading::new(&catalogue::SOURCE_SUCCESS, now, success).with("source", name),
        Reading::new(&catalogue::SOURCE_DURATION, now, seconds).with("source", name),
    ]);
    readings
}
