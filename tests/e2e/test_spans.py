"""Spans from Python's SDK, as Prometheus and VictoriaMetrics come to hold them."""

import math
import random

import pytest
from backends import SCRAPE_FORMATS, Prometheus, Store, VictoriaMetrics, promtool_findings
from exporters import Serve
from senders import MS, TRANSPORTS, US, S, Span, vllm_request

COPY: dict[str, str | int] = {
    "inferometer.event_type": "h2d",
    "inferometer.gpu": 3,
    "inferometer.bytes": 1 << 20,
    "inferometer.clock": "device",
    "inferometer.phase": "prefill",
}
COPY_AS_TEXT = {name: str(value).upper() for name, value in COPY.items()}

# Each transport's service sends these, which take two batches.
MIX = [
    *[Span("upload", 40 * US, COPY)] * 200,
    *[Span("upload", 60 * US, COPY_AS_TEXT)] * 100,
    *(Span(f"aten::mm, op_id = {n}", 2 * MS, failed=n < 7) for n in range(250)),
    Span("backwards", -1 * MS),
    *(vllm_request(input_tokens=n, output_tokens=10) for n in range(1, 101)),
]

TOKEN = "gen_ai_server_time_per_output_token_seconds"
FIRST_TOKEN = "gen_ai_server_time_to_first_token_seconds"
DURATION = "gen_ai_server_request_duration_seconds"


def latencies():
    """For each service, the times to first token and per token of its requests."""
    rng = random.Random(1)

    def requests(tail, token):
        waits = [rng.uniform(0.05, 2) for _ in range(485)] + [tail() for _ in range(15)]
        return [(round(wait * S), round(token() * MS)) for wait in waits]

    return {
        # Both are classic bounds, which flatters classic buckets.
        "constant": requests(lambda: 900, lambda: 11),
        "just-above": requests(lambda: 901, lambda: 11.01),
        "spread": requests(lambda: rng.gauss(900, 60), lambda: rng.gauss(11, 1)),
    }


LATENCIES = latencies()


def observations(service, metric):
    """What the histogram was sent, in seconds and in rising order."""
    requests = LATENCIES[service]
    nanoseconds = {
        TOKEN: [token for _, token in requests],
        FIRST_TOKEN: [wait for wait, _ in requests],
        DURATION: [wait + 9 * token for wait, token in requests],
    }
    return sorted(value / S for value in nanoseconds[metric])


def true_p99(service, metric):
    values = observations(service, metric)
    return values[math.ceil(0.99 * len(values)) - 1]


@pytest.fixture(scope="module")
def victoria_metrics(launcher):
    return VictoriaMetrics(launcher)


@pytest.fixture(scope="module")
def exporters(launcher, victoria_metrics):
    def start(instance, aggregation):
        env = {
            **victoria_metrics.push_settings(),
            "OTEL_METRIC_EXPORT_INTERVAL": "1000",
            "OTEL_RESOURCE_ATTRIBUTES": f"service.instance.id={instance}",
            "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION": aggregation,
        }
        return Serve(launcher, env=env)

    return {
        "explicit": start("explicit", "explicit_bucket_histogram"),
        "exponential": start("exponential", "base2_exponential_bucket_histogram"),
    }


@pytest.fixture(scope="module")
def sent(exporters):
    """Sends everything to both exporters, and gives the spans of the one that is scraped."""

    def send_all(exporter):
        spans = []
        for transport in TRANSPORTS:
            resource = {"k8s.pod.name": "pod-0", "host.name": "node-0"}
            with exporter.sender(transport, transport, resource) as sender:
                spans += sender.send(MIX)
        for service, requests in LATENCIES.items():
            with exporter.sender("grpc", service) as sender:
                spans += sender.send(vllm_request(*request) for request in requests)
        return spans

    send_all(exporters["exponential"])
    return send_all(exporters["explicit"])


@pytest.fixture(scope="module")
def prometheus(launcher, exporters, sent):
    prometheus = Prometheus(launcher, exporters["explicit"].address)
    prometheus.wait_for_scrape()
    return prometheus


@pytest.fixture(scope="module")
def stores(prometheus, victoria_metrics, exporters):
    stores = {job: Store(prometheus, f'job="{job}"') for job in SCRAPE_FORMATS}
    for instance in exporters:
        stores[instance] = Store(victoria_metrics, f'service_instance_id="{instance}"')
        victoria_metrics.wait_for_push(stores[instance].matcher)
    return stores


@pytest.fixture(params=[*SCRAPE_FORMATS, "explicit", "exponential"])
def store(request, stores):
    return stores[request.param]


@pytest.fixture(params=TRANSPORTS)
def service(request, store):
    return store.where(f'service_name="{request.param}"')


