"""What cargo makes of the last commit, outside the checkout: from its git URL, and from its crates.

The builds are debug ones, and reuse the dependencies that the checkout has compiled.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from exporters import Serve
from programs import get
from senders import vllm_request
from wheels import CHECKOUT

URL = CHECKOUT.as_uri()
LIBRARIES = [
    f"inferometer-{name}" for name in ("analysis", "capture", "model", "recorder", "traces")
]
PUBLISHED = {"inferometer", *LIBRARIES}
ENGINES = CHECKOUT / "tests/e2e/nvtx_clients/engines.py"


def run(*command: str | Path, cwd: Path | str = "/", **env: str) -> str:
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, **env}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


METADATA = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=CHECKOUT))
# Only what is in between is shared. The checkout's own binaries stay as they are.
SHARED = {"CARGO_BUILD_BUILD_DIR": METADATA["build_directory"]}


def cargo(folder: Path, verb: str, *arguments: str | Path) -> str:
    env = {**SHARED, "CARGO_TARGET_DIR": str(folder / "target"), "CARGO_INCREMENTAL": "0"}
    # The checkout's dependencies can be reused only with the settings that they were built with.
    settings = [f"--config={CHECKOUT}/.cargo/config.toml", "--config=profile.dev.debug=false"]
    return run("cargo", verb, *settings, *arguments, cwd=folder, **env)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", URL, folder)
    return folder


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    root = tmp_path_factory.mktemp("git") / "it's a; root"
    # Cargo assumes that a git checkout never changes, so it would reuse an older commit's build.
    packages = [f"--package={name}" for name in sorted(PUBLISHED)]
    cargo(root.parent, "clean", f"--manifest-path={CHECKOUT}/Cargo.toml", *packages)
    cargo(
        root.parent, "install", "--debug", "--locked", "--root", root, "--git", URL, "inferometer"
    )
    return root / "bin"


@pytest.fixture(scope="module")
def crates(clone):
    """The .crate file of each package that may be published."""
    packages = METADATA["packages"]
    private = [f"--exclude={package['name']}" for package in packages if package["publish"] == []]
    options = ["--locked", "--workspace", "--no-verify", "--target-dir=target"]
    run("cargo", "package", *options, *private, cwd=clone)
    files = clone.glob("target/package/*.crate")
    return {re.split(r"-\d", file.name)[0]: file for file in files}


def unpack(crate: Path, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    # Every .crate has the same old times, which would make an earlier build look fresh.
    run("tar", "--extract", "--touch", "--strip-components=1", "--file", crate, cwd=folder)
    return folder


def unpack_to_build(name: str, crates: dict[str, Path], folder: Path) -> Path:
    """With the crates that it needs from this project, in place of the registry's."""
    unpack(crates[name], folder)
    patches = ["[patch.crates-io]"]
    for needed in sorted(set(LIBRARIES) - {name}):
        unpack(crates[needed], folder / needed)
        patches.append(f'{needed}.path = "{needed}"')
    (folder / ".cargo").mkdir()
    (folder / ".cargo/config.toml").write_text("\n".join(patches))
    cargo(folder, "update", "--offline", "--workspace")
    return folder


@pytest.fixture(scope="module")
def from_crates(crates, tmp_path_factory):
    folder = unpack_to_build("inferometer", crates, tmp_path_factory.mktemp("crates"))
    cargo(folder, "install", "--debug", "--locked", "--root=root", "--path=.")
    return folder / "root/bin"


@pytest.mark.parametrize("way", ["from_git", "from_crates"])
def test_the_installed_command_takes_spans_and_serves_metrics_and_the_page(
    way, request, own_launcher
):
    folder = request.getfixturevalue(way)
    exporter = Serve(own_launcher, env={"PATH": str(folder)})
    assert Path(f"/proc/{exporter.program.pid}/exe").resolve() == folder / "inferometer"
    for transport in ("grpc", "http"):
        with exporter.sender(transport, "chat") as sender:
            sender.send([vllm_request(output_tokens=10)])
    assert exporter.total("inferometer_tokens_total", 'type="output"') == 20

    page = f"http://{exporter.address}/"
    files = re.findall(r'(?:src|href)="([^"]+\.(?:js|css|svg))"', get(page))
    assert any("uPlot" in file for file in files)
    assert all(get(page + file) for file in files)
    assert exporter.program.stop() == 0


