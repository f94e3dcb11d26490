"""A real Prometheus and Python's OTel SDK against an exporter with every protection on."""

import subprocess
import sys
from pathlib import Path

import pytest
from backends import Backend, ConfiguredPrometheus
from exporters import Serve
from programs import Launcher

# Made by libxcrypt, which shares no code with the exporter's bcrypt.
HASH = "$2y$05$KbQmS4xVh1oTn8cWzLr0peGXOC3moGXUPGBKUt1dwy.2qflwQ3SH."
PASSWORD = "correct horse"
TOKEN = "k7Qm2vXw9pLr"

TLS = """\
tls_server_config:
  cert_file: exporter.crt
  key_file: exporter.key
  client_auth_type: RequireAndVerifyClientCert
  client_ca_file: ca.crt
  client_allowed_sans: [client.test]
"""

SENDER = """\
import importlib, sys
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

transport, op = sys.argv[1:]
otlp = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter")
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(otlp.OTLPSpanExporter()))
provider.get_tracer("test").start_span(op).end()
provider.shutdown()
print("done")
"""


@pytest.fixture(scope="module")
def secrets(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder of RSA keys and certificates, as OpenSSL makes them."""
    folder = tmp_path_factory.mktemp("secrets")

    def issue(name: str, options: str = "") -> None:
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} {options}"
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run([*command.split(), *files], cwd=folder, check=True, capture_output=True)

    issue("ca")
    leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName="
    issue("exporter", f"{leaf}IP:127.0.0.1")
    issue("client", f"{leaf}DNS:client.test")
    issue("stranger", f"{leaf}DNS:stranger.test")
    (folder / "web.yml").write_text(f"{TLS}basic_auth_users:\n  prometheus: {HASH}\n")
    (folder / "ingest.yml").write_text(TLS)
    return folder


@pytest.fixture(scope="module")
def serve(launcher: Launcher, secrets: Path) -> Serve:
    return Serve(
        launcher,
        f"--web-config={secrets}/web.yml",
        "--otlp-tls=127.0.0.1:0",
        f"--otlp-tls-config={secrets}/ingest.yml",
        env={"INFEROMETER_TOKEN": TOKEN},
    )


class SecurePrometheus(ConfiguredPrometheus):
    """Has one job with the right credentials, and one for each way to get them wrong."""

    def __init__(self, launcher: Launcher, target: str, secrets: Path) -> None:
        def job(name: str, identity: str | None = "client", password: str = PASSWORD) -> object:
            tls = {"ca_file": f"{secrets}/ca.crt"}
            if identity:
                tls["cert_file"] = f"{secrets}/{identity}.crt"
                tls["key_file"] = f"{secrets}/{identity}.key"
            return {
                "job_name": name,
                "scheme": "https",
                "tls_config": tls,
                "basic_auth": {"username": "prometheus", "password": password},
                "static_configs": [{"targets": [target]}],
            }

        jobs = [
            job("right"),
            job("wrong password", password="battery staple"),
            job("no certificate", identity=None),
            job("other name", identity="stranger"),
        ]
        super().__init__(launcher, {"scrape_configs": jobs})


@pytest.fixture(scope="module")
def prometheus(launcher: Launcher, serve: Serve, secrets: Path) -> Backend:
    return SecurePrometheus(launcher, serve.address, secrets)


def test_only_the_job_with_the_certificate_and_the_password_is_up(prometheus: Backend) -> None:
    prometheus.wait_for("count(count_over_time(up[1m]) >= 3) == 4")
    prometheus.wait_for("up == 1")
    ever_up = prometheus.series("max_over_time(up[1m]) == 1")
    assert [labels["job"] for labels in ever_up] == ["right"]


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_the_sdk_sends_over_tls_with_the_token_and_is_refused_without(
    launcher: Launcher, serve: Serve, prometheus: Backend, secrets: Path, transport: str
) -> None:
    address = serve.program.wait_for_line(r".* taking OTLP over TLS on (\S+)")[1]

    def send(op: str, token: str) -> str:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"https://{address}",
            "OTEL_EXPORTER_OTLP_CERTIFICATE": f"{secrets}/ca.crt",
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": f"{secrets}/client.crt",
            "OTEL_EXPORTER_OTLP_CLIENT_KEY": f"{secrets}/client.key",
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{token}",
            # Where one of these is set, `requests` prefers it to the SDK's certificate.
            "REQUESTS_CA_BUNDLE": "",
            "CURL_CA_BUNDLE": "",
            "no_proxy": "127.0.0.1",
        }
        sender = launcher.start("env", sys.executable, "-c", SENDER, transport, op, env=env)
        sender.wait_for_line("done")
        return sender.log()

    assert {"grpc": "UNAUTHENTICATED", "http": "401"}[transport] in send("refused", "guess")
    send(transport, TOKEN)

    prometheus.wait_for(f'inferometer_op_duration_seconds_count{{op="{transport}"}} == 1')
    assert not prometheus.query('inferometer_op_duration_seconds_count{op="refused"}')
    assert not any(secret in serve.program.log() for secret in (TOKEN, PASSWORD, HASH))
