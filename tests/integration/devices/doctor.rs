use std::net::{SocketAddr, TcpListener};
use std::{fs, process::Command};

use super::node::{Node, Page, STAND_IN, UUIDS};
use super::nvidia::H100;
use crate::binary::{self, Serve};

const TOKEN: &str = "s3cret-t0ken";

fn doctor(node: &Node, endpoint: SocketAddr, metrics: SocketAddr) -> Command {
    let mut command = node.host(binary::inferometer(&["doctor"]));
    command.arg(format!("--metrics={metrics}"));
    command.env("INFEROMETER_ENDPOINT", endpoint.to_string());
    command.env("CUDA_HOME", node.path("cuda"));
    command
}

struct Report {
    text: String,
    code: i32,
}

impl Report {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
            code: output.status.code().unwrap(),
        }
    }

    /// Checks the finding that begins with `start`, whatever its spacing.
    #[track_caller]
    fn says(&self, start: &str, parts: &[&str]) {
        let findings = self.text.replace("\n ", " ");
        let found = (findings.lines())
            .map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
            .any(|line| line.starts_with(start) && parts.iter().all(|part| line.contains(part)));
        assert!(found, "no {start:?} with {parts:?} in:\n{}", self.text);
    }
}

fn exporter(token: &[(&str, &str)]) -> Serve {
    Serve::start(&["--nvml-lib", "off", "--sysfs-root", "off"], token)
}

