"""The exporter health dashboard, which shows whether the other dashboards lack any data."""

from page import page
from panels import Query, graph, number
from promql import (
    IN_GPU,
    IN_NODE,
    IN_SERVICE,
    NODE,
    NODE_NAME,
    NOW,
    SERVICE,
    SERVICE_NAME,
    rate,
    ratio,
    select,
    total,
)

BUILD = select("inferometer_build_info", IN_NODE)
EXPORTERS = f"group by ({NODE}) ({BUILD})"
SEEN = f"group by ({NODE}) (last_over_time({BUILD}[$__range]))"
NO_EXPORTER = "No exporter"
NO_PROCESS = "An embedded exporter has no process of its own."


def exporter_gauge(name: str) -> str:
    return select(f"inferometer_exporter_{name}", IN_NODE)


def exporter_rate(name: str, by: str = NODE) -> str:
    return total(by, rate(f"inferometer_exporter_{name}_total", IN_NODE))


def or_zero(count: str) -> str:
    """Falls back to 0 only while an exporter reports, so that missing data does not look good."""
    return f"{count} or 0 * count({EXPORTERS})"


def process(series: str) -> str:
    """Keeps only our exporters, since most scraped programs have `process_*` metrics too."""
    return total(NODE, f"{series} and on (job, {NODE}) {BUILD}")


SERIES_USAGE = (
    f"max by ({NODE}) ({ratio(exporter_gauge('series'), exporter_gauge('series_limit'))})"
)
DROPPED = select("inferometer_exporter_dropped_total", IN_NODE)

