//! The levels that threads share, because one may lower what another raised.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use inferometer_model::{Device, Event, Gauge};

/// Stops at zero, since what ends may have begun before recording did, or before a fork.
fn lower(level: &AtomicU64, by: u64) {
    let _ = level.fetch_update(Relaxed, Relaxed, |level| Some(level.saturating_sub(by)));
}

pub(crate) static IN_FLIGHT: InFlight = InFlight(AtomicU64::new(0));

pub(crate) struct InFlight(AtomicU64);

impl InFlight {
    pub(crate) fn enter(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(crate) fn leave(&self) {
        lower(&self.0, 1);
    }

    pub(crate) fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    pub(crate) fn event(&self) -> Event {
        Event::Level(Gauge::InFlight, self.0.load(Relaxed) as f64)
    }
}

pub(crate) static SCHEDULER: SchedulerLevels = SchedulerLevels {
    measured: AtomicBool::new(false),
    waiting: AtomicU64::new(0),
    kv_cache_usage_bits: AtomicU64::new(0),
};

/// The queue and the KV cache of the engine in this process.
pub(crate) struct SchedulerLevels {
    measured: AtomicBool,
    waiting: AtomicU64,
    kv_cache_usage_bits: AtomicU64,
}

impl SchedulerLevels {
    pub(crate) fn set(&self, waiting: u64, kv_cache_usage: f64) {
        self.waiting.store(waiting, Relaxed);
        (self.kv_cache_usage_bits).store(kv_cache_usage.to_bits(), Relaxed);
        self.measured.store(true, Relaxed);
    }

    pub(crate) fn clear(&self) {
        self.measured.store(false, Relaxed);
    }

    pub(crate) fn events(&self) -> Option<[Event; 2]> {
        self.measured.load(Relaxed).then(|| {
            let usage = f64::from_bits(self.kv_cache_usage_bits.load(Relaxed));
            [
                Event::Level(Gauge::Waiting, self.waiting.load(Relaxed) as f64),
                Event::Level(Gauge::KvCacheUsage, usage),
            ]
        })
    }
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
