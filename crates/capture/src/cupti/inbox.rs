//! The records of delivered buffers, until the next round takes them.

use inferometer_model::DropReason;

use super::Settings;
use super::decode::Decoder;
use super::library::Cupti;
use super::record::Record;

/// About a million a second.
const MAX_RECORDS: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Inbox {
    decoder: Decoder,
    records: Vec<Record>,
    overflowed: u64,
}

impl Inbox {
    /// Reads a buffer at once, as the names that it points to belong to CUPTI.
    ///
    /// # Safety
    /// CUPTI has filled the first `length` bytes of `buffer`, and has just given it back.
    pub unsafe fn read(
        &mut self,
        cupti: &Cupti,
        settings: Settings,
        buffer: *mut u8,
        length: usize,
    ) {
        let visit = |record| {
            let name = |domain, id| cupti.call_name(domain, id);
            // SAFETY: `walk` gives whole records of this buffer.
            match unsafe { self.decoder.decode(record, settings, name) } {
                Some(record) if self.records.len() < MAX_RECORDS => self.records.push(record),
                Some(_) => self.overflowed += 1,
                None => {}
            }
        };
        // SAFETY: the caller vouches for the buffer.
        if !unsafe { cupti.walk(buffer, length, visit) } {
            (self.records).push(Record::Dropped(DropReason::Incomplete, 1));
        }
    }

    /// The records, and the number for which there was no room.
    pub fn take(&mut self) -> (Vec<Record>, u64) {
        let records = std::mem::take(&mut self.records);
        (records, std::mem::take(&mut self.overflowed))
    }
}
