"""Every query of the dashboards, on Prometheus by scrape and on VictoriaMetrics by push.

Of three nodes, one runs the demo, one takes spans and reads a card, and one replays a GPU trace.
"""

import itertools
import json
import math
import os
import re
import signal
import subprocess
import time

import pytest
from backends import Backend, VictoriaMetrics
from cards import nvidia_card
from exporters import Demo, Serve
from grafana import DASHBOARDS, FOLDER, PANELS, VARIABLES, View
from programs import free_address
from senders import MS, US, Span, vllm_request

# A card belongs to its node, and to no service.
OF_NODES = {"Card utilization", "Card memory", "Power", "Temperature"}
# VictoriaMetrics by itself runs no rules, and so shows that no other panel needs one.
NEED_RULES = {
    "Against the baseline",
    "Token latency and its baseline",
    "Objective",
    "Objective burn",
}

# Each of these names means something else as a regular expression.
CHAT, MODEL = "chat (eu)", "meta/Llama-3.1+8B[fp8]"
DEMO_NODE, SPAN_NODE, TRACE_NODE = "cpu-1", "10.0.0.7+spans", "gpu(2)"
DEMO, REPLAY = "inferometer-demo", "inferometer-replay"

MB = 10**6
# Seconds of traffic before the demo is slowed, and again after.
HALF = 8


