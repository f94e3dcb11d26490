//! The demo as a user runs it, on a tiny model with random weights.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{fs, thread};

use serde::Deserialize;

const TINY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tiny");

fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inferometer-demo"));
    // Proxies and OTEL_* variables would take the tests' traffic off this machine.
    command.env_clear().arg("--listen=127.0.0.1:0");
    command
}

fn error_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[derive(Deserialize)]
struct Totals {
    requests: u64,
    input_tokens: u64,
    output_tokens: u64,
}

struct Demo {
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl Demo {
    fn start(flags: &[&str]) -> Self {
        let mut child = command()
            .args(["--random-weights", "--model", TINY, "--max-tokens=6"])
            .args(flags)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, stdout }
    }

    fn line_after(&mut self, prefix: &str) -> String {
        self.stdout
            .find_map(|line| Some(line.unwrap().strip_prefix(prefix)?.to_owned()))
            .unwrap_or_else(|| panic!("the demo ended before a line with {prefix:?}"))
    }

    fn totals(&mut self) -> Totals {
        serde_json::from_str(&self.line_after("totals: ")).unwrap()
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        let status = Command::new("sh").args(["-c", &kill]).status().unwrap();
        assert!(status.success());
    }

    /// Waits for a clean exit, and returns what was left of stdout.
    fn finish(&mut self) -> String {
        let rest: Vec<_> = self.stdout.by_ref().map(Result::unwrap).collect();
        assert!(self.child.wait().unwrap().success());
        rest.join("\n")
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn scrape(address: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}

fn sum(metrics: &str, name: &str, label: &str) -> u64 {
    let values = metrics
        .lines()
        .filter(|line| line.starts_with(&format!("{name}{{")) && line.contains(label))
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
    values.sum::<f64>() as u64
}

#[test]
fn the_recorder_counts_the_tokens_that_the_demo_generated() {
    let mut demo = Demo::start(&["--requests=3"]);
    let url = demo.line_after("metrics: http://");
    let totals = demo.totals();
    let metrics = scrape(url.trim_end_matches("/metrics"));

    let tokens = |kind| sum(&metrics, "inferometer_tokens_total", kind);
    let count = |histogram| sum(&metrics, &format!("{histogram}_seconds_count"), "");
    assert_eq!(totals.requests, 3);
    assert!(totals.output_tokens > 3);
    assert_eq!(tokens(r#"type="input""#), totals.input_tokens);
    assert_eq!(tokens(r#"type="output""#), totals.output_tokens);
    assert_eq!(count("gen_ai_server_time_to_first_token"), 3);
    assert_eq!(
        count("inferometer_inter_token_latency"),
        totals.output_tokens - 3
    );
}

#[test]
fn ctrl_c_stops_an_endless_run_and_prints_the_report() {
    let mut demo = Demo::start(&[]);
    demo.line_after("> ");
    demo.signal("INT");

    assert!(demo.totals().output_tokens > 0);
    let report = demo.finish();
    assert!(report.contains("down_proj"), "{report}");
    assert!(report.contains("kv_cache_append"), "{report}");
}

#[test]
fn the_json_report_holds_a_cache_copy_for_each_layer_of_each_step() {
    let mut demo = Demo::start(&["--requests=2", "--json"]);
    let steps = demo.totals().output_tokens;
    demo.signal("TERM");

    let report: serde_json::Value = serde_json::from_str(&demo.line_after("report: ")).unwrap();
    let layers = 2;
    assert_eq!(report["transfers"][0]["count"], layers * steps, "{report}");
}

#[test]
fn sigusr1_turns_the_slowdown_on_and_off() {
    let mut demo = Demo::start(&["--requests=1", "--slow-op=rope", "--slow-factor=3"]);
    demo.totals();
    let stderr = BufReader::new(demo.child.stderr.take().unwrap()).lines();
    let mut changes = stderr
        .map(Result::unwrap)
        .filter(|line| line.starts_with("slowdown: "));

    for expected in ["slowdown: on, rope does its work 3 times", "slowdown: off"] {
        demo.signal("USR1");
        assert_eq!(changes.next().unwrap(), expected);
    }
}

#[test]
fn the_event_log_has_a_line_for_each_run_of_an_op() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let path = log.path().to_str().unwrap();
    let mut demo = Demo::start(&["--requests=2", "--event-log", path]);
    let totals = demo.totals();
    demo.signal("TERM");
    demo.finish();

    let log = fs::read_to_string(path).unwrap();
    let lm_heads = log.lines().filter(|line| line.contains("lm_head"));
    assert_eq!(lm_heads.count() as u64, totals.output_tokens);
}

#[test]
fn the_trace_is_whole_json_with_a_span_for_each_run_of_an_op() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let mut demo = Demo::start(&["--requests=2", "--trace", trace.path().to_str().unwrap()]);
    let totals = demo.totals();
    demo.signal("TERM");
    demo.finish();

    let events: Vec<serde_json::Value> = serde_json::from_reader(trace).unwrap();
    let lm_heads = (events.iter()).filter(|event| event["ph"] == "X" && event["name"] == "lm_head");
    assert_eq!(lm_heads.count() as u64, totals.output_tokens);
}

#[test]
fn a_folder_that_lacks_a_file_is_refused_with_its_name() {
    let error = error_of(command().args(["--model", TINY]));
    assert!(error.contains("tiny/tokenizer.json"), "{error}");
}

#[test]
fn a_model_of_another_architecture_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let config = r#"{"model_type": "gpt2"}"#;
    fs::write(folder.path().join("config.json"), config).unwrap();

    let error = error_of(command().arg("--model").arg(folder.path()));
    assert!(error.contains(r#"model_type is "gpt2""#), "{error}");
}

#[test]
fn a_reply_longer_than_the_context_is_refused() {
    let flags = ["--random-weights", "--model", TINY, "--max-tokens=256"];
    let error = error_of(command().args(flags));
    assert!(error.contains("lower --max-tokens"), "{error}");
}

#[test]
fn a_download_that_is_cut_short_is_not_kept() {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = hub.accept().unwrap();
        let head = BufReader::new(&stream).lines().map(Result::unwrap);
        head.take_while(|line| !line.is_empty()).for_each(drop);
        let reply = b"HTTP/1.1 200 OK\r\ncontent-length: 1000\r\n\r\n{";
        stream.write_all(reply).unwrap();
    });
    let cache = tempfile::tempdir().unwrap();

    let error = error_of(
        command()
            .env("HF_ENDPOINT", &endpoint)
            .env("XDG_CACHE_HOME", cache.path()),
    );
    assert!(error.contains(&endpoint), "{error}");
    assert!(error.contains("--random-weights"), "{error}");

    let model = "inferometer/HuggingFaceTB/SmolLM2-135M-Instruct";
    let folder = cache.path().join(model);
    assert!(folder.join("config.json.partial").exists());
    assert!(!folder.join("config.json").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn hotspots_name_the_function_that_answers_prompts() {
    let mut demo = Demo::start(&["--requests=20", "--hotspots=1000", "--json"]);
    demo.totals();
    demo.signal("INT");
    let report: serde_json::Value = serde_json::from_str(&demo.line_after("report: ")).unwrap();
    let functions = report["hotspots"]["functions"].to_string();
    assert!(functions.contains("next_token"), "{functions}");
}
