"""One command on a live vLLM. Each test compares what it added with what vLLM itself counted."""

import itertools
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import openai
import pytest
from browser import chromium
from exporters import Serve
from grafana import DASHBOARDS, PANELS, View
from live_vllm import MODEL, Vllm
from playwright.sync_api import expect
from programs import free_address, get
from rules import RulingPrometheus, without_waits

pytestmark = pytest.mark.serial

REQUESTS = "gen_ai_server_request_duration_seconds"
FIRST_TOKENS = "gen_ai_server_time_to_first_token_seconds"
GAPS = "inferometer_inter_token_latency_seconds"
STEPS = "inferometer_step_duration_seconds"
TOKENS = "inferometer_tokens_total"
CALLS = "inferometer_op_duration_seconds"
IN_FLIGHT = "inferometer_requests_in_flight"
CANCELLED = 'error_type="cancelled"'

LAYERS = 30  # In the model's config.json.
BLOCK = CHUNK = 128

# Each is ours, with a label, and vLLM's.
COUNTS = {
    "prompt tokens": (TOKENS, 'type="input"', "prompt_tokens_total"),
    "tokens": (TOKENS, 'type="output"', "generation_tokens_total"),
    "first tokens": (f"{FIRST_TOKENS}_count", "", "time_to_first_token_seconds_count"),
    "gaps": (f"{GAPS}_count", "", "inter_token_latency_seconds_count"),
    "preemptions": ("inferometer_preemptions_total", "", "num_preemptions_total"),
    "queried": ("inferometer_prefix_cache_queried_tokens_total", "", "prefix_cache_queries_total"),
    "hits": ("inferometer_prefix_cache_hit_tokens_total", "", "prefix_cache_hits_total"),
    "prompts": ("inferometer_request_tokens_sum", 'type="input"', "request_prompt_tokens_sum"),
    "replies": ("inferometer_request_tokens_sum", 'type="output"', "request_generation_tokens_sum"),
}


@pytest.fixture(scope="module")
def addresses():
    return {name: free_address() for name in ("vllm", "proxy")}


@pytest.fixture(scope="module")
def exporter(launcher, addresses):
    return Serve(launcher, "--proxy={proxy}={vllm}".format_map(addresses))


@pytest.fixture(scope="module")
def vllm(launcher, exporter, addresses):
    vllm = Vllm(
        launcher,
        exporter,
        "--enforce-eager",
        "--max-model-len=512",
        f"--block-size={BLOCK}",
        "--num-gpu-blocks-override=6",
        f"--max-num-batched-tokens={CHUNK}",
        "--max-num-seqs=8",
        "--shutdown-timeout=30",
        "--enable-logging-iteration-details",
        f"--otlp-traces-endpoint=http://{exporter.otlp_grpc}",
        env={"PYTHONPATH": str(Path(__file__).with_name("timed_dispatch"))},
        address=addresses["vllm"],
    )
    yield vllm
    vllm.kill()


@pytest.fixture
def counted(exporter, vllm):
    """Gives the rises over a block, once ours equal vLLM's."""

    def ours():
        figures = {name: exporter.total(*of[:2]) for name, of in COUNTS.items()}
        finished = exporter.total(f"{REQUESTS}_count") - exporter.total(
            f"{REQUESTS}_count", CANCELLED
        )
        levels = exporter.total(IN_FLIGHT) + exporter.total("inferometer_requests_waiting")
        steps = exporter.total(f"{STEPS}_count")
        return figures | {"requests": finished, "steps": steps, "open": levels}

    def theirs():
        figures = {name: vllm.total(f"vllm:{of[2]}") for name, of in COUNTS.items()}
        finished = vllm.total("vllm:request_success_total")
        levels = vllm.total("vllm:num_requests_running") + vllm.total("vllm:num_requests_waiting")
        return figures | {"requests": finished, "steps": len(vllm.steps()), "open": levels}

    @contextmanager
    def block():
        before = theirs()
        rises: dict[str, float] = {}
        yield rises
        deadline = time.monotonic() + 30
        while (pair := (ours(), theirs()))[0] != pair[1] | {"open": 0}:
            assert time.monotonic() < deadline, pair
            time.sleep(0.2)
        rises |= {name: total - before[name] for name, total in pair[1].items()}

    return block


