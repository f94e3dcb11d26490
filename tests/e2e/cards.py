"""Made-up cards for `inferometer serve` to read."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from programs import Launcher

STAND_IN = Path(__file__).parents[1] / "integration/devices/nvml.c"


def write(folder: Path, files: Mapping[str, object]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(content))


def nvidia_card(launcher: Launcher) -> dict[str, str]:
    """The variables that show an exporter one card that supports every reading."""
    folder = launcher.path("nvml")
    write(folder, {"init": "", "count": 1, "version": "570.86.15"})
    card = {"uuid": "GPU-0a0a", "name": "NVIDIA H100", "utilization": "87 40", "throttle": 4}
    card |= {"memory": "60000000000 of 80000000000", "temperature0": 61, "field82": 70}
    counts = {"power": 412_500, "power_limit": 700_000, "energy": 5000, "threshold1": 89}
    counts |= {"clock1": 1980, "pcie0": 1000, "all_links_field138": 5000, "ecc0": 2, "xids": 31}
    counts |= {"gpm": 1} | {f"instance1_gpm{metric}": 50 for metric in (2, 3, 5, 10)}
    write(folder / "0", {**card, **counts, "mig": "1 1"})
    write(folder / "0" / "mig0", {"uuid": "MIG-0b0b", "instance": 1, "memory": "1 of 10"})
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, STAND_IN], check=True)
    return {"INFEROMETER_NVML_LIB": str(library), "STAND_IN_NVML": str(folder)}


def amd_card(launcher: Launcher) -> str:
    """The flag that shows an exporter one card with a voltage, which NVIDIA's lack."""
    root = launcher.path("sys")
    write(root / "class/drm/card1/device", {"vendor": "0x1002", "hwmon/hwmon0/in0_input": 762})
    return f"--sysfs-root={root}"
