"""`python -m inferometer`: becomes the `inferometer` command that came in the same wheel."""

import os
import signal
import sys
from importlib import metadata
from pathlib import Path


def _command() -> Path | None:
    """Looks in the installer's record, since the folder need not be on `PATH`."""
    packages = Path(__file__).parent.parent
    recorded = [
        packages / file
        for distribution in metadata.distributions(name="inferometer", path=[str(packages)])
        for file in distribution.files or []
        if file.name == "inferometer"
    ]
    # `pip install --target` moves the command after it has written the record.
    moved = packages / "bin" / "inferometer"
    return next((path for path in (moved, *recorded) if path.is_file()), None)


def _main() -> None:
    command = _command()
    if command is None:
        sys.exit(
            "error: this copy of the inferometer package came without the command; "
            "install a wheel that scripts/wheel built"
        )
    # Python ignores these, and a program under `run` would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command, ["inferometer", *sys.argv[1:]])


if __name__ == "__main__":
    _main()
