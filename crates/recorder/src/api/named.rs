//! Spans and instants by name, for code that cannot keep a handle or a guard.

use std::{cell::RefCell, collections::HashMap, collections::VecDeque, rc::Rc};

use inferometer_model::DropReason;

use crate::core::thread;
use crate::{EventType, Gpu, Op, Span, is_enabled};

/// The most spans that one thread has open by name. One more pushes out the oldest.
const MAX_OPEN: usize = 256;

/// The most names that one thread remembers. With more, it starts again.
const MAX_CACHED: usize = 4096;

#[derive(Default)]
struct Named {
    ops: HashMap<Rc<str>, Op, foldhash::fast::RandomState>,
    open: VecDeque<(Rc<str>, Span)>,
}

impl Named {
    fn op(&mut self, name: &str) -> (Rc<str>, Op) {
        if let Some((name, &op)) = self.ops.get_key_value(name) {
            return (Rc::clone(name), op);
        }
        if self.ops.len() == MAX_CACHED {
            self.ops.clear();
        }
        self.open.reserve(MAX_OPEN - self.open.len());
        let (name, op): (Rc<str>, _) = (name.into(), Op::new(name, EventType::Op, Gpu::None));
        self.ops.insert(Rc::clone(&name), op);
        (name, op)
    }

    fn abandon_oldest(&mut self) {
        if let Some((_, mut span)) = self.open.pop_front() {
            span.discard();
            thread::count_drops(DropReason::UnmatchedBegin, 1);
        }
    }
}

impl Drop for Named {
    fn drop(&mut self) {
        while !self.open.is_empty() {
            self.abandon_oldest();
        }
    }
}

/// Does nothing once the thread's destructors have run.
fn with_named(work: impl FnOnce(&mut Named)) {
    thread_local! {
        static NAMED: RefCell<Named> = RefCell::default();
    }
    let _ = NAMED.try_with(|named| named.try_borrow_mut().map(|mut named| work(&mut named)));
}

/// Starts a span of the host op `name`, which [`end`] on the same thread ends.
pub fn begin(name: &str) {
    if is_enabled() {
        with_named(|named| {
            if named.open.len() == MAX_OPEN {
                named.abandon_oldest();
            }
            let (name, op) = named.op(name);
            named.open.push_back((name, op.start()));
        });
    }
}

/// Ends this thread's newest open span called `name`. If there is none, that counts as a drop.
pub fn end(name: &str) {
    with_named(
        |named| match named.open.iter().rposition(|(open, _)| **open == *name) {
            Some(at) => drop(named.open.remove(at)),
            None if is_enabled() => thread::count_drops(DropReason::UnmatchedEnd, 1),
            None => {}
        },
    );
}

/// [`Op::instant`] of the host op `name`.
pub fn instant(name: &str, note: &str) {
    if is_enabled() {
        with_named(|named| named.op(name).1.instant(note));
    }
}
