"""The crates with the features that a user may choose. The workspace's tests turn them all on."""

import subprocess

import pytest
from wheels import CHECKOUT

EMBEDDED = ["--package=inferometer", "--no-default-features"]
RECORDER = "--package=inferometer-recorder"


def cargo(verb, *arguments):
    command = ["cargo", verb, "--locked", *arguments]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def dependencies(*selection):
    tree = cargo("tree", *selection, "--edges=normal,build", "--prefix=none", "--color=never")
    return {line.split()[0] for line in tree.splitlines()}


@pytest.mark.parametrize(
    "selection",
    [
        EMBEDDED,
        [RECORDER],
        [RECORDER, "--features=cuda-12"],
        [RECORDER, "--features=hotspots"],
        [RECORDER, "--features=tracing"],
    ],
    ids=" ".join,
)
def test_a_library_compiles_without_warnings(selection):
    cargo("clippy", *selection, "--lib", "--", "--deny=warnings")


def test_an_embedded_exporter_leaves_out_what_only_the_command_needs():
    of_the_command = {"clap", "inferometer-traces", "nvml-wrapper", "nvml-wrapper-sys", "rusqlite"}
    assert of_the_command <= dependencies("--package=inferometer")
    assert not of_the_command & dependencies(*EMBEDDED)
