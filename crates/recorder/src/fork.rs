//! Gives a forked child valid handles and empty cells.
//!
//! Only the forking thread lives on in the child, so a lock that another held would never be
//! released. The forking thread therefore holds them all across the fork.

use std::cell::Cell;
use std::sync::{Arc, MutexGuard, Once, RwLockWriteGuard};

use crate::switch::Flag;
use crate::{collector, gauge, log, os, recent, registry, sender, shard, slow, thread};

/// In the order that they are taken.
struct Held {
    #[cfg(all(feature = "hotspots", target_os = "linux"))]
    sampler: MutexGuard<'static, crate::hotspots::Sampler>,
    sender: MutexGuard<'static, sender::Control>,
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
    INSTALL.call_once(|| os::at_fork(before, in_parent, in_child));
}

extern "C" fn before() {
    let _ = HELD.try_with(|held| {
        held.set(Some(Held {
            #[cfg(all(feature = "hotspots", target_os = "linux"))]
            sampler: crate::hotspots::lock(),
            sender: sender::lock(),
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
    #[cfg(all(feature = "hotspots", target_os = "linux"))]
    held.sampler.forget_parent();
    held.sender.forget_parent();
    Flag::Log.clear();
    std::mem::forget(held.log.take());
    *held.pool = shard::Pool::default();
    thread::take_shard();
    held.collector.forget_parent();
    held.registry
        .memory_levels()
        .for_each(gauge::MemoryLevel::clear);
    gauge::IN_FLIGHT.clear();
    gauge::SCHEDULER.clear();
    recent::clear();
    slow::forget_parent();
}
