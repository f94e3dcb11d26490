"""Every query of the dashboards, on Prometheus by scrape and on VictoriaMetrics by push."""

import itertools
import json
import math
import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from backends import ConfiguredPrometheus
from fleet import (
    CHAT,
    DEMO,
    DEMO_NODE,
    ENGINE,
    MB,
    MODEL,
    REPLAY,
    SPAN_NODE,
    TRACE_NODE,
    FleetPrometheus,
    gpu_trace,
    run_fleet,
)
from grafana import DASHBOARDS, PANELS, VARIABLES, View
from programs import free_address

pytestmark = pytest.mark.timed

# A GPU belongs to its node, and to no service.
OF_NODES = {"GPU utilization", "GPU memory", "Power", "Temperature"}
OF_SCHEDULERS = {
    "Waiting requests",
    "KV cache use",
    "Preemptions",
    "Prefix cache hit rate",
    "Accepted drafts",
}
# VictoriaMetrics by itself runs no rules, and so shows that no other panel needs one.
NEED_RULES = {"Objective", "Objective burn"}
# The fleet runs for less than the three minutes of learning. test_alerts.py feeds these.
NEED_LEARNING = {
    "Slowdown at equal load",
    "Observed and expected step time",
    "Open incidents by cause",
}
# The fleet has no GPU to capture. These are tested on written series.
NEED_CAPTURE = {"Capture state", "Capture duty", "Capture overhead"}


@pytest.fixture(scope="module")
def unread_pipe(launcher):
    path = launcher.path("pipe")
    os.mkfifo(path)
    with path.open("r+b", buffering=0):
        yield path


@pytest.fixture(scope="module")
def views(launcher, unread_pipe):
    return run_fleet(launcher, unread_pipe)


@pytest.fixture(params=["scraped", "pushed"])
def view(request, views):
    return views[request.param]


def has_data(view, title):
    return all(view.queries(title))


def kernel_counts_throttling():
    """A container may see no cgroup, or one of version 2 without the CPU controller."""
    files = [Path("/sys/fs/cgroup", folder, "cpu.stat") for folder in ("", "cpu")]
    return any(file.exists() and "throttled" in file.read_text() for file in files)


def unfed(view):
    has_rules = isinstance(view.backend, FleetPrometheus)
    needs_cgroup = set() if kernel_counts_throttling() else {"CPU throttling"}
    return NEED_LEARNING | NEED_CAPTURE | needs_cgroup | (set() if has_rules else NEED_RULES)


def titles(dashboard):
    return {panel["title"] for panel in DASHBOARDS[dashboard]["panels"]} & PANELS.keys()


def test_every_query_returns_finite_data_though_a_service_is_idle(view):
    results = {title: list(view.queries(title)) for title in PANELS}
    empty = {title for title, queries in results.items() if not all(queries)}
    assert empty == unfed(view)
    for title, queries in results.items():
        lines = list(itertools.chain(*queries))
        assert all(math.isfinite(value) for line in lines for value in line.values), title
        assert len({line.legend for line in lines}) == len(lines), f"{title}: two lines, one name"


def test_every_query_returns_data_for_some_choice_of_filters(view):
    choices = [
        view.choose(service=DEMO, model="random-weights", node=DEMO_NODE, gpu="none"),
        view.choose(service=CHAT, model=MODEL, node=SPAN_NODE, gpu="none"),
        view.choose(service=[REPLAY, "loader"], node=[TRACE_NODE, SPAN_NODE], gpu=["0", "none"]),
        view.choose(service=ENGINE, node=SPAN_NODE, gpu="none"),
    ]
    for title in PANELS.keys() - unfed(view):
        assert any(has_data(choice, title) for choice in choices), title


def test_a_filter_leaves_out_what_was_not_chosen(view):
    of_cards = titles("transfers") | titles("ops")
    of_services = (of_cards | titles("token-latency")) - {"Objective"} - OF_NODES
    for name, panels in [
        ("service", of_services),
        ("model", of_services),
        ("node", PANELS.keys() - NEED_RULES),
        ("gpu", of_cards - {"Step time", "Step time, p99", "Batch size"}),
    ]:
        nothing = view.choose(**{name: "other"})
        assert [title for title in panels if nothing.last(title)] == [], name


def test_the_filters_offer_what_is_running(view):
    assert view.options("service") == {DEMO, REPLAY, CHAT, ENGINE, "loader", "idle"}
    assert view.options("model") == {"random-weights", MODEL}
    assert view.choose(service=CHAT).options("model") == {MODEL}
    assert view.options("node") == {DEMO_NODE, SPAN_NODE, TRACE_NODE}
    assert view.options("gpu") == {"none", "0", "1", "3"}
    assert view.choose(node=TRACE_NODE).options("gpu") == {"none", "0"}


