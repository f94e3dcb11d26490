//! Tells the caller of [`read`](crate::read) how far reading has come.

use std::{cell::Cell, rc::Rc};

/// What a command may show while files are read.
#[derive(Clone, Copy, Debug)]
pub enum Status<'a> {
    /// How much of the files has been read. It can go back, since CSV files are read last.
    Progress {
        /// The bytes that have been read, as they are on disk.
        done: u64,
        /// The size of all files. A pipe counts as empty.
        total: u64,
    },
    /// Names files in a folder that were skipped, with the reason. It is safe to print.
    Skipped(&'a str),
}

/// Clones share one count.
#[derive(Clone)]
pub(crate) struct Progress {
    done: Rc<Cell<u64>>,
    total: u64,
    pub(crate) notify: Rc<dyn Fn(Status<'_>)>,
}

impl Progress {
    pub(crate) fn new(total: u64, notify: impl Fn(Status<'_>) + 'static) -> Self {
        Self {
            done: Rc::default(),
            total,
            notify: Rc::new(notify),
        }
    }

    pub(crate) fn done(&self) -> u64 {
        self.done.get()
    }

    pub(crate) fn set(&self, done: u64) {
        self.done.set(done);
        let total = self.total;
        (self.notify)(Status::Progress { done, total });
    }

    pub(crate) fn advance(&self, bytes: u64) {
        self.set(self.done().saturating_add(bytes));
    }
}
