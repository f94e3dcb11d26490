//! A made-up machine: a folder with a sysfs tree, and the answers of the stand-in for NVML.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, sync::LazyLock, thread};

use tempfile::TempDir;

use crate::binary::{self, Serve};
use crate::scraper;

pub static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libstand-in-nvml.so");
    // Another run of the tests may have the library loaded.
    let built = library.with_extension(std::process::id().to_string());
    let status = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"])
        .arg(&built)
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/integration/devices/nvml.c"
        ))
        .status();
    assert!(status.unwrap().success());
    fs::rename(built, &library).unwrap();
    library
});

pub const UUIDS: [&str; 2] = [
    "GPU-0a0a0a0a-1111-4222-8333-444444444444",
    "GPU-1b1b1b1b-5555-4666-8777-888888888888",
];

pub struct Node(TempDir);

impl Node {
    /// With this many NVIDIA cards, which have a UUID and draw 100 W.
    pub fn new(cards: usize) -> Self {
        let node = Self(TempDir::new().unwrap());
        let count = cards.to_string();
        node.write("nvml", &[("init", ""), ("count", &count)]);
        node.write("sys", &[]);
        for (card, uuid) in UUIDS.iter().enumerate().take(cards) {
            let answers = [("uuid", *uuid), ("power", "100000")];
            node.write(&format!("nvml/{card}"), &answers);
        }
        node
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    /// No reader sees a file half written.
    pub fn write(&self, folder: &str, files: &[(&str, &str)]) {
        fs::create_dir_all(self.path(folder)).unwrap();
        for (name, text) in files {
            let path = self.path(folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(self.path("draft"), text).unwrap();
            fs::rename(self.path("draft"), path).unwrap();
        }
    }

    /// Has `command` see this machine's cards.
    pub fn host(&self, mut command: Command) -> Command {
        command.arg("--sysfs-root").arg(self.path("sys"));
        command.env("INFEROMETER_NVML_LIB", &*STAND_IN);
        command.env("STAND_IN_NVML", self.path("nvml"));
        command
    }

    pub fn serve(&self) -> Serve {
        Serve::spawn(&mut self.host(binary::serve(&["--device-interval", "200ms"])))
    }
}

pub struct Page(pub String);

impl Page {
    pub fn of(serve: &Serve) -> Self {
        Self(scraper::get(serve.address, "/metrics", &[]).text())
    }

    /// The first page for which `holds` does.
    pub fn when(serve: &Serve, holds: impl Fn(&Self) -> bool) -> Self {
        let begun = Instant::now();
        loop {
            let page = Self::of(serve);
            if holds(&page) {
                return page;
            }
            assert!(begun.elapsed() < Duration::from_secs(30), "{}", page.0);
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// One card's readings, each as its name and the values of its own labels.
    pub fn card(&self, gpu: usize) -> BTreeMap<String, f64> {
        let sample = |line: &str| {
            let (name, rest) = line.split_once(&format!("{{gpu=\"{gpu}\","))?;
            let (labels, value) = rest.split_once("hw_type=\"gpu\"")?.1.split_once("} ")?;
            let words = [name]
                .into_iter()
                .chain(labels.split('"').skip(1).step_by(2));
            Some((Vec::from_iter(words).join(" "), value.parse().unwrap()))
        };
        self.0.lines().filter_map(sample).collect()
    }

    pub fn value(&self, start: &str) -> Option<f64> {
        scraper::value(&self.0, start)
    }

    pub fn success(&self, source: &str) -> Option<f64> {
        self.value(&format!(
            "inferometer_exporter_source_success{{source=\"{source}\"}}"
        ))
    }

    pub fn cards(&self, source: &str, status: &str) -> Option<f64> {
        self.value(&format!(
            "inferometer_exporter_cards{{source=\"{source}\",status=\"{status}\"}}"
        ))
    }
}

pub fn readings(expected: &[(&str, f64)]) -> BTreeMap<String, f64> {
    (expected.iter().map(|&(name, value)| (name.into(), value))).collect()
}
