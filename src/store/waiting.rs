//! A service's single steps and requests, on their way to its costs and its judge.
//!
//! With many services, those tables are out of the CPU's caches each time that a batch comes. So
//! batches wait for the next snapshot, and are then added together.

use std::{mem, sync::Arc};

use inferometer_model::costs::Runs;
use inferometer_model::{Event, MAX_DURATION, TimedRequest, TimedStep, Totals};

/// This many runs of steps and requests do not wait any longer.
const MOST_WAITING: usize = 256;
/// The steps and the requests that a usual batch has at most.
const USUAL_BATCH: usize = 640;

/// The single steps and requests of one batch.
#[derive(Default)]
pub(super) struct Timed {
    steps: Vec<TimedStep>,
    requests: Vec<TimedRequest>,
}

impl Timed {
    /// Keeps `event` if it is a single step or request, and returns whether it is.
    #[inline]
    pub(super) fn take(&mut self, event: &Event) -> bool {
        match event {
            Event::Step(step) if step.duration > MAX_DURATION => {}
            Event::Step(step) => self.steps.push(*step),
            Event::Request(request) => self.requests.push(*request),
            _ => return false,
        }
        true
    }

    /// Keeps the room of a usual batch.
    pub(super) fn emptied(mut self) -> Self {
        self.steps.clear();
        self.steps.shrink_to(USUAL_BATCH);
        self.requests.clear();
        self.requests.shrink_to(USUAL_BATCH);
        self
    }
}

#[derive(Default)]
pub(super) struct Waiting {
    pub(super) steps: Runs,
    pub(super) requests: Vec<TimedRequest>,
    /// The runs to make room for at once, going by the last wait.
    room: usize,
}

impl Waiting {
    /// Takes a batch of the service that has `totals`. Returns whether the wait is over.
    pub(super) fn put(&mut self, timed: &Timed, totals: &mut Arc<Totals>) -> bool {
        if !timed.steps.is_empty() {
            Arc::make_mut(totals).follow_steps(&timed.steps);
            self.steps.reserve(self.room);
            self.steps.extend(&timed.steps);
        }
        self.requests.extend(&timed.requests);
        self.steps.len() + self.requests.len() >= MOST_WAITING
    }

    /// Adds the steps to the costs of `totals`, and returns all that waited, for the judge.
    pub(super) fn settle(&mut self, totals: &mut Arc<Totals>) -> Self {
        if !self.steps.is_empty() {
            let costs = &mut Arc::make_mut(totals).costs;
            costs.prefetch();
            self.steps.iter().for_each(|run| costs.add_run(run));
        }
        let next = Self {
            room: self.steps.len().next_power_of_two().min(MOST_WAITING),
            ..Self::default()
        };
        mem::replace(self, next)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.requests.is_empty()
    }
}
