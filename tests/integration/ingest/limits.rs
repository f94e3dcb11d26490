//! The limits, on an exporter that the kernel would stop if it took too much memory.

use std::{fs, io::Write, iter, net::TcpStream, thread};

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::sender::*;
use crate::binary::Serve;

const MIB: usize = 1 << 20;
const TRACES: &str = "POST /v1/traces";

fn capped(mebibytes: u64) -> Serve {
    let serve = Serve::start(&[], &[]);
    let bytes = Some(mebibytes << 20);
    let limit = Rlimit {
        current: bytes,
        maximum: bytes,
    };
    prlimit(Some(Pid::from_child(&serve.process)), Resource::Data, limit).unwrap();
    serve
}

fn peak_mebibytes(serve: &Serve) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", serve.process.id())).unwrap();
    let (_, rest) = status.split_once("VmHWM:").unwrap();
    rest.split_whitespace()
        .next()
        .unwrap()
        .parse::<u64>()
        .unwrap()
        >> 10
}

#[track_caller]
fn assert_takes_spans(serve: &Serve) {
    let calls = || Page::of(serve).sum(CALLS, "op=sound").unwrap_or(0.0);
    let before = calls();
    export(serve, &request("polite", vec![span("sound", &[]); 512]));
    assert_eq!(calls(), before + 512.0);
}

/// `content` inside messages with these field numbers, outermost first.
fn wrapped(path: &[u32], content: &[u8]) -> Vec<u8> {
    let (mut heads, mut length) = (Vec::new(), content.len());
    for &number in path.iter().rev() {
        let mut head = Vec::new();
        encode_key(number, WireType::LengthDelimited, &mut head);
        encode_varint(length as u64, &mut head);
        length += head.len();
        heads.push(head);
    }
    heads.reverse();
    [&heads.concat(), content].concat()
}

#[test]
fn a_collectors_batch_with_prompts_passes_in_both_encodings() {
    let serve = capped(256);
    let prompt = text(&"Tell me a secret. ".repeat(400));
    let one = span("chat", &[("gen_ai.prompt", prompt)]);
    let json = vec![serde_json::to_string(&one).unwrap(); 8192].join(",");
    let json = format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{json}]}}]}}]}}"#);
    assert!(json.len() > 56 * MIB);

    assert_eq!(post(&serve, &[JSON], json.as_bytes()).status, 200);
    assert_eq!(export(&serve, &request("api", vec![one; 8192])).0, 0);
    let page = Page::of(&serve);
    assert_eq!(page.sum(CALLS, "op=chat"), Some(16_384.0));
    assert!(!page.contains("secret"));
}

#[test]
fn a_body_past_the_limit_is_refused_however_it_is_sent() {
    let serve = capped(128);
    let promised = begin(serve.http(), TRACES, &[PROTOBUF], Some(1 << 40));
    Reply::read(promised).assert_refused(413, "64 MiB");
    post(&serve, &[JSON], &vec![b' '; 64 * MIB + 1]).assert_refused(413, "64 MiB");

    let mut chunked = begin(serve.http(), TRACES, &[PROTOBUF], None);
    let chunk = [b"100000\r\n", &vec![0; MIB][..], b"\r\n"].concat();
    (0..65).for_each(|_| chunked.write_all(&chunk).unwrap());
    Reply::read(chunked).assert_refused(413, "64 MiB");

    assert_eq!(Page::of(&serve).dropped("too_large"), 3.0);
    assert_takes_spans(&serve);
}

#[test]
fn gzip_bombs_are_refused_alone_and_together() {
    let serve = capped(320);
    let bomb = gzip(&vec![0; 4 * MIB]).repeat(256);
    post(&serve, &[PROTOBUF, GZIP], &bomb).assert_refused(413, "once inflated");

    let address = serve.http();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let status = call(address, TRACES, &[PROTOBUF, GZIP], &bomb).status;
                assert!(matches!(status, 413 | 503), "{status}");
            });
        }
        assert_takes_spans(&serve);
    });
    assert_takes_spans(&serve);
}

