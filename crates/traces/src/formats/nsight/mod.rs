//! Reads the SQLite export of Nsight Systems, in which every table is optional.

mod database;
mod device;
mod gpus;
mod host;

use super::{Format, Visit};
use crate::recording::{Interval, Recording};
use crate::{error::Cause, input::Input};
use database::{Cell, Database};
use gpus::Gpus;

pub(super) struct Nsight;

impl Format for Nsight {
    fn recognises(&self, input: &Input) -> bool {
        input.head().starts_with(b"SQLite format 3\0")
    }

    fn read(&mut self, input: Input, visit: Visit<'_>) -> Result<(), Cause> {
        // The database is closed first, to free its memory before the recording is analysed.
        read(input).map(visit)
    }
}

fn read(input: Input) -> Result<Recording, Cause> {
    let database = Database::open(input)?;
    check_origin(&database)?;
    let mut recording = Recording::default();
    let mut gpus = Gpus::read(&database)?;
    device::read(&database, &mut gpus, &mut recording)?;
    host::read(&database, &mut recording)?;
    gpus.describe(&database, &mut recording)?;
    Ok(recording)
}

fn check_origin(database: &Database) -> Result<(), Cause> {
    let has = |starts: &[&str]| {
        (database.table_names()).any(|table| starts.iter().any(|start| table.starts_with(start)))
    };
    let refusal = if has(&["rocpd_"]) {
        "a rocpd database cannot be read; run `rocpd convert -i FILE.db --output-format csv` and give the folder that it writes"
    } else if has(&["stringtable"]) {
        "nvprof's database cannot be read; record with Nsight Systems and run `nsys export --type sqlite`"
    } else if has(&[
        "stringids",
        "cupti_activity_",
        "nvtx_events",
        "target_info_",
    ]) {
        return Ok(());
    } else {
        "the SQLite database has none of Nsight Systems' tables; make one with `nsys export --type sqlite`"
    };
    Err(Cause::Unsupported(refusal.into()))
}

/// A row's start and end. CUPTI's incomplete records have none, and are counted as dropped.
fn interval(start: Cell<'_>, end: Cell<'_>, recording: &mut Recording) -> Option<Interval> {
    let times = start
        .number()
        .zip(end.number())
        .filter(|&times| times != (0, 0));
    if times.is_none() {
        recording.count_dropped("no_time");
    }
    times.map(|(start, end)| Interval { start, end })
}

/// A global id packs a machine into 16 bits, then a process and a thread into 24 each.
const ID_BITS: u32 = 24;
const ID_MASK: u64 = (1 << ID_BITS) - 1;

/// The process of a global id, with its machine.
fn process(global_id: Cell<'_>) -> Option<u64> {
    Some(global_id.number::<i64>()?.cast_unsigned() >> ID_BITS)
}

fn thread(global_id: Cell<'_>) -> u64 {
    global_id
        .number::<i64>()
        .unwrap_or_default()
        .cast_unsigned()
        & ID_MASK
}