DASHBOARD = page(
    "exporter",
    "Exporter health",
    "Can the other dashboards be trusted? Panels about an exporter follow only the node filter.",
    {
        "Is anything missing?": [
            [
                number(
                    "Exporters",
                    "Exporters that report now.",
                    "none",
                    Query(f"count({EXPORTERS})", "exporters"),
                    empty=NO_EXPORTER,
                ),
                number(
                    "Gone silent",
                    "Exporters that reported in the time range and do not now. One that was retired"
                    " or renamed counts too.",
                    "none",
                    Query(f"count({SEEN} unless {EXPORTERS}) or 0 * count({SEEN})", "silent"),
                    empty=NO_EXPORTER,
                    limits=(1, 2),
                ),
                number(
                    "Dropped",
                    "Requests, spans and points that exporters refused or gave up on in the last"
                    " five minutes.",
                    "short",
                    Query(or_zero(f"ceil(sum(increase({DROPPED}{NOW})))"), "dropped"),
                    empty=NO_EXPORTER,
                    limits=(1, 1000),
                ),
                number(
                    "Failing sources",
                    "Sources whose last poll failed.",
                    "none",
                    Query(or_zero(f"count({exporter_gauge('source_success')} == 0)"), "failing"),
                    empty=NO_EXPORTER,
                    limits=(1, 2),
                ),
                number(
                    "Fullest exporter",
                    "Label sets in use against --max-series. From 80%, large services' new ops are"
                    " counted as __overflow__.",
                    "percentunit",
                    Query(f"max({SERIES_USAGE})", "fullest"),
                    empty=NO_EXPORTER,
                    limits=(0.7, 0.8),
                ),
                number(
                    "Versions",
                    "Versions of the exporter that run now.",
                    "none",
                    Query(f"count(group by (version) ({BUILD}))", "versions"),
                    empty=NO_EXPORTER,
                ),
            ],
            [
                graph(
                    "Reporting",
                    "1 while an exporter's metrics arrive, and 0 while they do not.",
                    "none",
                    Query(f"{EXPORTERS} or 0 * {SEEN}", NODE_NAME),
                    empty=NO_EXPORTER,
                ),
                graph(
                    "Dropped by exporters",
                    "What exporters refused or gave up on each second, by reason.",
                    "cps",
                    Query(
                        exporter_rate("dropped", f"{NODE}, reason") + " > 0",
                        "{{reason}}: " + NODE_NAME,
                    ),
                    empty="Nothing was dropped.",
                ),
                graph(
                    "Dropped by recorders",
                    "What the services' own recorders left out each second, by reason.",
                    "cps",
                    Query(
                        total(
                            f"{SERVICE}, reason",
                            rate("inferometer_recorder_dropped_total", IN_SERVICE),
                        )
                        + " > 0",
                        "{{reason}}: " + SERVICE_NAME,
                    ),
                    empty="Nothing was dropped.",
                ),
            ],
        ],
        "What comes in?": [
            [
                graph(
                    "Accepted",
                    "Spans, and recorders' batches of totals, taken in each second.",
                    "cps",
                    Query(exporter_rate("accepted", f"{NODE}, source"), "{{source}}: " + NODE_NAME),
                    empty="Nothing has arrived.",
                ),
                graph(
                    "Calls by service",
                    "Ops, kernels, copies and spans counted each second. A line that ends is a"
                    " service that stopped sending.",
                    "ops",
                    Query(
                        total(SERVICE, rate("inferometer_op_duration_seconds_count", IN_GPU)),
                        SERVICE_NAME,
                    ),
                    empty="No ops or spans.",
                ),
            ],
            [
                graph(
                    "Source health",
                    "1 if the last poll of a source succeeded, and 0 if it failed.",
                    "none",
                    Query(
                        f"min by ({NODE}, source) ({exporter_gauge('source_success')})",
                        "{{source}}: " + NODE_NAME,
                    ),
                    empty="No exporter",
                ),
                graph(
                    "Source poll time",
                    "The time that the last poll of a source took.",
                    "s",
                    Query(
                        f"max by ({NODE}, source) ({exporter_gauge('source_duration_seconds')})",
                        "{{source}}: " + NODE_NAME,
                    ),
                    empty="No exporter",
                ),
            ],
        ],
        "Is there room for more series?": [
            [
                graph(
                    "Series in use",
                    "Label sets in use against --max-series.",
                    "percentunit",
                    Query(SERIES_USAGE, NODE_NAME),
                    empty="No exporter",
                ).max(1),
                graph(
                    "Op series by service",
                    "Label sets of ops. A line that keeps rising has ids in its op names, which a"
                    " rule in the exporter's config can fold.",
                    "short",
                    Query(
                        f"count by ({SERVICE})"
                        f" ({select('inferometer_op_duration_seconds_count', IN_GPU)})",
                        SERVICE_NAME,
                    ),
                    empty="No ops or spans.",
                ),
                graph(
                    "Overflow",
                    "Events counted as __overflow__ each second. Totals stay exact, but names are"
                    " lost.",
                    "cps",
                    Query(exporter_rate("overflowed"), NODE_NAME),
                    empty="No exporter",
                ),
            ]
        ],
        "What does it cost, and what goes out?": [
            [
                graph(
                    "CPU",
                    "The exporter's CPU time, as a share of one core.",
                    "percentunit",
                    Query(process(rate("process_cpu_seconds_total", IN_NODE)), NODE_NAME),
                    empty=NO_PROCESS,
                ),
                graph(
                    "Resident memory",
                    "The exporter's resident memory.",
                    "bytes",
                    Query(process(select("process_resident_memory_bytes", IN_NODE)), NODE_NAME),
                    empty=NO_PROCESS,
                ),
                graph(
                    "Open files",
                    "The exporter's file descriptors, most of which are connections.",
                    "short",
                    Query(process(select("process_open_fds", IN_NODE)), NODE_NAME),
                    empty=NO_PROCESS,
                ),
            ],
            [
                graph(
                    "Uptime",
                    "Time since the exporter started. A fall to zero is a restart.",
                    "s",
                    Query(
                        process(f"(time() - {select('process_start_time_seconds', IN_NODE)})"),
                        NODE_NAME,
                    ),
                    empty=NO_PROCESS,
                ),
                graph(
                    "OTLP pushes",
                    "Requests that the back end accepted each second, and those that failed.",
                    "reqps",
                    Query(exporter_rate("pushes"), f"accepted: {NODE_NAME}"),
                    Query(exporter_rate("push_failures"), f"failed: {NODE_NAME}"),
                    empty="Push is off.",
                ),
            ],
        ],
    },
)