#[test]
fn millions_of_empty_messages_take_no_more_memory_than_their_bytes() {
    let serve = capped(64);
    let empty = |number: u8| [number << 3 | 2, 0].repeat(2_000_000);
    let rejection = |body: Vec<u8>| {
        let reply = post(&serve, &[PROTOBUF], &body);
        assert_eq!(reply.status, 200);
        let partial = Response::decode(&*reply.body).unwrap().partial_success;
        partial.unwrap_or_default().error_message
    };
    let sound = span("op", &[]).encode_to_vec();

    post(&serve, &[PROTOBUF], &wrapped(&[1, 2], &empty(2))).assert_refused(413, "500000 spans");
    assert_eq!(rejection(empty(1)), "");
    let attributes = wrapped(&[1, 2, 2], &[sound.clone(), empty(9)].concat());
    assert_eq!(
        rejection(attributes),
        "span 1: it has more than 4096 attributes"
    );
    let resource = [wrapped(&[1], &empty(1)), wrapped(&[2, 2], &sound)].concat();
    assert!(rejection(wrapped(&[1], &resource)).contains("resource has more than 512"));

    let spans = "{},".repeat(600_000);
    let json = format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{spans}{{}}]}}]}}]}}"#);
    post(&serve, &[JSON], json.as_bytes()).assert_refused(413, "500000 spans");
    assert_takes_spans(&serve);
}

#[test]
fn values_nest_to_the_limit_and_no_deeper() {
    let serve = capped(64);
    let nested = |depth| {
        let arrays = iter::repeat_n([5, 1], depth).flatten();
        let path: Vec<u32> = [1, 2, 2, 9, 2].into_iter().chain(arrays).collect();
        post(&serve, &[PROTOBUF], &wrapped(&path, &[]))
    };
    assert_eq!(nested(25).status, 200);
    nested(26).assert_refused(400, "nested deeper");
    nested(100_000).assert_refused(400, "nested deeper");
    post(&serve, &[JSON], &vec![b'['; MIB]).assert_refused(400, "an object");
    assert_eq!(Page::of(&serve).dropped("too_deep"), 2.0);
    assert_takes_spans(&serve);
}

#[test]
fn senders_that_stall_neither_exhaust_memory_nor_shut_out_a_sound_one() {
    let serve = capped(320);
    let address = serve.http();
    let part = vec![0; 40 * MIB];
    let stall = |length: usize| {
        let mut stream = begin(address, TRACES, &[PROTOBUF], Some(length + 1));
        stream.write_all(&part[..length]).unwrap();
        stream
    };
    // 720 MiB in all.
    let lengths = iter::repeat_n(40 * MIB, 12).chain(iter::repeat_n(2 * MIB, 120));
    let mut stalled: Vec<TcpStream> = thread::scope(|scope| {
        let senders: Vec<_> = lengths.map(|n| scope.spawn(move || stall(n))).collect();
        senders.into_iter().map(|s| s.join().unwrap()).collect()
    });
    assert_takes_spans(&serve);

    stalled.retain(|stream| {
        stream.set_nonblocking(true).unwrap();
        let is_answered = stream.peek(&mut [0]).is_ok();
        stream.set_nonblocking(false).unwrap();
        is_answered
    });
    assert!(stalled.len() >= 8, "{} were refused", stalled.len());
    for reply in stalled.into_iter().map(Reply::read) {
        reply.assert_refused(503, "memory");
        assert_eq!(reply.header("retry-after"), Some("1"));
    }
}

#[test]
fn junk_names_keep_their_totals_and_leave_room_for_another_service() {
    let serve = capped(200);
    let name = |n: u32| {
        let letter = |place| char::from(b'g' + (n / 20u32.pow(place) % 20) as u8);
        format!("junk_{}", String::from_iter((0..4).map(letter)))
    };
    for first in (0..100_000).step_by(10_000) {
        let spans = (first..first + 10_000).map(|n| span(&name(n), &[]));
        assert_eq!(export(&serve, &request("noisy", spans.collect())).0, 0);
    }
    export(&serve, &request("quiet", vec![span("fresh", &[])]));

    let page = Page::of(&serve);
    assert_eq!(page.sum(CALLS, "service_name=noisy"), Some(100_000.0));
    assert!(page.sum(CALLS, "op=__overflow__").unwrap() >= 95_000.0);
    assert_eq!(page.sum(CALLS, "service_name=quiet op=fresh"), Some(1.0));
    assert!(page.sum("inferometer_exporter_series", "").unwrap() <= 5000.0);
    assert!(peak_mebibytes(&serve) < 200);
}
