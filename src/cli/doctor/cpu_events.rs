//! Whether `run` can read the CPU's own counters.

use std::{fs, io};

use inferometer_model::CpuMode;
use rustix::process::{PidfdFlags, getpid, pidfd_open};

use super::Finding;
use crate::cli::cpu_events::{EVENTS, EventCounter};

const SUBJECT: &str = "CPU counters";

pub(super) fn check() -> Finding {
    let (mut counted, mut lacking, mut refusal) = (Vec::new(), Vec::new(), None);
    let mut scope = "";
    for event in EVENTS {
        match EventCounter::open(event) {
            Ok(counter) if counter.mode == CpuMode::User => {
                scope = ", in user space only (CAP_PERFMON adds the kernel)";
                counted.push(event.0.as_str());
            }
            Ok(_) => counted.push(event.0.as_str()),
            Err(error) => {
                lacking.push(event.0.as_str());
                refusal.get_or_insert(error);
            }
        }
    }
    if let Some(error) = refusal.filter(|_| counted.is_empty()) {
        return refused(&error);
    }
    if let Err(error) = pidfd_open(getpid(), PidfdFlags::empty()) {
        let text = format!("`run` cannot watch for a program's end: {error}");
        return Finding::missing(
            SUBJECT,
            text,
            "use Linux 5.3 or later, and allow pidfd_open",
        );
    }
    let mut text = format!("`run` counts {}{scope}", counted.join(", "));
    if !lacking.is_empty() {
        text += &format!("\nthe CPU lacks: {}", lacking.join(", "));
    }
    Finding::ok(SUBJECT, text)
}

fn refused(error: &io::Error) -> Finding {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
            let level = level.as_deref().map_or("unknown", str::trim);
            Finding::missing(
                SUBJECT,
                format!("perf_event_open is not permitted; kernel.perf_event_paranoid is {level}"),
                "set that to 2 or less with sysctl; in a container, add CAP_PERFMON",
            )
        }
        Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP) => Finding::missing(
            SUBJECT,
            "the kernel sees none, so `run` counts no cycles, instructions or misses",
            "in a virtual machine, turn on its virtual PMU or use a bare-metal instance",
        ),
        _ => Finding::missing(
            SUBJECT,
            format!("perf_event_open failed: {error}"),
            "use a kernel with CONFIG_PERF_EVENTS, outside a sandbox that hides it",
        ),
    }
}
