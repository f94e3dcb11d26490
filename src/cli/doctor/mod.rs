//! `inferometer doctor`: what can be measured here, and how to fix what cannot.

mod capture;
mod clock;
#[cfg(target_os = "linux")]
mod cpu_events;
mod data;
mod engines;
mod exporter;
mod gpus;
mod prometheus;

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fmt::Display, process::ExitCode, thread};

use super::gpus::{GpuFlags, MIN_INTERVAL};
use super::{connect::ConnectFlags, output, running::Failure};

/// Longer than a GPU may take, so that the GPUs' check can name the one that hangs.
const LOCAL_DEADLINE: Duration = Duration::from_secs(10);

/// Check the path from the engine to the verdict, and say how to fix each gap
///
/// Checks the engines on PATH, the GPUs' drivers and libraries, the exporter at
/// INFEROMETER_ENDPOINT, and the data that it has. Run it where the engine runs. It exits with 1 if
/// something is broken, and with 0 if things are only missing.
#[derive(clap::Args)]
#[command(mut_arg("timeout", |timeout| timeout.default_value("3s")))]
pub(super) struct Doctor {
    /// The exporter's /metrics [default: port 9464 on the host of INFEROMETER_ENDPOINT]
    #[arg(long, value_name = "URL")]
    metrics: Option<String>,

    /// A Prometheus that should have the exporter's series and the alert rules
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,

    #[command(flatten)]
    gpus: GpuFlags,

    #[command(flatten)]
    connect: ConnectFlags,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ok,
    /// It is not on this machine, which may be as meant.
    Missing,
    Broken,
}

struct Finding {
    subject: String,
    state: State,
    text: String,
    fix: Option<String>,
}

/// A check on its own thread, since a driver, a library or a mount can hang.
struct Check {
    subject: &'static str,
    findings: Receiver<Vec<Finding>>,
    limit: Duration,
}

impl Doctor {
    pub(super) fn run(self) -> Result<ExitCode, Failure> {
        let settings = self.gpus.settings(MIN_INTERVAL)?;
        let sysfs = settings.sysfs_root.clone();
        let (metrics, connect, timeout) =
            (self.metrics, self.connect.clone(), self.connect.timeout);
        let remote = timeout.saturating_add(Duration::from_secs(2));

        let begun = Instant::now();
        let checks = [
            Check::start("engines", LOCAL_DEADLINE, engines::check)?,
            Check::start("GPUs", LOCAL_DEADLINE, || gpus::check(settings))?,
            Check::start("libcupti", LOCAL_DEADLINE, || [capture::cupti()])?,
            Check::start("capture library", LOCAL_DEADLINE, || [capture::library()])?,
            Check::start("clock", LOCAL_DEADLINE, || [clock::check(sysfs)])?,
            #[cfg(target_os = "linux")]
            Check::start("CPU counters", LOCAL_DEADLINE, || [cpu_events::check()])?,
            Check::start("endpoint", remote, move || [exporter::endpoint(timeout)])?,
            // Each of these makes up to three requests.
            Check::start("metrics", remote.saturating_mul(3), move || {
                exporter::metrics(metrics.as_deref(), &connect)
            })?,
            Check::start("Prometheus", remote.saturating_mul(3), move || {
                let check = |address: String| prometheus::check(&address, &self.connect);
                self.prometheus.map(check).unwrap_or_default()
            })?,
        ];
        let mut is_broken = false;
        for finding in checks.into_iter().flat_map(|check| check.finish(begun)) {
            is_broken |= finding.state == State::Broken;
            output::print(&output::spell_out(&finding.lines(), r"\"))?;
        }
        Ok(ExitCode::from(u8::from(is_broken)))
    }
}

impl Check {
    fn start<F: Into<Vec<Finding>>>(
        subject: &'static str,
        limit: Duration,
        check: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Self, Failure> {
        let (sender, findings) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(check().into()).ok())?;
        Ok(Self {
            subject,
            findings,
            limit,
        })
    }

    fn finish(self, begun: Instant) -> Vec<Finding> {
        let left = self.limit.saturating_sub(begun.elapsed());
        self.findings.recv_timeout(left).unwrap_or_else(|_| {
            let text = format!("the check did not end in {:?}", self.limit);
            let fix = "look in `dmesg` for a stuck driver or mount";
            vec![Finding::broken(self.subject, text, fix)]
        })
    }
}

impl Finding {
    fn ok(subject: &str, text: impl Display) -> Self {
        Self {
            subject: subject.into(),
            state: State::Ok,
            text: text.to_string(),
            fix: None,
        }
    }

    fn missing(subject: &str, text: impl Display, fix: impl Display) -> Self {
        Self {
            state: State::Missing,
            fix: Some(fix.to_string()),
            ..Self::ok(subject, text)
        }
    }

    fn broken(subject: &str, text: impl Display, fix: impl Display) -> Self {
        Self {
            state: State::Broken,
            ..Self::missing(subject, text, fix)
        }
    }

    fn lines(&self) -> String {
        let state = match self.state {
            State::Ok => "ok",
            State::Missing => "missing",
            State::Broken => "BROKEN",
        };
        let fix = self.fix.iter().map(|fix| format!("\nfix: {fix}"));
        let text = self.text.clone() + &fix.collect::<String>();
        let text = text.replace('\n', &format!("\n{:25}", ""));
        format!("{state:8} {:15} {text}\n", self.subject)
    }
}
