use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, process::Command};

use tempfile::TempDir;

use super::{outcome, run};
use crate::binary::{Serve, inferometer};

/// The interpreter itself, since a version manager's wrapper needs its variables.
pub fn python() -> PathBuf {
    let script = "import sys; print(sys.executable)";
    let (_, path, _) = outcome(Command::new("python3").args(["-c", script]));
    path.trim().into()
}

/// A virtual environment with a stand-in for vLLM, which says when it is imported.
struct Environment {
    folder: TempDir,
    packages: PathBuf,
    exporter: Serve,
}

impl Environment {
    fn with_vllm(version: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut venv = Command::new(python());
        venv.args(["-m", "venv", "--without-pip"])
            .arg(folder.path());
        assert!(venv.status().unwrap().success());
        let lib = fs::read_dir(folder.path().join("lib")).unwrap().next();
        let this = Self {
            packages: lib.unwrap().unwrap().path().join("site-packages"),
            folder,
            exporter: Serve::start(&["--nvml-lib=off", "--sysfs-root=off"], &[]),
        };
        this.install("vllm", version, "");
        write(&this.packages.join("vllm/__main__.py"), "");
        let script = format!("#!{}\nimport vllm\n", this.bin("python"));
        write(this.bin("vllm").as_ref(), &script);
        fs::set_permissions(this.bin("vllm"), PermissionsExt::from_mode(0o755)).unwrap();
        this
    }

    fn bin(&self, name: &str) -> String {
        format!("{}/bin/{name}", self.folder.path().display())
    }

    fn install(&self, name: &str, version: &str, entry_points: &str) {
        let code = format!("import sys; print('{name} is imported', file=sys.stderr)");
        let code = format!("{code}; open(sys.prefix + '/imports', 'a').write('{name} ')");
        write(&self.packages.join(name).join("__init__.py"), &code);
        let record = self.packages.join(format!("{name}-{version}.dist-info"));
        write(
            &record.join("METADATA"),
            &format!("Name: {name}\nVersion: {version}\n"),
        );
        write(&record.join("entry_points.txt"), entry_points);
    }

    fn install_plugin(&self) {
        let entry = "[vllm.general_plugins]\ninferometer = inferometer._engines:load_vllm\n";
        self.install("inferometer", "0.1.0", entry);
    }

    fn activate(&self, mut command: Command) -> Command {
        command.env("PATH", self.bin(""));
        command.env("INFEROMETER_ENDPOINT", self.exporter.http().to_string());
        command
    }

    /// What `run` says before vLLM starts, which it must.
    fn remark(&self, program: &[&str]) -> String {
        let (code, _, error) = outcome(&mut self.activate(run(program)));
        assert_eq!(code, Some(0), "{error}");
        error
            .strip_suffix("vllm is imported\n")
            .expect(&error)
            .into()
    }

    fn doctor(&self, variables: &[(&str, &str)]) -> String {
        let metrics = format!("--metrics={}", self.exporter.address);
        let command = inferometer(&["doctor", "--nvml-lib=off", "--sysfs-root=off", &metrics]);
        let (_, text, _) = outcome(self.activate(command).envs(variables.iter().copied()));
        let findings = text.replace("\n ", " ");
        let finding = findings.lines().find(|line| line.contains("vLLM plugin"));
        Vec::from_iter(finding.expect(&text).split_whitespace()).join(" ")
    }
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn without_the_wheel_each_way_to_start_vllm_is_told_what_to_install_and_where() {
    let environment = Environment::with_vllm("0.14.0");
    let (python, script) = (environment.bin("python"), environment.bin("vllm"));
    let fix = format!("`uv pip install --python {python} .`");
    for program in [
        &["vllm", "serve", "model"][..],
        &[&script],
        &[&python, &script],
        &["python", "-u", "-m", "vllm"],
    ] {
        let remark = environment.remark(program);
        assert!(
            remark.contains(&fix) && remark.lines().count() == 1,
            "{remark}"
        );
    }
    let finding = environment.doctor(&[]);
    assert!(
        finding.starts_with("BROKEN") && finding.contains(&fix),
        "{finding}"
    );

    environment.install("pip", "25.0", "");
    environment.install("inferometer", "0.1.0", "");
    let remark = environment.remark(&["vllm"]);
    assert!(
        remark.contains(&format!("{python} -m pip install --force-reinstall")),
        "{remark}"
    );
}

#[test]
fn with_the_wheel_nothing_is_said_and_the_probe_imports_nothing() {
    let environment = Environment::with_vllm("0.32.0+cpu");
    environment.install_plugin();
    write(
        &environment.packages.join("noisy.pth"),
        "import sys; print('hello', end='')",
    );
    assert_eq!(environment.remark(&["vllm"]), "");
    let finding = environment.doctor(&[]);
    assert!(
        finding.starts_with("ok vLLM plugin installed beside vLLM 0.32.0+cpu"),
        "{finding}"
    );
    let imports = fs::read_to_string(environment.folder.path().join("imports"));
    assert_eq!(imports.unwrap(), "vllm ");
}

#[test]
fn an_old_vllm_is_named() {
    let environment = Environment::with_vllm("0.9.2");
    environment.install_plugin();
    for text in [environment.remark(&["vllm"]), environment.doctor(&[])] {
        assert!(
            text.contains("vLLM 0.9.2 is older") && text.contains("'vllm>=0.14'"),
            "{text}"
        );
        assert!(!text.contains("a clone of inferometer"), "{text}");
    }
}

#[test]
fn a_python_that_hangs_in_the_probe_does_not_hold_the_program_up() {
    let environment = Environment::with_vllm("0.14.0");
    let hang = "import sys, time; sys.argv[0] == '-c' and time.sleep(3600)";
    write(&environment.packages.join("hang.pth"), hang);
    assert_eq!(environment.remark(&["vllm"]), "");
}

#[test]
fn run_adds_the_plugin_to_a_list_that_lacks_it_and_doctor_points_that_list_out() {
    let environment = Environment::with_vllm("0.14.0");
    environment.install_plugin();
    let show = || environment.activate(run(&["/bin/sh", "-c", "echo ${VLLM_PLUGINS-unset}"]));
    assert_eq!(outcome(&mut show()).1, "unset\n");
    for (given, passed, state) in [
        ("", "inferometer", "missing"),
        ("lora", "lora,inferometer", "missing"),
        (
            "lora, inferometer",
            "lora, inferometer,inferometer",
            "missing",
        ),
        ("inferometer,lora", "inferometer,lora", "ok"),
    ] {
        assert_eq!(outcome(show().env("VLLM_PLUGINS", given)).1.trim(), passed);
        let finding = environment.doctor(&[("VLLM_PLUGINS", given)]);
        assert!(finding.starts_with(state), "{finding}");
        assert_eq!(finding.contains("VLLM_PLUGINS"), state == "missing");
    }
    let finding = environment.doctor(&[("PATH", "")]);
    assert!(
        finding.starts_with("missing vLLM plugin there is no"),
        "{finding}"
    );
}
