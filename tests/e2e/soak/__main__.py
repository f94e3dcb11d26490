"""The command behind `scripts/soak`."""

import argparse
import csv
import signal
import sys
import tempfile
from pathlib import Path

from programs import Launcher, forget_own_settings

from .load import Soak
from .verdict import Usage, checks


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=sys.modules["soak"].__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=30, help="30 if not given")
    minutes = parser.parse_args().minutes
    if not 0.5 <= minutes <= 24 * 60:
        parser.error("minutes must be from 0.5 to 1440")

    forget_own_settings()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="inferometer-soak-"))
    print(f"Soaking for {minutes:g} minutes. Logs and usage.csv go to {folder}.", flush=True)
    launcher = Launcher(folder)
    try:
        evidence = Soak(launcher, minutes * 60).run()
    finally:
        launcher.close()

    with (folder / "usage.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["program", "second", *Usage._fields])
        for program, usage in evidence.usage.items():
            table.writerows([program, second, *used] for second, used in enumerate(usage))
    verdict = checks(evidence)
    for name, passed, figures in verdict:
        print(f"{'ok' if passed else 'FAILED':8}{name:44}{figures}")
    return 0 if all(check.passed for check in verdict) else 1


sys.exit(main())
