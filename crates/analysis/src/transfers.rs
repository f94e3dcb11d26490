//! Adds up copies so that one which both the host and the device timed counts once.

use std::collections::BTreeSet;

use inferometer_model::window::{OpId, Window};
use inferometer_model::{Clock, EventType, Gpu};

/// Tells which of `copies` count. Where the device timed any of a kind, the host's are left out.
pub(crate) fn counted(copies: Vec<OpId>) -> impl Fn(&OpId) -> bool {
    let on_device: BTreeSet<_> = (copies.iter().filter(|id| id.clock == Clock::Device))
        .flat_map(|id| [(id.event_type, id.gpu), (id.event_type, Gpu::None)])
        .collect();
    move |id| id.clock == Clock::Device || !on_device.contains(&(id.event_type, id.gpu))
}

/// The bytes that were copied in `direction` and the seconds that took, if any were measured.
pub fn total(window: &Window, direction: EventType) -> Option<(f64, f64)> {
    let in_steps = window.phases.values().map(|steps| &steps.ops);
    let ops = in_steps.chain(window.ops_without_steps.values()).flatten();
    let copies = ops.filter(|(id, op)| id.event_type == direction && !op.bytes.is_empty());
    let is_counted = counted(copies.clone().map(|(id, _)| id.clone()).collect());
    (copies.filter(|(id, _)| is_counted(id)))
        .map(|(_, op)| (op.bytes.values().sum::<f64>(), op.copy_seconds))
        .reduce(|sum, more| (sum.0 + more.0, sum.1 + more.1))
}
