//! Finds the Python in which a command would run vLLM, and asks it what is installed.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::{fs::PermissionsExt, net::UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs::File, os::fd::OwnedFd, thread};

use super::Installation;

const PROBE: &str = include_str!("probe.py");
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: u64 = 4096;

/// The options of Python that change where it looks for packages.
const PATH_OPTIONS: &str = "EIPSs";

pub(in crate::cli) struct Python {
    program: PathBuf,
    options: Vec<String>,
    runs_module: bool,
}

enum Target {
    Module(String),
    Script(PathBuf),
    Other,
}

impl Python {
    /// `None` if the command is not vLLM, or hides its Python behind a wrapper.
    pub(in crate::cli) fn of(command: &Command) -> Option<Self> {
        let program = Path::new(command.get_program());
        if is_vllm(program) {
            let is_bare = program.as_os_str() == "vllm";
            return Self::of_script(&if is_bare {
                on_path("vllm")?
            } else {
                program.into()
            });
        }
        let (python, target) = Self::parse(program, command.get_args())?;
        match target {
            Target::Module(name) => (name.split('.').next() == Some("vllm")).then_some(python),
            Target::Script(path) => is_vllm(&path).then_some(python),
            Target::Other => None,
        }
    }

    /// The `python3` that a shell would run.
    pub(in crate::cli) fn on_path() -> Option<Self> {
        Some(Self::parse(&on_path("python3")?, std::iter::empty())?.0)
    }

    pub(in crate::cli) fn of_script(script: &Path) -> Option<Self> {
        // Opening a FIFO would block.
        let script = script.canonicalize().ok().filter(|path| path.is_file())?;
        let mut head = Vec::new();
        let mut file = File::open(&script).ok()?.take(MAX_HEAD_BYTES);
        file.read_to_end(&mut head).ok()?;
        Self::of_shebang(&String::from_utf8_lossy(&head), script.parent()?)
    }

    fn of_shebang(head: &str, folder: &Path) -> Option<Self> {
        let mut lines = head.lines();
        let shebang = lines.next()?.strip_prefix("#!")?;
        // pip and uv go through a shell if the path is long or has a space, or is to be relative.
        let words = match lines.next().and_then(|line| line.strip_prefix("'''exec' ")) {
            Some(line) => {
                let own_folder = shlex::try_quote(folder.to_str()?).ok()?;
                shlex::split(
                    &line.replace(r#""$(dirname -- "$(realpath -- "$0")")""#, &own_folder),
                )?
            }
            None => shebang.split_whitespace().map(String::from).collect(),
        };
        let mut words = (words.iter().map(OsStr::new))
            .skip_while(|&word| Path::new(word).ends_with("env") || word == "-S");
        Some(Self::parse(Path::new(words.next()?), words)?.0)
    }

    fn parse<'a>(
        program: &Path,
        arguments: impl Iterator<Item = &'a OsStr>,
    ) -> Option<(Self, Target)> {
        if !program.file_name()?.to_str()?.starts_with("python") {
            return None;
        }
        let mut arguments = arguments.map(OsStr::to_string_lossy);
        let mut options = Vec::new();
        let target = loop {
            let Some(argument) = arguments.next() else {
                break Target::Other;
            };
            let Some(letters) = argument.strip_prefix('-') else {
                break Target::Script(argument.into_owned().into());
            };
            if letters.is_empty() || letters.starts_with('-') {
                break Target::Other;
            }
            // Letters may be joined, and these four take the rest or the next word as their value.
            let end = letters.find(['c', 'm', 'W', 'X']).unwrap_or(letters.len());
            let (switches, valued) = letters.split_at(end);
            let kept = switches.chars().filter(|&it| PATH_OPTIONS.contains(it));
            options.extend(kept.map(|letter| format!("-{letter}")));
            if let Some((letter, joined)) = valued.split_at_checked(1) {
                let value = match joined {
                    "" => arguments.next()?.into_owned(),
                    joined => joined.to_owned(),
                };
                match letter {
                    "m" => break Target::Module(value),
                    "c" => break Target::Other,
                    _ => {}
                }
            }
        };
        let python = Self {
            program: program.into(),
            options,
            runs_module: matches!(target, Target::Module(_)),
        };
        Some((python, target))
    }

