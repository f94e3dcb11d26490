//! Every metric, defined once by its OpenTelemetry name and unit. Its Prometheus name and its row
//! in the reference follow from that.

use std::borrow::Cow;

/// How a metric's values behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Only rises.
    Counter,
    /// Rises and falls.
    Gauge,
    /// A distribution of durations.
    Histogram,
}

/// The definition of one metric.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metric {
    /// The OpenTelemetry name.
    pub name: &'static str,
    /// The UCUM unit.
    pub unit: &'static str,
    /// Its kind.
    pub kind: Kind,
    /// The OpenTelemetry names of its own labels. A series omits those that are not known.
    pub labels: &'static [&'static str],
    /// One sentence on what it measures.
    pub help: &'static str,
}

impl Metric {
    /// The unit as Prometheus spells it, if it is part of the name there.
    pub fn prometheus_unit(&self) -> Option<&'static str> {
        match self.unit {
            "s" => Some("seconds"),
            "By" => Some("bytes"),
            "1" if self.kind == Kind::Gauge => Some("ratio"),
            _ => None,
        }
    }

    /// The name of the OpenMetrics family, which lacks a counter's `_total`.
    pub fn family_name(&self) -> String {
        let name = prometheus_label(self.name);
        match self.prometheus_unit() {
            Some(unit) => format!("{name}_{unit}"),
            None => name.into_owned(),
        }
    }

    /// The Prometheus name, by OpenTelemetry's rules of translation.
    pub fn prometheus_name(&self) -> String {
        self.family_name()
            + if self.kind == Kind::Counter {
                "_total"
            } else {
                ""
            }
    }
}

/// The Prometheus name of an OpenTelemetry attribute.
pub fn prometheus_label(attribute: &str) -> Cow<'_, str> {
    let is_foreign = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    if attribute.contains(is_foreign) {
        Cow::Owned(attribute.replace(is_foreign, "_"))
    } else {
        Cow::Borrowed(attribute)
    }
}

macro_rules! catalogue {
    ($($id:ident: $kind:ident($name:literal, $unit:literal, $labels:expr) $help:literal;)+) => {
        $(
            #[doc = $help]
            pub static $id: Metric =
                Metric { name: $name, unit: $unit, kind: Kind::$kind, labels: $labels, help: $help };
        )+

        /// Every metric, in the order of a scrape.
        pub static ALL: &[&Metric] = &[$(&$id),+];
    };
}

const OP: &[&str] = &["op", "event_type", "gpu", "gpu_uuid", "clock", "phase"];
const ROUTED_OP: &[&str] = &[
    "op",
    "event_type",
    "gpu",
    "gpu_uuid",
    "clock",
    "phase",
    "memory",
    "peer_gpu",
];
const GPU: &[&str] = &["gpu", "gpu_uuid"];
const OP_ON_GPU: &[&str] = &["op", "gpu", "gpu_uuid"];
const OPERATION: &[&str] = &["gen_ai.operation.name", "gen_ai.provider.name"];
const OUTCOME: &[&str] = &[
    "gen_ai.operation.name",
    "gen_ai.provider.name",
    "error.type",
];

