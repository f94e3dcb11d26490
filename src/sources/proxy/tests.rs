//! Scripted replies on a made-up clock. tests/integration/proxy.rs has the sockets.

use hyper::{HeaderMap, StatusCode};
use inferometer_analysis::judge::Kind;
use inferometer_model::{
    Counter, Gauge, Latency, Name, Operation, SchedulerCount, TokenType, Totals,
};

use super::measurement::{End, Measurement};
use super::*;
use crate::store::rules::Rules;

const EVENTS: &str = "text/event-stream; charset=utf-8";
const LINES: &str = "application/x-ndjson";
const JSON: &str = "application/json";

struct Rig {
    meter: Arc<Meter>,
    server: &'static str,
}

impl Rig {
    fn new() -> Self {
        let ingest = Ingest::new(Arc::default(), Rules::default(), Arc::default());
        let meter = Arc::new(Meter::new(
            Arc::clone(&ingest),
            &":1=engine:2".parse().unwrap(),
        ));
        Proxies::new(ingest).meters.lock().push(Arc::clone(&meter));
        let server = "any";
        Self { meter, server }
    }

    fn at(&self, millis: u64) -> Instant {
        self.meter.origin.0 + Duration::from_millis(millis)
    }

    fn begin(&self, millis: u64, model: &str, status: u16, content: &str) -> Measurement {
        let mut request = Measurement::begin(Arc::clone(&self.meter), "chat", self.at(millis));
        request.ask_for(model.into(), self.at(millis));
        let mut headers = HeaderMap::new();
        headers.insert("content-type", content.parse().unwrap());
        headers.insert("server", self.server.parse().unwrap());
        request.reply_begins(StatusCode::from_u16(status).unwrap(), &headers);
        request
    }

    /// A request at 0 whose chunks come each 10 ms from 100 ms on, a byte at a time.
    fn stream(&self, content: &str, chunks: &[&str], end: End) {
        let mut request = self.begin(0, "asked", 200, content);
        let mut now = 90;
        for chunk in chunks {
            now += 10;
            let framed = match content {
                EVENTS => format!(": ping\r\nevent: any\r\ndata: {chunk}\r\n\r\n"),
                _ => format!("{chunk}\n"),
            };
            (framed.bytes()).for_each(|byte| request.read(&[byte], self.at(now)));
        }
        request.end(end, self.at(now));
    }