    /// It starts no thread, so that `run` can fork afterwards.
    pub(in crate::cli) fn probe(&self) -> Result<Installation, String> {
        let program = self.program.display();
        let (output, input) = UnixStream::pair().map_err(|error| error.to_string())?;
        let mut child = Command::new(&self.program)
            .args(&self.options)
            .args([
                "-c",
                PROBE,
                if self.runs_module { "module" } else { "script" },
            ])
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(input))
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| format!("cannot run {program}: {error}"))?;
        let found = read_installation(output);

        // The program must not inherit a child, but one that is stuck on a mount cannot be awaited.
        let _ = child.kill();
        let deadline = Instant::now() + Duration::from_secs(2);
        while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        found.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => format!("{program} ended without listing its packages"),
            _ => format!("{program} did not list its packages in {PROBE_TIMEOUT:?}"),
        })
    }
}

fn read_installation(mut output: UnixStream) -> io::Result<Installation> {
    let deadline = Instant::now() + PROBE_TIMEOUT;
    let (mut line, mut byte) = (Vec::new(), [0]);
    loop {
        // A timeout of zero is an error.
        output.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        output.read_exact(&mut byte)?;
        line.extend(byte);
        if byte == *b"\n" {
            match serde_json::from_slice(&line) {
                Ok(installation) => return Ok(installation),
                Err(_) => line.clear(),
            }
        }
    }
}

fn is_vllm(path: &Path) -> bool {
    path.ends_with("vllm")
}

/// The `vllm` that a shell would run.
pub(in crate::cli) fn on_path(program: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        (path.metadata()).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let folders = env::var_os("PATH")?;
    let mut paths = env::split_paths(&folders).map(|folder| folder.join(program));
    paths.find(is_program)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(python: Option<Python>) -> Option<String> {
        python.map(|it| format!("{}{}", it.program.display(), it.options.concat()))
    }

    #[test]
    fn python_runs_vllm_only_if_that_is_its_module_or_its_script() {
        for (line, expected) in [
            (
                "python -m vllm.entrypoints.openai.api_server",
                Some("python"),
            ),
            (
                "/v/python3.12 -u -X dev -Wignore -Ismvllm serve",
                Some("/v/python3.12-I-s"),
            ),
            ("python3 /v/bin/vllm serve", Some("python3")),
            ("python -m vllm_router", None),
            ("python server.py -m vllm", None),
            ("python -c pass -m vllm", None),
            ("python -m", None),
            ("git -m vllm", None),
        ] {
            let mut line = line.split(' ');
            let mut command = Command::new(line.next().unwrap());
            let found = words(Python::of(command.args(line)));
            assert_eq!(found.as_deref(), expected, "{command:?}");
        }
    }

    #[test]
    fn each_installers_shebang_gives_its_python_and_a_wrapper_gives_none() {
        let through_shell = |python| format!("#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n");
        let relative = r#""$(dirname -- "$(realpath -- "$0")")"/'python'"#;
        for (head, expected) in [
            ("#!/v/bin/python\nimport sys".into(), Some("/v/bin/python")),
            (
                "#! /usr/bin/python3 -sP".into(),
                Some("/usr/bin/python3-s-P"),
            ),
            ("#!/usr/bin/env python3".into(), Some("python3")),
            ("#!/usr/bin/env -S python3 -I".into(), Some("python3-I")),
            (through_shell(r#""/a b/python""#), Some("/a b/python")),
            (through_shell(relative), Some("/my venv/python")),
            ("#!/usr/bin/env bash\nexec pyenv exec vllm".into(), None),
            ("\x7fELF".into(), None),
        ] {
            let found = words(Python::of_shebang(&head, Path::new("/my venv")));
            assert_eq!(found.as_deref(), expected, "{head}");
        }
    }
}
