//! `inferometer report` as its users run it.

mod exporters;
mod files;

use std::process::Command;

use crate::binary;

fn report(arguments: &[&str]) -> Command {
    binary::inferometer(&[&["report"], arguments].concat())
}

/// The standard output of a command that must succeed.
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The message of a command that must fail and print nothing else.
fn error(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(1), &[][..]),
        "{output:?}"
    );
    String::from_utf8(output.stderr).unwrap()
}

fn json(command: &mut Command) -> serde_json::Value {
    binary::json(command.args(["--format", "json"]))
}
