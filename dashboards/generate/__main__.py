"""Writes dashboards/*.json from the code in this folder."""

import argparse
import json
import sys
from pathlib import Path

import health
import ops
import token_latency
import transfers
from grafana_foundation_sdk.cog.encoder import JSONEncoder

FOLDER = Path(__file__).resolve().parent.parent
DASHBOARDS = {
    "token-latency.json": token_latency.DASHBOARD,
    "transfers.json": transfers.DASHBOARD,
    "ops.json": ops.DASHBOARD,
    "exporter.json": health.DASHBOARD,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/dashboards", description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail on a difference; write nothing")
    check = parser.parse_args().check

    wanted = {
        name: json.dumps(dashboard, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
        for name, dashboard in DASHBOARDS.items()
    }
    if not check:
        for name, text in wanted.items():
            (FOLDER / name).write_text(text)

    found = {path.name: path.read_text() for path in FOLDER.glob("*.json")}
    faults = [
        f"dashboards/{name} differs from its code; edit dashboards/generate and run {parser.prog}"
        for name, text in wanted.items()
        if found.get(name) != text
    ] + [
        f"dashboards/{name} has no code; add it to dashboards/generate or move it elsewhere"
        for name in sorted(found.keys() - wanted.keys())
    ]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
