"""`screenshot.py FILE [FLAG...]` takes a picture of the live page of the demo with these flags."""

import sys
import tempfile
from pathlib import Path

from browser import chromium
from exporters import GENERATION_TIMEOUT, Demo
from programs import Launcher

# The charts' minute, after the five seconds that the first rate needs.
WATCH_SECONDS = 66


def main(picture: Path, flags: list[str], launcher: Launcher) -> None:
    demo = Demo(launcher, *flags)
    demo.program.wait_for(
        "the first token", lambda: demo.total("inferometer_tokens_total"), GENERATION_TIMEOUT
    )
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 400})
        page.goto(f"http://{demo.address}/")
        page.wait_for_timeout(WATCH_SECONDS * 1000)
        page.screenshot(path=picture, full_page=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        programs = Launcher(Path(folder))
        try:
            main(Path(sys.argv[1]), sys.argv[2:], programs)
        finally:
            programs.close()
