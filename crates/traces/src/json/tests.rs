use proptest::{collection, prelude::*, test_runner::RngSeed};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::*;

/// So small that a document of a few lines refills the buffer many times.
const SMALL: usize = 48;

fn stream(text: &[u8]) -> Stream<'_> {
    Stream {
        max_value_bytes: SMALL,
        ..Stream::new(text)
    }
}

fn walk(stream: &mut Stream) -> Result<Value, Cause> {
    let (mut members, mut elements) = (Map::new(), Vec::new());
    match stream.peek()? {
        Some(b'{') => {
            stream.object(|stream, key| {
                walk(stream).map(|value| _ = members.insert(key.into(), value))
            })?;
            Ok(members.into())
        }
        Some(b'[') => {
            stream.array(|stream| walk(stream).map(|value| elements.push(value)))?;
            Ok(elements.into())
        }
        _ => stream.value(),
    }
}

fn parse(text: &[u8]) -> Result<Value, Cause> {
    let mut stream = stream(text);
    let value = walk(&mut stream)?;
    stream.end().map(|()| value)
}

fn scan(scanner: &mut Scanner) -> Option<Value> {
    let mut members = Map::new();
    match scanner.peek()? {
        b'{' => scanner.object(|scanner, key| {
            scan(scanner).map(|value| _ = members.insert(Scalar(key).text().into(), value))
        })?,
        b'"' => return Some(scanner.value()?.text().into()),
        _ => return serde_json::from_slice(scanner.value()?.0).ok(),
    }
    Some(members.into())
}

fn document() -> impl Strategy<Value = Vec<u8>> {
    let text = "[a\"\\\\\n\\]},: é😀]{0,8}";
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text.prop_map(Value::from),
    ];
    let value = leaf.prop_recursive(4, 60, 6, move |inner| {
        prop_oneof![
            collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            collection::vec((text, inner), 0..6).prop_map(Value::from_iter),
        ]
    });
    (collection::vec(value, 0..4), any::<bool>()).prop_map(|(values, is_pretty)| match is_pretty {
        true => serde_json::to_string_pretty(&values)
            .unwrap()
            .replace('\n', "\r\n")
            .into(),
        false => serde_json::to_vec(&values).unwrap(),
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_walk_finds_what_serde_json_finds(text in document()) {
        prop_assert_eq!(parse(&text).unwrap(), serde_json::from_slice::<Value>(&text).unwrap());
    }

    #[test]
    fn a_scan_finds_what_serde_json_finds(text in document()) {
        let mut found = Vec::new();
        let each = |stream: &mut Stream| stream.scan(|scanner| scan(scanner).map(|value| found.push(value)));
        Stream::new(&text[..]).array(each).unwrap();
        prop_assert_eq!(found, serde_json::from_slice::<Vec<Value>>(&text).unwrap());
    }

    #[test]
    fn a_document_cut_anywhere_is_said_to_end_early(text in document(), cut: prop::sample::Index) {
        let text = &text[..cut.index(text.len())];
        let scanned = Stream::new(text).array(|stream| stream.scan(|scanner| scan(scanner).map(drop)));
        for error in [parse(text).unwrap_err(), stream(text).skip().unwrap_err(), scanned.unwrap_err()] {
            let length = text.len() as u64;
            prop_assert!(matches!(error, Cause::TruncatedJson(at) if at == length), "{error}");
        }
    }

    #[test]
    fn damage_is_refused_where_serde_json_refuses_it(
        mut text in document(),
        at: prop::sample::Index,
        byte in prop::sample::select(b"\"\\[]{},:0-.e \n\0\xff".as_slice()),
    ) {
        *at.get_mut(&mut text) = byte;
        let strict = serde_json::from_slice::<Value>(&text);
        let scanned = Stream::new(&text[..]).scan(|scanner| scanner.value().map(drop));
        prop_assert!(scanned.is_ok() || strict.is_err());
        match (parse(&text), strict) {
            (Ok(ours), Ok(theirs)) => prop_assert_eq!(ours, theirs),
            (Ok(_), Err(theirs)) => prop_assert!(theirs.to_string().starts_with("trailing comma"), "{theirs}"),
            (Err(ours), Ok(_)) => prop_assert!(ours.to_string().contains("longer than"), "{ours}"),
            (Err(_), Err(_)) => {}
        }
    }

    #[test]
    fn every_nanosecond_survives_being_written_as_microseconds(nanos in 0..i64::MAX) {
        for text in [format!("{}.{:03}", nanos / 1000, nanos % 1000), format!("{nanos}e-3")] {
            prop_assert_eq!(Scalar(text.as_bytes()).nanos(), Some(nanos));
        }
    }
}

#[test]
fn microseconds_are_read_in_every_notation() {
    let cases = [
        ("1695835573040567.001", Some(1_695_835_573_040_567_001)),
        ("1.682725898680865e+15", Some(1_682_725_898_680_865_000)),
        ("102.95699890136719", Some(102_957)),
        ("0.34", Some(340)),
        ("-2.5", Some(-2500)),
        ("5E-4", Some(1)),
        ("1e-05", Some(0)),
        ("1e17", None),
        ("null", None),
        ("12us", None),
        ("", None),
    ];
    for (text, nanos) in cases {
        assert_eq!(Scalar(text.as_bytes()).nanos(), nanos, "{text}");
    }
}

#[test]
fn an_error_names_its_place_in_the_file_and_not_in_the_buffer() {
    let text = format!("[\n{}{{\"a\":\n inf}}]", "{},\n".repeat(100));
    let error = stream(text.as_bytes()).array(|stream| stream.value().map(|IgnoredAny| ()));
    let Err(Cause::Json {
        line, byte, near, ..
    }) = error
    else {
        panic!("{error:?}")
    };
    assert_eq!((line, byte as usize), (103, text.find("inf").unwrap()));
    assert!(near.ends_with("{\"a\": inf}]"), "{near}");
}

#[test]
fn values_are_read_up_to_the_limits_and_refused_past_them() {
    let string = |bytes: usize| format!("[\"{}\"]", "a".repeat(bytes - 2));
    let number = |bytes| format!("[{}]", "1".repeat(bytes));
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let cases = [
        (string(SMALL), string(SMALL + 1), "longer than 48 bytes"),
        (number(SMALL), number(SMALL * 4), "longer than 48 bytes"),
        (
            nested(MAX_DEPTH),
            nested(MAX_DEPTH + 1),
            "nested more than 128 deep",
        ),
    ];
    for (within, past, message) in cases {
        stream(within.as_bytes()).skip().unwrap();
        let error = stream(past.as_bytes()).skip().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
