//! Whether the `vllm` on `PATH` would load our plugin.

use super::Finding;
use crate::cli::vllm::{self, Obstacle, PLUGINS_VARIABLE, Python};

const SUBJECT: &str = "vLLM plugin";

pub(super) fn check() -> Finding {
    let activate = "if you use vLLM, put the bin folder of its environment first on PATH";
    let Some(script) = vllm::on_path() else {
        return Finding::missing(SUBJECT, "there is no `vllm` on PATH", activate);
    };
    let Some(python) = Python::of_script(&script) else {
        let text = format!("{} does not name its Python", script.display());
        return Finding::missing(SUBJECT, text, activate);
    };
    let installation = match python.probe() {
        Ok(installation) => installation,
        Err(cause) => return Finding::broken(SUBJECT, cause, "check that `vllm --version` works"),
    };
    let python = &installation.python;
    if !installation.has_vllm {
        return Finding::missing(SUBJECT, format!("{python} has no vLLM"), activate);
    }
    if let Some(Obstacle { cause, fix }) = installation.obstacle() {
        return Finding::broken(SUBJECT, cause, fix);
    }
    if vllm::amended_plugins().is_some() {
        let text = format!("it is installed for {python}, but {PLUGINS_VARIABLE} leaves it out");
        let fix = "add `inferometer` to that list, as `inferometer run` does by itself";
        return Finding::missing(SUBJECT, text, fix);
    }
    let version = (installation.version.as_deref()).unwrap_or("of an unknown version");
    Finding::ok(
        SUBJECT,
        format!("installed beside vLLM {version}, for {python}"),
    )
}
