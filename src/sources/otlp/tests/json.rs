//! JSON as people and other languages write it.

use super::from_json;
use crate::net::refusal::Reason;

const TIMES: &str = r#""startTimeUnixNano":"1000","endTimeUnixNano":"3000""#;

fn request(span: &str) -> Vec<u8> {
    format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{{{span}}}]}}]}}]}}"#).into()
}

fn with_value(value: &str) -> Vec<u8> {
    request(&format!(
        r#"{TIMES},"attributes":[{{"key":"k","value":{value}}}]"#
    ))
}

#[test]
fn every_spelling_of_a_span_means_the_same() {
    for span in [
        r#""name":"a","startTimeUnixNano":"1000","endTimeUnixNano":"3000","status":{"code":2}"#,
        r#""status":{"code":"STATUS_CODE_ERROR"},"endTimeUnixNano":3e3,"startTimeUnixNano":1000,
           "name":"\u0061","kind":"SPAN_KIND_SERVER","traceId":"","attributes":null"#,
        r#""name":"a","start_time_unix_nano":" 1000 ","end_time_unix_nano":"3000.0",
           "status":{"code":"error"},"new":{"name":[[1,{"x":null}]]},"spanId":null"#,
    ] {
        let with_mark = ["\u{feff} ".as_bytes(), &request(span), b"\r\n"].concat();
        let lines = from_json(&with_mark).unwrap();
        assert_eq!(lines, [r#"("a", 2000, true, None, "") [] []"#]);
    }
}

#[test]
fn ids_are_hex_in_either_case() {
    let ids = r#""traceId":"0000000000000000000000000000Ff00","spanId":"00000000000000aB""#;
    let lines = from_json(&request(&format!("{TIMES},{ids}"))).unwrap();
    assert!(lines[0].contains("Some((65280, 171))"), "{lines:?}");

    let refusal = from_json(&request(r#""spanId":"7uGbfsPBsXQ=""#)).unwrap_err();
    assert!(refusal.message.contains("spanId to be hex"), "{refusal:?}");
}

#[test]
fn a_value_of_the_wrong_type_keeps_the_type_that_it_has() {
    for (value, read) in [
        (
            r#"{"intValue":"9007199254740993"}"#,
            "Integer(9007199254740993)",
        ),
        (r#"{"intValue":-3}"#, "Integer(-3)"),
        (r#"{"intValue":2.5}"#, "Float(2.5)"),
        (r#"{"intValue":"many"}"#, r#"Text("many")"#),
        (r#"{"doubleValue":2}"#, "Float(2.0)"),
        (r#"{"doubleValue":"NaN"}"#, "Float(NaN)"),
        (r#"{"doubleValue":"-Infinity"}"#, "Float(-inf)"),
        (r#"{"stringValue":"half a pair \ud83d"}"#, "Other"),
    ] {
        let lines = from_json(&with_value(value)).unwrap();
        assert!(
            lines[0].contains(&format!(r#"[("k", {read})]"#)),
            "{lines:?}"
        );
    }
}

#[test]
fn a_time_that_is_none_costs_its_span_and_not_the_request() {
    for start in ["-5", r#""-5""#, r#""NaN""#, "1e40", "0.5", r#""yesterday""#] {
        let span = format!(r#""startTimeUnixNano":{start},"endTimeUnixNano":3000"#);
        assert_eq!(from_json(&request(&span)).unwrap(), ["bad_time"], "{start}");
    }
}

#[test]
fn a_refusal_names_the_field_and_does_not_quote_its_text() {
    for (json, field) in [
        (br#""secret""#.to_vec(), "the request to be an object"),
        (
            request(r#""attributes":"secret""#),
            "attributes to be a list",
        ),
        (request(r#""attributes":["secret"]"#), "a list of objects"),
        (
            request(r#""status":{"code":"secret"}"#),
            "code to be a number",
        ),
        (request(r#""name":["secret"]"#), "name to be a string"),
        (with_value(r#""secret""#), "value to be an object"),
    ] {
        let message = from_json(&json).unwrap_err().message;
        assert!(
            message.contains(field) && !message.contains("secret"),
            "{message}"
        );
    }
}

#[test]
fn values_nest_to_the_limit_and_no_deeper() {
    for (open, close) in [
        (r#"{"arrayValue":{"values":["#, "]}}"),
        (r#"{"kvlistValue":{"values":[{"key":"k","value":"#, "}]}}"),
    ] {
        let nested = |depth| with_value(&[open.repeat(depth), close.repeat(depth)].join("{}"));
        assert_eq!(from_json(&nested(25)).unwrap().len(), 1);
        for depth in [26, 100_000] {
            assert_eq!(
                from_json(&nested(depth)).unwrap_err().reason,
                Reason::TooDeep
            );
        }
    }
}
