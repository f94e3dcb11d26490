//! Gauges. Threads share them, because one thread may lower what another raised.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use inferometer_model::{Device, Event, Gauge};

/// Stops at zero, since what ends may have begun before recording did, or before a fork.
pub(crate) fn lower(level: &AtomicU64, by: u64) {
    let _ = level.fetch_update(Relaxed, Relaxed, |level| Some(level.saturating_sub(by)));
}

pub(crate) static IN_FLIGHT: AtomicU64 = AtomicU64::new(0);

static WAITING: AtomicU64 = AtomicU64::new(0);
/// The bits of an `f64`. It is NaN while no engine's scheduler runs in this process.
static KV_CACHE_USAGE: AtomicU64 = AtomicU64::new(f64::NAN.to_bits());

pub(crate) fn set_scheduler(waiting: u64, kv_cache_usage: f64) {
    WAITING.store(waiting, Relaxed);
    KV_CACHE_USAGE.store(kv_cache_usage.to_bits(), Relaxed);
}

/// Removes the gauges of the queue and the KV cache.
pub fn clear_scheduler() {
    set_scheduler(0, f64::NAN);
}

pub(crate) fn scheduler_events() -> Option<[Event; 2]> {
    let usage = f64::from_bits(KV_CACHE_USAGE.load(Relaxed));
    let waiting = Event::Level(Gauge::Waiting, WAITING.load(Relaxed) as f64);
    (!usage.is_nan()).then_some([waiting, Event::Level(Gauge::KvCacheUsage, usage)])
}

/// The memory in use on one GPU.
#[derive(Debug, Default)]
pub(crate) struct MemoryLevel {
    measured: AtomicBool,
    in_use: AtomicU64,
    peak: AtomicU64,
}

impl MemoryLevel {
    pub(crate) fn allocate(&self, bytes: u64) {
        let in_use = self.in_use.fetch_add(bytes, Relaxed).saturating_add(bytes);
        self.peak.fetch_max(in_use, Relaxed);
        self.measured.store(true, Relaxed);
    }

    pub(crate) fn free(&self, bytes: u64) {
        lower(&self.in_use, bytes);
    }

    pub(crate) fn restart_peak(&self) {
        self.peak.store(self.in_use.load(Relaxed), Relaxed);
    }

    pub(crate) fn clear(&self) {
        self.measured.store(false, Relaxed);
        self.in_use.store(0, Relaxed);
        self.peak.store(0, Relaxed);
    }

    pub(crate) fn events(&self, device: &Device) -> Option<[Event; 2]> {
        let in_use = self.in_use.load(Relaxed);
        let peak = self.peak.load(Relaxed).max(in_use);
        self.measured.load(Relaxed).then(|| {
            [
                Event::Level(Gauge::MemoryInUse(device.clone()), in_use as f64),
                Event::Level(Gauge::MemoryPeak(device.clone()), peak as f64),
            ]
        })
    }
}
