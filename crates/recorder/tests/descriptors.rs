//! A program may close every descriptor and use the numbers again.

#![cfg(target_os = "linux")]
#![allow(unsafe_code, reason = "closes descriptors that it does not own")]

use std::fs::{self, File};
use std::time::Duration;

use inferometer_recorder::{self as recorder, EventLog, EventType, Gpu, Op};

#[test]
fn the_event_log_stays_in_its_file_and_out_of_the_programs() {
    let folder = tempfile::tempdir().unwrap();
    let [events, data] = ["events.jsonl", "data"].map(|name| folder.path().join(name));
    recorder::enable();
    let log = EventLog::to_file(&events).unwrap();

    // SAFETY: this is the binary's only test, and it has nothing open.
    (3..256).for_each(|number| _ = unsafe { libc::close(number) });
    let files = Vec::from_iter((0..20).map(|_| File::create(&data).unwrap()));
    Op::new("afterwards", EventType::Op, Gpu::None).record(Duration::ZERO);
    log.close().unwrap();

    assert!(files.iter().all(|file| file.metadata().unwrap().len() == 0));
    assert!(fs::read_to_string(events).unwrap().contains("afterwards"));
}
