//! A service's single steps and requests on their way to its judge.

use std::time::SystemTime;

use inferometer_analysis::judge::{Judge, load_classes::LoadClasses};
use inferometer_model::{Event, TimedRequest, TimedStep};

/// With many services, a judge's tables are out of the CPU's caches each time that a batch comes.
/// So steps wait until there are this many, or until they are needed.
const MOST_WAITING: usize = 256;
/// Room for a second of steps saves growing the list several times.
const USUAL_BATCH: usize = 64;

#[derive(Default)]
pub(in crate::store) struct Timed {
    pub(in crate::store) steps: Vec<TimedStep>,
    requests: Vec<TimedRequest>,
}

impl Timed {
    /// Keeps `event` if it is a single step or request, and returns whether it is.
    #[inline]
    pub(in crate::store) fn take(&mut self, event: &Event) -> bool {
        match event {
            Event::Step(step) => {
                if self.steps.is_empty() {
                    self.steps.reserve(USUAL_BATCH);
                }
                self.steps.push(*step);
            }
            Event::Request(request) => self.requests.push(*request),
            _ => return false,
        }
        true
    }

    pub(in crate::store) fn len(&self) -> usize {
        self.steps.len() + self.requests.len()
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    waiting: Vec<Timed>,
    count: usize,
    pub(super) load_classes: LoadClasses,
}

impl Inbox {
    /// Returns whether it is time to [`deliver`](Self::deliver).
    pub(super) fn put(&mut self, timed: Timed) -> bool {
        self.count += timed.len();
        self.waiting.push(timed);
        self.count >= MOST_WAITING
    }

    pub(super) fn deliver(&mut self, judge: &mut Judge, now: SystemTime) {
        self.count = 0;
        for timed in self.waiting.drain(..) {
            for step in &timed.steps {
                judge.add_step(step);
                self.load_classes.add(step, now);
            }
            (timed.requests.iter()).for_each(|request| judge.add_request(request));
        }
    }
}
