//! What the exporter itself costs, from `/proc`.

use std::time::{SystemTime, UNIX_EPOCH};

use inferometer_model::{Reading, catalogue};
use procfs::process::Process;

use crate::store::{Source, SourceError, Store};

/// The `prometheus` crate's process collector counts CPU time in whole seconds, which an idle
/// exporter takes hours to reach.
pub(crate) struct ProcessSource {
    pub(crate) started: SystemTime,
}

impl Source for ProcessSource {
    fn name(&self) -> &'static str {
        "process"
    }

    fn poll(&mut self, _: &Store, _: SystemTime) -> Result<Vec<Reading>, SourceError> {
        let process = Process::myself()?;
        let stat = process.stat()?;
        let cpu = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
        let memory = (stat.rss * procfs::page_size()) as f64;
        let start = self.started.duration_since(UNIX_EPOCH)?;
        let values = [
            (&catalogue::PROCESS_CPU, cpu),
            (&catalogue::PROCESS_MEMORY, memory),
            (&catalogue::PROCESS_OPEN_FDS, process.fd_count()? as f64),
            (&catalogue::PROCESS_START, start.as_secs_f64()),
        ];
        let readings = values.map(|(metric, value)| Reading::new(metric, self.started, value));
        Ok(readings.into())
    }
}
