//! Sampling in a process that records nothing else.

#![cfg(all(feature = "hotspots", target_os = "linux"))]

use std::{thread, time::Duration};

use inferometer_recorder::{report, start_sampling};

#[test]
fn the_report_covers_the_time_since_sampling_began() {
    start_sampling(99).unwrap();
    thread::sleep(Duration::from_millis(100));
    let report = report();
    assert!(report.elapsed_seconds.unwrap() >= 0.09, "{report}");
}
