"""`screenshot.py FILE URL` takes a picture of an exporter's page, down to its table of ops."""

import sys

from browser import chromium

WIDTH = 1280

if __name__ == "__main__":
    _, picture, url = sys.argv
    with chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": 1400})
        page.goto(url)
        page.locator("#ops td").first.wait_for()
        page.wait_for_timeout(1000)
        ops = page.locator("#ops").bounding_box()
        assert ops
        height = ops["y"] + ops["height"] + 10
        page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})
