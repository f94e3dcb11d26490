"""The packaged chart on a real API server, and the real exporter as its pods would start it."""

import itertools
import json
import re
import ssl
import subprocess
import urllib.error
import urllib.request
from base64 import b64encode
from pathlib import Path

import pytest
import yaml
from backends import VictoriaMetrics
from cluster import Cluster, Namespace, Object, Refused, self_signed
from exporters import Serve
from kubelet import Pod
from programs import Launcher, get
from senders import Sender, vllm_request
from test_security import HASH, PASSWORD, TOKEN

REPO = Path(__file__).parents[3]
CHART = REPO / "helm/inferometer"
NAMES = (f"test-{number}" for number in itertools.count())

TEXT, FLAG = {"type": "string"}, {"type": "boolean"}
ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def fields(**properties: Object) -> Object:
    return {"type": "object", "properties": properties}


def list_of(items: Object) -> Object:
    return {"type": "array", "items": items}


# The part of the operator's schemas that the chart uses. The API server refuses any other field.
STRINGS = {"type": "object", "additionalProperties": TEXT}
RELABELINGS = list_of(
    fields(action=TEXT, regex=TEXT, separator=TEXT, sourceLabels=list_of(TEXT), targetLabel=TEXT)
)
POD_MONITOR = fields(
    selector=fields(matchLabels=STRINGS),
    jobLabel=TEXT,
    scrapeClassicHistograms=FLAG,
    podMetricsEndpoints=list_of(
        fields(
            **dict.fromkeys(["port", "interval", "scheme"], TEXT),
            honorLabels=FLAG,
            tlsConfig=ANY,
            basicAuth=ANY,
            relabelings=RELABELINGS,
            metricRelabelings=RELABELINGS,
        )
    ),
)
RULE = fields(
    **dict.fromkeys(["alert", "record", "expr", "for", "keep_firing_for"], TEXT),
    labels=STRINGS,
    annotations=STRINGS,
)
PROMETHEUS_RULE = fields(groups=list_of(fields(name=TEXT, interval=TEXT, rules=list_of(RULE))))

WEB_CONFIG = f"""\
tls_server_config:
  cert_file: /etc/tls/tls.crt
  key_file: /etc/tls/tls.key
basic_auth_users:
  prometheus: {HASH}
"""


@pytest.fixture(scope="module")
def cluster(launcher: Launcher) -> Cluster:
    cluster = Cluster(launcher)
    cluster.define("PodMonitor", POD_MONITOR)
    cluster.define("PrometheusRule", PROMETHEUS_RULE)
    cluster.create("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", handler="nvidia")
    return cluster