def test_attributes_refine_an_op_however_they_are_spelled(service):
    upload = service.where('op="upload",event_type="h2d",gpu="3",clock="device",phase="prefill"')
    assert upload.total("inferometer_op_duration_seconds_count") == 300
    assert upload.total("inferometer_op_duration_seconds_sum") == pytest.approx(0.014, rel=1e-9)
    assert upload.total("inferometer_transfer_bytes_total") == 300 << 20


def test_names_with_ids_are_one_op_that_counts_its_errors(service):
    mm = service.where('op="aten::mm",event_type="op",gpu="none",clock="host",phase="none"')
    assert mm.total("inferometer_op_duration_seconds_count") == 250
    assert mm.total("inferometer_op_errors_total") == 7


def test_a_vllm_request_gives_tokens_latencies_and_stages(service):
    assert service.total("inferometer_tokens_total", 'type="input"') == 5050
    assert service.total("inferometer_tokens_total", 'type="output"') == 1000
    stage = "inferometer_stage_duration_seconds"
    for metric, matcher, seconds in [
        (FIRST_TOKEN, 'gen_ai_provider_name="vllm"', 0.080),
        (TOKEN, 'gen_ai_operation_name="chat"', 0.011),
        (DURATION, 'error_type=""', 0.179),
        (stage, 'stage="queue"', 0.020),
        (stage, 'stage="prefill"', 0.060),
        (stage, 'stage="decode"', 0.099),
    ]:
        assert service.total(f"{metric}_count", matcher) == 100
        assert service.total(f"{metric}_sum", matcher) == pytest.approx(100 * seconds, rel=1e-9)


def test_a_bad_span_costs_only_itself(store, sent):
    bad = len(TRANSPORTS)
    assert store.total("inferometer_exporter_dropped_total", 'reason="negative_duration"') == bad
    assert store.total("inferometer_exporter_accepted_total", 'source="spans"') == len(sent) - bad
    assert store.total("inferometer_op_duration_seconds_count") == len(sent) - bad


def test_only_the_identity_of_a_resource_becomes_labels(store):
    selector = f'inferometer_op_errors_total{{{store.matcher},service_name="http",op="aten::mm"}}'
    [labels] = store.backend.series(selector)
    assert labels["k8s_pod_name"] == "pod-0"
    assert not {"host_name", "telemetry_sdk_name"} & set(labels)


each_latency = pytest.mark.parametrize("metric", [TOKEN, FIRST_TOKEN, DURATION])


@each_latency
@pytest.mark.parametrize("name", LATENCIES)
@pytest.mark.parametrize(
    ("route", "suffix", "by"), [("protobuf", "", ""), ("exponential", "_bucket", "vmrange")]
)
def test_exponential_buckets_give_p99_within_5_percent(stores, route, suffix, by, name, metric):
    p99 = stores[route].where(f'service_name="{name}"').quantile(0.99, metric + suffix, by)
    assert p99 == pytest.approx(true_p99(name, metric), rel=0.05)


# Values that all lie just above a bound are off by the gap to the next, which is up to 9% here.
@each_latency
@pytest.mark.parametrize("name", ["constant", "spread"])
@pytest.mark.parametrize("route", ["text", "explicit"])
def test_classic_buckets_give_p99_within_5_percent(stores, route, name, metric):
    p99 = stores[route].where(f'service_name="{name}"').quantile(0.99, f"{metric}_bucket", "le")
    assert p99 == pytest.approx(true_p99(name, metric), rel=0.05)


@each_latency
@pytest.mark.parametrize("name", LATENCIES)
@pytest.mark.parametrize("route", ["text", "explicit"])
def test_each_classic_bucket_holds_the_exact_count(stores, route, name, metric):
    store, values = stores[route], observations(name, metric)
    buckets = store.backend.query(f'{metric}_bucket{{{store.matcher},service_name="{name}"}}')
    counts = {float(bucket["metric"]["le"]): float(bucket["value"][1]) for bucket in buckets}
    assert len(counts) > 30
    assert counts == {bound: sum(value <= bound for value in values) for bound in counts}


@pytest.mark.parametrize("job", ["protobuf", "openmetrics"])
def test_an_exemplar_in_prometheus_leads_to_the_span_that_took_that_long(prometheus, sent, job):
    spans = {
        (f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}"): span for span in sent
    }
    exemplars = prometheus.exemplars(f'{DURATION}_bucket{{job="{job}",service_name="spread"}}')
    assert exemplars
    for labels, seconds in exemplars:
        span = spans[labels["trace_id"], labels["span_id"]]
        assert seconds == pytest.approx((span.end_time - span.start_time) / S, rel=1e-9)


def test_promtool_finds_nothing(exporters, sent):
    metrics = exporters["explicit"].metrics()
    assert f"{TOKEN}_bucket{{" in metrics
    assert promtool_findings(metrics) == ""
