//! The environment variables that users may set, for `--help` and the reference.

/// Each variable's name, its default, and what it sets.
pub(super) const VARIABLES: &[[&str; 3]] = &[
    [
        "INFEROMETER_ENDPOINT",
        "http://127.0.0.1:4318",
        "Where recorders send. Setting it turns the plugins on.",
    ],
    [
        "INFEROMETER_TOKEN",
        "",
        "The token that the exporter asks for, and that recorders show.",
    ],
    ["INFEROMETER_STATE_DIR", "", "The state folder, or off."],
    [
        "INFEROMETER_SLOW_STEPS",
        "off",
        "Whether to trace slow steps. It is on in the plugins.",
    ],
    [
        "INFEROMETER_SLOW_STEP_FACTOR",
        "3",
        "How many times the usual time a slow step takes.",
    ],
    [
        "INFEROMETER_SLOW_STEP_FLOOR",
        "10ms",
        "The least time that it takes.",
    ],
    [
        "INFEROMETER_GRAPHS",
        "sampled",
        "The same as run's flag --graphs.",
    ],
    [
        "INFEROMETER_CAPTURE",
        "",
        "The same as run's flag --capture.",
    ],
    [
        "INFEROMETER_CAPTURE_LIMIT",
        "",
        "The number of records after which GPU capture ends, or off.",
    ],
    [
        "INFEROMETER_CAPTURE_LIB",
        "",
        "The capture library, if it is not beside the command.",
    ],
    [
        "INFEROMETER_CUPTI_LIB",
        "",
        "The libcupti to load if the program has none.",
    ],
    [
        "INFEROMETER_NVML_LIB",
        "libnvidia-ml.so.1",
        "The NVML library, or off.",
    ],
    ["INFEROMETER_QUERY_PASSWORD", "", "The password of --user."],
    [
        "INFEROMETER_QUERY_TOKEN",
        "",
        "A bearer token for the exporter or Prometheus that a command asks.",
    ],
    ["OTEL_SERVICE_NAME", "", "The service's name."],
    [
        "OTEL_RESOURCE_ATTRIBUTES",
        "",
        "Its other labels. For a push, also service.instance.id, which is otherwise made from the host.",
    ],
    [
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        "",
        "Where to push. Over HTTP, the signal's path is appended.",
    ],
    [
        "OTEL_EXPORTER_OTLP_PROTOCOL",
        "http/protobuf",
        "Or http/json, or grpc, which is the default on port 4317.",
    ],
    [
        "OTEL_EXPORTER_OTLP_HEADERS",
        "",
        "As name=value,name=value, percent-encoded.",
    ],
    [
        "OTEL_EXPORTER_OTLP_TIMEOUT",
        "10000",
        "The time for one request.",
    ],
    ["OTEL_EXPORTER_OTLP_COMPRESSION", "none", "Or gzip."],
    [
        "OTEL_EXPORTER_OTLP_INSECURE",
        "false",
        "Whether a gRPC endpoint without a scheme is plain text.",
    ],
    [
        "OTEL_EXPORTER_OTLP_CERTIFICATE",
        "",
        "The authorities to trust, in PEM.",
    ],
    [
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
        "",
        "A client certificate, in PEM.",
    ],
    ["OTEL_EXPORTER_OTLP_CLIENT_KEY", "", "Its key."],
    [
        "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE",
        "cumulative",
        "Or delta.",
    ],
    [
        "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
        "explicit_bucket_histogram",
        "Or base2_exponential_bucket_histogram.",
    ],
    [
        "OTEL_METRIC_EXPORT_INTERVAL",
        "60000",
        "The time between pushes.",
    ],
    [
        "OTEL_METRIC_EXPORT_TIMEOUT",
        "30000",
        "The time for one push, with its retries.",
    ],
    [
        "OTEL_METRICS_EXPORTER",
        "otlp",
        "With none, no metrics are pushed.",
    ],
    [
        "OTEL_TRACES_EXPORTER",
        "otlp",
        "With none, no slow steps are pushed.",
    ],
    [
        "OTEL_SDK_DISABLED",
        "false",
        "With true, nothing is pushed.",
    ],
];

/// The end of the command's long help.
pub(super) fn help() -> String {
    let entry = |[name, default, meaning]: &[&str; 3]| match *default {
        "" => format!("\n  {name}\n          {meaning}"),
        _ => format!("\n  {name}={default}\n          {meaning}"),
    };
    String::from("Variables:") + &VARIABLES.iter().map(entry).collect::<String>()
}
