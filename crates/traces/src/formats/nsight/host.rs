//! What the threads did: calls into CUDA and its libraries, and NVTX ranges.

use std::collections::HashMap;

use inferometer_model::{EventType, StepMark, cuda};

use super::database::Database;
use super::{interval, process, thread};
use crate::error::Cause;
use crate::recording::{HostEvent, Interval, Recording, Role};

/// `cudaErrorNotReady`, with which a poll says that work is still running.
const NOT_READY: i64 = 600;
/// The class of a row that repeats a call to give its backtrace.
const BACKTRACE: u8 = 67;

pub(super) fn read(database: &Database, recording: &mut Recording) -> Result<(), Cause> {
    let cuda_calls = calls(database, "CUPTI_ACTIVITY_KIND_RUNTIME", recording)?
        + calls(database, "CUPTI_ACTIVITY_KIND_DRIVER", recording)?;
    calls(database, "CUBLAS_EVENTS", recording)?;
    calls(database, "CUDNN_EVENTS", recording)?;
    if cuda_calls == 0 {
        waits(database, recording)?;
    }
    ranges(database, recording)
}

fn calls(database: &Database, table: &str, recording: &mut Recording) -> Result<u64, Cause> {
    let columns = [
        "start",
        "end",
        "globalTid",
        "nameId|name",
        "correlationId",
        "returnValue",
        "eventClass",
    ];
    database.scan(
        table,
        columns,
        |[start, end, id, name, correlation, result, class]| {
            if class.number() == Some(BACKTRACE) {
                return;
            }
            let Some(time) = interval(start, end, recording) else {
                return;
            };
            let name = name.text();
            let name = cuda::call_name(name.as_deref().unwrap_or("unnamed call"));
            recording.add_host(HostEvent {
                name,
                role: Role::of_call(name),
                process: process(id).unwrap_or_default(),
                thread: thread(id),
                time,
                correlation: correlation.number(),
                failed: result.number().map(|code| !matches!(code, 0 | NOT_READY)),
            });
        },
    )
}

/// These rows duplicate the API calls that waited, so they are read only if the export has no calls.
fn waits(database: &Database, recording: &mut Recording) -> Result<u64, Cause> {
    let columns = ["start", "end", "globalPid"];
    database.scan(
        "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION",
        columns,
        |[start, end, id]| {
            let Some(time) = interval(start, end, recording) else {
                return;
            };
            recording.add_host(HostEvent {
                name: "CUDA synchronization",
                role: Role::Call(EventType::Sync),
                process: process(id).unwrap_or_default(),
                thread: thread(id),
                time,
                correlation: None,
                failed: None,
            });
        },
    )
}

/// NVTX's kinds of event. The second of each pair is the same, imported from an NVTXT file.
const MARK: [u8; 2] = [34, 69];
const PUSH_POP: [u8; 2] = [59, 70];
const START_END: [u8; 2] = [60, 71];
const DOMAIN_CREATED: u8 = 75;

fn ranges(database: &Database, recording: &mut Recording) -> Result<(), Cause> {
    let domains = domains(database)?;
    let columns = [
        "start",
        "end",
        "eventType",
        "globalTid",
        "textId",
        "text",
        "domainId",
    ];
    database.scan(
        "NVTX_EVENTS",
        columns,
        |[start, end, kind, id, registered, text, domain]| {
            let kind = kind.number().unwrap_or(PUSH_POP[0]);
            if ![MARK, PUSH_POP, START_END].as_flattened().contains(&kind) {
                return;
            }
            let end = if MARK.contains(&kind) { start } else { end };
            let Some((start, end)) = start.number().zip(end.number()) else {
                return recording.count_dropped("no_end");
            };
            let process = process(id).unwrap_or_default();
            let mut name = registered
                .text()
                .or_else(|| text.text())
                .unwrap_or("unnamed range".into());
            let role = if START_END.contains(&kind) {
                Role::Detached
            } else {
                Role::of_range(&name)
            };
            let domain = domain
                .number()
                .and_then(|domain| domains.get(&(process, domain)));
            if let Some(domain) = domain.filter(|_| StepMark::parse(&name).is_none()) {
                name = format!("{domain}:{name}").into();
            }
            recording.add_host(HostEvent {
                name: &name,
                role,
                process,
                thread: thread(id),
                time: Interval { start, end },
                correlation: None,
                failed: None,
            });
        },
    )?;
    Ok(())
}

/// The domains' names, by process and id. A domain's row may come after its ranges.
fn domains(database: &Database) -> Result<HashMap<(u64, i64), String>, Cause> {
    let mut domains = HashMap::new();
    let columns = ["eventType", "globalTid", "domainId", "textId", "text"];
    database.scan(
        "NVTX_EVENTS",
        columns,
        |[kind, id, domain, registered, text]| {
            if kind.number() == Some(DOMAIN_CREATED)
                && let Some(domain) = domain.number()
                && let Some(name) = registered.text().or_else(|| text.text())
            {
                domains.insert((process(id).unwrap_or_default(), domain), name.into_owned());
            }
        },
    )?;
    Ok(domains)
}
