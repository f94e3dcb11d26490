"""Real web servers count every request, however they are stopped or renew their workers."""

import http.client
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

REQUESTS = 200
COUNT = "gen_ai_server_request_duration_seconds_count"

APP = """
import inferometer

inferometer.start()

def wsgi(environ, start_response):
    inferometer.request().finish()
    start_response("200 OK", [])
    return []

async def asgi(scope, receive, send):
    if scope["type"] == "http":
        inferometer.request().finish()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
"""

GUNICORN_WORKERS = {
    "sync": ["app:wsgi"],
    "uvicorn": ["--worker-class=uvicorn_worker.UvicornWorker", "app:asgi"],
}


def is_answered(listener):
    host, port = listener.getsockname()
    with closing(http.client.HTTPConnection(host, port, timeout=60)) as client:
        try:
            client.request("GET", "/")
            return client.getresponse().status == 200
        except ConnectionError:
            return False


@contextmanager
def serving(exporter, module, *arguments, under=()):
    """Yields the server once it has answered all the requests."""
    (exporter.folder / "app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number = listener.fileno()
        bind = f"--fd={number}" if module == "uvicorn" else f"--bind=fd://{number}"
        command = [*under, sys.executable, "-m", module, bind, *arguments]
        env = {**exporter.env, "HOME": str(exporter.folder)}
        with subprocess.Popen(command, cwd=exporter.folder, env=env, pass_fds=[number]) as server:
            try:
                for _ in range(REQUESTS):
                    # A uvicorn worker that is leaving drops a connection that it has not yet read.
                    assert any(is_answered(listener) for _ in range(5))
                yield server
            finally:
                server.terminate()


@pytest.mark.parametrize(
    ("workers", "stop", "status"),
    [
        (1, signal.SIGTERM, -signal.SIGTERM),
        (1, signal.SIGINT, 0),
        (2, signal.SIGTERM, 0),
        (2, signal.SIGINT, 0),
    ],
)
def test_a_graceful_stop_of_uvicorn_loses_no_request(exporter, workers, stop, status):
    arguments = [f"--workers={workers}", "--timeout-worker-healthcheck=60", "app:asgi"]
    with serving(exporter, "uvicorn", *arguments) as server:
        server.send_signal(stop)
        assert server.wait(60) == status
    assert exporter.total(COUNT) == REQUESTS


def test_under_run_uvicorn_loses_no_request_and_still_dies_of_sigterm(exporter):
    with serving(exporter, "uvicorn", "app:asgi", under=["inferometer", "run", "--"]) as server:
        server.terminate()
        assert server.wait(60) == -signal.SIGTERM
    assert exporter.total(COUNT) == REQUESTS


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["late", "preload"])
@pytest.mark.parametrize("worker", GUNICORN_WORKERS)
@pytest.mark.parametrize("renewal", ["max-requests", "reload"])
def test_a_recycled_gunicorn_worker_loses_no_request(exporter, renewal, worker, preload):
    limit = ["--max-requests=70"] if renewal == "max-requests" else []
    with serving(exporter, "gunicorn", *limit, *preload, *GUNICORN_WORKERS[worker]) as server:
        if renewal == "reload":
            server.send_signal(signal.SIGHUP)
            deadline = time.monotonic() + 20
            while exporter.total(COUNT) < REQUESTS and time.monotonic() < deadline:
                time.sleep(0.05)
        server.terminate()
        assert server.wait(60) == 0
    assert exporter.total(COUNT) == REQUESTS