def prompt(first, length):
    return list(range(first, first + length))


def test_chat_and_completions_count_once_each_with_spans_on(vllm, exporter, counted):
    with counted() as rises:
        hello = [{"role": "user", "content": "Hello"}]
        usage = vllm.ask("chat/completions", messages=hello, max_tokens=40)["usage"]
        vllm.ask("completions", prompt=prompt(100, 9), max_tokens=10)
        exporter.wait_for_total("inferometer_stage_duration_seconds_count", 2, 'stage="queue"')
    assert (rises["requests"], rises["gaps"], rises["steps"]) == (2, 48, 50)
    assert rises["prompt tokens"] == usage["prompt_tokens"] + 9
    for operation in ("chat", "text_completion"):
        assert exporter.total(f"{REQUESTS}_count", f'gen_ai_operation_name="{operation}"') == 1


def test_parallel_samples_are_two_requests(vllm, counted):
    with counted() as rises:
        vllm.ask("completions", prompt=prompt(200, 9), max_tokens=5, n=2)
    assert (rises["requests"], rises["tokens"]) == (2, 10)


def test_a_stop_string_is_a_success(vllm, exporter, counted):
    cancelled = exporter.total(f"{REQUESTS}_count", CANCELLED)
    with counted() as rises:
        reply = vllm.ask("completions", prompt="1, 2, 3,", max_tokens=50, temperature=0, stop="6")
    assert (reply["choices"][0]["stop_reason"], rises["requests"]) == ("6", 1)
    assert exporter.total(f"{REQUESTS}_count", CANCELLED) == cancelled


def test_a_chunked_prefill_and_a_prefix_hit_show_in_the_shapes(vllm, exporter, counted):
    def prefilled():
        fields = ("sequences", "tokens", "context")
        return [exporter.total(f"inferometer_step_prefill_{field}_total") for field in fields]

    for hits, shape in [(0, [3, 300, CHUNK + 2 * CHUNK]), (2 * BLOCK, [1, 44, 2 * BLOCK])]:
        before = prefilled()
        with counted() as rises:
            vllm.ask("completions", prompt=prompt(1000, 300), max_tokens=3)
        assert (rises["prompt tokens"], rises["hits"]) == (300, hits)
        assert [now - then for now, then in zip(prefilled(), before, strict=True)] == shape


def test_a_request_that_is_not_sampled_counts(vllm, counted):
    unsampled = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-00"}
    with counted() as rises:
        vllm.ask("completions", unsampled, prompt=prompt(300, 9), max_tokens=5)
    assert (rises["requests"], rises["tokens"]) == (1, 5)


def test_a_preempted_request_counts_its_prompt_once(vllm, counted):
    def ask(first):
        vllm.ask("completions", prompt=prompt(first, 110), max_tokens=50)

    with counted() as rises, ThreadPoolExecutor() as clients:
        list(clients.map(ask, [2000, 3000, 4000, 5000]))
    assert rises["preemptions"] > 0
    assert (rises["prompt tokens"], rises["gaps"]) == (4 * 110, 4 * 49)


def test_the_sums_are_within_two_percent_of_vllms(vllm, exporter):
    for ours, theirs in [
        (REQUESTS, "e2e_request_latency_seconds"),
        (FIRST_TOKENS, "time_to_first_token_seconds"),
        (GAPS, "inter_token_latency_seconds"),
    ]:
        own = vllm.total(f"vllm:{theirs}_sum")
        assert exporter.total(f"{ours}_sum") == pytest.approx(own, rel=0.02), ours
    # vLLM times only its wait for the worker, so the test times what it sends before that.
    outside = sum(exporter.total(f"{CALLS}_sum", f'op="{op}"') for op in ("schedule", "output"))
    own = sum(vllm.steps()) + vllm.dispatch_seconds()
    assert exporter.total(f"{STEPS}_sum") - outside == pytest.approx(own, rel=0.02)