catalogue! {
    TIME_TO_FIRST_TOKEN: Histogram("gen_ai.server.time_to_first_token", "s", OPERATION)
        "Time from the start of a request to its first token.";
    TIME_PER_OUTPUT_TOKEN: Histogram("gen_ai.server.time_per_output_token", "s", OPERATION)
        "Mean time for each token after the first, observed once for a successful request.";
    REQUEST_DURATION: Histogram("gen_ai.server.request.duration", "s", OUTCOME)
        "Time from the start of a request to its end.";
    INTER_TOKEN_LATENCY: Histogram("inferometer.inter_token_latency", "s", &[])
        "Time from one token of a request to its next, observed for each token.";
    TOKENS: Counter("inferometer.tokens", "{token}", &["type"])
        "Tokens read from prompts and generated.";
    REQUESTS_IN_FLIGHT: Gauge("inferometer.requests.in_flight", "{request}", &[])
        "Requests that have started and not ended.";
    STEP_DURATION: Histogram("inferometer.step.duration", "s", &["phase", "batch"])
        "Time of one pass of the engine over a batch.";
    STEP_SEQUENCES: Counter("inferometer.step.sequences", "{sequence}", &["phase"])
        "Sum of the batch sizes of steps.";
    STAGE_DURATION: Histogram("inferometer.stage.duration", "s", &["stage"])
        "Time of one stage of serving, such as tokenization or sampling.";

    OP_DURATION: Histogram("inferometer.op.duration", "s", OP)
        "Time of one call of an op, kernel or copy.";
    OP_SELF: Counter("inferometer.op.self", "s", OP)
        "Time in an op, less that of the work nested in it.";
    OP_ERRORS: Counter("inferometer.op.errors", "{error}", OP)
        "Calls of an op that failed.";
    TRANSFER: Counter("inferometer.transfer", "By", ROUTED_OP)
        "Bytes copied or set.";
    MEMORY_ALLOCATED: Counter("inferometer.memory.allocated", "By", OP_ON_GPU)
        "Bytes allocated.";
    MEMORY_FREED: Counter("inferometer.memory.freed", "By", OP_ON_GPU)
        "Bytes freed.";
    MEMORY_IN_USE: Gauge("inferometer.memory.in_use", "By", GPU)
        "Bytes allocated and not yet freed.";
    MEMORY_PEAK: Gauge("inferometer.memory.peak", "By", GPU)
        "The most bytes that were in use at once.";
    GPU_BUSY: Counter("inferometer.gpu.busy", "s", GPU)
        "Time in which a GPU ran any kernel, graph, copy or memset of a process.";
    KERNEL_OCCUPANCY: Gauge("inferometer.kernel.occupancy", "1", OP_ON_GPU)
        "Theoretical occupancy of a kernel.";
    RECORDER_DROPPED: Counter("inferometer.recorder.dropped", "{item}", &["reason"])
        "Things that a recorder left out.";

    EXPORTER_BUILD: Gauge("inferometer.build_info", "{build}", &["version"])
        "Always 1, with the version of the exporter as a label.";
    EXPORTER_ACCEPTED: Counter("inferometer.exporter.accepted", "{item}", &["source"])
        "Spans and batches of totals that the exporter has taken in.";
    EXPORTER_DROPPED: Counter("inferometer.exporter.dropped", "{item}", &["reason"])
        "Requests, spans and points that the exporter refused or gave up on.";
    EXPORTER_OVERFLOWED: Counter("inferometer.exporter.overflowed", "{event}", &[])
        "Events that were counted under the overflow name because a limit on series was reached.";
    EXPORTER_SERIES: Gauge("inferometer.exporter.series", "{series}", &[])
        "Label sets in use.";
    EXPORTER_SERIES_LIMIT: Gauge("inferometer.exporter.series_limit", "{series}", &[])
        "The most label sets that the exporter holds.";
    EXPORTER_PUSHES: Counter("inferometer.exporter.pushes", "{request}", &[])
        "OTLP requests that the back end accepted.";
    EXPORTER_PUSH_FAILURES: Counter("inferometer.exporter.push_failures", "{request}", &[])
        "OTLP requests that failed, retries included.";
    SOURCE_SUCCESS: Gauge("inferometer.exporter.source.success", "{status}", &["source"])
        "Whether the last poll of a source succeeded.";
    SOURCE_DURATION: Gauge("inferometer.exporter.source.duration", "s", &["source"])
        "Time that the last poll of a source took.";
    PROCESS_CPU: Counter("process.cpu", "s", &[])
        "User and system CPU time of the exporter.";
    PROCESS_MEMORY: Gauge("process.resident_memory", "By", &[])
        "Resident memory of the exporter.";
    PROCESS_OPEN_FDS: Gauge("process.open_fds", "{file}", &[])
        "Open file descriptors of the exporter.";
    PROCESS_START: Gauge("process.start_time", "s", &[])
        "When the exporter started, in Unix time.";
}
