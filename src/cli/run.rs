//! `inferometer run`: becomes another program, with the capture library named in its environment.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

use inferometer_model::Identity;
use inferometer_recorder::internal::{WARNED_VARIABLE, check_exporter};

use super::{inherited, output::remark, running::Failure};

const LIBRARY: &str = "libinferometer_capture.so";
const LIBRARY_VARIABLE: &str = "INFEROMETER_CAPTURE_LIB";
const INJECTION_VARIABLES: [&str; 2] = ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"];

/// Run an unmodified program, and record its kernels, copies and NVTX ranges
///
/// The program and all its workers send their totals to `inferometer serve`, at
/// INFEROMETER_ENDPOINT (default http://127.0.0.1:4318). OTEL_SERVICE_NAME names the service, which
/// is otherwise called after the program. Signals, standard streams and the exit status are the
/// program's own.
#[derive(clap::Args)]
pub(super) struct Run {
    /// Time each launch of a CUDA graph as a whole (the default), or each kernel in it
    #[arg(long, value_parser = ["whole", "nodes"], ignore_case = true)]
    graphs: Option<String>,

    /// Also record CUDA's API calls, or waits for the GPU; both cost more
    #[arg(
        long,
        value_name = "KINDS",
        value_parser = ["api", "sync"],
        value_delimiter = ',',
        ignore_case = true
    )]
    capture: Vec<String>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Run {
    /// Returns only if the program cannot be started.
    pub(super) fn run(self) -> Result<ExitCode, Failure> {
        let (program, arguments) = self.command.split_first().ok_or("name a program to run")?;
        let mut command = Command::new(program);
        command.args(arguments);
        match other_profiler() {
            Some(variable) => remark(
                "inferometer",
                &format!("{variable} names another profiler, so the program runs without capture"),
            ),
            None => self.inject(&mut command)?,
        }
        inherited::restore_for(&mut command);

        let error = command.exec();
        let (status, cause) = match error.kind() {
            ErrorKind::NotFound => (127, "not found; check its name and PATH".to_owned()),
            _ => (126, error.to_string()),
        };
        remark("error", &format!("cannot run {program:?}: {cause}"));
        Ok(ExitCode::from(status))
    }

    fn inject(&self, command: &mut Command) -> Result<(), NoLibrary> {
        let library = capture_library()?;
        command.envs(INJECTION_VARIABLES.map(|variable| (variable, &library)));
        if let Some(graphs) = &self.graphs {
            command.env("INFEROMETER_GRAPHS", graphs.to_lowercase());
        }
        if !self.capture.is_empty() {
            command.env("INFEROMETER_CAPTURE", self.capture.join(",").to_lowercase());
        }

        let mut identity = inferometer_recorder::identity();
        if identity.get(Identity::SERVICE).is_none()
            && let Some(name) = Path::new(command.get_program()).file_name()
        {
            let name = name.to_string_lossy().into_owned();
            identity = identity.with_service(&name);
            command.env("OTEL_SERVICE_NAME", name);
        }
        // Before the check, which starts a thread.
        #[cfg(target_os = "linux")]
        super::cpu_events::count(identity.clone());
        if let Err(line) = check_exporter(identity) {
            remark("inferometer", &line);
            command.env(WARNED_VARIABLE, "1");
        }
        Ok(())
    }
}

/// The injection variable that names a library other than ours, if one does.
fn other_profiler() -> Option<&'static str> {
    INJECTION_VARIABLES.into_iter().find(|variable| {
        path_in(variable)
            .is_some_and(|path| !path.ends_with(LIBRARY) && Some(path) != capture_library().ok())
    })
}

fn path_in(variable: &str) -> Option<PathBuf> {
    let value = env::var_os(variable).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

/// Why there is no capture library, and how to get one.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoLibrary {
    #[error("{LIBRARY_VARIABLE} is {0:?}, which is no file; set it to the path of {LIBRARY}")]
    WrongPath(PathBuf),
    #[error(
        "{LIBRARY} is neither beside this command nor in ../lib, where `cargo install` puts no \
         library; set {LIBRARY_VARIABLE} to its path, or run this in a clone of inferometer's \
         repository:\n\n    \
         cargo build --locked --release --package inferometer-capture --target-dir target\n    \
         install target/release/{LIBRARY} {folder}",
        folder = shell_word(.0)
    )]
    NotInstalled(PathBuf),
    #[error("cannot look for {LIBRARY}: {0}; set {LIBRARY_VARIABLE} to its full path")]
    Io(#[from] io::Error),
}

fn shell_word(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).expect("a path has no NUL").into()
}

/// The library's absolute path, since a worker may load it from another working directory.
pub(crate) fn capture_library() -> Result<PathBuf, NoLibrary> {
    if let Some(path) = path_in(LIBRARY_VARIABLE) {
        if !path.is_file() {
            return Err(NoLibrary::WrongPath(path));
        }
        return Ok(path::absolute(path)?);
    }
    let mut folder = env::current_exe()?;
    folder.pop();
    [
        folder.join(LIBRARY),
        folder.with_file_name("lib").join(LIBRARY),
    ]
    .into_iter()
    .find(|path| path.is_file())
    .ok_or(NoLibrary::NotInstalled(folder))
}
