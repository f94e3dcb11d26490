//! The recorder against a stand-in driver and a stand-in profiler, which the C compiler builds.
//!
//! A process loads each library once, so every test runs again in a process of its own.

#![cfg(target_os = "linux")]

#[cfg(feature = "cuda-12")]
mod cuda;
mod nvtx;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

const IS_CHILD: &str = "INFEROMETER_TEST_CHILD";

fn compile(source: &str, library: PathBuf) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/gpu")
        .join(source);
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"])
        .args([&library, &source]);
    assert!(cc.status().unwrap().success());
    library
}

/// Runs `test` in a process that `prepare` has set up, and gives the parent its standard error.
fn in_child(prepare: impl FnOnce(&Path, &mut Command), test: impl FnOnce()) -> Option<String> {
    if env::var_os(IS_CHILD).is_some() {
        inferometer_recorder::enable();
        test();
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command
        .env(IS_CHILD, "1")
        .env_remove("NVTX_INJECTION64_PATH");
    prepare(folder.path(), &mut command);

    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(
        output.status.success() && stdout.contains(" 1 passed"),
        "{stdout}{stderr}"
    );
    Some(stderr)
}

fn add_profiler(folder: &Path, command: &mut Command) {
    let library = compile("profiler.c", folder.join("profiler.so"));
    command.env("NVTX_INJECTION64_PATH", library);
}
