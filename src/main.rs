//! The `inferometer` binary.

fn main() -> std::process::ExitCode {
    inferometer::cli::main()
}
