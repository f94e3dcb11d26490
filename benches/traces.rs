//! `inferometer report` on a PyTorch trace of 500 MB, beside Python's `json.load` of the same file.
//! Exits with 1 if a target is missed. It needs Linux, `python3` and about 4 GB of memory.
//!
//! The trace is a real one repeated: `-- FILE`, or else one from the folder `INFEROMETER_CORPUS`.

mod verdict;

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{collections::HashMap, env, time::Instant};

use regex::Regex;
use serde_json::{Value, value::RawValue};

use verdict::check;

const BYTES: usize = 500_000_000;
const ROUNDS: usize = 3;

/// Leaves without freeing what it loaded, so that only the loading is timed.
const LOAD: &str = "import json, os, sys; trace = json.load(open(sys.argv[1])); os._exit(0)";

/// A trace's own text, with its events cut at each number that differs from copy to copy.
struct Template<'a> {
    head: &'a str,
    /// The text before a number, the number, and what each copy adds to it.
    pieces: Vec<(&'a str, u64, u64)>,
    after_pieces: &'a str,
    tail: &'a str,
}

impl<'a> Template<'a> {
    fn new(text: &'a str) -> Self {
        let members: HashMap<&str, &RawValue> = serde_json::from_str(text).unwrap();
        let array = members["traceEvents"].get();
        let events = array[1..array.len() - 1].trim_end();
        let start = events.as_ptr().addr() - text.as_ptr().addr();

        let shifted =
            Regex::new(r#""(ts|correlation|id|[Ee]xternal id|Ev Idx)":\s*(\d+)"#).unwrap();
        let mut ranges = HashMap::new();
        let (mut pieces, mut cut) = (Vec::new(), 0);
        for found in shifted.captures_iter(events) {
            let (is_time, digits) = (&found[1] == "ts", found.get(2).unwrap());
            let number: u64 = digits.as_str().parse().unwrap();
            let (least, most) = ranges.entry(is_time).or_insert((number, number));
            (*least, *most) = (number.min(*least), number.max(*most));
            pieces.push((&events[cut..digits.start()], number, is_time));
            cut = digits.end();
        }
        // Twice the range, since the last event to start has yet to end.
        let shift = |is_time| 2 * (ranges[&is_time].1 - ranges[&is_time].0 + 1);
        let pieces = pieces
            .into_iter()
            .map(|(text, number, is_time)| (text, number, shift(is_time)));
        Self {
            head: &text[..start],
            pieces: pieces.collect(),
            after_pieces: &events[cut..],
            tail: &text[start + events.len()..],
        }
    }

    /// Returns the number of copies that make at least `bytes`.
    fn write(&self, path: &Path, bytes: usize) -> u64 {
        let mut file = BufWriter::new(File::create(path).unwrap());
        file.write_all(self.head.as_bytes()).unwrap();
        let (mut copies, mut written) = (0, 0);
        while written < bytes {
            let mut copy = Vec::from(if copies == 0 { "" } else { "," });
            for (text, number, shift) in &self.pieces {
                write!(copy, "{text}{}", number + copies * shift).unwrap();
            }
            copy.extend(self.after_pieces.as_bytes());
            file.write_all(&copy).unwrap();
            (copies, written) = (copies + 1, written + copy.len());
        }
        file.write_all(self.tail.as_bytes()).unwrap();
        file.into_inner().unwrap().sync_all().unwrap();
        copies
    }
}

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    peak_megabytes: f64,
}

#[allow(
    unsafe_code,
    clippy::zombie_processes,
    reason = "only wait4 tells one child's peak memory"
)]
fn measure(command: &mut Command) -> Cost {
    let start = Instant::now();
    let pid = command.stdout(Stdio::null()).spawn().unwrap().id() as libc::pid_t;
    let mut status = 0;
    // SAFETY: `rusage` holds only integers, and both pointers are to live locals.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::wait4(pid, &mut status, 0, &mut usage), pid);
        usage
    };
    assert_eq!(status, 0, "{command:?} failed");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Cost {
        seconds: start.elapsed().as_secs_f64(),
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6,
    }
}

