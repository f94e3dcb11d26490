"""The Compose stack's files, checked by the programs that read them."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import pytest
import yaml
from exporters import Serve
from manual import DOCS, snippets
from programs import Launcher

REPO = Path(__file__).parents[2]
DOCKER = REPO / "docker"


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def services() -> dict[str, Any]:
    config = run("docker-compose", f"--file={DOCKER}/compose.yaml", "config", "--format=json")
    return dict(json.loads(config)["services"])


def mounted(service: dict[str, Any], root: Path) -> Path:
    """Lays out under `root` the files that a service's container is given."""
    for volume in service["volumes"]:
        if volume["type"] == "bind":
            link = root / volume["target"].lstrip("/")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(Path(volume["source"]).resolve(strict=True))
    return root


def config_file(service: dict[str, Any], root: Path) -> str:
    flags = dict(flag.split("=", 1) for flag in service["command"])
    return f"{mounted(service, root)}{flags['--config.file']}"


def test_compose_publishes_on_loopback_only(services: dict[str, Any]) -> None:
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in services.values())


def test_the_exporter_has_a_named_volume_where_its_image_keeps_state(
    services: dict[str, Any],
) -> None:
    [volume] = services["exporter"]["volumes"]
    assert (volume["type"], volume["source"]) == ("volume", "state")
    assert f"\nENV STATE_DIRECTORY={volume['target']}\n" in (DOCKER / "Dockerfile").read_text()


def test_prometheus_takes_its_config_and_rules(services: dict[str, Any], tmp_path: Path) -> None:
    report = run("promtool", "check", "config", config_file(services["prometheus"], tmp_path))
    assert re.search(r"SUCCESS: [1-9]\d* rules found", report)


def test_alertmanager_takes_its_config(services: dict[str, Any], tmp_path: Path) -> None:
    report = run("amtool", "check-config", config_file(services["alertmanager"], tmp_path))
    assert "1 receivers" in report


def test_grafana_is_given_the_dashboards(services: dict[str, Any], tmp_path: Path) -> None:
    root = mounted(services["grafana"], tmp_path)
    [providers] = (root / "etc/grafana/provisioning/dashboards").iterdir()
    [provider] = yaml.safe_load(providers.read_text())["providers"]
    found = set(Path(f"{root}{provider['options']['path']}").glob("*.json"))
    assert {path.name for path in found} == {path.name for path in REPO.glob("dashboards/*.json")}
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert Path(f"{root}{home}") in found


def test_each_address_in_the_stack_is_a_service_and_its_port(services: dict[str, Any]) -> None:
    settings = [path.read_text() for path in DOCKER.rglob("*.yml")]
    settings += services["demo"]["environment"].values()
    named = set(re.findall(r"\b([a-z]+):(\d{4})\b", " ".join(settings)))
    listening = {
        (name, str(port["target"]))
        for name, service in services.items()
        for port in service.get("ports", [])
    }
    assert len(named) == 4
    assert named <= listening


def test_the_demo_sends_to_the_exporter_with_the_flags_of_compose(
    own_launcher: Launcher, services: dict[str, Any]
) -> None:
    serve = Serve(own_launcher)
    demo = own_launcher.start(
        "inferometer-demo",
        *services["demo"]["command"],
        *("--random-weights", f"--model={REPO}/crates/demo/tests/tiny"),
        *("--requests=3", "--max-tokens=6"),
        env={"INFEROMETER_ENDPOINT": f"http://{serve.otlp_http}"},
    )
    totals = json.loads(demo.wait_for_line("totals: (.*)")[1])
    serve.wait_for_total("inferometer_tokens_total", totals["output_tokens"], 'type="output"')
    assert "metrics: http" not in demo.log()


def test_the_ollama_example_and_the_sidecar_start_a_proxy_on_the_port_that_they_publish(
    own_launcher: Launcher,
) -> None:
    config = run("docker-compose", f"--file={DOCKER}/ollama.yaml", "config", "--format=json")
    exporter = json.loads(config)["services"]["exporter"]
    assert {port["host_ip"] for port in exporter["ports"]} == {"127.0.0.1"}
    [pod] = [text for text in snippets(DOCS / "install.md", "yaml") if "--proxy" in text]
    sidecar = yaml.safe_load(pod)["containers"][1]
    for arguments, ports in [
        (exporter["command"], [port["target"] for port in exporter["ports"]]),
        (sidecar["args"], [port["containerPort"] for port in sidecar["ports"]]),
    ]:
        listening = re.compile(r"0\.0\.0\.0:(\d+)")
        assert sorted(map(int, listening.findall(" ".join(arguments)))) == sorted(ports)
        serve = Serve(own_launcher, listening.sub("127.0.0.1:0", arguments[-1]))
        assert "proxying on 127.0.0.1:" in serve.program.log()
