//! Whether vLLM can load our plugin, for `run` and `doctor`.

mod python;

use std::{env, ffi::OsString};

use serde::Deserialize;

pub(super) use python::{Python, on_path};

/// If it is set, vLLM loads only the plugins that it lists.
pub(super) const PLUGINS_VARIABLE: &str = "VLLM_PLUGINS";

const PLUGIN: &str = "inferometer";
const OLDEST: (u32, u32) = (0, 14);

/// The value that lets our plugin load too, if the present one keeps it out.
pub(super) fn amended_plugins() -> Option<OsString> {
    let mut plugins = env::var_os(PLUGINS_VARIABLE)?;
    // vLLM does not trim the names.
    if (plugins.to_string_lossy().split(',')).any(|name| name == PLUGIN) {
        return None;
    }
    if !plugins.is_empty() {
        plugins.push(",");
    }
    plugins.push(PLUGIN);
    Some(plugins)
}

/// What `probe.py` prints.
#[derive(Deserialize)]
pub(super) struct Installation {
    pub(super) python: String,
    pub(super) has_vllm: bool,
    pub(super) version: Option<String>,
    has_package: bool,
    is_registered: bool,
    has_pip: bool,
    /// The version of SGLang, if it has that.
    pub(super) sglang: Option<String>,
    pub(super) is_registered_for_sglang: bool,
}

/// What keeps the plugin from loading.
pub(super) struct Obstacle {
    pub(super) cause: String,
    pub(super) fix: String,
}

impl Installation {
    /// There is none without a vLLM, since Python itself then says what is missing.
    pub(super) fn obstacle(&self) -> Option<Obstacle> {
        if !self.has_vllm {
            return None;
        }
        let python = &self.python;
        let word = shlex::try_quote(python).ok()?;
        let install = match self.has_pip {
            true => format!("{word} -m pip install"),
            false => format!("uv pip install --python {word}"),
        };
        let (mut causes, mut fixes) = (Vec::new(), Vec::new());
        if let Some(version) = self
            .version
            .as_deref()
            .filter(|version| is_too_old(version))
        {
            let oldest = format!("{}.{}", OLDEST.0, OLDEST.1);
            causes.push(format!(
                "vLLM {version} is older than the plugin's {oldest}"
            ));
            fixes.push(format!("run `{install} 'vllm>={oldest}'`"));
        }
        if !(self.has_package && self.is_registered) {
            // pip skips a wheel if something of its version seems to be installed.
            let has_part = self.has_package || self.is_registered;
            let force = if has_part { " --force-reinstall" } else { "" };
            causes.push(format!(
                "inferometer's plugin is not installed for {python}"
            ));
            fixes.push(format!(
                "in a clone of inferometer, run `{install}{force} .`"
            ));
        }
        (!causes.is_empty()).then(|| Obstacle {
            cause: causes.join(" and "),
            fix: fixes.join(", and "),
        })
    }
}

/// The first three numbers of a version.
pub(super) fn release(version: &str) -> Option<[u32; 3]> {
    // A build from a clone without tags has one of these, however new it is.
    if version.starts_with("0.1.dev") || version.starts_with("0.0.") {
        return None;
    }
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next()?.parse::<u32>().ok();
    Some([next()?, next()?, next().unwrap_or_default()])
}

fn is_too_old(version: &str) -> bool {
    release(version).is_some_and(|[major, minor, _]| (major, minor) < OLDEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_release_before_0_14_is_too_old() {
        for old in ["0.13.0", "0.9.2", "0.6.3.post1+cu118", "0.13.1.dev5+g1a2b"] {
            assert!(is_too_old(old), "{old}");
        }
        for fit in [
            "0.14.0",
            "0.14rc1",
            "0.32.0+cpu",
            "1.0",
            "0.1.dev9+g1a2b",
            "dev",
        ] {
            assert!(!is_too_old(fit), "{fit}");
        }
    }
}
