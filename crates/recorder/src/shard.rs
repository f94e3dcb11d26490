//! The tables of cells. A thread holds one while it lives, and then leaves it to the next.
//!
//! Shards are never freed. So a thread's data outlives it without a merge at its exit, the
//! collector reads without a lock, and memory follows the most threads that recorded at once.

use std::sync::{Mutex, MutexGuard};

use once_cell::race::OnceBox;

use crate::cell::Cell;
use crate::registry::{self, Slot};

type Page = [OnceBox<Cell>; 256];

pub(crate) struct Shard {
    pages: [OnceBox<Page>; 256],
    /// Stands for the thread in the event log.
    pub(crate) number: u32,
}

impl Shard {
    #[inline]
    pub(crate) fn cell(&self, slot: Slot) -> Option<&Cell> {
        let [page, index] = slot.0.to_be_bytes().map(usize::from);
        self.pages[page].get()?[index].get()
    }

    pub(crate) fn cell_or_new(&self, slot: Slot) -> &Cell {
        let [page, index] = slot.0.to_be_bytes().map(usize::from);
        let page = self.pages[page].get_or_init(|| Box::new([const { OnceBox::new() }; 256]));
        page[index].get_or_init(|| {
            let entry = registry::lock().entry(slot.id());
            Box::new(Cell::new(entry, slot.phase()))
        })
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.pages
            .iter()
            .filter_map(OnceBox::get)
            .flatten()
            .filter_map(OnceBox::get)
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    all: Vec<&'static Shard>,
    free: Vec<&'static Shard>,
}

pub(crate) fn lock() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> = Mutex::new(Pool {
        all: Vec::new(),
        free: Vec::new(),
    });
    crate::lock(&POOL)
}

impl Pool {
    /// A shard that no other thread writes until it is given back.
    pub(crate) fn take(&mut self) -> &'static Shard {
        self.free.pop().unwrap_or_else(|| {
            let pages = [const { OnceBox::new() }; 256];
            let shard = Box::leak(Box::new(Shard {
                pages,
                number: self.all.len() as u32,
            }));
            self.all.push(shard);
            shard
        })
    }

    pub(crate) fn give_back(&mut self, shard: &'static Shard) {
        self.free.push(shard);
    }

    pub(crate) fn all(&self) -> Vec<&'static Shard> {
        self.all.clone()
    }
}
