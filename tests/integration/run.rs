//! `inferometer run`, with a shell as the program. A shell loads no library, so any file will do.

#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output, Stdio};
use std::{fs, path::Path};

use crate::binary::{Serve, before_silence, inferometer};

const BINARY: &str = env!("CARGO_BIN_EXE_inferometer");
const LIBRARY: &str = "libinferometer_capture.so";

fn with_exporter<'a>(command: &'a mut Command, exporter: &Serve) -> &'a mut Command {
    (command.env("INFEROMETER_ENDPOINT", exporter.http().to_string()))
        .env("INFEROMETER_CAPTURE_LIB", BINARY)
}

fn shell(exporter: &Serve, flags: &[&str], script: &str) -> Command {
    let mut command = inferometer(&[&["run"], flags, &["--", "/bin/sh", "-c", script]].concat());
    with_exporter(&mut command, exporter);
    command
}

/// The exit code, standard output and standard error.
fn outcome(command: &mut Command) -> (Option<i32>, String, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let stdout = String::from_utf8(stdout).unwrap();
    (status.code(), stdout, before_silence(stderr))
}

#[test]
fn streams_and_status_are_the_programs_own() {
    let exporter = Serve::start(&[], &[]);
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(b"in\n").unwrap();
    let mut command = shell(&exporter, &[], "read x; echo $x; echo err >&2; exit 42");
    let found = outcome(command.stdin(input.reopen().unwrap()));
    assert_eq!(found, (Some(42), "in\n".into(), "err\n".into()));
}

#[test]
fn a_program_that_records_nothing_is_told_of_the_proxy_at_its_exit_and_ollama_at_its_start() {
    let (exporter, folder) = (Serve::start(&[], &[]), tempfile::tempdir().unwrap());
    let ollama = folder.path().join("ollama");
    std::os::unix::fs::symlink("/bin/sh", &ollama).unwrap();
    let mut command = inferometer(&["run", ollama.to_str().unwrap(), "-c", "echo serving >&2"]);
    let command = with_exporter(&mut command, &exporter).env("TMPDIR", folder.path());
    let stderr = String::from_utf8(command.output().unwrap().stderr).unwrap();

    let [before, own, after] = Vec::from_iter(stderr.lines()).try_into().unwrap();
    assert_eq!(own, "serving");
    assert!(after.contains("recorded no steps, requests, kernels or ranges"));
    for line in [before, after] {
        assert!(
            line.contains("--proxy 127.0.0.1:8001=http://127.0.0.1:11434"),
            "{line}"
        );
    }
    assert_eq!(
        fs::read_dir(folder.path()).unwrap().count(),
        1,
        "a file is left"
    );
}

#[test]
fn sglang_is_let_load_the_plugin() {
    let exporter = Serve::start(&[], &[]);
    for (given, seen) in [("", "\n"), ("theirs", "theirs,inferometer\n")] {
        let mut command = shell(&exporter, &[], "echo $SGLANG_PLUGINS");
        assert_eq!(outcome(command.env("SGLANG_PLUGINS", given)).1, seen);
    }
}

#[test]
fn the_program_keeps_the_pid_and_so_takes_its_signals() {
    let exporter = Serve::start(&[], &[]);
    let mut command = shell(&exporter, &[], "echo $$; kill -USR1 $$");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let pid = BufReader::new(child.stdout.take().unwrap()).lines().next();
    assert_eq!(pid.unwrap().unwrap(), child.id().to_string());
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGUSR1));
}

