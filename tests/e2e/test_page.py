"""The live page in Chromium."""

import json
import re
import threading
import time
from collections.abc import Iterator
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import pytest
from browser import chromium
from cards import nvidia_card
from exporters import Demo, Serve
from fleet import gpu_trace
from playwright.sync_api import Browser, Locator, Page, expect
from programs import Launcher, free_address, open_url
from senders import MS, Span, vllm_request
from test_security import HASH, PASSWORD

TINY_MODEL = Path(__file__).parents[2] / "crates/demo/tests/tiny"
MARKUP = '<img src=x onerror="console.error(this)"></td><script>console.error(self)</script>'


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails its test if the page logs an error, or asks a second origin for anything."""
    page = browser.new_page()
    errors: list[str] = []
    origins: set[str] = set()
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("request", lambda request: origins.add(request.url.split("/")[2].split("@")[-1]))
    yield page
    page.close()
    # Chromium itself logs each request that finds the exporter down.
    assert [error for error in errors if "net::ERR_" not in error] == []
    assert len(origins) == 1


@pytest.fixture
def serve(own_launcher: Launcher) -> Serve:
    return Serve(own_launcher)


def send(serve: Serve, service: str, *spans: Span) -> None:
    with serve.sender("http", service) as sender:
        sender.send(spans)


def send_as(serve: Serve, version: str, *spans: Span) -> None:
    with serve.sender("http", "chat", {"service.version": version}) as sender:
        sender.send(spans)


def next_poll(page: Page) -> None:
    for _ in range(2):
        page.wait_for_event("response", lambda response: "live/data" in response.url)


def open_live(page: Page, serve: Serve) -> None:
    page.goto(f"http://{serve.address}/")
    expect(page.locator("#state")).to_have_text("live")


def set_hidden(page: Page, hidden: bool) -> None:
    page.evaluate(
        """value => {
            Object.defineProperty(document, "hidden", { value, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def op(name: str, duration: int, **attributes: str | int) -> Span:
    return Span(name, duration, {f"inferometer.{key}": value for key, value in attributes.items()})


def cells(page: Page, section: str) -> Locator:
    return page.locator(f"#{section} td:not(.bars)")


def figures(page: Page, chart: str, unit: str) -> list[float]:
    both = page.locator(f"#{chart} dd")
    expect(both).to_have_text([re.compile(rf"^[\d.,]+{unit}$")] * 2)
    return [float(text.split()[0].replace(",", "")) for text in both.all_inner_texts()]


def test_an_empty_exporter_gives_its_own_addresses_until_something_arrives(page, serve):
    reply = page.goto(f"http://{serve.address}/")
    assert "default-src 'none'; script-src 'self';" in reply.headers["content-security-policy"]
    welcome = page.locator("#welcome")
    expect(welcome).to_contain_text(f"--otlp-traces-endpoint http://{serve.otlp_grpc}")
    expect(welcome).to_contain_text(f"INFEROMETER_ENDPOINT=http://{serve.otlp_http} ")
    expect(page.locator("section:visible")).to_have_count(1)

    send(serve, "chat", vllm_request())
    expect(welcome).to_be_hidden()
    assert figures(page, "first_token", " ms") == pytest.approx([80, 80], rel=0.03)
    expect(page.locator("#verdict")).to_contain_text("Still learning")
    expect(page).to_have_title("Still learning · chat · inferometer")
    expect(page.locator("#ops")).to_contain_text("llm_request")
    expect(page.get_by_text("For kernels and copies")).to_be_visible()
    expect(page.locator("#slow")).to_contain_text("INFEROMETER_SLOW_STEPS=on")
    expect(page.locator("#copies")).to_be_hidden()


def test_a_reload_keeps_the_charts_and_reading_one_leaves_the_present_figures(page, serve):
    def copy(kind: str, size: int, clock: str) -> Span:
        return op("copy", MS, event_type=kind, bytes=size, gpu=0, clock=clock)

    requests = [vllm_request(80 * MS, 11 * MS)] * 98 + [vllm_request(400 * MS, 50 * MS)] * 2
    upload = [copy("h2d", 25 * 10**6, clock) for clock in ("host", "device")]
    send(serve, "chat", *requests, *upload * 2)
    open_live(page, serve)
    assert figures(page, "first_token", " ms") == pytest.approx([80, 400], rel=0.05)
    assert figures(page, "token", " ms") == pytest.approx([11, 50], rel=0.05)
    expect(cells(page, "transfers")).to_have_text(["copy h2d", "50 MB", "2", "25 GB/s"])

    # Rates begin with the second slice, so the first has ended by then.
    expect(page.locator("#tokens")).to_be_visible()
    send(serve, "chat", *[vllm_request(900 * MS)] * 1000)
    page.reload()
    present = page.locator("#first_token dd").first
    expect(present).to_have_text(re.compile(r"^[89]\d\d ms"))
    chart = page.get_by_role("group", name="Time to first token")
    chart.press("Home")
    expect(page.locator("#first_token .readout")).to_contain_text(
        re.compile(r"p50 [78]\d(\.\d)? ms")
    )
    chart.click()
    next_poll(page)
    expect(present).to_have_text(re.compile(r"^[89]\d\d ms"))


def test_a_span_that_is_dragged_or_typed_shows_its_own_tables_and_has_an_address(page, serve):
    send(serve, "chat", op("gemm", 2 * MS), vllm_request())
    open_live(page, serve)
    expect(page.locator("#tokens")).to_be_visible()
    page.wait_for_timeout(2000)
    later = datetime.now().isoformat(timespec="seconds").removesuffix(":00")
    send(serve, "chat", op("gemm", 5 * MS))
    gemm = page.locator("#ops tr", has_text="gemm")
    expect(gemm).to_contain_text("7 ms")

    page.get_by_label("From").fill(later)
    page.get_by_label("to", exact=True).fill("2100-01-01T00:00")
    page.get_by_role("button", name="Show").click()
    expect(gemm).to_contain_text("5 ms+3 ms +150%")
    page.reload()
    expect(gemm).to_contain_text("5 ms+3 ms +150%")
    page.get_by_role("button", name="Back to now").click()
    expect(gemm).to_contain_text("7 ms")

    plot = page.locator("#latency .u-over")
    plot.drag_to(plot, source_position={"x": 5, "y": 20}, target_position={"x": 40, "y": 20})
    expect(page.locator("#ops")).to_contain_text("no history of this time")


def test_the_address_holds_the_service_and_the_page_follows_a_redeploy(page, serve):
    send_as(serve, "1", *(op(f"old{number}", MS) for number in range(9)))
    open_live(page, serve)
    expect(page).to_have_url(re.compile("#service="))
    old = page.url
    deadline = time.monotonic() + 60
    while page.url == old and time.monotonic() < deadline:
        send_as(serve, "2", op("new", MS))
        page.wait_for_timeout(1000)
    expect(page.locator("#notice")).to_contain_text("This replaced chat · 1")
    expect(cells(page, "ops").first).to_have_text("new")

    for address, state, first_op in [(old, "silent", "old0"), (old.split("#")[0], "live", "new")]:
        send_as(serve, "2", op("new", MS))
        page.goto("about:blank")
        page.goto(address)
        expect(page.locator("#state")).to_have_text(state)
        expect(cells(page, "ops").first).to_have_text(first_op)


def test_ops_can_be_searched_expanded_and_split_by_gpu(page, serve):
    kernels = [op(f"k{n}", (20 - n) * MS, gpu=0, clock="device") for n in range(15)]
    send(serve, "chat", *kernels, op("k14", MS, gpu=1, clock="device"))
    open_live(page, serve)
    names = page.locator("#ops td.name")
    expect(names.last).to_have_text("3 other ops")
    page.get_by_label("All rows").check()
    expect(names).to_have_count(15)
    page.get_by_label("Search ops").press_sequentially("K14")
    page.get_by_label("Split by GPU").check()
    expect(names).to_have_text(["k14", "GPU 0", "GPU 1", "14 other ops"])
    expect(page.locator("#ops .gpu").last).to_contain_text("1 ms")


def test_a_replay_gives_a_kernels_whole_name_and_no_advice(page, own_launcher):
    whole = f"void flash::kernel<{', '.join(f'Traits{n}' for n in range(50))}>(Params)"
    trace, address = own_launcher.path("trace.json"), free_address()
    trace.write_text(json.dumps(gpu_trace()).replace("gemm", whole))
    replay = own_launcher.start("inferometer", "replay", f"--listen={address}", str(trace))
    replay.wait_until_ready(f"http://{address}/healthz")
    page.context.grant_permissions(["clipboard-read"])
    page.goto(f"http://{address}/")
    expect(page.locator("#verdict")).to_contain_text("Replay")
    page.get_by_role("button", name="flash::kernel~").press("Enter")
    page.get_by_role("button", name="Copy").press("Enter")
    assert page.evaluate("navigator.clipboard.readText()") == whole
    next_poll(page)
    expect(page.get_by_role("button", name="Copy")).to_be_focused()
    assert not re.search("INFEROMETER_|inferometer run", page.locator("main").inner_text())

    report = page.request.get(page.get_by_role("link", name="Report").evaluate("link => link.href"))
    assert report.headers["content-type"].startswith("text/plain")
    assert "GPU time per decode step" in report.text()


def test_the_keyboard_chooses_the_clock_and_the_service(page, serve):
    gemm = op("gemm", 3 * MS, gpu=0, clock="device")
    send(serve, "a", gemm, gemm, op("norm", 2 * MS, gpu=0, clock="device"), op("launch", MS))
    send(serve, "b", op("other", 7 * MS))
    open_live(page, serve)
    expect(cells(page, "ops")).to_have_text(
        ["gemm", "6 ms", "75%", "2", "norm", "2 ms", "25%", "1"]
    )

    page.get_by_role("button", name="host time").press("Enter")
    expect(cells(page, "ops")).to_have_text(["launch", "1 ms", "100%", "1"])
    next_poll(page)
    expect(page.get_by_role("button", name="host time", pressed=True)).to_be_focused()

    page.get_by_label("Service").press("ArrowDown")
    expect(cells(page, "ops").first).to_have_text("other")
    page.reload()
    expect(cells(page, "ops").first).to_have_text("other")


def test_the_parts_of_a_step_and_the_rest_sum_to_it_without_the_request(page, serve):
    step = op("step", 50 * MS, decode_sequences=2)
    forward = op("forward", 40 * MS, phase="decode")
    kernel = op("gemm", 60 * MS, phase="decode", gpu=0, clock="device")
    send(serve, "chat", step, forward, kernel, vllm_request())
    open_live(page, serve)
    expect(cells(page, "ops")).to_have_text(["gemm", "60 ms", "120%", "1"])
    expect(page.locator("#ops")).to_contain_text("the rows exceed the step by 10 ms")

    page.get_by_role("button", name="host time").click()
    expect(cells(page, "ops")).to_have_text(
        ["forward", "40 ms", "80%", "1", "not attributed", "10 ms", "20%", "\N{EN DASH}"]
    )


def test_names_stay_text_and_fit_a_phone(page, serve):
    page.set_viewport_size({"width": 360, "height": 700})
    send(serve, MARKUP, op(MARKUP, 900 * MS), op("x" * 250, MS), vllm_request())
    open_live(page, serve)

    expect(page.locator("#services option")).to_have_text([MARKUP])
    expect(cells(page, "ops").first).to_have_text(MARKUP)
    expect(page).to_have_title(re.compile(re.escape(MARKUP)))
    expect(page.locator("#ops th:visible")).to_have_count(5)
    expect(page.locator("main img, main script")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_restart_gives_a_notice_and_the_page_goes_on(page, serve):
    send(serve, "chat", vllm_request())
    open_live(page, serve)

    serve.program.kill()
    expect(page.locator("#notice")).to_contain_text("does not answer")
    serve.start()
    expect(page.locator("#notice")).to_contain_text("holds nothing of the service")

    send(serve, "chat", vllm_request(30 * MS))
    expect(page.locator("#notice")).to_contain_text("Counting began again")
    assert figures(page, "first_token", " ms") == pytest.approx([30, 30], rel=0.03)


@pytest.mark.timed
def test_a_hidden_tab_asks_for_nothing(page, serve):
    send(serve, "chat", vllm_request())
    open_live(page, serve)
    set_hidden(page, True)
    page.wait_for_timeout(500)
    asked: list[str] = []
    page.on("request", lambda request: asked.append(request.url))
    page.wait_for_timeout(4500)
    assert asked == []

    with page.expect_response("**/live/data?*"):
        set_hidden(page, False)


def test_it_works_below_a_prefix(page, serve, request):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.removeprefix("/node/7")
            with open_url(f"http://{serve.address}{path}", timeout=30) as reply:
                self.send_response(reply.status)
                self.send_header("Content-Type", reply.headers["Content-Type"])
                self.end_headers()
                self.wfile.write(reply.read())

    proxy = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    request.addfinalizer(proxy.server_close)
    request.addfinalizer(proxy.shutdown)
    asked: list[str] = []
    page.on("request", lambda request: asked.append(request.url))
    send(serve, "chat", op("gemm", MS))
    page.goto(f"http://127.0.0.1:{proxy.server_port}/node/7/")
    expect(cells(page, "ops").first).to_have_text("gemm")
    assert [url for url in asked if "/node/7/" not in url] == []


def test_it_works_with_a_password_in_the_address(page, own_launcher):
    config = own_launcher.path("web.yml")
    config.write_text(f"basic_auth_users:\n  me: {HASH}\n")
    serve = Serve(own_launcher, f"--web-config={config}")
    page.goto(f"http://me:{quote(PASSWORD)}@{serve.address}/")
    expect(page.locator("#welcome")).to_contain_text("Nothing has arrived yet")


def test_a_card_shows_its_readings(page, own_launcher):
    serve = Serve(own_launcher, env=nvidia_card(own_launcher))
    page.goto(f"http://{serve.address}/")
    for reading in [
        "NVIDIA H100",
        "55.9 GiB of 74.5 GiB",
        "700 W",
        "70 °C",
        "1.98 GHz",
        "power cap",
    ]:
        expect(page.locator("#gpus")).to_contain_text(reading)


def test_the_demo_shows_its_steps_and_a_stalled_one_opens_and_downloads(page, own_launcher):
    model = ["--random-weights", f"--model={TINY_MODEL}", "--requests=8", "--max-tokens=40"]
    floor = {"INFEROMETER_SLOW_STEP_FLOOR": "900ms"}
    demo = Demo(own_launcher, *model, "--slow-steps", "--stall-every=60", env=floor)
    totals = demo.totals()
    page.goto(f"http://{demo.address}/")
    page.get_by_role("button", name="decode").click()

    # A request's first token comes from its prefill step.
    steps = totals.output_tokens - totals.requests
    expect(page.locator("#ops")).to_contain_text(f" · {steps} steps")
    expect(page.locator("#ops tr", has_text="lm_head").locator("td").last).to_have_text("1")

    page.locator("#slow tbody tr", has_text="lm_head").first.get_by_role("link").press("Enter")
    expect(page.locator("#timeline")).to_contain_text("1 sequence decoding")
    width = page.locator("#timeline .lanes").bounding_box()["width"]
    assert page.locator("#timeline .top").bounding_box()["width"] > 0.8 * width
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert '"lm_head"' in download.value.path().read_text()