/// A port that refuses connections, and is nobody else's while the socket lives.
fn closed_port() -> (tokio::net::TcpSocket, SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

fn install_cupti(node: &Node, folder: &str, version: &str) {
    node.write("nvml", &[("cupti", version)]);
    node.write(folder, &[]);
    fs::copy(&*STAND_IN, node.path(folder).join("libcupti.so.12")).unwrap();
}

#[test]
fn a_sound_node_is_described_and_the_exporter_records_nothing_of_the_visit() {
    let node = Node::new(2);
    node.write("nvml", &[("version", "570.86.15")]);
    node.write("nvml/0", H100);
    node.write("nvml/1", &[("name", "T4\u{1b}[2J")]);
    let wheel = "venv/lib/python3.12/site-packages/nvidia/cuda_cupti/lib";
    install_cupti(&node, wheel, "26");
    let serve = exporter(&[("INFEROMETER_TOKEN", TOKEN)]);
    let mut command = doctor(&node, serve.http(), serve.address);
    command.env("INFEROMETER_TOKEN", TOKEN);
    command.env("INFEROMETER_CAPTURE_LIB", &*STAND_IN);
    let report = Report::of(command.env("VIRTUAL_ENV", node.path("venv")));

    report.says("ok NVIDIA driver version 570.86.15", &[]);
    report.says("ok NVML 2 GPUs", &[]);
    let reads = "NVLink, errors (xid, corrected, uncorrected), occupancy, memory bandwidth";
    report.says("ok nvml/0", &["H100", UUIDS[0], reads]);
    report.says("ok nvml/1", &["reads: power the GPU lacks: utilization"]);
    report.says("ok libcupti", &[wheel, "API version 26"]);
    report.says("ok capture library", &[STAND_IN.to_str().unwrap()]);
    report.says("ok endpoint", &["with this token"]);
    report.says("ok metrics", &[env!("CARGO_PKG_VERSION")]);
    report.says("missing data", &["inferometer run"]);
    assert!(!report.text.contains(TOKEN) && !report.text.contains('\u{1b}'));
    assert_eq!(report.code, 0);

    let page = Page::of(&serve);
    let is_counted = |line: &&str| line.contains("_total{") && !line.ends_with(" 0");
    assert_eq!(Vec::from_iter(page.0.lines().filter(is_counted)), [""; 0]);
}

#[test]
fn what_is_only_missing_gets_a_fix_and_is_no_failure() {
    let node = Node::new(0);
    node.write("nvml", &[("init", "error 9")]);
    let card = [("vendor", "0x10de\n"), ("class", "0x030200\n")];
    node.write("sys/bus/pci/devices/0000:3b:00.0", &card);
    let clock = [("current_clocksource", "hpet\n")];
    node.write("sys/devices/system/clocksource/clocksource0", &clock);
    install_cupti(&node, "cuda/lib64", "error 999");
    let (_socket, nobody) = closed_port();
    let report = Report::of(&mut doctor(&node, nobody, nobody));

    report.says("missing NVIDIA driver", &["has an NVIDIA GPU", "modprobe"]);
    report.says("missing NVML", &["not loaded", "--nvml-lib"]);
    report.says("missing AMD sysfs", &["--sysfs-root"]);
    report.says("missing libcupti", &["error 999", "driver"]);
    report.says("missing clock", &["hpet", "fix: write tsc"]);
    report.says("missing endpoint", &["fix: start `inferometer serve`"]);
    report.says("missing metrics", &[&nobody.to_string()]);
    assert_eq!(report.code, 0);
}

#[test]
fn it_ends_and_names_whatever_hangs_or_is_unfit() {
    let node = Node::new(2);
    node.write("nvml/0", &[("power", "hang")]);
    install_cupti(&node, "cuda/extras/CUPTI/lib64", "17");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap();
    let mut command = doctor(&node, silent, silent);
    let report = Report::of(command.env("INFEROMETER_CAPTURE_LIB", node.path("no.so")));

    report.says("BROKEN nvml/0", &["has not answered", "dmesg"]);
    report.says("ok nvml/1", &["reads: power"]);
    report.says("BROKEN libcupti", &["API version 17"]);
    report.says("BROKEN capture library", &["no.so", "fix: set it"]);
    report.says("BROKEN endpoint", &["in time"]);
    report.says("BROKEN metrics", &["in time"]);
    assert_eq!(report.code, 1);
}

#[test]
fn a_wrong_token_port_or_address_is_named_and_no_secret_is_shown() {
    let node = Node::new(0);
    let serve = exporter(&[("INFEROMETER_TOKEN", TOKEN)]);
    let (http, metrics) = (serve.http(), serve.address);
    for (endpoint, token, cause) in [
        (format!("{http}"), "", "wants a token"),
        (
            format!("HTTP://me:s3cret@{http}/?s3cret"),
            "s3cret",
            "refuses the token",
        ),
        (format!("{http}"), "s3cret\nt0ken", "control character"),
        (format!("{metrics}"), TOKEN, "answers 404"),
        (format!("https://{http}"), TOKEN, "without TLS"),
        (format!("http://{http}/s3cret@{http}"), TOKEN, "malformed"),
    ] {
        let mut command = doctor(&node, http, metrics);
        command.env("INFEROMETER_ENDPOINT", endpoint);
        let report = Report::of(command.env("INFEROMETER_TOKEN", token));
        report.says("BROKEN endpoint", &[cause, "fix:"]);
        assert!(!report.text.contains("s3cret"), "{}", report.text);
        assert_eq!(report.code, 1);
    }
}

#[test]
fn the_engine_at_hand_its_data_and_what_was_dropped_are_described() {
    use std::os::unix::fs::PermissionsExt;

    use crate::ingest::sender::{export, request, span, text};

    let node = Node::new(0);
    let found = r#"{"python":"py","has_vllm":false,"has_package":false,"is_registered":false,
        "has_pip":true,"sglang":"0.5.11","is_registered_for_sglang":false}"#;
    let python = format!("#!/bin/sh\necho '{}'", found.replace('\n', ""));
    node.write("bin", &[("python3", &python), ("ollama", "")]);
    for name in ["bin/python3", "bin/ollama"] {
        fs::set_permissions(node.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let serve = exporter(&[]);
    let bad = span("bad", &[("inferometer.clock", text("sundial"))]);
    export(&serve, &request("chat", vec![span("gemm", &[]), bad]));
    let mut command = doctor(&node, serve.http(), serve.address);
    command.arg(format!("--prometheus={}", serve.address));
    let report = Report::of(command.env("PATH", node.path("bin")));

    report.says("BROKEN SGLang plugin", &["not installed", "pip install ."]);
    report.says("ok other engine ollama", &["--proxy", "11434"]);
    report.says("ok data chat: requests 0, tokens 0, steps 0, ops 1", &[]);
    report.says("missing verdict", &["shape"]);
    report.says("missing dropped bad_attribute 1", &[]);
    report.says("BROKEN Prometheus", &["404"]);
    assert!(!report.text.contains("vLLM"), "{}", report.text);
}
