"""Checks inferometer's GPU paths against known work, the PyTorch profiler and nvidia-smi."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import checks
from rig import Failure, Rig
from verdicts import Finding

BINARIES = ("inferometer", "libinferometer_capture.so", "cudarc")


def run_all(chosen: Mapping[str, Callable[[], Iterator[Finding]]]) -> list[str]:
    """Prints every finding, and returns the checks that had a bad one."""
    failed = []
    for name, check in chosen.items():
        print(f"\n{name}")
        start, is_bad = time.monotonic(), False
        try:
            for finding in check():
                print(f"  {finding}")
                is_bad |= finding.is_bad
        # Whatever goes wrong in one check, the others still have something to tell.
        except Exception as error:
            print(f"  {Finding('FAIL', type(error).__name__, str(error))}")
            is_bad = True
        print(f"  ({time.monotonic() - start:.0f} s)")
        if is_bad:
            failed.append(name)
    return failed


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"of: {', '.join(checks.ALL)}")
    parser.add_argument("--binaries", type=Path, required=True, help="where `build` put them")
    parser.add_argument("--logs", type=Path, help="where to keep logs, traces and the last scrape")
    parser.add_argument("--seconds", type=float, default=540, help="the limit for all checks")
    parser.add_argument(
        "--rehearse", action="store_true", help="run on the CPU, where every check must fail"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.checks if name not in checks.ALL]:
        parser.error(f"no check is called {unknown[0]!r}; use {', '.join(checks.ALL)}")
    return options


def main() -> int | str:
    options = parse_options()
    logs = options.logs or Path(tempfile.mkdtemp(prefix="gpu-check-"))
    logs.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + options.seconds
    rig = Rig(options.binaries.resolve(), logs, deadline, "cpu" if options.rehearse else "cuda")

    try:
        card = checks.Card(**rig.run("describe", rig.workload("describe")))
    except Failure as failure:
        return (
            "gpu-check: no GPU, so nothing was checked. It needs an NVIDIA GPU, and a Python with "
            f"PyTorch for CUDA, which PYTHON may name.\n{failure}"
        )
    if missing := [name for name in BINARIES if not (rig.binaries / name).exists()]:
        return f"gpu-check: {rig.binaries} lacks {missing[0]}; run `scripts/gpu-check build`"
    print(f"{card.name} {card.uuid}, PyTorch {card.torch}; logs in {logs}")

    names = [name for name in checks.ALL if name in (options.checks or checks.ALL)]
    try:
        with rig.exporter():
            failed = run_all({name: partial(checks.ALL[name], rig, card) for name in names})
    except Failure as failure:
        return f"gpu-check: {failure}"
    print(f"\n{len(names) - len(failed)} of {len(names)} checks passed")
    return f"gpu-check: not passed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
