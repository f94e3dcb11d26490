//! Gives a forked child valid handles and empty cells.
//!
//! Only the forking thread lives on in the child, so a lock that another held would never be
//! released. The forking thread therefore holds them all across the fork.

#![allow(unsafe_code, reason = "registers handlers with the C library")]

use std::cell::Cell;
use std::sync::{Arc, MutexGuard, Once, RwLockWriteGuard};

use crate::switch::Flag;
use crate::{collector, gauge, log, recent, registry, shard, thread};

struct Held {
    collector: MutexGuard<'static, collector::Collector>,
    log: RwLockWriteGuard<'static, Option<Arc<log::Queue>>>,
    registry: MutexGuard<'static, registry::Registry>,
    pool: MutexGuard<'static, shard::Pool>,
}

thread_local! {
    static HELD: Cell<Option<Held>> = const { Cell::new(None) };
}

pub(crate) fn install() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: the handlers are plain functions that take no arguments and do not unwind.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

extern "C" fn before() {
    let _ = HELD.try_with(|held| {
        held.set(Some(Held {
            collector: collector::lock(),
            log: log::lock(),
            registry: registry::lock(),
            pool: shard::lock(),
        }));
    });
}

extern "C" fn in_parent() {
    let _ = HELD.try_with(Cell::take);
}

extern "C" fn in_child() {
    let Ok(Some(mut held)) = HELD.try_with(Cell::take) else {
        return;
    };
    Flag::Log.clear();
    std::mem::forget(held.log.take());
    *held.pool = shard::Pool::default();
    thread::take_shard();
    held.collector.forget_parent();
    held.registry
        .memory_levels()
        .for_each(gauge::MemoryLevel::clear);
    gauge::IN_FLIGHT.clear();
    recent::clear();
}