def gpu_trace():
    """A decode step of 10 ms with 8 ms of work on GPU 0, so each event runs 100 times a second."""

    def event(category, name, start, micros, pid=0, **args):
        times = {"ts": start, "dur": micros}
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": pid,
            "tid": 7,
            "args": args,
        } | times

    events = [event("user_annotation", "step[DECODE bs=8]", 0, 10_000, pid=99)]
    start = 1000
    for correlation, (category, name, micros, args) in enumerate(
        [
            ("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 600, {"bytes": 3 * MB}),
            ("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 400, {"bytes": MB}),
            ("kernel", "gemm", 6000, {}),
            ("gpu_memcpy", "Memcpy DtoD (Device -> Device)", 200, {"bytes": 20 * MB}),
            ("gpu_memcpy", "Memcpy PtoP (Device -> Device)", 300, {"bytes": 9 * MB}),
            ("gpu_memcpy", "Memcpy DtoH (Device -> Pinned)", 500, {"bytes": MB // 2}),
        ],
        start=1,
    ):
        call = "cudaLaunchKernel" if category == "kernel" else "cudaMemcpyAsync"
        events += [
            event("cuda_runtime", call, 10 * correlation, 5, pid=99, correlation=correlation),
            event(category, name, start, micros, device=0, correlation=correlation, **args),
        ]
        start += micros
    return {"traceEvents": events}


def copy(kind, clock, gpu, duration):
    attributes = {"event_type": kind, "clock": clock, "gpu": gpu, "bytes": MB}
    named = {f"inferometer.{key}": value for key, value in attributes.items()}
    return Span(f"{kind} on {clock}", duration, named)


def start_demo(launcher, unread_pipe, env):
    shape = launcher.path("model")
    shape.mkdir()
    config = {
        "vocab_size": 4096,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e4,
        "tie_word_embeddings": True,
        "eos_token_id": 2,
    }
    (shape / "config.json").write_text(json.dumps(config))
    flags = ["--random-weights", f"--model={shape}", "--max-tokens=6"]
    slowdown = ["--slow-op=lm_head", "--slow-factor=200"]
    # An event log that nobody reads gives the recorder something to drop.
    flags.append(f"--event-log={unread_pipe}")
    return Demo(launcher, *flags, *slowdown, env={**env, "RAYON_NUM_THREADS": "1"})


def start_replay(launcher, env):
    trace, address = launcher.path("trace.json"), free_address()
    trace.write_text(json.dumps(gpu_trace()))
    launcher.start("inferometer", "replay", f"--listen={address}", str(trace), env=env)
    return address


class FleetPrometheus(Backend):
    """Keeps classic histograms only, and names each target after its node as the chart does."""

    def __init__(self, launcher, nodes):
        address = free_address()
        targets = [{"targets": [at], "labels": {"instance": node}} for node, at in nodes.items()]
        jobs = [
            {"job_name": "inferometer", "static_configs": targets},
            # It has `process_*` metrics, and is no exporter of ours.
            {"job_name": "prometheus", "static_configs": [{"targets": [address]}]},
        ]
        config = launcher.path("prometheus.yml")
        # The baseline would otherwise wait for half an hour of history.
        rules = launcher.path("alerts.yaml")
        rules.write_text(re.sub(r"offset \d+m", "offset 3s", (FOLDER / "alerts.yaml").read_text()))
        intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config.write_text(
            json.dumps({"global": intervals, "scrape_configs": jobs, "rule_files": [str(rules)]})
        )
        self.url = f"http://{address}"
        self.program = launcher.start(
            "prometheus",
            f"--config.file={config}",
            f"--storage.tsdb.path={launcher.path('prometheus-data')}",
            f"--web.listen-address={address}",
            "--enable-feature=exemplar-storage",
        )
        self.program.wait_until_ready(f"{self.url}/-/ready")
        self.wait_for(f"count(inferometer_build_info) == {len(nodes)}")


def send_spans(serve, seconds):
    resource = {"gen_ai.request.model": MODEL, "service.version": "2.0"}
    with serve.sender("http", CHAT, resource) as chat, serve.sender("http", "loader") as loader:
        deadline = time.time() + seconds
        while time.time() < deadline:
            chat.send([vllm_request(first_token=80 * MS, per_token=11 * MS)] * 3)
            loader.send(
                [
                    copy("h2d", "host", "1", 10 * US),
                    copy("h2d", "device", "1", MS),
                    copy("d2d", "host", "none", 10 * US),
                    copy("d2d", "device", "1", MS),
                    copy("d2h", "host", "1", 2 * MS),
                    Span("fetch", MS, failed=True),
                ]
            )
            loader.send([Span("refused", MS, {"inferometer.clock": "sundial"})])
            time.sleep(0.2)


@pytest.fixture(scope="module")
def unread_pipe(launcher):
    path = launcher.path("pipe")
    os.mkfifo(path)
    with path.open("r+b", buffering=0):
        yield path


@pytest.fixture(scope="module")
def views(launcher, unread_pipe):
    victoria_metrics = VictoriaMetrics(launcher)

    def pushing_as(node):
        return {
            **victoria_metrics.push_settings(),
            "OTEL_METRIC_EXPORT_INTERVAL": "1000",
            "OTEL_RESOURCE_ATTRIBUTES": f"service.instance.id={node}",
        }

    demo = start_demo(launcher, unread_pipe, pushing_as(DEMO_NODE))
    serve = Serve(launcher, "--sysfs-root=off", env=pushing_as(SPAN_NODE) | nvidia_card(launcher))
    replay = start_replay(launcher, pushing_as(TRACE_NODE))
    with serve.sender("http", "idle") as idle:
        idle.send([vllm_request(), copy("h2d", "device", "3", MS)])
    nodes = {DEMO_NODE: demo.address, SPAN_NODE: serve.address, TRACE_NODE: replay}
    prometheus = FleetPrometheus(launcher, nodes)

    start = int(time.time())
    send_spans(serve, HALF)
    demo.program.send(signal.SIGUSR1)
    send_spans(serve, HALF)
    end = int(time.time()) - 1
    for backend in (prometheus, victoria_metrics):
        backend.wait_for(f"count(timestamp(inferometer_build_info) > {end}) == {len(nodes)}")
    demo.program.kill()

    durations = {"__rate_interval": "6s", "earlier": f"{HALF}s"}
    return {
        "scraped": View(prometheus, start, end, durations),
        "pushed": View(victoria_metrics, start, end, durations),
    }


@pytest.fixture(params=["scraped", "pushed"])
def view(request, views):
    return views[request.param]


def has_data(view, title):
    return all(view.queries(title))


def unfed(view):
    has_rules = isinstance(view.backend, FleetPrometheus)
    return set() if has_rules else NEED_RULES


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
    assert view.options("service") == {DEMO, REPLAY, CHAT, "loader", "idle"}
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


def test_the_card_panels_show_the_cards_readings(view):
    gpu = f"{SPAN_NODE} GPU 0"
    assert view.last("Card utilization") == pytest.approx({gpu: 0.87})
    assert view.last("Card memory") == {f"used: {gpu}": 60e9, f"capacity: {gpu}": 80e9}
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
        "CPU time",
        "Wait for a core",
        "CPU throttling",
        "Threads at a whole core",
    }
    assert all("recorder" in json.dumps(PANELS[title]["fieldConfig"]) for title in empty)

    # Beside the demo, which has inter-token latency.
    assert view.last("Token latency by version")[f"{name} 2.0"] == pytest.approx(0.011)
    assert 0.010 < view.last("Token latency now, p99")[name] <= 0.012
    assert 0.06 < chat.last("Time to first token")[f"p50: {name}"] <= 0.08
    assert chat.last("Stage shares")[f"queue: {name}"] == pytest.approx(20 / (80 + 9 * 11))


def test_a_steady_service_lies_on_its_baseline_and_burns_no_budget(views):
    chat, name = views["scraped"].choose(service=CHAT), f"{CHAT} {MODEL}"
    lines = {f"now: {name}": 0.011, f"baseline (per_output_token): {name}": 0.011}
    assert chat.last("Token latency and its baseline") == pytest.approx(lines, rel=0.01)
    assert chat.last("Against the baseline") == pytest.approx({name: 0}, abs=0.01)
    assert chat.last("Objective burn") == {f"{span}: {name}": 0 for span in ("5m", "1h", "6h")}


def test_the_first_rows_name_the_service_and_the_op_that_slowed(view):
    change = view.last("Change since $earlier ago")
    assert change[f"{DEMO} random-weights"] > 0.2
    assert change[f"{CHAT} {MODEL}"] == pytest.approx(0, abs=0.01)
    growth = view.choose(service=DEMO).last("Ops that grew most since $earlier ago")
    assert next(iter(growth)) == f"lm_head (host): {DEMO} random-weights"


def test_time_per_step_covers_steps_without_a_phase_and_no_op_outside_decode_steps(tmp_path):
    steps, ops = "inferometer_step_duration_seconds_count", "inferometer_op_self_seconds_total"

    def counter(metric, service, phase, rise, op=""):
        labels = f'service_name="{service}", phase="{phase}", op="{op}", clock="device"'
        return {"series": f"{metric}{{{labels}}}", "values": f"0+{rise}x10"}

    series = [
        counter(steps, "vllm", "none", 10),
        counter(ops, "vllm", "none", 30, "gemm"),
        counter(steps, "phased", "decode", 10),
        counter(steps, "phased", "none", 50),
        counter(ops, "phased", "decode", 20, "gemm"),
        counter(ops, "phased", "none", 500, "gemm"),
        # Enough of each to crowd the others out of the 15 largest.
        *(counter(ops, "phased", "none", 900, f"load{n}") for n in range(15)),
        *(counter(ops, "stepless", "none", 900, f"load{n}") for n in range(15)),
    ]
    [target] = PANELS["GPU time per step, by op"]["targets"]
    query = re.sub(r"\$\{?\w+\}?", ".*", re.sub(r"\$__\w+", "5m", target["expr"]))
    expected = [
        {"labels": f'{{service_name="{service}", op="gemm", clock="device"}}', "value": seconds}
        for service, seconds in [("vllm", 3), ("phased", 2)]
    ]
    check = {"expr": f"round({query})", "eval_time": "10m", "exp_samples": expected}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)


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
            assert panel["datasource"]["uid"] == "${datasource}"
    assert len(cells) == len(set(cells))