def stream_through(proxy, first):
    client = openai.OpenAI(base_url=f"http://{proxy}/v1", api_key="none")
    words = f"{first}, {first + 1}, {first + 2},"
    list(
        client.completions.create(
            model=MODEL,
            prompt=words,
            max_tokens=30,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
            extra_body={"ignore_eos": True},
        )
    )


def test_a_proxy_of_the_same_exporter_counts_nothing_twice(vllm, exporter, addresses, counted):
    with counted() as rises:
        for first in (10, 20):
            stream_through(addresses["proxy"], first)
        exporter.wait_for_total("inferometer_exporter_accepted_total", 2, 'source="proxy"')
    assert (rises["requests"], rises["tokens"]) == (2, 60)


def test_a_proxy_of_its_own_agrees_with_the_plugin(launcher, vllm, exporter, counted):
    proxy = free_address()
    apart = Serve(launcher, f"--proxy={proxy}={vllm.address}")
    sums = [f"{metric}_sum" for metric in (REQUESTS, FIRST_TOKENS, GAPS)]
    before = [exporter.total(metric) for metric in sums]
    with counted() as rises, ThreadPoolExecutor() as clients:
        list(clients.map(partial(stream_through, proxy), [30, 40, 50]))
    apart.wait_for_total(f"{REQUESTS}_count", 3, f'gen_ai_request_model="{MODEL}"')
    for name in ("prompt tokens", "tokens", "first tokens", "gaps"):
        assert apart.total(*COUNTS[name][:2]) == rises[name], name
    for metric, earlier in zip(sums, before, strict=True):
        # The proxy also sees the API server's own time, which is allowed 30 ms a request.
        own = exporter.total(metric) - earlier
        assert apart.total(metric) == pytest.approx(own, rel=0.02, abs=3 * 0.03), metric


def test_a_hang_up_is_cancelled(vllm, exporter, counted):
    with counted() as rises:
        with vllm.open("completions", prompt=prompt(400, 9), max_tokens=400, stream=True) as reply:
            for _ in range(6):
                reply.readline()
        exporter.wait_for_total(f"{REQUESTS}_count", 1, CANCELLED)
    assert rises["requests"] == 0
    assert 3 <= rises["tokens"] < 400


def test_a_stopped_worker_raises_the_stall_alert_and_leaves_a_slow_step(
    launcher, vllm, exporter, counted
):
    prometheus = RulingPrometheus(launcher, exporter.address, rules=without_waits(launcher))
    stalled = 'ALERTS{alertname="TokenGenerationStalled", alertstate="firing"}'
    began = time.time()
    with counted() as rises, ExitStack() as stack:
        streams = [
            stack.enter_context(
                vllm.open("completions", prompt=prompt(first, 9), max_tokens=100, stream=True)
            )
            for first in (500, 600, 700)
        ]
        # An event is two lines. Slow steps are found once 20 of their kind have been seen.
        for _ in range(2 * 30):
            streams[-1].readline()
        with vllm.worker_stopped():
            time.sleep(3)
            tokens = exporter.total(TOKENS)
            # The exporter opens the incident 30 s into the stall.
            prometheus.program.wait_for("the alert", lambda: prometheus.query(stalled), timeout=90)
            assert (exporter.total(IN_FLIGHT), exporter.total(TOKENS)) == (3, tokens)
        for stream in streams:
            stream.read()
    assert rises["tokens"] == 300
    prometheus.wait_for(f"absent({stalled})")

    steps = json.loads(get(f"http://{exporter.address}/slow-steps"))["slow_steps"]
    [step] = [it for it in steps if it["start_unix_seconds"] > began and it["duration_seconds"] > 3]
    assert (step["phase"], step["shape"]["decode_sequences"]) == ("decode", 3)


