"""The sender, the exporter and the back end are each killed and started again."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, pairwise

import pytest
import senders
from backends import Prometheus, VictoriaMetrics
from collector import Collector
from exporters import Serve
from senders import BATCH, vllm_request

REQUESTS = "gen_ai_server_request_duration_seconds_count"
TOKENS = 'inferometer_tokens_total{type="output"}'

each_transport = pytest.mark.parametrize("transport", ["grpc", "http"])


@pytest.fixture
def launcher(own_launcher):
    return own_launcher


def start_exporter(launcher, backend, *flags, temporality="cumulative"):
    env = {
        **backend.push_settings(),
        "OTEL_METRIC_EXPORT_INTERVAL": "200",
        "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": temporality,
    }
    return Serve(launcher, *flags, env=env)


def send_tokens(exporter, tokens):
    with exporter.sender("grpc", "vllm") as sender:
        sender.send([vllm_request(output_tokens=tokens)])


def wait_for_failed_push(exporter):
    failures = "inferometer_exporter_push_failures_total"
    before = exporter.total(failures)
    exporter.program.wait_for("a failed push", lambda: exporter.total(failures) > before)


def lives(collector):
    """Each start time of the token counter with its last value. Checks that it never fell."""
    points = collector.points("inferometer.tokens", type="output")
    for earlier, later in pairwise(points):
        if later.start == earlier.start:
            assert later.value >= earlier.value
        else:
            assert later.start > earlier.time
    return list({point.start: point.value for point in points}.items())


@each_transport
def test_a_killed_sender_loses_nothing_acknowledged_and_its_successor_counts_on(
    launcher, transport
):
    collector = Collector(launcher)
    exporter = start_exporter(launcher, collector)
    address = exporter.otlp_address(transport)
    acknowledged = 0
    for _ in range(2):
        sender = launcher.start(sys.executable, senders.__file__, transport, address, "vllm")
        sender.wait_for_line(f"acknowledged {2 * BATCH}")
        sender.kill()
        acknowledged += int(sender.log().split()[-1])
        collector.wait_for_push()

    # Each may have died with one batch on its way, which counts whole or not at all.
    [(_, tokens)] = lives(collector)
    counted = tokens / 10
    assert counted - acknowledged in (0, BATCH, 2 * BATCH)
    exporter.wait_for_total(REQUESTS, counted)


def test_a_sender_that_returns_after_its_series_expired_gets_a_new_start_time(launcher):
    collector = Collector(launcher)
    exporter = start_exporter(launcher, collector, "--series-ttl=3s")
    send_tokens(exporter, 100)
    collector.wait_for_push()
    exporter.program.wait_for("the expiry", lambda: "vllm" not in exporter.metrics())
    collector.wait_for_push()
    send_tokens(exporter, 40)
    assert exporter.program.stop() == 0
    assert [tokens for _, tokens in lives(collector)] == [100, 40]


@each_transport
def test_spans_sent_while_the_exporter_is_down_count_once_from_a_new_start_time(
    launcher, transport, sdk_log
):
    collector = Collector(launcher)
    exporter = start_exporter(launcher, collector)
    with exporter.sender(transport, "vllm") as sender, ThreadPoolExecutor() as background:
        sender.send([vllm_request(output_tokens=100)])
        collector.wait_for_push()
        exporter.program.kill()
        killed = time.time_ns()

        sending = background.submit(sender.send, [vllm_request(output_tokens=40)])
        collector.program.wait_for("the SDK to retry", lambda: "retrying" in sdk_log.text)
        exporter.start()
        sending.result()
    assert exporter.program.stop() == 0

    (first_start, first), (second_start, second) = lives(collector)
    assert (first, second) == (100, 40)
    assert first_start < killed < second_start


def test_start_times_show_prometheus_a_restart_after_which_the_counter_is_higher(launcher):
    exporter = Serve(launcher)
    prometheus = Prometheus(launcher, exporter.address, "created-timestamp-zero-ingestion")
    tokens = 'inferometer_tokens_total{type="output",job="protobuf"}'
    send_tokens(exporter, 100)
    prometheus.wait_for(f"{tokens} == 100")
    exporter.program.kill()
    prometheus.wait_for('up{job="protobuf"} == 0')
    exporter.start()
    send_tokens(exporter, 250)
    prometheus.wait_for(f"{tokens} == 250")

    [history] = prometheus.query(f"{tokens}[1h]")
    values = (float(value) for _, value in history["values"])
    assert [value for value, _ in groupby(values)] == [0, 100, 0, 250]


def test_prometheus_catches_up_after_it_was_killed(launcher):
    exporter = Serve(launcher)
    prometheus = Prometheus(launcher, exporter.address)
    send_tokens(exporter, 100)
    prometheus.wait_for(f"{TOKENS} == 100")
    prometheus.program.kill()
    send_tokens(exporter, 40)
    prometheus.start()
    prometheus.wait_for_scrape()
    assert prometheus.value(f"min({TOKENS})") == prometheus.value(f"max({TOKENS})") == 140


def test_victoria_metrics_catches_up_after_it_was_killed(launcher):
    backend = VictoriaMetrics(launcher)
    exporter = start_exporter(launcher, backend)
    send_tokens(exporter, 100)
    backend.wait_for(f"{TOKENS} == 100")
    backend.program.kill()
    send_tokens(exporter, 40)
    wait_for_failed_push(exporter)
    backend.start()
    backend.wait_for_push()
    assert backend.value(TOKENS) == 140


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_a_collector_that_was_killed_gets_what_it_missed_once(launcher, temporality):
    collector = Collector(launcher)
    exporter = start_exporter(launcher, collector, temporality=temporality)
    send_tokens(exporter, 100)
    collector.wait_for_push()
    collector.program.kill()
    send_tokens(exporter, 40)
    wait_for_failed_push(exporter)
    send_tokens(exporter, 2)
    collector.start()
    collector.wait_for_push()

    if temporality == "cumulative":
        [(_, tokens)] = lives(collector)
    else:
        deltas = collector.points("inferometer.tokens", type="output")
        assert all(earlier.time <= later.start for earlier, later in pairwise(deltas))
        tokens = sum(delta.value for delta in deltas)
    assert tokens == 142