    /// A reply of Ollama's, with 101 tokens.
    fn generate(&self, model: &str, millis: u64, loading: u64, gap: u64) -> (Measurement, u64) {
        let mut request = self.begin(millis, model, 200, LINES);
        let first = millis + loading + 50;
        let chunk = format!(r#"{{"model": "{model}", "response": "a"}}"#);
        request.read(chunk.as_bytes(), self.at(first));
        let (load, decode) = (loading * 1_000_000, gap * 100_000_000);
        let last = format!(
            r#"{{"load_duration": {load}, "eval_duration": {decode}, "eval_count": 101, "prompt_eval_count": 20}}"#
        );
        request.read(last.as_bytes(), self.at(first + 100 * gap));
        (request, first + 100 * gap)
    }

    fn services(&self) -> Vec<(Option<String>, Arc<Totals>)> {
        let services = self.meter.ingest.store.snapshot().services.clone();
        let model = |identity: &Identity| identity.get(Identity::MODEL).map(String::from);
        Vec::from_iter(
            services
                .into_iter()
                .map(|of| (model(&of.identity), of.totals)),
        )
    }

    /// The totals of the only service, which has the model `m`.
    fn totals(&self) -> Arc<Totals> {
        let [(model, totals)] = self.services().try_into().unwrap();
        assert_eq!(model.as_deref(), Some("m"));
        totals
    }
}

fn chat() -> Operation {
    Operation {
        name: Some("chat".into()),
        provider: None,
    }
}

/// The count and the milliseconds of a series, or zeros.
fn millis(totals: &Totals, key: Latency) -> (u64, u128) {
    (totals.latencies.get(&key)).map_or((0, 0), |of| (of.count(), of.sum_nanos() / 1_000_000))
}

fn tokens(totals: &Totals) -> [Option<u64>; 2] {
    [TokenType::Input, TokenType::Output]
        .map(|of| totals.counters.get(&Counter::Tokens(of)).copied())
}

fn outcomes(totals: &Totals) -> Vec<Option<&str>> {
    let each = totals.latencies.iter().filter_map(|(key, _)| match key {
        Latency::Request(_, error) => Some(error.as_deref()),
        _ => None,
    });
    each.collect()
}

#[test]
fn in_every_api_a_role_is_no_token_and_reasoning_text_and_tool_calls_are() {
    let openai: &[&str] = &[
        r#"{"model":"m","choices":[{"index":0,"delta":{"role":"assistant","content":""}}]}"#,
        r#"{"choices":[{"delta":{"reasoning_content":"hm"},"finish_reason":null}]}"#,
        r#"{"choices":[{"delta":{"content":"\"model\": \\"}}]}"#,
        r#"{"choices":[{"delta":{"tool_calls":[{"index":1,"function":{"arguments":"{"}}]}}]}"#,
        r#"{"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":7}}"#,
    ];
    let responses: &[&str] = &[
        r#"{"type":"response.created","response":{"model":"m","usage":null,"error":null}}"#,
        r#"{"type":"response.reasoning_text.delta","delta":"hm"}"#,
        r#"{"type":"response.output_text.delta","delta":"a"}"#,
        r#"{"type":"response.function_call_arguments.delta","delta":"{"}"#,
        r#"{"type":"response.output_text.done","text":"a"}"#,
        r#"{"type":"response.output_item.done","item":{"name":"f","content":[{"text":"a"}]}}"#,
        r#"{"response":{"output":[{"content":[{"text":"a"}]}],"usage":{"input_tokens":9,"output_tokens":7}}}"#,
    ];
    let anthropic: &[&str] = &[
        r#"{"message":{"model":"m","content":[],"usage":{"input_tokens":4,"cache_read_input_tokens":5,"output_tokens":1}}}"#,
        r#"{"delta":{"type":"thinking_delta","thinking":"hm"}}"#,
        r#"{"delta":{"type":"text_delta","text":"a"}}"#,
        r#"{"delta":{"type":"input_json_delta","partial_json":"{"}}"#,
        r#"{"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":7}}"#,
    ];
    let ollama: &[&str] = &[
        r#"{"model":"m:latest","message":{"role":"assistant","content":""},"done":false}"#,
        r#"{"message":{"role":"assistant","content":"","thinking":"hm"}}"#,
        r#"{"message":{"content":"a"}}"#,
        r#"{"message":{"tool_calls":[{"function":{"name":"f","arguments":{"eval_count":99}}}]}}"#,
        r#"{"done":true,"prompt_eval_count":9,"eval_count":7}"#,
    ];
    for (content, chunks) in [
        (EVENTS, openai),
        (EVENTS, responses),
        (EVENTS, anthropic),
        (LINES, ollama),
    ] {
        let rig = Rig::new();
        rig.stream(content, chunks, End::Replied);
        let totals = rig.totals();
        let found = (
            millis(&totals, Latency::FirstToken(chat())),
            millis(&totals, Latency::InterToken),
            tokens(&totals),
            outcomes(&totals),
        );
        assert_eq!(
            found,
            ((1, 110), (2, 20), [Some(9), Some(7)], vec![None]),
            "{chunks:?}"
        );
    }
}

#[test]
fn a_chunk_that_counts_its_tokens_shares_its_gap_and_the_engines_own_times_are_stages() {
    let rig = Rig::new();
    let chunks = [
        r#"{"content":"a","tokens_predicted":1,"tokens_evaluated":30}"#,
        r#"{"content":"🙂","tokens_predicted":4,"tokens_evaluated":30}"#,
        r#"{"content":"","stop":true,"model":"m","timings":{"cache_n":20,"prompt_n":10,"prompt_ms":80.5,"predicted_n":4,"predicted_ms":9.0}}"#,
    ];
    rig.stream(EVENTS, &chunks, End::Replied);
    let totals = rig.totals();
    assert_eq!(millis(&totals, Latency::InterToken), (3, 10));
    assert_eq!(millis(&totals, Latency::PerOutputToken(chat())), (1, 3));
    assert_eq!(millis(&totals, Latency::Stage("prefill".into())), (1, 80));
    assert_eq!(tokens(&totals), [Some(30), Some(4)]);
    let hits = Counter::Scheduler(SchedulerCount::PrefixCacheHit);
    assert_eq!(totals.counters.get(&hits), Some(&20));
}

const TOKEN: &str = r#"{"model":"m","choices":[{"index":0,"text":"a"}]}"#;

#[test]
fn what_a_reply_does_not_show_is_absent() {
    let rig = Rig::new();
    rig.stream(EVENTS, &[TOKEN, TOKEN, "[DONE]"], End::Replied);
    assert_eq!(tokens(&rig.totals()), [None, None]);
    assert_eq!(
        millis(&rig.totals(), Latency::PerOutputToken(chat())),
        (0, 0)
    );

    let rig = Rig::new();
    let whole = r#"{"choices":[{"text":"a"}],"usage":{"completion_tokens":5},"model":"m"}"#;
    rig.stream(JSON, &[whole], End::Replied);
    assert_eq!(tokens(&rig.totals()), [None, Some(5)]);
    assert_eq!(millis(&rig.totals(), Latency::FirstToken(chat())), (0, 0));
}

#[test]
fn parallel_choices_give_the_gaps_of_one_and_no_time_per_token() {
    let rig = Rig::new();
    let second = r#"{"choices":[{"text":"b","index":1}]}"#;
    let usage = r#"{"usage":{"completion_tokens":4}}"#;
    rig.stream(EVENTS, &[TOKEN, second, TOKEN, second, usage], End::Replied);
    assert_eq!(millis(&rig.totals(), Latency::InterToken), (1, 20));
    assert_eq!(
        millis(&rig.totals(), Latency::PerOutputToken(chat())),
        (0, 0)
    );
}

#[test]
fn each_end_has_its_outcome() {
    let finished = r#"{"choices":[{"finish_reason":"stop"}]}"#;
    for (last, end, outcome) in [
        (TOKEN, End::Cancelled, Some("cancelled")),
        (TOKEN, End::Disconnected, Some("engine_disconnected")),
        (TOKEN, End::Aborted, Some("aborted")),
        (
            r#"{"error":{"message":"no"}}"#,
            End::Replied,
            Some("engine_error"),
        ),
        (finished, End::Cancelled, None),
        ("[DONE]", End::Cancelled, None),
        ("<html>", End::Replied, None),
    ] {
        let rig = Rig::new();
        rig.stream(EVENTS, &[TOKEN, last], end);
        assert_eq!(outcomes(&rig.totals()), [outcome], "{last}");
        assert_eq!(rig.totals().gauges.get(&Gauge::InFlight), Some(&0.0));
    }
}

#[test]
fn a_request_waits_and_fails_under_the_model_that_its_name_led_to_before() {
    let rig = Rig::new();
    rig.stream(EVENTS, &[TOKEN], End::Replied);
    let request = rig.begin(0, "asked", 503, JSON);
    assert_eq!(rig.totals().gauges.get(&Gauge::InFlight), Some(&1.0));
    request.end(End::Replied, rig.at(1));
    rig.begin(0, "M:latest", 429, JSON)
        .end(End::Replied, rig.at(1));
    assert_eq!(outcomes(&rig.totals()), [None, Some("503"), Some("429")]);
}

#[test]
fn junk_names_make_few_series_whether_refused_or_repeated_and_a_real_model_gets_its_own() {
    for (status, most) in [(404, 2), (200, 18)] {
        let rig = Rig::new();
        let ask = |name: &str, status| {
            let mut request = rig.begin(0, name, status, JSON);
            request.read(format!(r#"{{"model":"{name}"}}"#).as_bytes(), rig.at(1));
            request.end(End::Replied, rig.at(1));
        };
        for junk in 0..2000 {
            ask(&format!("junk{junk}"), status);
            if junk % 100 == 99 {
                ask(["real", "REAL:latest"][usize::from(junk > 1000)], 200);
            }
        }
        let services = rig.services();
        assert_eq!(services.len(), most);
        let count = |totals: &Totals| millis(totals, Latency::Request(chat(), None)).0;
        let real = services
            .iter()
            .find(|(model, _)| model.as_deref() == Some("real"));
        assert!(count(&real.unwrap().1) >= 18);
        let has_overflow = services
            .iter()
            .any(|of| of.0.as_deref() == Some(Name::OVERFLOW));
        assert_eq!(has_overflow, status == 200);
    }
}

#[test]
fn a_plugin_of_the_same_model_is_left_to_count_all_but_what_never_reached_it() {
    let plugin = Identity::default().with_service("vllm").with_model("m");
    for (server, expected) in [
        ("uvicorn", vec![Some("400")]),
        ("llama.cpp", vec![None, Some("400")]),
    ] {
        let rig = Rig {
            server,
            ..Rig::new()
        };
        (rig.meter.ingest.counted).hear_plugin(&plugin, false, SystemTime::now());
        rig.stream(EVENTS, &[TOKEN, TOKEN], End::Replied);
        rig.begin(0, "asked", 400, JSON)
            .end(End::Replied, rig.at(1));
        assert_eq!(outcomes(&rig.totals()), expected);
        assert_eq!(
            millis(&rig.totals(), Latency::InterToken).0,
            u64::from(server != "uvicorn")
        );
    }
}

/// Ten minutes of one request at a time with gaps of 20 ms, and ten of `then`. Each is called once
/// in five seconds. Gives the kinds of the incidents.
fn incidents_after(then: impl Fn(&Rig, u64) -> Vec<(Measurement, u64)>) -> Vec<Kind> {
    let rig = Rig::new();
    let store = &rig.meter.ingest.store;
    for now in (0..1_200_000).step_by(5000) {
        let requests = match now {
            ..600_000 => vec![rig.generate("m", now, 10, 20)],
            _ => then(&rig, now),
        };
        for (request, end) in requests {
            request.end(End::Replied, rig.at(end));
        }
        if now % 10_000 == 5000 {
            store.tick(rig.meter.wall_time(rig.at(now + 5000)));
        }
    }
    let incidents = store.judging.incidents().incidents;
    incidents.iter().map(|incident| incident.kind).collect()
}

#[test]
fn slower_tokens_are_a_regression_and_a_reload_more_clients_or_another_model_are_not() {
    let slower = incidents_after(|rig, now| vec![rig.generate("m", now, 10, 26)]);
    assert_eq!(slower, [Kind::Slower]);

    let reloading = incidents_after(|rig, now| vec![rig.generate("m", now, 2500, 20)]);
    let busier =
        incidents_after(|rig, now| Vec::from_iter((0..4).map(|_| rig.generate("m", now, 10, 40))));
    let shared = incidents_after(|rig, now| {
        ["m", "other"]
            .map(|of| rig.generate(of, now, 10, 40))
            .into()
    });
    for kinds in [reloading, busier, shared] {
        assert!(!kinds.contains(&Kind::Slower), "{kinds:?}");
    }
}
