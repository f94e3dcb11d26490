//! Counts an event, and passes it on to the features that want events one by one.

use crate::core::{cell::Sample, clock::Ticks, registry::Slot, switch, thread};
use crate::features::log;
use crate::features::recent::{self, Record};

/// The slow path for a call of an op, which ended at `end` or else just now.
#[cold]
#[inline(never)]
pub(crate) fn record_op(slot: Slot, sample: Sample, end: Option<Ticks>, note: Option<&str>) {
    if thread::count(slot, &sample) && switch::wants_single_ops() {
        let record = Record::new(slot, sample, end.unwrap_or_else(Ticks::now)).on_this_thread();
        if switch::Flag::RecentOps.is_set() {
            recent::push(&record);
        }
        log::push(record, note);
    }
}

/// Counts a step, stage, token or request. These are few, so all go to the ring of recent events.
/// Returns the record if single ops are being kept too.
pub(crate) fn record(slot: impl Into<Slot>, sample: Sample, end: Ticks) -> Option<Record> {
    let slot = slot.into();
    if !thread::count(slot, &sample) {
        return None;
    }
    let record = Record::new(slot, sample, end);
    if switch::wants_single_ops() {
        return Some(keep_with_thread(record));
    }
    recent::push(&record);
    None
}

#[cold]
fn keep_with_thread(record: Record) -> Record {
    let record = record.on_this_thread();
    recent::push(&record);
    log::push(record, None);
    record
}
