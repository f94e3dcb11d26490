"""Installs the wheel that `scripts/wheel` built, as a user would."""

import subprocess
import sys
from pathlib import Path
from shutil import which

CHECKOUT = Path(__file__).parents[2]


def wheel() -> Path:
    found = list((CHECKOUT / "dist").glob("inferometer-*.whl"))
    assert len(found) == 1, f"expected one wheel from scripts/wheel in dist, and found {found}"
    return found[0]


def pip_install(python: Path | str, *options: Path | str, **env: str) -> None:
    """Needs no index, since the wheel has no dependencies."""
    pip = [sys.executable, "-m", "pip", "--python", python, "--isolated"]
    subprocess.run(
        [*pip, "install", "--quiet", "--no-index", *options, wheel()], env=env, check=True
    )


def new_venv(folder: Path, *, pytorch: bool = False) -> Path:
    """Returns the `bin` of a new environment with the wheel, and the testbed's PyTorch if asked."""
    python = Path(which("pytorch-python") or "pytorch-python") if pytorch else Path(sys.executable)
    options = ["--system-site-packages"] if pytorch else []
    subprocess.run([python.resolve(), "-m", "venv", "--without-pip", *options, folder], check=True)
    pip_install(folder / "bin" / "python")
    return folder / "bin"


def new_vllm_venv(folder: Path) -> Path:
    """The same with the testbed's vLLM, whose own environment stays as it is."""
    ask = "import sys, site; print(sys.prefix); print(*site.getsitepackages())"
    prefix, packages = subprocess.check_output(["vllm-python", "-c", ask], text=True).splitlines()
    scripts = new_venv(folder)
    [own_packages] = folder.glob("lib/python*/site-packages")
    (own_packages / "vllm.pth").write_text(f"import site; site.addsitedir({packages!r})\n")
    _, program = Path(prefix, "bin/vllm").read_text().split("\n", 1)
    (scripts / "vllm").write_text(f"#!{scripts / 'python'}\n{program}")
    (scripts / "vllm").chmod(0o755)
    return scripts
