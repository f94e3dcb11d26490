//! The CPU's own counters under `run` and in `doctor`, with `pmu.c` in place of a PMU.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, fs, sync::LazyLock, thread};

use inferometer::recorder::{self, EventType, Gpu, Op};
use perf_event::{Builder, events::Software};

use crate::binary::{Serve, inferometer};
use crate::scraper;

static PMU: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libstand-in-pmu.so");
    // Another run of the tests may have the library loaded.
    let built = library.with_extension(process::id().to_string());
    let status = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"])
        .arg(&built)
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/integration/host_cpu/pmu.c"
        ))
        .status();
    assert!(status.unwrap().success());
    fs::rename(built, &library).unwrap();
    library
});

fn command(exporter: &Serve, pmu: &str, arguments: &[&str]) -> Command {
    let mut command = inferometer(arguments);
    command.env("LD_PRELOAD", &*PMU).env("PMU", pmu);
    command.env("INFEROMETER_ENDPOINT", exporter.http().to_string());
    command.env("INFEROMETER_CAPTURE_LIB", &*PMU);
    command
}

/// A container's default filter of system calls refuses even software events.
fn may_count() -> bool {
    Builder::new(Software::TASK_CLOCK).build().is_ok()
}

fn page_once(exporter: &Serve, holds: impl Fn(&str) -> bool) -> String {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let page = scraper::get(exporter.address, "/metrics", &[]).text();
        if holds(&page) {
            return page;
        }
        assert!(Instant::now() < deadline, "gave up waiting:\n{page}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// Records an op, and then has a new thread use 0.2 s of CPU time.
fn work() {
    recorder::start();
    Op::new("work", EventType::Op, Gpu::None).instant("");
    while !recorder::flush() {}
    let ran = || {
        let stat = fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        stat.split(' ').next().unwrap().parse::<u64>().unwrap()
    };
    let spin = thread::spawn(move || while ran() < 200_000_000 {});
    spin.join().unwrap();
    while !recorder::flush() {}
}

/// The most CPU time that the last line of a shell's `times` stands for, as in `0m0.39s 0m0.01s`.
fn childrens_seconds(printed: &str) -> f64 {
    const TICK: f64 = 0.01;
    let rounded_up = |time: &str| {
        let (minutes, seconds) = time.trim_end_matches('s').split_once('m').unwrap();
        60.0 * minutes.parse::<f64>().unwrap() + seconds.parse::<f64>().unwrap() + TICK
    };
    let times = printed.lines().last().unwrap().split(' ');
    times.map(rounded_up).sum()
}

#[test]
fn a_programs_children_and_their_threads_are_counted_where_that_is_permitted() {
    if env::var_os("WORKER").is_some() {
        return work();
    }
    let exporter = Serve::start(&[], &[]);
    let script = r#""$0" --exact "$1" & "$0" --exact "$1"; wait; times; exit 7"#;
    let mut run = command(&exporter, "user", &["run", "/bin/sh", "-c", script]);
    run.arg(env::current_exe().unwrap());
    run.arg(thread::current().name().unwrap());
    let output = run.env("WORKER", "1").output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    let most = childrens_seconds(&String::from_utf8(output.stdout).unwrap());

    let cycles = r#"inferometer_host_cpu_events_total{cpu_event="cycles",cpu_mode="user""#;
    let least = may_count().then_some(0.38e9);
    let page = page_once(&exporter, |page| scraper::value(page, cycles) >= least);
    let time = |mode| {
        let start = format!(r#"inferometer_host_cpu_time_seconds_total{{cpu_mode="{mode}""#);
        scraper::value(&page, &start).unwrap()
    };
    assert!(
        (0.39..most).contains(&(time("user") + time("system"))),
        "the shell says at most {most} s:\n{page}"
    );
    assert_eq!(page.contains(r#"cpu_event="instructions""#), may_count());
    assert!(!page.contains(r#"cpu_event="cache_misses""#));
}

#[test]
fn a_counted_shell_has_no_new_child_or_descriptor_and_makes_no_service() {
    let exporter = Serve::start(&[], &[]);
    let script = "read x < /proc/$$/task/$$/children; echo \"[$x]\" /proc/self/fd/*";
    let seen = ["none", "user"].map(|pmu| {
        let mut run = command(&exporter, pmu, &["run", "/bin/sh", "-c", script]);
        let output = run.output().unwrap();
        (
            output.status.code(),
            String::from_utf8(output.stdout).unwrap(),
        )
    });
    assert_eq!(seen[0], seen[1]);
    assert!(seen[1].1.starts_with("[] /proc/self/fd/0"), "{seen:?}");

    // Each `run` checks the exporter with a batch, and the counters come in one more.
    let batches = Some(2.0 + f64::from(u8::from(may_count())));
    let accepted = r#"inferometer_exporter_accepted_total{source="recorder""#;
    let page = page_once(&exporter, |page| scraper::value(page, accepted) >= batches);
    assert!(!page.contains("service_name="), "{page}");
}

#[test]
fn doctor_says_what_is_counted_or_why_nothing_is() {
    let exporter = Serve::start(&[], &[]);
    let metrics = format!("--metrics={}", exporter.address);
    let check = |pmu, parts: &[&str]| {
        let flags = ["doctor", "--nvml-lib=off", "--sysfs-root=off", &metrics];
        let output = command(&exporter, pmu, &flags).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    };
    check("none", &["missing  CPU counters", "virtual PMU"]);
    check("denied", &["perf_event_paranoid is", "add CAP_PERFMON"]);
    if may_count() {
        let lacking = "lacks: cache_misses, branch_misses";
        check(
            "user",
            &["cycles, instructions, in user space only", lacking],
        );
    }
}
