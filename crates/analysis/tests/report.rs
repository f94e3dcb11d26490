//! Reports of totals whose answers can be worked out by hand.

use std::time::{Duration, UNIX_EPOCH};

use inferometer_analysis::report::{Report, table};
use inferometer_model::{
    BatchClass, Call, Clock, Counter, Event, EventType, Gpu, Latency, OpKey, Operation, Phase,
    TokenType, Totals,
};

const MS: Duration = Duration::from_millis(1);

fn report(events: impl IntoIterator<Item = Event>) -> Report {
    let mut totals = Totals::default();
    events
        .into_iter()
        .for_each(|event| totals.record(event, UNIX_EPOCH));
    Report::new(&totals, Some(Duration::from_secs(2)))
}

fn op(name: &str, phase: Phase, total_ms: u32, self_ms: u32) -> Event {
    let mut key = OpKey::new(name, EventType::Op, Gpu::None);
    key.phase = phase;
    let mut call = Call::new(MS * total_ms);
    call.self_time = Some(MS * self_ms);
    Event::Op(key, call)
}

fn copy(event_type: EventType, clock: Clock, bytes: u64, ms: u32) -> Event {
    let mut key = OpKey::new("copy", event_type, Gpu::Index(0));
    key.clock = clock;
    let mut call = Call::new(MS * ms);
    call.bytes = Some(bytes);
    Event::Op(key, call)
}

/// Two decode steps of four sequences each.
fn decoding() -> Report {
    let step = Event::Latency(
        Latency::Step(Phase::Decode, BatchClass::of(4)),
        (MS * 50).into(),
    );
    report([
        step.clone(),
        step,
        Event::Count(Counter::Sequences(Phase::Decode), 8),
        Event::Count(Counter::Tokens(TokenType::Output), 8),
        Event::Latency(
            Latency::Request(Operation::default(), None),
            (MS * 200).into(),
        ),
        Event::Latency(Latency::Stage("forward".into()), (MS * 75).into()),
        Event::Latency(Latency::Stage("sampling".into()), (MS * 25).into()),
        op("layer", Phase::Decode, 80, 16),
        op("matmul", Phase::Decode, 64, 64),
        op("load", Phase::None, 1000, 1000),
        copy(EventType::H2d, Clock::Host, 4_000_000, 1),
    ])
}

#[test]
fn time_per_token_is_self_time_within_steps() {
    let report = decoding();
    let rows = report.time_per_token.iter();
    let rows = rows.map(|row| (&*row.labels.op, row.seconds_per_token, row.share));
    assert_eq!(
        Vec::from_iter(rows),
        [("matmul", 0.008, 0.64), ("layer", 0.002, 0.16)]
    );
    assert_eq!(report.ops[1].seconds_per_step, Some(0.032));
    assert_eq!(report.ops[0].seconds_per_step, None);
}

#[test]
fn shares_batches_and_rates_follow_from_the_totals() {
    let report = decoding();
    assert!((report.stages[0].share - 0.75).abs() < 1e-12);
    assert_eq!(report.steps[0].mean_batch, Some(4.0));
    let throughput = report.throughput.unwrap();
    assert_eq!(throughput.output_tokens_per_second, Some(4.0));
    assert_eq!(throughput.requests_per_second, Some(0.5));
    assert_eq!(throughput.input_tokens, None);
}

#[test]
fn a_copy_that_both_clocks_saw_is_shown_once_as_the_device_timed_it() {
    let report = report([
        copy(EventType::H2d, Clock::Host, 8_000_000, 9),
        copy(EventType::H2d, Clock::Device, 6_000_000, 1),
        copy(EventType::H2d, Clock::Device, 2_000_000, 3),
        copy(EventType::D2h, Clock::Host, 10, 0),
    ]);
    let rows = report.transfers.iter().map(|row| {
        (
            row.labels.clock,
            row.bytes,
            row.mean_bytes_per_second,
            row.peak_bytes_per_second,
        )
    });
    assert_eq!(
        Vec::from_iter(rows),
        [
            (Clock::Device, 8_000_000, Some(2e9), Some(6e9)),
            (Clock::Host, 10, None, None)
        ]
    );
}

#[test]
fn what_was_not_measured_is_absent_from_the_json() {
    let json = serde_json::to_string(&report([copy(EventType::H2d, Clock::Host, 1, 1)])).unwrap();
    for absent in ["null", "self_seconds", "throughput", "time_to_first_token"] {
        assert!(!json.contains(absent), "{absent} in {json}");
    }
}

#[test]
fn a_saved_report_of_version_1_opens_whole() {
    let saved = include_str!("data/report-v1.json");
    let report: Report = serde_json::from_str(saved).unwrap();
    assert_eq!((report.version, &*report.ops[1].labels.op), (1, "matmul"));
    let original: serde_json::Value = serde_json::from_str(saved).unwrap();
    assert_eq!(serde_json::to_value(&report).unwrap(), original);
}

#[test]
fn tables_fit_their_width_and_show_names_as_text() {
    let name = format!("\x1b[31m{}", "long_name_".repeat(20));
    let text = format!("{:100}", report([op(&name, Phase::Decode, 80, 16)]));
    assert!(
        text.contains(r"\u{1b}[31mlong") && text.contains("16.0 ms"),
        "{text}"
    );
    assert!(
        text.lines().all(|line| line.chars().count() <= 100),
        "{text}"
    );
}

#[test]
fn no_line_is_wider_than_asked_even_with_wide_characters() {
    let names = ["注意力".repeat(25), "e\u{301}".repeat(80), "x".repeat(200)];
    let ops = names.iter().map(|name| op(name, Phase::Decode, 80, 16));
    let mut report = report(ops.chain([copy(EventType::H2d, Clock::Device, 1 << 30, 9)]));
    report.notes = vec![names.join(" ")];
    for width in 40..160 {
        for line in format!("{report:width$}").lines() {
            let cells = line.chars().map(|c| match c {
                '注' | '意' | '力' => 2,
                '\u{301}' => 0,
                _ => 1,
            });
            assert!(cells.sum::<usize>() <= width, "{width}: {line}");
        }
    }
}

#[test]
fn a_name_keeps_its_hash_only_where_nothing_else_tells_it_apart() {
    let names = [("a", 1), ("a", 2), ("b", 3)];
    let rows = names.map(|(letter, hash)| vec![format!("{}~{hash:08}", letter.repeat(50))]);
    let table = table::Table::new(&["Name"], &[], rows.into_iter());
    assert_eq!(
        format!("{table:20}"),
        "\nName\naaaaaaaaaaa…00000001\naaaaaaaaaaa…00000002\nbbbbbbbbbbb…bbbbbbbb\n"
    );
}

#[test]
fn the_precision_limits_the_rows() {
    let report = report(["a", "b", "c"].map(|name| op(name, Phase::None, 1, 1)));
    assert!(format!("{report:.1}").ends_with("… and 2 more\n"));
    assert!(!format!("{report:.3}").contains("more"));
}

#[test]
fn durations_print_to_three_figures() {
    let printed = [42e-9, 1.234e-6, 999.9e-6, 0.01234, 0.1234, 4000.0].map(table::seconds);
    assert_eq!(
        printed,
        ["42 ns", "1.23 µs", "1.00 ms", "12.3 ms", "123 ms", "4000 s"]
    );
}
