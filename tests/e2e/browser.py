"""Headless Chromium, through Playwright."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, expect, sync_playwright

# With Playwright's own flags, these keep Chromium from calling its makers.
FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]

expect.set_options(timeout=30_000)


@contextmanager
def chromium() -> Iterator[Browser]:
    path = shutil.which("chromium")
    if path is None:
        raise FileNotFoundError("chromium is not on PATH; `scripts/testbed chromium` provides it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)