@pytest.fixture(scope="module")
def package(cluster: Cluster, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("package")
    cluster.helm("package", CHART, f"--destination={folder}")
    [package] = folder.iterdir()
    return package


@pytest.fixture
def namespace(cluster: Cluster) -> Namespace:
    return Namespace(cluster, next(NAMES))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    return self_signed(tmp_path_factory.mktemp("tls") / "tls")


@pytest.fixture(scope="module")
def victoria(launcher: Launcher) -> VictoriaMetrics:
    return VictoriaMetrics(launcher)


@pytest.fixture(scope="module")
def full(
    cluster: Cluster, package: Path, certificate: dict[str, str], victoria: VictoriaMetrics
) -> Namespace:
    """A release with every option on."""
    namespace = Namespace(cluster, "full")
    Namespace(cluster, "grafana")
    namespace.add_secret("tls", certificate)
    namespace.add_secret("token", {"token": f"{TOKEN}\n"})
    namespace.add_secret("web", {"web-config.yml": WEB_CONFIG})
    namespace.add_secret("push", {"headers": f"authorization=Bearer%20{TOKEN}"})
    values = yaml.safe_load(Path(__file__).with_name("helm-values.yaml").read_text())
    values["push"]["endpoint"] = f"{victoria.url}/opentelemetry"
    assert values.keys() == yaml.safe_load((CHART / "values.yaml").read_text()).keys()
    namespace.install(package, values)
    return namespace


def https(url: str, ca: str, authorization: str = "", body: bytes | None = None) -> tuple[int, str]:
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=ca)),
    )
    headers = {"Authorization": authorization, "Content-Type": "application/json"}
    try:
        with opener.open(urllib.request.Request(f"https://{url}", body, headers)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""


def test_the_chart_passes_lint_and_has_the_exporters_version(cluster: Cluster) -> None:
    cluster.helm("lint", "--strict", CHART)
    version = subprocess.check_output(["inferometer", "--version"], text=True).split()[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_with_defaults_engines_reach_a_restricted_pod_at_the_addresses_in_the_notes(
    launcher: Launcher, namespace: Namespace
) -> None:
    notes = namespace.install(CHART)
    pod = Pod(launcher, namespace, "node-a")
    pod.probe("livenessProbe")
    pod.probe("readinessProbe")

    service = namespace.get("services")["spec"]
    assert service["internalTrafficPolicy"] == "Local"
    labels = namespace.get("pods", "node-a")["metadata"]["labels"]
    assert service["selector"].items() <= labels.items()
    targets = {str(port["port"]): port["targetPort"] for port in service["ports"]}
    host = f"inferometer.{namespace.name}.svc"
    for transport, port in re.findall(rf"OTLP/(\w+) +http://{host}:(\d+)", notes):
        with Sender(transport.lower(), pod.address(targets[port]), "chat") as sender:
            sender.send([vllm_request(output_tokens=10)])
    metrics = get(f"http://{pod.address('metrics')}/metrics")
    assert re.search(r'^inferometer_tokens_total\{.*type="output".*\} 20$', metrics, re.MULTILINE)
    assert pod.program.stop() == 0


def state_of(spec: Object) -> tuple[str, Object | None]:
    """The value of --state-dir, and the volume that holds it."""
    [container] = spec["containers"]
    [folder] = re.findall(r"--state-dir=(\S+)", " ".join(container["args"]))
    names = [m["name"] for m in container["volumeMounts"] if folder.startswith(m["mountPath"])]
    return folder, next((volume for volume in spec["volumes"] if volume["name"] in names), None)


def test_state_is_in_one_folder_of_the_node_across_upgrades_and_only_its_chown_is_root(
    cluster: Cluster, package: Path
) -> None:
    namespace = Namespace(cluster, "open", level="")
    namespace.install(package)
    before = state_of(namespace.admit_pod("before")["spec"])
    values = {"image": {"tag": "2"}, "podSecurityContext": {"runAsUser": 1000000}}
    namespace.install(package, values)
    spec = namespace.admit_pod("after")["spec"]
    folder, volume = state_of(spec)

    assert (folder, volume) == before
    path = "/var/lib/inferometer-pods/open/inferometer"
    assert volume == {"name": "state", "hostPath": {"path": path, "type": "DirectoryOrCreate"}}
    [owner], [exporter] = spec["initContainers"], spec["containers"]
    assert owner["command"][-1].startswith(f"chown 1000000 {folder} ")
    assert owner["volumeMounts"] == [{"name": "state", "mountPath": folder}]
    assert owner["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["CHOWN"]}
    assert spec["securityContext"]["runAsNonRoot"]
    assert exporter["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


@pytest.mark.parametrize(
    ("state", "folder", "source"),
    [
        ({}, "/var/lib/inferometer", {"emptyDir": {}}),
        (
            {"existingClaim": "shared"},
            "/var/lib/inferometer/$(NODE_NAME)",
            {"persistentVolumeClaim": {"claimName": "shared"}},
        ),
        ({"storage": "off"}, "off", None),
        ({"storage": False}, "off", None),
    ],
    ids=str,
)
def test_a_restricted_namespace_admits_the_other_places_for_state(
    namespace: Namespace, package: Path, state: Object, folder: str, source: Object | None
) -> None:
    notes = namespace.install(package, {"state": state})
    spec = namespace.admit_pod("node-a")["spec"]
    assert state_of(spec) == (folder, source and {"name": "state", **source})
    assert ("fsGroup" in spec["securityContext"]) == ("existingClaim" in state)
    assert ("a new exporter pod forgets" in notes) == (state == {})


def test_extra_arguments_follow_the_charts_own(namespace: Namespace, package: Path) -> None:
    namespace.install(package, {"extraArgs": ["--token-file", "/run/a: b"]})
    [container] = namespace.admit_pod("node-a")["spec"]["containers"]
    assert container["args"][0] == "serve"
    assert container["args"][-2:] == ["--token-file", "/run/a: b"]


def test_the_namespaces_do_refuse_a_pod_that_may_gain_privileges(
    namespace: Namespace, package: Path
) -> None:
    namespace.install(package, {"securityContext": {"allowPrivilegeEscalation": True}})
    with pytest.raises(Refused, match="violates PodSecurity"):
        namespace.admit_pod("node-a")


def test_with_all_options_the_exporter_guards_its_ports_and_pushes_as_its_node(
    launcher: Launcher, full: Namespace, certificate: dict[str, str], victoria: VictoriaMetrics
) -> None:
    pod, ca = Pod(launcher, full, "node-b"), certificate["ca.crt"]
    pod.probe("livenessProbe")
    pod.probe("readinessProbe")

    def send(token: str) -> int:
        span = {"name": "old", "startTimeUnixNano": 179 * 10**16, "endTimeUnixNano": 179 * 10**16}
        body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
        return https(f"{pod.address('otlp-tls')}/v1/traces", ca, f"Bearer {token}", body)[0]

    assert (send("guess"), send(TOKEN)) == (401, 200)

    url = f"{pod.address('metrics')}/metrics"
    assert https(url, ca)[0] == 401
    _, metrics = https(url, ca, f"Basic {b64encode(f'prometheus:{PASSWORD}'.encode()).decode()}")
    assert 'op="{{ new }}: #1"' in metrics
    assert "inferometer_exporter_series_limit 1000000\n" in metrics

    victoria.wait_for("inferometer_op_duration_seconds_count")
    [pushed] = victoria.series("inferometer_op_duration_seconds_count")
    assert pushed["service_instance_id"] == "node-b"
    assert pushed["k8s_cluster_name"] == "a b,c=$(NODE_NAME)+"


def test_a_tls_secret_alone_turns_tls_on_and_the_plain_ports_can_close(
    launcher: Launcher, namespace: Namespace, package: Path, certificate: dict[str, str]
) -> None:
    namespace.add_secret("tls", certificate)
    tls = {"tlsSecret": "tls"}
    values = {"metrics": tls, "ingest": {**tls, "plaintext": False}, "seriesTTL": False}
    notes = namespace.install(package, values)
    pod = Pod(launcher, namespace, "node-a")

    assert https(f"{pod.address('metrics')}/metrics", certificate["ca.crt"])[0] == 200
    assert re.findall(r"taking (.*) on ", pod.program.log()) == ["OTLP over TLS"]
    assert [port["port"] for port in namespace.get("services")["spec"]["ports"]] == [4319]
    assert "http://" not in notes


def test_the_pod_sees_all_nvidia_gpus_and_claims_none(full: Namespace) -> None:
    spec = full.admit_pod("node-c")["spec"]
    [container] = spec["containers"]
    assert spec["runtimeClassName"] == "nvidia"
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"} in container["env"]
    assert {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"} in container["env"]
    assert container["resources"]["limits"].keys() == {"cpu", "memory"}


def test_without_the_runtime_class_the_pod_asks_the_nri_plugin(namespace: Namespace) -> None:
    namespace.install(CHART, {"nvidia": {"enabled": True, "runtimeClassName": "absent"}})
    pod = namespace.admit_pod("node-a")
    assert "runtimeClassName" not in pod["spec"]
    annotation = pod["metadata"]["annotations"]["nvidia.cdi.k8s.io/container.inferometer"]
    assert annotation == "management.nvidia.com/gpu=all"


def test_every_node_keeps_an_exporter_through_taints_and_upgrades(namespace: Namespace) -> None:
    namespace.install(CHART, {"priorityClass": {"create": True}})
    spec = namespace.admit_pod("node-a")["spec"]
    assert {"operator": "Exists"} in spec["tolerations"]
    assert (spec["priority"], spec["preemptionPolicy"]) == (1000000, "Never")
    rolling = namespace.get("daemonsets")["spec"]["updateStrategy"]["rollingUpdate"]
    assert rolling == {"maxSurge": "10%", "maxUnavailable": 0}

    namespace.install(CHART, {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 1}}})
    rolling = namespace.get("daemonsets")["spec"]["updateStrategy"]["rollingUpdate"]
    assert rolling == {"maxSurge": 0, "maxUnavailable": 1}


def test_the_pod_monitor_names_targets_by_node_and_keeps_labels_and_buckets(
    full: Namespace,
) -> None:
    monitor = full.get("podmonitors")["spec"]
    [endpoint] = monitor["podMetricsEndpoints"]
    pod = full.get("daemonsets")["spec"]["template"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    assert (endpoint["scheme"], ports[endpoint["port"]]) == ("https", 9464)
    assert endpoint["relabelings"][0]["sourceLabels"] == ["__meta_kubernetes_pod_node_name"]
    assert endpoint["relabelings"][0]["targetLabel"] == "instance"
    assert endpoint["relabelings"][1]["targetLabel"] == "exporter_url"
    assert endpoint["honorLabels"]
    assert monitor["scrapeClassicHistograms"]


def test_the_installed_dashboards_are_the_repositorys(full: Namespace) -> None:
    installed: dict[str, str] = {}
    for config_map in full.cluster.get("/api/v1/namespaces/grafana/configmaps")["items"]:
        assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
        installed |= config_map["data"]
    files = {
        f"inferometer-{file.name}": file.read_text() for file in REPO.glob("dashboards/*.json")
    }
    assert len(files) >= 4
    assert installed == files


def test_the_installed_rules_are_the_repositorys_but_for_the_objective(
    full: Namespace, namespace: Namespace, package: Path, tmp_path: Path
) -> None:
    rules = yaml.safe_load((REPO / "dashboards/alerts.yaml").read_text())
    namespace.install(package, {"prometheusRule": {"enabled": True}})
    assert namespace.get("prometheusrules")["spec"] == rules

    for rule in (rule for group in rules["groups"] for rule in group["rules"]):
        if rule.get("record") == "inferometer:objective:target":
            rule |= {"expr": "vector(0.999)", "labels": {"le": "0.25"}}
    assert full.get("prometheusrules")["spec"] == rules
    (tmp_path / "rules.json").write_text(json.dumps(full.get("prometheusrules")["spec"]))
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.json"], check=True)


def test_the_rules_that_victoria_metrics_refuses_can_be_left_out(
    namespace: Namespace, package: Path
) -> None:
    groups = yaml.safe_load((REPO / "dashboards/alerts.yaml").read_text())["groups"]
    namespace.install(package, {"prometheusRule": {"enabled": True, "nativeHistograms": False}})
    kept = [group for group in groups if group["name"] != "inferometer-native-histograms"]
    assert namespace.get("prometheusrules")["spec"]["groups"] == kept != groups


def test_the_objective_may_have_just_the_bounds_that_the_exporter_serves(
    launcher: Launcher, namespace: Namespace, package: Path
) -> None:
    flags = ["template", str(package), "--set=prometheusRule.enabled=true"]
    with pytest.raises(Refused, match="no bound") as refusal:
        namespace.cluster.helm(*flags, "--set=prometheusRule.objective.threshold=0.7")
    offered = re.findall(r"use one of ([\d. ]+)", str(refusal.value))[0].split()

    serve = Serve(launcher)
    with serve.sender("http", "chat") as sender:
        sender.send([vllm_request()])
    served = re.findall(r'time_to_first_token_seconds_bucket.*le="([\d.]+)"', serve.metrics())
    assert list(map(float, offered)) == list(map(float, served))

    linked = namespace.cluster.helm(*flags, "--set=prometheusRule.docsURL=https://example.com/d/")
    assert linked.count('"https://example.com/d" }}/alerts.md#') == linked.count("- alert: ")
    rules = namespace.cluster.helm(*flags, "--set=prometheusRule.objective.threshold=2.50")
    assert 'le: "2.5"\n' in rules


def test_a_network_policy_with_no_peers_lets_nobody_in(
    full: Namespace, namespace: Namespace, package: Path
) -> None:
    rules = full.get("networkpolicies")["spec"]["ingress"]
    assert [[port["port"] for port in rule["ports"]] for rule in rules] == [
        [4317, 4318, 4319],
        [9464],
    ]
    closed = {"enabled": True, "ingestFrom": [], "metricsFrom": []}
    namespace.install(package, {"networkPolicy": closed})
    policy = namespace.get("networkpolicies")["spec"]
    assert (policy["policyTypes"], policy.get("ingress")) == (["Ingress"], None)


def test_a_new_config_rolls_the_pods_and_a_new_rule_does_not(
    namespace: Namespace, package: Path
) -> None:
    def generation(values: Object) -> int:
        namespace.install(package, values)
        return int(namespace.get("daemonsets")["metadata"]["generation"])

    assert generation({}) == 1
    assert generation({"prometheusRule": {"enabled": True}}) == 1
    assert generation({"config": {"ops": [{"drop": "health"}]}}) == 2


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"podMoniter": {"enabled": True}}, "podMoniter"),
        ({"podMonitor": {"enabled": "yes"}}, "podMonitor/enabled"),
        ({"ingest": {"token": "hunter2"}}, "token"),
        ({"ingest": {"plaintext": False}}, "leaves senders no port"),
        ({"image": {"repository": "example.com/inferometer:1"}}, "image/repository"),
        ({"state": {"storage": "disk"}}, "state/storage"),
        ({"state": {"storage": "claim"}}, "state.existingClaim"),
        ({"state": {"hostPath": "state"}}, "state/hostPath"),
        ({"maxSeries": 0}, "maxSeries"),
        ({"seriesTTL": 15}, "seriesTTL"),
        ({"config": {"ops": [{"rename": "a"}]}}, "config/ops/0"),
        ({"push": {"endpoint": "https://user:pass@example.com"}}, "push/endpoint"),
        ({"push": {"protocol": "udp"}}, "push/protocol"),
        ({"push": {"resourceAttributes": {"service.instance.id": "a"}}}, "service.instance.id"),
        ({"prometheusRule": {"objective": {"target": 99}}}, "objective/target"),
        ({"prometheusRule": {"objective": {"target": "99.9"}}}, "objective/target"),
        ({"prometheusRule": {"objective": {"threshold": "500ms"}}}, "objective/threshold"),
        ({"metrics": {"tlsSecret": "a"}, "podMonitor": {"enabled": True}}, "podMonitor.tlsConfig"),
    ],
    ids=str,
)
def test_a_bad_value_is_refused_by_name_and_installs_nothing(
    namespace: Namespace, package: Path, values: Object, named: str
) -> None:
    with pytest.raises(Refused, match=re.escape(named)):
        namespace.install(package, values)
    assert namespace.all("daemonsets") == []