fn report(trace: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inferometer"));
    command.arg("report").arg(trace).stderr(Stdio::null());
    command
}

fn calls_reported(trace: &Path) -> u64 {
    let output = report(trace).args(["--format", "json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let ops = report["reports"][0]["ops"].as_array().unwrap();
    ops.iter().map(|op| op["count"].as_u64().unwrap()).sum()
}

fn source() -> Option<PathBuf> {
    let given = env::args_os()
        .skip(1)
        .find(|argument| argument != "--bench");
    let in_corpus =
        || Some(Path::new(&env::var_os("INFEROMETER_CORPUS")?).join("kineto/h100_qwen.json.gz"));
    given.map(PathBuf::from).or_else(in_corpus)
}

fn read(source: &Path) -> String {
    let bytes = fs::read(source).unwrap_or_else(|error| panic!("{}: {error}", source.display()));
    if !bytes.starts_with(b"\x1f\x8b") {
        return String::from_utf8(bytes).unwrap();
    }
    let mut text = String::new();
    flate2::read::MultiGzDecoder::new(&bytes[..])
        .read_to_string(&mut text)
        .unwrap();
    text
}

fn main() -> ExitCode {
    let Some(source) = source() else {
        eprintln!(
            "give a PyTorch trace, as `cargo bench --bench traces -- FILE`, or set INFEROMETER_CORPUS"
        );
        return ExitCode::FAILURE;
    };
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (text, calls) = (read(&source), calls_reported(&source));
    let template = Template::new(&text);
    let [quarter, half, whole] = [4, 2, 1].map(|part| {
        let path = folder.path().join(format!("{part}.json"));
        let copies = template.write(&path, BYTES / part);
        assert_eq!(
            calls_reported(&path),
            copies * calls,
            "every copy is counted"
        );
        println!(
            "{copies} copies of {}: {} calls, all counted",
            source.display(),
            copies * calls
        );
        path
    });

    let mut python = Command::new("python3");
    python.args(["-c", LOAD]).arg(&whole);
    let mut runs = [
        ("inferometer", &quarter, report(&quarter)),
        ("inferometer", &half, report(&half)),
        ("inferometer", &whole, report(&whole)),
        ("json.load", &whole, python),
    ];
    // They take turns, and the fastest round of each counts.
    let rounds = [(); ROUNDS].map(|()| runs.each_mut().map(|(_, _, command)| measure(command)));
    println!(
        "\n{:14}{:>8}{:>10}{:>14}{:>10}{:>8}",
        "", "MB", "seconds", "CPU seconds", "peak MB", "MB/s"
    );
    let [(_, quarter_rate), _, (ours, rate), (python, _)] = std::array::from_fn(|at| {
        let (name, path, _) = &runs[at];
        let costs = rounds.iter().map(|round| round[at]);
        let cost = costs
            .min_by(|a, b| a.seconds.total_cmp(&b.seconds))
            .unwrap();
        let Cost {
            seconds,
            cpu_seconds,
            peak_megabytes,
        } = cost;
        let megabytes = fs::metadata(path).unwrap().len() as f64 / 1e6;
        let rate = megabytes / seconds;
        println!(
            "  {name:<12}{megabytes:>8.0}{seconds:>10.2}{cpu_seconds:>14.2}{peak_megabytes:>10.0}{rate:>8.0}"
        );
        (cost, rate)
    });

    println!();
    let met = [
        check("Python's time / ours", python.seconds / ours.seconds, 5.0..),
        check(
            "our memory / Python's",
            ours.peak_megabytes / python.peak_megabytes,
            ..=0.1,
        ),
        check(
            "time per byte, whole trace / a quarter of it",
            quarter_rate / rate,
            ..=1.25,
        ),
    ];
    ExitCode::from(u8::from(met.contains(&false)))
}
