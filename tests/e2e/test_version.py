"""What the programs say of their version."""

import subprocess
import tomllib

import pytest
from wheels import CHECKOUT

VERSION = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


@pytest.mark.parametrize("program", ["inferometer", "inferometer-demo"])
@pytest.mark.parametrize("flag", ["--version", "-V"])
def test_each_program_gives_the_workspace_s_version(program, flag):
    assert subprocess.check_output([program, flag], text=True) == f"{program} {VERSION}\n"
