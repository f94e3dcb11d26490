//! Whether the engines on `PATH` would load our plugins, or need the proxy.

use std::env;

use super::Finding;
use crate::cli::vllm::{self, Obstacle, PLUGINS_VARIABLE, Python};

pub(super) fn check() -> Vec<Finding> {
    let others = Vec::from_iter(sglang().into_iter().chain(without_plugin()));
    // A missing vLLM is worth a line only where no other engine is found.
    let vllm = (others.is_empty() || vllm::on_path("vllm").is_some()).then(vllm);
    vllm.into_iter().chain(others).collect()
}

fn sglang() -> Option<Finding> {
    const SUBJECT: &str = "SGLang plugin";
    let found = Python::on_path()?.probe().ok()?;
    let (python, version) = (&found.python, found.sglang.as_deref()?);
    let list = env::var("SGLANG_PLUGINS").unwrap_or_default();
    Some(
        if vllm::release(version).is_some_and(|release| release < [0, 5, 11]) {
            let text = format!("SGLang {version} loads no plugins");
            Finding::broken(SUBJECT, text, "upgrade it to 0.5.11 or later")
        } else if !found.is_registered_for_sglang {
            let text = format!("inferometer's plugin is not installed for {python}");
            Finding::broken(
                SUBJECT,
                text,
                "in a clone of inferometer, run `pip install .` with that Python",
            )
        } else if !list.is_empty() && !list.split(',').any(|name| name.trim() == "inferometer") {
            let fix = "add `inferometer` to that list, as `inferometer run` does by itself";
            Finding::missing(SUBJECT, "SGLANG_PLUGINS leaves it out", fix)
        } else {
            Finding::ok(
                SUBJECT,
                format!("installed beside SGLang {version}, for {python}"),
            )
        },
    )
}

fn without_plugin() -> impl Iterator<Item = Finding> {
    let engines = [("ollama", 11434), ("llama-server", 8080)].into_iter();
    engines
        .filter(|(name, _)| vllm::on_path(name).is_some())
        .map(|(name, port)| {
            let proxy = format!("inferometer serve --proxy 127.0.0.1:8001=http://127.0.0.1:{port}");
            let text =
                format!("{name} is measured through `{proxy}`, with its clients on port 8001");
            Finding::ok("other engine", text)
        })
}

fn vllm() -> Finding {
    const SUBJECT: &str = "vLLM plugin";
    let activate = "if you use vLLM, put the bin folder of its environment first on PATH";
    let Some(script) = vllm::on_path("vllm") else {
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
