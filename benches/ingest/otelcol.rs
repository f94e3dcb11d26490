//! The peer: an OpenTelemetry Collector that decodes spans and discards them.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{fs, thread, time::Duration};

use serde_json::json;

/// Builds the Collector unless it is in the cache, and returns its path.
pub fn install() -> PathBuf {
    let mut testbed = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/testbed"));
    let output = testbed.arg("otelcol").stderr(Stdio::inherit()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "scripts/testbed otelcol failed");
    Path::new(String::from_utf8(output.stdout).unwrap().trim()).join("otelcol")
}

/// Killed when it is dropped.
pub struct Collector {
    pub process: Child,
    pub address: SocketAddr,
}

impl Collector {
    /// It runs one receiver, `grpc` or `http`, and has no processor and no metrics of its own.
    pub fn start(program: &Path, protocol: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr());
        let address = address.unwrap();
        let config = json!({
            "receivers": {"otlp": {"protocols": {protocol: {"endpoint": address}}}},
            "exporters": {"nop": {}},
            "service": {
                "telemetry": {"metrics": {"level": "none"}, "logs": {"level": "warn"}},
                "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["nop"]}},
            },
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, config.to_string()).unwrap();

        let mut command = Command::new(program);
        command.arg("--config").arg(file.path()).env_clear();
        let process = command.spawn().unwrap();
        let mut collector = Self { process, address };
        while TcpStream::connect(address).is_err() {
            let status = collector.process.try_wait().unwrap();
            assert_eq!(status, None, "the Collector exited");
            thread::sleep(Duration::from_millis(20));
        }
        collector
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
