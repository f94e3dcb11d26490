//! The thread that asks CUPTI for its buffers, and hands their totals to the recorder.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use inferometer_model::DropReason;
use inferometer_recorder::internal::{submit, warn};

use super::aggregator::Aggregator;
use super::buffers::MAX_BUFFERS;
use super::driver::Driver;
use super::record::Record;
use super::{Session, lock};

const ROUND: Duration = Duration::from_millis(250);
/// Capture ends if CUPTI holds this many buffers even after a forced flush.
const LAST_BUFFER: usize = 2 * MAX_BUFFERS;

/// Runs until `exit` is dropped, or asks for a last round and passes a channel for the reply.
pub(super) fn run(session: &Session, driver: Option<&Driver>, exit: &Receiver<SyncSender<()>>) {
    let mut aggregator = Aggregator::default();
    let (mut warned_of_error, mut warned_of_drops) = (false, false);
    let (mut warned_of_forcing, mut switched_off) = (false, false);
    loop {
        let done = match exit.recv_timeout(ROUND) {
            Ok(done) => Some(done),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if aggregator.gpus.is_empty() {
            aggregator.gpus = driver.and_then(Driver::gpus).unwrap_or_default();
        }
        // A forced flush gives up on the work that is still running, so it is a last resort.
        let mut flushed = session.cupti.flush(done.is_some());
        if done.is_none() && session.holds_at_least(MAX_BUFFERS) {
            if !std::mem::replace(&mut warned_of_forcing, true) {
                warn(format_args!(
                    "the buffers for GPU records are full, so unfinished work is given up; \
                     inferometer_recorder_dropped_total counts it as incomplete"
                ));
            }
            flushed = session.cupti.flush(true);
            if session.holds_at_least(LAST_BUFFER) && !std::mem::replace(&mut switched_off, true) {
                warn(format_args!(
                    "GPU work is no longer captured, as CUPTI does not give its buffers back; \
                     restart the program, with CUDA 12.9 or later if you can"
                ));
                session.switch_off();
            }
        }
        if let Err(error) = flushed
            && !std::mem::replace(&mut warned_of_error, true)
        {
            warn(format_args!("GPU work may be missing: {error}"));
        }

        let (mut records, overflowed) = lock(&session.inbox).take();
        let dropped = session.cupti.take_dropped() + overflowed;
        if dropped > 0 {
            records.push(Record::Dropped(DropReason::BufferFull, dropped));
            if !std::mem::replace(&mut warned_of_drops, true) {
                warn(format_args!(
                    "the buffers for GPU records are full, so some work is missing; \
                     inferometer_recorder_dropped_total counts it as buffer_full"
                ));
            }
        }
        crate::guard((), || submit(aggregator.round(records, done.is_some())));
        if let Some(done) = done {
            let _ = done.send(());
            return;
        }
    }
}
