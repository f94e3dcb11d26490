//! The tables of cells. A thread holds one while it lives, and then leaves it to the next.
//!
//! Shards are never freed. So a thread's data outlives it without a merge at its exit, the
//! collector reads without a lock, and memory follows the most threads that recorded at once.

use std::sync::{LazyLock, Mutex, MutexGuard};

use inferometer_model::{Grid, Layout, Phase};
use once_cell::race::OnceBox;

use crate::core::cell::{Cell, Sample};
use crate::core::registry::{self, Id, MAX_IDS, Slot};
use crate::os::{self, fork};

const PAGE_IDS: usize = 256;
const PAGES: usize = MAX_IDS / PAGE_IDS;

/// The cells of some ids in one phase.
type Page = [OnceBox<Cell>; PAGE_IDS];

/// The cells of one phase.
pub(crate) struct Table {
    /// Each cell knows its grid too, but this one can be read while the cell is being found.
    op_grid: Option<&'static Grid>,
    pages: [OnceBox<Page>; PAGES],
}

impl Table {
    pub(crate) const fn new(op_grid: Option<&'static Grid>) -> Self {
        let pages = [const { OnceBox::new() }; PAGES];
        Self { op_grid, pages }
    }

    #[inline(always)]
    fn place(&self, id: Id) -> (&OnceBox<Page>, usize) {
        let id = usize::from(id.0);
        (&self.pages[id / PAGE_IDS % PAGES], id % PAGE_IDS)
    }

    /// Returns false, and counts nothing, if the op has no cell yet or the call is not ordinary.
    #[inline(always)]
    pub(crate) fn record_op(&self, id: Id, sample: &Sample) -> bool {
        let (page, index) = self.place(id);
        let cell = page.get().and_then(|page| page[index].get());
        (cell.zip(self.op_grid)).is_some_and(|(cell, grid)| cell.record_quickly(grid, sample))
    }
}

pub(crate) struct Shard {
    tables: [Table; Phase::ALL.len()],
    /// Identifies the thread in the event log.
    pub(crate) number: u32,
}

impl Shard {
    #[inline(always)]
    pub(crate) fn table(&self, phase: Phase) -> &Table {
        &self.tables[phase as usize]
    }

    pub(crate) fn cell(&self, slot: Slot) -> &Cell {
        let (page, index) = self.table(slot.phase).place(slot.id);
        let page = page.get_or_init(|| Box::new([const { OnceBox::new() }; PAGE_IDS]));
        page[index].get_or_init(|| {
            let entry = registry::lock().entry(slot.id);
            Box::new(Cell::new(entry, slot.phase))
        })
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = &Cell> {
        let pages = self.tables.iter().flat_map(|table| &table.pages);
        (pages.filter_map(OnceBox::get).flatten()).filter_map(OnceBox::get)
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    pub(super) all: Vec<&'static Shard>,
    free: Vec<&'static Shard>,
}

pub(crate) fn lock() -> MutexGuard<'static, Pool> {
    static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);
    AT_FORK.register();
    os::lock(&POOL)
}

pub(super) static AT_FORK: fork::Handler =
    fork::Handler::new(|| fork::hold(lock(), |pool| **pool = Pool::default()));

impl Pool {
    /// A shard that no other thread writes until it is given back.
    pub(crate) fn take(&mut self) -> &'static Shard {
        self.free.pop().unwrap_or_else(|| {
            let shard = Box::leak(Box::new(Shard {
                tables: std::array::from_fn(|_| Table::new(Some(Layout::Op.grid()))),
                number: self.all.len() as u32,
            }));
            self.all.push(shard);
            shard
        })
    }

    pub(crate) fn give_back(&mut self, shard: &'static Shard) {
        self.free.push(shard);
    }
}
