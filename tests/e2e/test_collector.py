"""The push over gRPC, as a real OpenTelemetry Collector takes it."""

import pytest
from collector import Collector
from exporters import Serve
from senders import vllm_request


@pytest.fixture
def launcher(own_launcher):
    return own_launcher


@pytest.mark.parametrize(
    ("temporality", "aggregation", "compression", "histogram"),
    [
        ("Cumulative", "explicit_bucket_histogram", "none", "Histogram"),
        ("Cumulative", "base2_exponential_bucket_histogram", "gzip", "ExponentialHistogram"),
        ("Delta", "explicit_bucket_histogram", "gzip", "Histogram"),
        ("Delta", "base2_exponential_bucket_histogram", "none", "ExponentialHistogram"),
    ],
)
def test_it_takes_exact_totals(launcher, temporality, aggregation, compression, histogram):
    collector = Collector(launcher)
    env = {
        **collector.push_settings(),
        "OTEL_METRIC_EXPORT_INTERVAL": "200",
        "OTEL_EXPORTER_OTLP_COMPRESSION": compression,
        "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": temporality,
        "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION": aggregation,
    }
    exporter = Serve(launcher, env=env)
    with exporter.sender("grpc", "vllm") as sender:
        sender.send([vllm_request(output_tokens=10)] * 30)
        collector.wait_for_push()
        sender.send([vllm_request(output_tokens=10)] * 12)
    assert exporter.program.stop() == 0

    tokens = collector.points("inferometer.tokens", type="output")
    requests = collector.points("gen_ai.server.time_to_first_token")
    for points, kind, each in [(tokens, "Sum", 10), (requests, histogram, 1)]:
        assert {(point.type, point.temporality) for point in points} == {(kind, temporality)}
        assert all(point.start <= point.time for point in points)
        if temporality == "Delta":
            first, second = points
            assert (first.value, second.value) == (30 * each, 12 * each)
            assert first.time <= second.start
        else:
            assert (points[0].value, points[-1].value) == (30 * each, 42 * each)
            assert len({point.start for point in points}) == 1