def test_the_report_ranks_the_forward_pass_first_and_shows_the_modules_in_it(exporter, vllm):
    # The worker sends by itself, so its last batch may be up to a second behind the scheduler's.
    def is_whole(module):
        sampled = exporter.total("inferometer_steps_sampled_total")
        return exporter.total(f"{CALLS}_count", f'op="{module}"') == LAYERS * sampled

    for module in ("attn", "qkv_proj", "down_proj", "input_layernorm", "act_fn"):
        vllm.program.wait_for(f"each sampled step's {module}", partial(is_whole, module))
    sampled = exporter.total("inferometer_steps_sampled_total")
    assert 0 < sampled < exporter.total(f"{STEPS}_count") / 4
    assert exporter.total("inferometer_recorder_dropped_total", "hook_failed") == 0

    report = subprocess.check_output(["inferometer", "report", exporter.address], text=True)
    assert re.search(r"^Host time per decode step .*\nforward ", report, re.MULTILINE)
    assert re.search(r"^Inside the model, per decode step ", report, re.MULTILINE)
    # With spans on, these are ops too.
    tables = [table for table in report.split("\n\n") if " per " in table.split("\n")[0]]
    assert "llm_request" in report
    assert not re.search("llm_request|Load model", "".join(tables))


def test_the_page_shows_the_queue_the_modules_and_the_slow_steps_timeline(exporter, vllm):
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"http://{exporter.address}/")
        expect(page.locator("#incidents")).to_contain_text("Stalled")
        for chart in ("latency", "first_token", "tokens", "queue", "kv_cache", "preemptions"):
            expect(page.locator(f"#{chart}")).to_be_visible()
        page.get_by_role("button", name="decode").click()
        page.get_by_role("button", name="inside the model").click()
        page.get_by_label("Search ops").fill("down")
        expect(page.locator("#ops tbody tr").first).to_contain_text("down_proj")
        page.locator("#slow tbody a").first.click()
        expect(page.locator("#timeline")).to_contain_text(re.compile("sequences? decoding"))
        expect(page.locator("#timeline .lanes")).to_contain_text("forward")


def test_every_panel_that_needs_no_gpu_has_data(launcher, exporter, vllm):
    prometheus = RulingPrometheus(launcher, exporter.address)
    prometheus.wait_for("inferometer_build_info")
    tokens, turns = exporter.total(TOKENS, 'type="output"'), itertools.count()

    def ask():
        vllm.ask("completions", prompt=prompt(900 + next(turns), 9), max_tokens=40)

    # The judge's series begin with its first tick that has traffic.
    def is_judging():
        ask()
        return "inferometer_judge_steps_total" in exporter.metrics()

    vllm.program.wait_for("the judge's series", is_judging, timeout=60)
    start = int(time.time())
    while time.time() < start + 16:
        ask()
    # Recorders send once a second, and later tests begin from these totals.
    exporter.wait_for_total(TOKENS, tokens + 40 * next(turns), 'type="output"')
    exporter.wait_for_total(f"{STEPS}_count", len(vllm.steps()))
    view = View(prometheus, start, int(time.time()), {"__rate_interval": "15s", "earlier": "6s"})
    titles = (panel["title"] for panel in DASHBOARDS["token-latency"]["panels"])
    empty = {title for title in PANELS.keys() & titles if not all(view.queries(title))}
    # These need three minutes of traffic, an incident, speculation, and a CPU controller.
    assert empty <= {
        "Slowdown at equal load",
        "Observed and expected step time",
        "Open incidents by cause",
        "Accepted drafts",
        "CPU throttling",
    }
    for title in (
        "Step time",
        "Batch size",
        "Host time per step, by op",
        "Time per step, by module",
    ):
        assert all(view.queries(title)), title


def test_all_processes_and_the_cpus_counters_are_one_service_with_the_models_name(exporter, vllm):
    assert set(re.findall(r'service_name="(.*?)"', exporter.metrics())) == {"vllm"}
    of_model = f'gen_ai_request_model="{MODEL}"'
    assert exporter.total(f"{STEPS}_count", of_model) == len(vllm.steps())
    assert exporter.total("inferometer_host_cpu_events_total", of_model) > 0


def test_a_graceful_stop_loses_no_token_or_step(vllm, exporter):
    tokens = exporter.total(TOKENS, 'type="output"')
    vllm.ask("completions", prompt=prompt(800, 9), max_tokens=4)
    vllm.program.stop()
    exporter.wait_for_total(TOKENS, tokens + 4, 'type="output"')
    exporter.wait_for_total(f"{STEPS}_count", len(vllm.steps()))
    exporter.wait_for_total(f"{CALLS}_count", len(vllm.steps()), 'op="forward"')