@pytest.mark.parametrize(
    ("title", "legend", "expected"),
    [
        ("H2D throughput", f"{TRACE_NODE} GPU 0", 400 * MB),
        ("D2H throughput", f"{TRACE_NODE} GPU 0", 50 * MB),
        ("D2D throughput", f"{TRACE_NODE} GPU 0", 2000 * MB),
        ("P2P throughput", f"{TRACE_NODE} GPU 0", 900 * MB),
        ("H2D bandwidth while copying", f"{TRACE_NODE} GPU 0 (device clock)", 4000 * MB),
        ("Mean size of a copy", f"{REPLAY} h2d", 2 * MB),
        ("Pageable share", f"{REPLAY} h2d", 0.25),
        ("Pageable share", f"{REPLAY} d2h", 0),
        ("GPU time per step, by op", f"gemm: {REPLAY}", 0.006),
        ("Step time", f"decode, batch 5-16: {REPLAY}", 0.01),
        ("Batch size", REPLAY, 8),
        ("GPU busy", f"{TRACE_NODE} GPU 0", 0.8),
    ],
)
def test_a_panel_shows_the_figure_of_the_replayed_trace(view, title, legend, expected):
    assert view.last(title)[legend] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Waiting requests", {"": 3}),
        ("KV cache use", {"": 0.4}),
        ("Prefix cache hit rate", {"": 0.25}),
        ("Accepted drafts", {"": 0.75}),
        ("Failed requests", {"errors: ": 0, "cancelled: ": 0.2}),
    ],
)
def test_a_panel_shows_the_figures_of_the_made_up_engine(view, title, expected):
    lines = {name + ENGINE: value for name, value in expected.items()}
    assert view.choose(service=ENGINE).last(title) == pytest.approx(lines, rel=0.05)


def test_a_step_of_at_least_10_ms_has_its_forward_pass_of_6_and_a_rest(view):
    lines = view.choose(service=ENGINE).last("Host time per step, by op")
    parts = {name.removesuffix(f": {ENGINE}"): seconds for name, seconds in lines.items()}
    assert parts.keys() == {"schedule", "forward", "output", "rest of the step"}
    assert parts["forward"] == pytest.approx(0.006, rel=0.05)
    assert parts["rest of the step"] > 0.0035


def test_lengths_come_from_the_plugin_and_from_spans(view):
    for title, of_engine, of_chat in [("Prompt length", 200, 100), ("Reply length", 3, 10)]:
        lines = view.last(title)
        assert lines[f"mean: {ENGINE}"] == pytest.approx(of_engine, rel=0.05)
        assert lines[f"mean: {CHAT} {MODEL}"] == pytest.approx(of_chat, rel=0.05)


def test_modules_are_in_their_own_row_and_in_no_ranking_of_ops(view):
    engine = view.choose(service=ENGINE)
    with_modules = {title for title in titles("ops") if "down_proj" in str(engine.last(title))}
    assert with_modules == {"Time per step, by module", "Modules that grew most since $earlier ago"}


def test_the_card_panels_show_the_cards_readings(view):
    gpu = f"{SPAN_NODE} GPU 0 GPU-0a0a"
    assert view.last("GPU utilization") == pytest.approx({gpu: 0.87})
    assert view.last("GPU memory") == {f"used: {gpu}": 60e9, f"capacity: {gpu}": 80e9}
    assert view.last("Power") == {gpu: 412.5}
    assert view.last("Temperature") == {gpu: 70}, "the hottest sensor"


def test_a_copy_seen_by_both_clocks_counts_once_as_the_device_timed_it(view):
    loader, gpu = view.choose(service="loader"), f"{SPAN_NODE} GPU 1"
    # As many bytes went each way, and only the host timed those that went back.
    once = loader.last("D2H throughput")[gpu]
    assert once > 0
    for kind in ("H2D", "D2D"):
        assert loader.last(f"{kind} throughput") == pytest.approx({gpu: once}, rel=0.1)
        bandwidth = loader.last(f"{kind} bandwidth while copying")
        assert bandwidth == pytest.approx({f"{gpu} (device clock)": 1000 * MB})
    bandwidth = loader.last("D2H bandwidth while copying")
    assert bandwidth == pytest.approx({f"{gpu} (host clock)": 500 * MB})


def test_request_spans_alone_fill_the_latency_dashboard(view):
    chat, name = view.choose(service=CHAT), f"{CHAT} {MODEL}"
    empty = {title for title in titles("token-latency") - unfed(view) if not has_data(chat, title)}
    assert empty == {
        "Inter-token latency",
        "Inter-token latency, distribution",
        "Requests in flight",
        "Failed requests",
        "Versions at equal load",
        "Replicas at equal load",
        *OF_SCHEDULERS,
        "CPU time",
        "Wait for a core",
        "CPU throttling",
        "Threads at a whole core",
    } - unfed(view)
    for title in empty:
        assert re.search("plugin|recorder", PANELS[title]["fieldConfig"]["defaults"]["noValue"])

    # Beside the demo, which has inter-token latency.
    assert view.last("Token latency by version")[f"{name} 2.0"] == pytest.approx(0.011)
    assert 0.010 < view.last("Token latency now, p99")[name] <= 0.012
    assert 0.06 < chat.last("Time to first token")[f"p50: {name}"] <= 0.08
    assert chat.last("Stage shares")[f"queue: {name}"] == pytest.approx(20 / (80 + 9 * 11))


