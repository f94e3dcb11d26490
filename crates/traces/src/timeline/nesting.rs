//! Computes each host event's self time, and the op and range that enclose it.

use crate::recording::{HostRecord, NameId, Role};

#[derive(Clone, Copy, Default)]
pub(super) struct Nested {
    pub(super) self_nanos: u64,
    /// The innermost framework op and marked range, among the event and those around it.
    pub(super) op: Option<NameId>,
    pub(super) range: Option<NameId>,
}

/// `events` are sorted by thread, and then outermost first. Each moment is the self time of the
/// open event that started last, which also settles events that rounding has made overlap.
pub(super) fn of(events: &[HostRecord]) -> Vec<Nested> {
    let mut nested = vec![Nested::default(); events.len()];
    let mut rest = &mut nested[..];
    for thread in events.chunk_by(|a, b| a.thread == b.thread) {
        let nested;
        (nested, rest) = rest.split_at_mut(thread.len());
        Sweep {
            events: thread,
            nested,
            open: Vec::new(),
            now: i64::MIN,
        }
        .run();
    }
    nested
}

/// PyTorch records an op again when it calls its own overload, as `aten::sum` does. Its own tables
/// count an op whose only child has the same name as one call.
pub(super) fn merge_redispatched(events: &mut Vec<HostRecord>) {
    let is_repeat = |index: usize| {
        let [outer, inner, later @ ..] = &events[index..] else {
            return false;
        };
        let alike = |event: &HostRecord| (event.role, event.thread, event.name);
        let is_within =
            |event: &HostRecord| event.thread == outer.thread && event.time.start < outer.time.end;
        if outer.role != Role::Op || alike(outer) != alike(inner) || !is_within(inner) {
            return false;
        }
        let below =
            later.partition_point(|event| is_within(event) && event.time.start < inner.time.end);
        inner.time.end <= outer.time.end && !later.get(below).is_some_and(is_within)
    };
    let mut repeats = Vec::from_iter((0..events.len()).map(is_repeat)).into_iter();
    events.dedup_by(|_, _| repeats.next() == Some(true));
}

struct Sweep<'a> {
    events: &'a [HostRecord],
    nested: &'a mut [Nested],
    open: Vec<usize>,
    now: i64,
}

impl Sweep<'_> {
    fn run(mut self) {
        for (index, event) in self.events.iter().enumerate() {
            if event.role == Role::Detached {
                continue;
            }
            self.advance(event.time.start);
            let outer = self
                .open
                .last()
                .map(|&outer| self.nested[outer])
                .unwrap_or_default();
            let named = |role| (event.role == role).then_some(event.name);
            self.nested[index].op = named(Role::Op).or(outer.op);
            self.nested[index].range = named(Role::Range).or(outer.range);
            self.open.push(index);
        }
        self.advance(i64::MAX);
    }

    fn advance(&mut self, to: i64) {
        while let Some(&inner) = self.open.last() {
            let end = self.events[inner].time.end;
            let until = end.min(to).max(self.now);
            self.nested[inner].self_nanos += until.abs_diff(self.now);
            self.now = until;
            if end > to {
                break;
            }
            self.open.pop();
        }
        self.now = to;
    }
}
