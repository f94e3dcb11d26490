//! `inferometer run`: executes a program with the capture library and an exporter in its
//! environment.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

use inferometer_model::Identity;
use inferometer_recorder::internal::{GUESS_VARIABLE, WARNED_VARIABLE, check_exporter};

use super::{endpoint, inherited, output::remark, running::Failure, vllm};

const LIBRARY: &str = "libinferometer_capture.so";
/// Its name after `cargo install`.
const LIBRARY_FROM_CARGO: &str = "inferometer-capture-library";
const LIBRARY_VARIABLE: &str = "INFEROMETER_CAPTURE_LIB";
const SAMPLER_VARIABLE: &str = "OTEL_TRACES_SAMPLER";
const SGLANG_PLUGINS: &str = "SGLANG_PLUGINS";
const INJECTION_VARIABLES: [&str; 2] = ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"];

/// Run an unmodified program, and record an engine's steps and tokens, kernels, copies and NVTX ranges
///
/// `inferometer run -- vllm serve MODEL` is the whole set-up, with inferometer's wheel installed
/// beside vLLM 0.14 or later, or SGLang 0.5.11 or later. For llama.cpp, Ollama and other servers, use
/// `inferometer serve --proxy`.
///
/// The program and all its workers send their totals to the exporter at INFEROMETER_ENDPOINT. If
/// that is unset and no exporter answers at http://127.0.0.1:4318, `run` starts one, prints the
/// address of its page, and ends it five seconds after the last batch.
///
/// OTEL_SERVICE_NAME names the service, which otherwise has the name that the program gives, or its
/// file name. Signals, standard streams and the exit status are the program's own.
#[derive(clap::Args)]
pub(super) struct Run {
    /// Time the kernels, inside CUDA graphs too, of about 2% of steps (sampled, the default) or of
    /// all (nodes); or time every launch of a graph as a whole
    #[arg(long, value_parser = ["sampled", "whole", "nodes"], ignore_case = true)]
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
        let other_profiler = other_profiler();
        match other_profiler {
            Some(variable) => remark(
                "inferometer",
                &format!("{variable} names another profiler, so the program runs without capture"),
            ),
            None => self.inject(&mut command)?,
        }
        // A program of any name may use an engine as a library.
        command.envs(vllm::amended_plugins().map(|list| (vllm::PLUGINS_VARIABLE, list)));
        command.envs(amended_sglang_plugins().map(|list| (SGLANG_PLUGINS, list)));
        let vllm = vllm::Python::of(&command);
        vllm.iter().for_each(check_plugin);
        // An engine's tracer would otherwise leave out the requests that its callers do not sample.
        if env::var_os(SAMPLER_VARIABLE).is_none_or(|sampler| sampler.is_empty()) {
            command.env(SAMPLER_VARIABLE, "always_on");
        }
        let identity = name_service(&mut command);

        // Both need this process to have one thread, and the check starts another.
        let exporter = provide_exporter();
        #[cfg(target_os = "linux")]
        let silence = (other_profiler.is_none() && vllm.is_none())
            .then(|| super::silence::watch(&mut command))
            .flatten();
        #[cfg(target_os = "linux")]
        if other_profiler.is_none() {
            super::cpu_events::count(identity.clone(), &mut command);
        }
        // The silence of a program is worth a line only if no other line explains it.
        let forget_silence = || {
            #[cfg(target_os = "linux")]
            silence.as_ref().map(std::fs::remove_file);
        };
        if let Err(line) = exporter.and_then(|()| check_exporter(identity)) {
            forget_silence();
            remark("inferometer", &line);
            command.env(WARNED_VARIABLE, "1");
        }
        inherited::restore_for(&mut command);

        let error = command.exec();
        forget_silence();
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
        Ok(())
    }
}

/// If SGLang is told to load only some plugins, the list with ours in it.
fn amended_sglang_plugins() -> Option<String> {
    let list = env::var(SGLANG_PLUGINS)
        .ok()
        .filter(|list| !list.is_empty())?;
    Some(list + ",inferometer")
}

/// Tells the user if the vLLM of this Python will not load the plugin.
fn check_plugin(python: &vllm::Python) {
    if let Some(vllm::Obstacle { cause, fix }) =
        python.probe().ok().and_then(|found| found.obstacle())
    {
        let line = format!("{cause}, so vLLM's steps and tokens are not recorded; {fix}");
        remark("inferometer", &line);
    }
}

/// The program's file name stands in until the program or a plugin gives a name.
fn name_service(command: &mut Command) -> Identity {
    let mut identity = inferometer_recorder::identity();
    if identity.get(Identity::SERVICE).is_none()
        && let Some(name) = Path::new(command.get_program()).file_name()
    {
        let name = name.to_string_lossy().into_owned();
        identity = identity.with_service(&name);
        command.envs([("OTEL_SERVICE_NAME", &name), (GUESS_VARIABLE, &name)]);
    }
    identity
}

/// Finds or starts an exporter. It sets the endpoint variable even if it fails, since that turns
/// the engines' plugins on and an exporter may start later. This process must have one thread.
fn provide_exporter() -> Result<(), String> {
    if endpoint::is_given() {
        #[cfg(target_os = "linux")]
        super::own_exporter::keep_given();
        return Ok(());
    }
    #[cfg(target_os = "linux")]
    if let Some(exporter) = super::own_exporter::unless_one_answers().map_err(|cause| {
        set_endpoint(endpoint::DEFAULT);
        format!("cannot start an exporter: {cause}; totals will wait for `inferometer serve`")
    })? {
        set_endpoint(&format!("http://{}", exporter.endpoint));
        let page = format!("the live page is at http://{}/", exporter.page);
        remark("inferometer", &page);
        if let Some(error) = exporter.push_error {
            remark("inferometer", &format!("an OTLP push is off: {error}"));
        }
        return Ok(());
    }
    set_endpoint(endpoint::DEFAULT);
    Ok(())
}

#[allow(
    unsafe_code,
    reason = "the check and the CPU's counters read the endpoint here too"
)]
fn set_endpoint(url: &str) {
    // SAFETY: this process has one thread.
    unsafe { env::set_var(endpoint::VARIABLE, url) };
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
        "{LIBRARY} is not in {0:?}, beside this command; install inferometer again, or set \
         {LIBRARY_VARIABLE} to the library's path"
    )]
    NotInstalled(PathBuf),
    #[error("cannot look for {LIBRARY}: {0}; set {LIBRARY_VARIABLE} to its full path")]
    Io(#[from] io::Error),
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
        folder.join(LIBRARY_FROM_CARGO),
    ]
    .into_iter()
    .find(|path| path.is_file())
    .ok_or(NoLibrary::NotInstalled(folder))
}
