//! The spans and steps that are open on each task, which give self times and phases.
//!
//! The recorder keeps these for each thread, and needs its guards to end in order. In Python, tasks
//! share a thread and generators end their spans in any order.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, MutexGuard};

use inferometer_recorder::Phase;

use crate::task::TaskId;

/// One open span or step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ticket(u64);

struct OpenSpan {
    ticket: Ticket,
    /// The stack's `claimed_nanos` at the start. It is gone once the span is known not to nest.
    claimed_before: Option<u64>,
}

#[derive(Default)]
struct Stack {
    spans: Vec<OpenSpan>,
    steps: Vec<(Ticket, (Phase, u32))>,
    /// The self time of all spans that have ended here.
    claimed_nanos: u64,
}

#[derive(Default)]
pub(crate) struct Nesting {
    /// The task that recorded last, and is likely to be next.
    latest: Option<TaskId>,
    stack: Stack,
    /// The other tasks that have something open.
    waiting: HashMap<TaskId, Stack, foldhash::fast::RandomState>,
    tickets: u64,
}

pub(crate) fn lock() -> MutexGuard<'static, Nesting> {
    static NESTING: LazyLock<Mutex<Nesting>> = LazyLock::new(Mutex::default);
    crate::lock(&NESTING)
}

impl Stack {
    fn step(&self) -> Option<(Phase, u32)> {
        self.steps.last().map(|&(_, step)| step)
    }
}

impl Nesting {
    /// The phase and batch size of the task's innermost step.
    pub(crate) fn step(&self, task: TaskId) -> Option<(Phase, u32)> {
        if self.latest == Some(task) {
            return self.stack.step();
        }
        self.waiting.get(&task)?.step()
    }

    pub(crate) fn phase(&self, task: TaskId) -> Phase {
        self.step(task).unwrap_or_default().0
    }

    /// Also gives the phase that the span is in.
    pub(crate) fn begin_span(&mut self, task: TaskId) -> (Ticket, Phase) {
        let (ticket, stack) = self.begin(task);
        stack.spans.push(OpenSpan {
            ticket,
            claimed_before: Some(stack.claimed_nanos),
        });
        (ticket, stack.step().unwrap_or_default().0)
    }

    /// Gives the self time of a span that ran for `nanos` without a break, if that is known.
    ///
    /// Two spans that overlap in part have none, since neither is nested in the other.
    pub(crate) fn end_span(
        &mut self,
        task: TaskId,
        ticket: Ticket,
        nanos: Option<u64>,
    ) -> Option<u64> {
        let stack = self.stack_of(task);
        let at = stack.spans.iter().rposition(|it| it.ticket == ticket)?;
        let claimed_before = stack.spans.remove(at).claimed_before;
        let nanos = nanos?;
        if let later @ [_, ..] = &mut stack.spans[at..] {
            later.iter_mut().for_each(|it| it.claimed_before = None);
            return None;
        }
        let own = nanos.saturating_sub(stack.claimed_nanos.wrapping_sub(claimed_before?));
        stack.claimed_nanos = stack.claimed_nanos.wrapping_add(own);
        Some(own)
    }

    pub(crate) fn begin_step(&mut self, task: TaskId, step: (Phase, u32)) -> Ticket {
        let (ticket, stack) = self.begin(task);
        stack.steps.push((ticket, step));
        ticket
    }

    pub(crate) fn end_step(&mut self, task: TaskId, ticket: Ticket) {
        self.stack_of(task).steps.retain(|it| it.0 != ticket);
    }

    fn begin(&mut self, task: TaskId) -> (Ticket, &mut Stack) {
        self.tickets += 1;
        (Ticket(self.tickets), self.stack_of(task))
    }

    fn stack_of(&mut self, task: TaskId) -> &mut Stack {
        if let Some(before) = self.latest.replace(task).filter(|&it| it != task) {
            if !self.stack.spans.is_empty() || !self.stack.steps.is_empty() {
                self.waiting.insert(before, std::mem::take(&mut self.stack));
            }
            if let Some(stack) = self.waiting.remove(&task) {
                self.stack = stack;
            }
        }
        &mut self.stack
    }
}
