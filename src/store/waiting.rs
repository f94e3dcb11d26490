//! A service's single steps and requests, on their way to its costs and its judge.
//!
//! With many services, those tables are out of the CPU's caches each time that a batch comes. So
//! batches wait for the next snapshot, and are then added together.

use inferometer_model::{Event, TimedRequest, TimedStep};

/// This many steps and requests do not wait any longer.
const MOST_WAITING: usize = 640;

/// The single steps and requests of one batch.
#[derive(Clone, Default)]
pub(super) struct Timed {
    steps: Vec<TimedStep>,
    requests: Vec<TimedRequest>,
}

impl Timed {
    /// Keeps `event` if it is a single step or request, and returns whether it is.
    #[inline]
    pub(super) fn take(&mut self, event: &Event) -> bool {
        match event {
            Event::Step(step) => self.steps.push(*step),
            Event::Request(request) => self.requests.push(*request),
            _ => return false,
        }
        true
    }

    /// Keeps the room of a usual batch.
    pub(super) fn emptied(mut self) -> Self {
        self.steps.clear();
        self.steps.shrink_to(MOST_WAITING);
        self.requests.clear();
        self.requests.shrink_to(MOST_WAITING);
        self
    }
}

#[derive(Default)]
pub(super) struct Waiting {
    batches: Vec<Timed>,
    count: usize,
}

impl Waiting {
    /// Keeps a copy of `timed`, which has no spare room. Returns whether the wait is over.
    pub(super) fn put(&mut self, timed: &Timed) -> bool {
        let count = timed.steps.len() + timed.requests.len();
        self.batches.extend((count > 0).then(|| timed.clone()));
        self.count += count;
        self.count >= MOST_WAITING
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = &TimedStep> {
        self.batches.iter().flat_map(|timed| &timed.steps)
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = &TimedRequest> {
        self.batches.iter().flat_map(|timed| &timed.requests)
    }
}
