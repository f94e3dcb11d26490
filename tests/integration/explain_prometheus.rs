//! What `explain --prometheus` sends, and what it makes of a server's refusals. The queries
//! themselves run against real servers in tests/e2e/test_explain.py.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use crate::binary;

const NOTHING: &str = r#"{"status":"success","data":{"resultType":"vector","result":[]}}"#;

struct Request {
    line: String,
    headers: BTreeMap<String, String>,
    form: BTreeMap<String, String>,
}

/// The URL of a server that has one answer for everything, and what it was asked.
fn server(status: &'static str, body: &'static str) -> (String, Receiver<Request>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (asked, requests) = mpsc::channel();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let mut lines = (&mut stream).lines().map(Result::unwrap);
            let line = lines.next().unwrap();
            let headers: BTreeMap<String, String> = lines
                .map_while(|line| line.split_once(": ").map(|(a, b)| (a.into(), b.into())))
                .collect();
            let mut form = vec![0; headers["content-length"].parse().unwrap()];
            stream.read_exact(&mut form).unwrap();
            let form = form_urlencoded::parse(&form).into_owned().collect();
            asked
                .send(Request {
                    line,
                    headers,
                    form,
                })
                .ok();
            let answer = format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}");
            stream.get_mut().write_all(answer.as_bytes()).unwrap();
        }
    });
    (url, requests)
}

fn refusal(url: &str, flags: &[&str], variables: &[(&str, &str)]) -> String {
    let mut command = binary::inferometer(&["explain", "--prometheus", url]);
    binary::refusal(command.args(flags).envs(variables.iter().copied()))
}

#[test]
fn queries_are_posted_under_the_prefix_however_the_url_ends() {
    for end in ["", "/", "/api/v1", "/api/v1/query", "/graph"] {
        let (url, requests) = server("200 OK", NOTHING);
        refusal(&format!("{url}/select/0/prometheus{end}"), &[], &[]);
        let line = requests.recv().unwrap().line;
        assert_eq!(line, "POST /select/0/prometheus/api/v1/query HTTP/1.1");
    }
}

#[test]
fn a_matcher_stays_text_and_a_date_becomes_unix_time() {
    let (url, requests) = server("200 OK", NOTHING);
    let flags = [
        "--match",
        r#"zone='a"} or {\&'"#,
        "--current-end",
        "2026-03-01 15:00+01:00",
    ];
    refusal(&url, &flags, &[]);
    let form = requests.recv().unwrap().form;
    assert!(
        form["query"].contains(r#"{zone="a\"} or {\\&","#),
        "{form:?}"
    );
    assert_eq!(form["time"], "1772373600");
}

#[test]
fn tokens_and_headers_are_sent_from_flags_files_and_the_variable() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        path.display().to_string()
    };
    let token = file("token", "\u{feff}Bearer from-file\r\n");
    let headers = format!("@{}", file("headers", "Authorization: Key k=1\r\n\r\n"));
    let variables = [
        ("INFEROMETER_QUERY_TOKEN", "from-variable"),
        ("INFEROMETER_QUERY_PASSWORD", "b"),
    ];
    for (flags, sent) in [
        (&[][..], "Bearer from-variable"),
        (&["--bearer-token-file", &token], "Bearer from-file"),
        (&["--header", &headers], "Key k=1"),
        (&["--user", "a"], "Basic YTpi"),
    ] {
        let (url, requests) = server("200 OK", NOTHING);
        refusal(
            &url,
            &[flags, &["--header", "X-Scope-OrgID: a|b"]].concat(),
            &variables,
        );
        let headers = requests.recv().unwrap().headers;
        assert_eq!(headers["authorization"], sent);
        assert_eq!(headers["x-scope-orgid"], "a|b");
    }
}

#[test]
fn the_exporters_own_token_is_not_sent() {
    let (url, requests) = server("200 OK", NOTHING);
    refusal(&url, &[], &[("INFEROMETER_TOKEN", "for-ingest")]);
    assert!(
        !requests
            .recv()
            .unwrap()
            .headers
            .contains_key("authorization")
    );
}

#[test]
fn no_message_repeats_a_secret() {
    let (url, _) = server("401 Unauthorized", "token hunter22 has expired");
    for (flags, token, said) in [
        (&[][..], "hunter22", "token … has expired; check the token"),
        (&[], "hunter22 hunter22", "one token"),
        (&["--bearer-token-file", "hunter22"], "", "No such file"),
        (&["--header", "hunter22"], "", "Name: value"),
        (&["--header", "X-Key: hunter22"], "", "has expired"),
    ] {
        let message = refusal(&url, flags, &[("INFEROMETER_QUERY_TOKEN", token)]);
        assert!(
            message.contains(said) && !message.contains("hunter22"),
            "{message}"
        );
    }
}

#[test]
fn a_refusal_has_the_servers_words_and_a_way_out() {
    for (status, body, said) in [
        (
            "422 Unprocessable Entity",
            r#"{"status":"error","error":"too many samples\u001b[2J"}"#,
            r"says: too many samples\u001b[2J; if the query was too much for it, shorten --window",
        ),
        ("401 Unauthorized", "no org id\n", "no org id; give --user"),
        (
            "502 Bad Gateway",
            "<html>",
            "502 Bad Gateway; check the address",
        ),
        ("404 Not Found", "", "is not Prometheus's query API"),
        ("200 OK", "<html>Log in", "is not Prometheus's query API"),
    ] {
        let message = refusal(&server(status, body).0, &[], &[]);
        assert!(message.contains(said), "{message}");
    }
}

#[test]
fn warnings_and_partial_answers_are_passed_on_once() {
    let body = r#"{"status":"success","isPartial":true,"warnings":["store eu is down"],"data":{"result":[]}}"#;
    let message = refusal(&server("200 OK", body).0, &[], &[]);
    assert_eq!(message.matches("store eu is down").count(), 1, "{message}");
    assert!(message.contains("the answer is partial"), "{message}");
}

#[test]
fn flags_for_a_server_are_refused_beside_files() {
    for flag in [
        "--window=5m",
        "--prometheus=localhost:1",
        "--base-version=1",
    ] {
        let message = binary::refusal(&mut binary::inferometer(&["explain", "a", "b", flag]));
        let (name, _) = flag.split_once('=').unwrap();
        let error = message.lines().next().unwrap();
        assert!(
            error.contains("cannot be used with") && error.contains(name),
            "{message}"
        );
    }
}

#[test]
fn flags_for_a_server_ask_for_one() {
    let message = binary::refusal(&mut binary::inferometer(&["explain", "--window=5m"]));
    assert!(
        message.contains("not provided:\n  --prometheus <URL>"),
        "{message}"
    );
}
