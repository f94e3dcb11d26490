//! `inferometer completions`: the script with which a shell completes commands and flags.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Command, output, running::Failure};

/// Print a shell's completion script
///
/// For this session of bash: source <(inferometer completions bash)
#[derive(clap::Args)]
pub(super) struct Completions {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self) -> Result<ExitCode, Failure> {
        // The generator panics if a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        let mut command = Command::command();
        let name = command.get_name().to_owned();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        output::print(&String::from_utf8(script)?)?;
        Ok(ExitCode::SUCCESS)
    }
}