def test_a_steady_service_has_no_incident_and_burns_no_budget(views):
    chat, name = views["scraped"].choose(service=CHAT), f"{CHAT} {MODEL}"
    assert chat.last("Token latency") == pytest.approx({name: 0.011}, rel=0.01)
    assert chat.last("Open incidents") == {name: 0}
    assert chat.last("Steps judged") == {name: 0}
    assert chat.last("Objective burn") == {f"{span}: {name}": 0 for span in ("5m", "1h", "6h")}


def test_the_first_rows_name_the_service_and_the_op_that_slowed(view):
    change = view.last("Change since $earlier ago")
    assert change[f"{DEMO} random-weights"] > 0.2
    assert change[f"{CHAT} {MODEL}"] == pytest.approx(0, abs=0.01)
    growth = view.choose(service=DEMO).last("Ops that grew most since $earlier ago")
    assert next(iter(growth)) == f"lm_head (host): {DEMO} random-weights"


def test_the_panels_give_the_reports_time_per_step(own_launcher):
    # gemm takes 6 ms of a step on GPU 0 and 2 ms on GPU 1, so its mean, maximum and sum all differ.
    events = gpu_trace()["traceEvents"]
    launch, gemm = (event for event in events if event["args"].get("correlation") == 3)
    events += [
        launch | {"ts": 100, "args": {"correlation": 100}},
        gemm | {"pid": 1, "dur": 2000, "args": {"correlation": 100, "device": 1}},
    ]
    trace, address = own_launcher.path("trace.json"), free_address()
    trace.write_text(json.dumps({"traceEvents": events}))
    own_launcher.start("inferometer", "replay", f"--listen={address}", str(trace))
    job = {"job_name": "replay", "static_configs": [{"targets": [address]}]}
    prometheus = ConfiguredPrometheus(own_launcher, {"scrape_configs": [job]})
    prometheus.wait_for("count_over_time(inferometer_breakdown_steps_total[1m]) >= 7")

    command = ["inferometer", "report", "--format=json", f"http://{address}"]
    (report,) = json.loads(subprocess.check_output(command))["reports"]
    reported = {
        breakdown["clock"]: {part["op"]: part["seconds"] for part in breakdown["parts"]}
        for breakdown in report["time_per_step"]
    }
    assert reported["device"]["gemm"] == pytest.approx(0.004, rel=0.01)

    now = int(time.time())
    view = View(prometheus, now - 4, now, {"__rate_interval": "5s"})
    for clock, title in [("device", "GPU"), ("host", "Host")]:
        expected = pytest.approx(reported[clock], rel=0.01)
        lines = next(view.queries(f"{title} time per step, by op"))
        assert {line.labels["op"]: line.values[-1] for line in lines} == expected
    on_gpu_1 = view.choose(gpu="1").last("GPU time per step, by op")
    assert on_gpu_1 == pytest.approx({f"gemm: {REPLAY}": 0.002}, rel=0.01)


def test_only_a_panels_first_query_asks_for_exemplars_as_grafana_drops_the_others():
    later = [target for panel in PANELS.values() for target in panel["targets"][1:]]
    assert [target["expr"] for target in later if target["exemplar"]] == []


def test_the_health_dashboard_counts_only_our_exporters(view):
    assert view.last("Exporters") == {"exporters": 3}
    assert view.last("Gone silent") == {"silent": 0}
    assert view.last("Resident memory").keys() == {SPAN_NODE, TRACE_NODE}
    assert view.last("Dropped by exporters").keys() == {f"bad_attribute: {SPAN_NODE}"}


@pytest.mark.parametrize("title", ["Time to first token", "Time per output token, distribution"])
def test_latency_panels_link_to_traces(views, title):
    exemplars = views["scraped"].choose(service=CHAT).exemplars(title)
    assert exemplars
    assert all(len(exemplar["trace_id"]) == 32 for exemplar in exemplars)


@pytest.mark.parametrize("name", DASHBOARDS)
def test_panels_are_described_and_tile_the_page(name):
    dashboard = DASHBOARDS[name]
    assert dashboard["uid"] == f"inferometer-{name}"
    assert dashboard["templating"]["list"] == list(VARIABLES.values())
    (link,) = dashboard["links"]
    assert (link["tags"], link["keepTime"], link["includeVars"]) == (dashboard["tags"], True, True)

    cells: list[tuple[int, int]] = []
    for panel in dashboard["panels"]:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        assert x + width <= 24
        cells += itertools.product(range(x, x + width), range(y, y + height))
        if panel["type"] != "row":
            assert PANELS[panel["title"]] is panel, "two panels have one title"
            assert panel["description"].endswith(".")
            assert panel["fieldConfig"]["defaults"]["unit"]
            assert panel["fieldConfig"]["defaults"]["noValue"]
            assert panel["type"] != "bargauge" or panel["fieldConfig"]["defaults"]["displayName"]
            assert panel["datasource"]["uid"] == "${datasource}"
    assert len(cells) == len(set(cells))
