use std::io::{self, ErrorKind, Write};
use std::{fs, sync::mpsc};

use inferometer_recorder::{
    self as recorder, EventLog, EventType, Gpu, Op, Phase, RequestKind, Step,
};
use serde_json::{Value, json};

use crate::{MS, fresh, host_op, row};

#[test]
fn each_event_is_one_line_of_json_after_what_the_file_held() {
    let _turn = fresh();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "{}\n").unwrap();
    let log = EventLog::to_file(&file).unwrap();
    assert_eq!(
        EventLog::to_stderr().unwrap_err().kind(),
        ErrorKind::ResourceBusy
    );

    let upload = Op::new("up\n\"load\"", EventType::H2d, Gpu::Index(1));
    let mut request = RequestKind::new("chat", "test").start();
    let step = Step::start(Phase::Decode, 4);
    upload.transfer(64, MS);
    drop(step);
    recorder::instant("evicted", &"é".repeat(150));
    request.token();
    request.fail("timeout");
    log.close().unwrap();
    upload.record(MS);

    let text = fs::read_to_string(&file).unwrap();
    let mut lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(
        (&lines[0], &lines[1]["inferometer_events"]),
        (&json!({}), &json!(1))
    );
    let events = Vec::from_iter(
        lines[2..]
            .iter()
            .map(|line| line["event"].as_str().unwrap()),
    );
    assert_eq!(events, ["op", "step", "instant", "first_token", "request"]);
    assert_eq!(lines[3]["batch_size"], 4);
    assert_eq!(lines[4]["note"], "é".repeat(100));
    assert_eq!(lines[6]["error_type"], "timeout");

    let op = lines[2].as_object_mut().unwrap();
    assert!(op.remove("end_unix_nanos").unwrap().as_u64() > Some(1_700_000_000 * 1_000_000_000));
    assert!(op.remove("thread").is_some());
    let expected = json!({
        "event": "op", "name": "up\n\"load\"", "event_type": "h2d", "gpu": "1", "clock": "host",
        "phase": "decode", "duration_nanos": 1_000_000, "bytes": 64,
    });
    assert_eq!(lines[2], expected);
}

/// Takes nothing until its gate's sender is dropped.
struct Gated(mpsc::Receiver<()>, fs::File);

impl Write for Gated {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = self.0.recv();
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_stalled_log_blocks_nobody_and_counts_what_it_misses() {
    let _turn = fresh();
    let file = tempfile::NamedTempFile::new().unwrap();
    let (opener, gate) = mpsc::channel();
    let log = EventLog::to_writer(Gated(gate, file.reopen().unwrap())).unwrap();
    let op = host_op("flood");
    (0..40_000).for_each(|_| op.record(MS));
    drop(opener);
    log.close().unwrap();

    let report = recorder::report();
    let text = fs::read_to_string(&file).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    let of = |kind: &'static str| lines.iter().filter(move |line| line["event"] == kind);
    let written = of("op").count() as u64;
    let missed: u64 = of("missed")
        .map(|line| line["count"].as_u64().unwrap())
        .sum();
    assert_eq!(missed, report.dropped["event_log_full"]);
    assert_eq!(row(&report, "flood").duration.count, 40_000);
    assert_eq!(written + report.dropped["event_log_full"], 40_000);
}

#[test]
fn a_log_that_cannot_be_written_says_why() {
    let _turn = fresh();
    let folder = tempfile::tempdir().unwrap();
    let error = EventLog::to_file(folder.path().join("missing/events.jsonl")).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("missing/events.jsonl: cannot open the event log")
    );

    let full_disk = EventLog::to_writer(io::Cursor::new([0; 8])).unwrap();
    assert_eq!(full_disk.close().unwrap_err().kind(), ErrorKind::WriteZero);
}

#[test]
fn a_trace_nests_spans_on_their_thread_and_gives_what_may_overlap_its_own_rows() {
    let _turn = fresh();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "x".repeat(10_000)).unwrap();
    let log = EventLog::to_trace_file(&file).unwrap();
    host_op("outer").time(|| host_op("in\"ner").time(|| ()));
    host_op("earlier").record(60_000 * MS);
    recorder::instant("evicted", "");
    log.close().unwrap();

    let events: Vec<Value> = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let rows = Vec::from_iter(
        events
            .iter()
            .map(|event| text(&event["ph"]) + " " + &text(&event["name"])),
    );
    assert_eq!(
        rows,
        [
            "M inferometer",
            "X in\"ner",
            "X outer",
            "b earlier",
            "e earlier",
            "i evicted"
        ]
    );
    assert_eq!(events[0]["args"]["inferometer_events"], 1);

    let micros = |event: usize, field| events[event][field].as_f64().unwrap();
    assert!(micros(2, "ts") <= micros(1, "ts"));
    assert!(micros(1, "ts") + micros(1, "dur") <= micros(2, "ts") + micros(2, "dur"));
    assert_eq!((micros(4, "ts") - micros(3, "ts")).round(), 60e6);
    assert_eq!(events[3]["id2"], events[4]["id2"]);
}

#[test]
fn a_trace_that_is_refused_leaves_its_file_alone() {
    let _turn = fresh();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "kept").unwrap();
    let _log = EventLog::to_writer(io::sink()).unwrap();
    assert_eq!(
        EventLog::to_trace_file(&file).unwrap_err().kind(),
        ErrorKind::ResourceBusy
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), "kept");
}
