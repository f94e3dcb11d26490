//! What the command says of itself: its version, and its completion scripts.

use std::process::Command;

use crate::binary::{self, inferometer};

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn both_flags_give_the_name_and_the_version() {
    let line = concat!("inferometer ", env!("CARGO_PKG_VERSION"), "\n");
    for flag in ["--version", "-V"] {
        assert_eq!(printed(&mut inferometer(&[flag])), line);
    }
}

#[test]
fn each_shell_gets_a_script_of_its_own_kind_with_the_flags() {
    for (shell, mark) in [
        ("bash", "complete -F _inferometer"),
        ("ZSH", "#compdef inferometer"),
        ("fish", "complete -c inferometer"),
        ("elvish", "edit:completion:arg-completer[inferometer]"),
        ("PowerShell", "Register-ArgumentCompleter"),
    ] {
        let script = printed(&mut inferometer(&["completions", shell]));
        assert!(script.contains(mark), "{shell}");
        assert!(script.contains("otlp-grpc"), "{shell}");
    }
}

#[test]
fn an_unknown_shell_is_refused_with_the_known_ones() {
    let message = binary::refusal(&mut inferometer(&["completions", "tcsh"]));
    assert!(
        message.contains("bash") && message.contains("zsh"),
        "{message}"
    );
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let (_, writer) = std::io::pipe().unwrap();
    printed(inferometer(&["completions", "bash"]).stdout(writer));
}
