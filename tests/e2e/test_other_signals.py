"""The SDK's exporters of metrics and logs, pointed at the port for spans."""

from importlib import import_module

import pytest
import requests
from exporters import Serve
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

MESSAGE = "inferometer takes OTLP traces only"
REFUSED = ("inferometer_exporter_dropped_total", 'reason="wrong_signal"')


def send(signal, transport, **settings):
    package = f"opentelemetry.exporter.otlp.proto.{transport}"
    if signal == "metrics":
        exporter = import_module(f"{package}.metric_exporter").OTLPMetricExporter(**settings)
        meters = MeterProvider([PeriodicExportingMetricReader(exporter)])
        meters.get_meter("e2e").create_counter("requests").add(1)
        meters.shutdown()
    else:
        exporter = import_module(f"{package}.log_exporter").OTLPLogExporter(**settings)
        loggers = LoggerProvider()
        loggers.add_log_record_processor(SimpleLogRecordProcessor(exporter))
        loggers.get_logger("e2e").emit(body="started")
        loggers.shutdown()


@pytest.mark.parametrize("signal", ["metrics", "logs"])
def test_over_grpc_the_sdk_logs_our_message_and_does_not_retry(launcher, signal, sdk_log):
    exporter = Serve(launcher)
    send(signal, "grpc", endpoint=f"http://{exporter.otlp_grpc}")
    assert MESSAGE in sdk_log.text
    exporter.wait_for_total(REFUSED[0], 1, REFUSED[1])


@pytest.mark.parametrize("signal", ["metrics", "logs"])
def test_over_http_the_sdk_gets_our_message_and_does_not_retry(launcher, signal, sdk_log):
    exporter = Serve(launcher)
    replies = []
    session = requests.Session()
    session.hooks["response"].append(lambda reply, **_: replies.append(reply))
    send(signal, "http", endpoint=f"http://{exporter.otlp_http}/v1/{signal}", session=session)
    [reply] = replies
    assert reply.status_code == 400
    assert MESSAGE.encode() in reply.content
    assert MESSAGE in sdk_log.text
    exporter.wait_for_total(REFUSED[0], 1, REFUSED[1])