@pytest.fixture(scope="module")
def from_pip(tmp_path_factory):
    venv = tmp_path_factory.mktemp("pip")
    run(sys.executable, "-m", "venv", venv)
    install = ["install", "--config-settings=profile=dev", f"git+{URL}"]
    run(
        venv / "bin/pip", *install, **SHARED, CARGO_INCREMENTAL="0", CARGO_PROFILE_DEV_DEBUG="false"
    )
    run(venv / "bin/python", "-c", "import inferometer; inferometer.enable()")
    return venv / "bin"


@pytest.mark.parametrize("way", ["from_git", "from_crates", "from_pip"])
def test_run_captures_a_program_with_nothing_else_installed(way, request, own_launcher):
    folder = request.getfixturevalue(way)
    exporter = Serve(own_launcher, env={"PATH": str(folder)})
    env = {"INFEROMETER_ENDPOINT": exporter.otlp_http}
    doctor = run(folder / "inferometer", "doctor", f"--metrics={exporter.address}", **env)
    assert re.search(rf"^ok +capture library +{re.escape(str(folder))}/", doctor, re.MULTILINE)
    run(folder / "inferometer", "run", "--", sys.executable, ENGINES, **env)
    assert exporter.total("inferometer_step_duration_seconds_count", 'phase="decode"') == 100


def test_a_new_project_runs_the_manual_s_snippet_without_tokio(
    clone, from_git, own_launcher, tmp_path
):
    blocks = re.findall(
        r"^```rust.*\n((?s:.*?))^```", (clone / "docs/instrument.md").read_text(), re.M
    )
    snippet = next(block for block in blocks if "inferometer_recorder::start()" in block)
    project = tmp_path / "engine"
    run("cargo", "new", "--vcs=none", project)
    (project / "src/main.rs").write_text(f"fn main() {{\n{snippet}}}\n")
    # The versions that are compiled already.
    shutil.copy(clone / "Cargo.lock", project)
    cargo(project, "add", "--git", URL, "inferometer-recorder")
    cargo(project, "build")

    locked = set(re.findall(r'^name = "(.*)"', (project / "Cargo.lock").read_text(), re.M))
    assert "inferometer-recorder" in locked
    assert not [name for name in locked if name.startswith("tokio")]

    exporter = Serve(own_launcher, env={"PATH": str(from_git)})
    run(project / "target/debug/engine", INFEROMETER_ENDPOINT=exporter.otlp_http)
    ops = re.findall(r'(?:Op::new|span!)\("([^"]+)"', snippet)
    assert ops
    for op in ops:
        assert f'op="{op}"' in exporter.metrics()


def test_the_capture_crate_compiles_and_has_its_header(clone, crates, tmp_path):
    folder = unpack_to_build("inferometer-capture", crates, tmp_path)
    # A cdylib's file has no hash in its name, so it would replace the checkout's.
    cargo(folder, "rustc", "--locked", "--crate-type=rlib")
    header = "include/inferometer.h"
    assert (folder / header).read_text() == (clone / "crates/capture" / header).read_text()
    run("cc", "-fsyntax-only", "-Iinclude", "examples/engine.c", cwd=folder)


def test_the_demo_and_the_python_module_are_not_published(crates):
    assert set(crates) == PUBLISHED


@pytest.mark.parametrize("name", sorted(PUBLISHED))
def test_a_crate_has_the_licences_and_each_file_that_its_code_includes(
    clone, crates, name, tmp_path
):
    folder = unpack(crates[name], tmp_path)
    for file in ("LICENSE-APACHE", "LICENSE-MIT", "README.md"):
        assert (folder / file).read_text() == (clone / file).read_text()
    # A build does not read those of doctests and unit tests.
    for source in folder.rglob("*.rs"):
        for included in re.findall(r'include_(?:str|bytes)!\("(.*?)"\)', source.read_text()):
            file = (source.parent / included).resolve()
            assert file.is_relative_to(folder), source
            assert file.is_file(), source


@pytest.mark.parametrize("name", sorted(PUBLISHED))
def test_a_crate_is_small_and_has_no_pictures_scripts_or_deployment_files(crates, name):
    assert crates[name].stat().st_size < 2**20
    with tarfile.open(crates[name]) as archive:
        paths = [Path(member) for member in archive.getnames()]
    # The command embeds the one script with which it asks vLLM's Python about the plugin.
    strays = [path for path in paths if path.suffix in (".png", ".py", ".so")]
    assert [path.name for path in strays] == ["probe.py"] * (name == "inferometer")
    unwanted = {".ci", ".github", "benches", "dashboards", "docker", "helm", "scripts"}
    assert not unwanted & {path.parts[1] for path in paths}
