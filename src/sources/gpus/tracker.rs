//! Tracks a repeated driver call from outside its thread, so that a hang can be reported.

use std::time::{Duration, Instant, SystemTime};

use inferometer_model::{Reading, catalogue};

/// A call that takes longer counts as hung, and the readings before it as stale.
pub(crate) const DEADLINE: Duration = Duration::from_secs(3);

pub(super) struct CallTracker {
    source: String,
    /// When the call in progress began.
    begun: Option<Instant>,
    last: Option<Outcome>,
    calls: u64,
    log: bool,
    is_failing: bool,
}

/// The result of one call. A failed call keeps the readings that it did get.
#[derive(Clone)]
pub(crate) struct Outcome {
    pub(crate) source: String,
    pub(crate) readings: Vec<Reading>,
    pub(crate) fault: Option<String>,
    pub(crate) took: Duration,
}

impl CallTracker {
    pub(super) fn begun(source: String, log: bool, now: Instant) -> Self {
        Self {
            source,
            begun: Some(now),
            last: None,
            calls: 0,
            log,
            is_failing: false,
        }
    }

    pub(super) fn begin(&mut self, now: Instant) {
        self.begun = Some(now);
    }

    pub(super) fn end(&mut self, readings: Vec<Reading>, fault: Option<String>, now: Instant) {
        self.log_change(fault.as_deref());
        self.calls += 1;
        self.last = Some(Outcome {
            source: self.source.clone(),
            readings,
            fault,
            took: now - self.begun.take().unwrap_or(now),
        });
    }

    /// How many calls have ended.
    pub(super) fn calls(&self) -> u64 {
        self.calls
    }

    pub(super) fn outcome(&mut self, now: Instant) -> Option<Outcome> {
        let running = self.begun.map(|begun| now.saturating_duration_since(begun));
        let Some(took) = running.filter(|&running| running >= DEADLINE) else {
            return self.last.clone();
        };
        let fault = format!("the driver has not answered in {DEADLINE:?}");
        self.log_change(Some(&fault));
        Some(Outcome {
            source: self.source.clone(),
            readings: Vec::new(),
            fault: Some(fault),
            took,
        })
    }

    /// Logs one line when a fault starts, and one when it ends.
    fn log_change(&mut self, fault: Option<&str>) {
        let was_failing = std::mem::replace(&mut self.is_failing, fault.is_some());
        match (fault, was_failing) {
            _ if !self.log => {}
            (Some(fault), false) => {
                tracing::warn!("{}: {fault}; run `inferometer doctor`", self.source);
            }
            (None, true) => tracing::info!("{}: it answers again", self.source),
            _ => {}
        }
    }
}

impl Outcome {
    /// The readings, followed by the call's success and duration.
    pub(super) fn into_readings(self, now: SystemTime) -> impl Iterator<Item = Reading> {
        let health = [
            (&catalogue::SOURCE_SUCCESS, self.fault.is_none().into()),
            (&catalogue::SOURCE_DURATION, self.took.as_secs_f64()),
        ];
        let health = health
            .map(|(metric, value)| Reading::new(metric, now, value).with("source", &self.source));
        self.readings.into_iter().chain(health)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_last_through_the_next_call_until_it_is_overdue() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let seen = |tracker: &mut CallTracker, seconds| {
            let outcome = tracker.outcome(at(seconds))?;
            let is_sound = outcome.fault.is_none();
            Some((outcome.readings.len(), is_sound, outcome.took.as_secs()))
        };
        let power = Reading::new(&catalogue::CARD_POWER, SystemTime::now(), 70.0);

        let mut tracker = CallTracker::begun("card".into(), false, at(0));
        assert_eq!(seen(&mut tracker, 0), None);
        tracker.end(vec![power.clone()], None, at(1));
        tracker.begin(at(60));
        assert_eq!(seen(&mut tracker, 62), Some((1, true, 1)));
        assert_eq!(seen(&mut tracker, 70), Some((0, false, 10)));
        tracker.end(vec![power], None, at(80));
        assert_eq!(seen(&mut tracker, 81), Some((1, true, 20)));
    }
}