#[test]
fn sigpipe_and_closed_streams_are_as_the_caller_left_them() {
    let exporter = Serve::start(&[], &[]);
    let survives = |setup: &str, script: &str| {
        let mut caller = Command::new("/bin/sh");
        let line = format!(r#"{setup}; exec "$0" run /bin/sh -c "$1""#);
        caller.env_clear().args(["-c", &line, BINARY, script]);
        outcome(with_exporter(&mut caller, &exporter)).0 == Some(0)
    };
    assert!(!survives(":", "kill -PIPE $$"));
    assert!(survives("trap '' PIPE", "kill -PIPE $$"));
    assert!(survives(":", "test -e /proc/$$/fd/0"));
    assert!(!survives("exec <&-", "test -e /proc/$$/fd/0"));
}

#[test]
fn a_program_that_cannot_start_gives_a_shells_status() {
    let exporter = Serve::start(&[], &[]);
    let plain_file = tempfile::NamedTempFile::new().unwrap();
    for (program, status) in [
        ("no-such-program", 127),
        (plain_file.path().to_str().unwrap(), 126),
    ] {
        let (code, _, error) = outcome(with_exporter(
            &mut inferometer(&["run", program]),
            &exporter,
        ));
        assert_eq!(code, Some(status));
        assert!(error.contains(program), "{error}");
    }
}

#[test]
fn flags_and_the_library_reach_the_programs_environment() {
    let exporter = Serve::start(&[], &[]);
    let script = "echo $INFEROMETER_GRAPHS $INFEROMETER_CAPTURE $CUDA_INJECTION64_PATH $NVTX_INJECTION64_PATH";
    let mut command = shell(&exporter, &["--graphs=Nodes", "--capture=api,SYNC"], script);
    command.current_dir(Path::new(BINARY).parent().unwrap());
    let (_, found, _) = outcome(command.env("INFEROMETER_CAPTURE_LIB", "inferometer"));
    let library = fs::canonicalize(BINARY).unwrap();
    assert_eq!(
        found,
        format!("nodes api,sync {0} {0}\n", library.display())
    );
}

#[test]
fn the_service_is_called_after_the_program_unless_it_has_a_name() {
    let exporter = Serve::start(&[], &[]);
    let name = |variable, value| {
        outcome(shell(&exporter, &[], "echo $OTEL_SERVICE_NAME").env(variable, value)).1
    };
    assert_eq!(name("OTEL_SERVICE_NAME", ""), "sh\n");
    assert_eq!(name("OTEL_SERVICE_NAME", "chat"), "chat\n");
    assert_eq!(name("OTEL_RESOURCE_ATTRIBUTES", "service.name=chat"), "\n");
}

#[test]
fn an_engine_traces_every_request_unless_the_user_chose_a_sampler() {
    let exporter = Serve::start(&[], &[]);
    for (given, used) in [("", "always_on\n"), ("traceidratio", "traceidratio\n")] {
        let mut command = shell(&exporter, &[], "echo $OTEL_TRACES_SAMPLER");
        assert_eq!(outcome(command.env("OTEL_TRACES_SAMPLER", given)).1, used);
    }
}

#[test]
fn another_profiler_is_left_alone() {
    let exporter = Serve::start(&[], &[]);
    let mut command = shell(
        &exporter,
        &[],
        "echo $CUDA_INJECTION64_PATH,$NVTX_INJECTION64_PATH",
    );
    let (code, found, remark) = outcome(command.env("CUDA_INJECTION64_PATH", "/nsys/libTools.so"));
    assert_eq!((code, &*found), (Some(0), "/nsys/libTools.so,\n"));
    assert!(remark.contains("another profiler"), "{remark}");

    let ours = outcome(command.env("CUDA_INJECTION64_PATH", format!("/capture/{LIBRARY}")));
    assert_eq!(
        ours,
        (Some(0), format!("{BINARY},{BINARY}\n"), String::new())
    );
}

#[test]
fn an_exporter_that_is_down_or_silent_costs_one_line() {
    let check = |endpoint: &str, cause: &str| {
        let mut command = inferometer(&["run", "/bin/sh", "-c", "echo $INFEROMETER_WARNED"]);
        command.env("INFEROMETER_CAPTURE_LIB", BINARY);
        let (code, warned, remark) = outcome(command.env("INFEROMETER_ENDPOINT", endpoint));
        assert_eq!(
            (code, &*warned, remark.lines().count()),
            (Some(0), "1\n", 1)
        );
        assert!(remark.contains(cause), "{remark}");
    };
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    check(&address, "no answer");
    drop(silent);
    check(&address, &address);
    check("not a url", "INFEROMETER_ENDPOINT");
}

#[test]
fn the_library_is_found_beside_the_binary_or_in_lib_and_else_the_way_out_is_shown() {
    let exporter = Serve::start(&[], &[]);
    let prefix = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [bin, lib] =
        ["bin", "lib"].map(|folder| prefix.path().canonicalize().unwrap().join(folder));
    fs::create_dir(&bin).unwrap();
    fs::create_dir(&lib).unwrap();
    fs::hard_link(BINARY, bin.join("inferometer")).unwrap();
    let mut command = Command::new(bin.join("inferometer"));
    command.args(["run", "/bin/sh", "-c", "echo $NVTX_INJECTION64_PATH"]);
    with_exporter(command.env_clear(), &exporter).env("INFEROMETER_CAPTURE_LIB", "");

    let (code, found, error) = outcome(&mut command);
    assert_eq!((code, &*found), (Some(1), ""));
    assert!(error.contains("install inferometer again"));
    for library in [
        bin.join("inferometer-capture-library"),
        lib.join(LIBRARY),
        bin.join(LIBRARY),
    ] {
        fs::write(&library, "").unwrap();
        assert_eq!(outcome(&mut command).1, format!("{}\n", library.display()));
    }
    let (code, _, error) = outcome(command.env("INFEROMETER_CAPTURE_LIB", "typo.so"));
    assert_eq!(code, Some(1));
    assert!(error.contains("typo.so"), "{error}");
}
