//! The kernel's clock, which times whatever the CPU's own counter does not.

use std::{fs, hint::black_box, path::PathBuf, time::Instant};

use super::Finding;

const SUBJECT: &str = "clock";
const SOURCE: &str = "devices/system/clocksource/clocksource0/current_clocksource";

/// Each reading of these takes a system call, or only moves with the scheduler's tick.
const SLOW_SOURCES: [&str; 5] = ["hpet", "acpi_pm", "xen", "jiffies", "refined-jiffies"];

pub(super) fn check(sysfs: Option<PathBuf>) -> Finding {
    let cost = format!("a reading takes {} ns", nanos_a_reading());
    let source = sysfs.and_then(|root| fs::read_to_string(root.join(SOURCE)).ok());
    match source.as_deref().map(str::trim) {
        None => Finding::ok(SUBJECT, cost),
        Some(source) if SLOW_SOURCES.contains(&source) => Finding::missing(
            SUBJECT,
            format!("the kernel's source is {source}, a slow one; {cost}"),
            "write tsc to current_clocksource in sysfs, if available_clocksource lists it",
        ),
        Some(source) => Finding::ok(SUBJECT, format!("the kernel's source is {source}; {cost}")),
    }
}

/// The best of several rounds, since any one may lose its core.
fn nanos_a_reading() -> u128 {
    const READINGS: u32 = 1000;
    let round = |_| {
        let begun = Instant::now();
        for _ in 0..READINGS {
            black_box(Instant::now());
        }
        (begun.elapsed() / READINGS).as_nanos()
    };
    (0..10).map(round).min().unwrap_or_default()
}
