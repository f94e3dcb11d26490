//! Adds up copies so that one which both the host and the device timed counts once.

use std::collections::BTreeSet;

use inferometer_model::window::{Op, OpId, Window};
use inferometer_model::{Clock, EventType, Gpu};

/// Tells which of `copies` count. Where the device timed any of a kind, the host's are left out.
pub(crate) fn counted(copies: Vec<OpId>) -> impl Fn(&OpId) -> bool {
    let on_device: BTreeSet<_> = (copies.iter().filter(|id| id.clock == Clock::Device))
        .flat_map(|id| [(id.event_type, id.gpu), (id.event_type, Gpu::None)])
        .collect();
    move |id| id.clock == Clock::Device || !on_device.contains(&(id.event_type, id.gpu))
}

/// The copies of `window` that count and have bytes, in all phases.
pub fn all(window: &Window) -> impl Iterator<Item = (&OpId, &Op)> {
    let in_steps = window.phases.values().map(|steps| &steps.ops);
    let ops = in_steps.chain(window.ops_without_steps.values()).flatten();
    let copies = ops.filter(|(id, op)| id.event_type.is_copy() && !op.bytes.is_empty());
    let is_counted = counted(copies.clone().map(|(id, _)| id.clone()).collect());
    copies.filter(move |(id, _)| is_counted(id))
}

/// The bytes that were copied in `direction`.
pub fn bytes(window: &Window, direction: EventType) -> f64 {
    let copies = all(window).filter(|(id, _)| id.event_type == direction);
    copies.flat_map(|(_, op)| op.bytes.values()).sum()
}
