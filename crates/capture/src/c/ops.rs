//! Ops, and what is recorded through them without a span.

use std::{ffi::c_char, time::Duration};

use inferometer_recorder::Op;

use super::call;
use super::labels::{self, inferometer_clock_t, inferometer_event_type_t};
use super::labels::{inferometer_gpu_t, inferometer_memory_t};
use crate::handles::Handles;
use crate::nvtx::read_name;

pub(super) static OPS: Handles<Op> = Handles::new();

/// A named piece of work. It is valid for the life of the process, and in forked children.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct inferometer_op_t {
    pub(super) id: u64,
}

impl inferometer_op_t {
    fn of(op: Op) -> Self {
        Self { id: OPS.handle(op) }
    }

    fn changed(self, change: impl FnOnce(Op) -> Option<Op>) -> Self {
        call(|| OPS.get(self.id).and_then(change).map_or(self, Self::of))
    }

    #[inline]
    fn record(self, record: impl FnOnce(Op)) {
        call(|| OPS.get(self.id).map(record));
    }
}

/// Finds or registers an op. This takes a lock, so keep the result. Keep ids out of names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferometer_op(
    name: *const c_char,
    event_type: inferometer_event_type_t,
    gpu: inferometer_gpu_t,
) -> inferometer_op_t {
    call(|| {
        // SAFETY: the header asks for null or a string that ends in a zero.
        let name = unsafe { read_name(name) };
        let op = Op::new(&name, labels::event_type(event_type), labels::gpu(gpu));
        inferometer_op_t::of(op)
    })
}

/// The same op, for durations that `clock` measured. Its spans are still the host's.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_op_with_clock(
    op: inferometer_op_t,
    clock: inferometer_clock_t,
) -> inferometer_op_t {
    op.changed(|op| Some(op.with_clock(labels::clock(clock)?)))
}

/// The same op, with its bytes labelled by the kind of memory.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_op_with_memory(
    op: inferometer_op_t,
    memory: inferometer_memory_t,
) -> inferometer_op_t {
    op.changed(|op| Some(op.with_memory(labels::memory(memory)?)))
}

/// The same op, with its bytes labelled by the other GPU of a peer copy.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_op_with_peer(
    op: inferometer_op_t,
    peer: inferometer_gpu_t,
) -> inferometer_op_t {
    op.changed(|op| Some(op.with_peer(labels::gpu(peer))))
}

/// Counts a call that was timed elsewhere. It has this thread's phase, and no self time.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_record_call(op: inferometer_op_t, nanos: u64) {
    op.record(|op| op.record(Duration::from_nanos(nanos)));
}

/// The same for a copy or memset of `bytes`.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_record_transfer(op: inferometer_op_t, bytes: u64, nanos: u64) {
    op.record(|op| op.transfer(bytes, Duration::from_nanos(nanos)));
}

/// Counts `bytes` as allocated on the op's GPU, and as in use until they are freed.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_record_allocation(op: inferometer_op_t, bytes: u64) {
    op.record(|op| op.allocate(bytes));
}

/// Counts `bytes` as freed on the op's GPU.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_record_free(op: inferometer_op_t, bytes: u64) {
    op.record(|op| op.free(bytes));
}

/// Counts an error, and no call.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_record_error(op: inferometer_op_t) {
    op.record(Op::error);
}
