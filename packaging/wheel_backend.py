"""Lets pip build the wheel. Maturin alone would leave out the command and the capture library."""

import os
import shutil
import subprocess
from pathlib import Path


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """`--config-settings profile=dev` packs debug builds."""
    if shutil.which("cargo") is None:
        raise SystemExit("building inferometer needs Rust 1.95 or later, and cargo is not on PATH")
    options = ["--debug"] * ((config_settings or {}).get("profile") == "dev")
    env = os.environ | {"MATURIN": "maturin"}
    built = subprocess.check_output(["scripts/wheel", *options], env=env, text=True)
    return Path(shutil.copy(built.strip(), wheel_directory)).name
