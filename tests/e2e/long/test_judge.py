"""The judge beside a live vLLM, through Prometheus and Alertmanager. It takes a quarter of an hour,
and needs a machine that does nothing else."""

import json
import subprocess
import threading
import time
from pathlib import Path

from exporters import Serve
from live_vllm import Vllm
from notifications import alertmanager
from rules import RulingPrometheus

STEPS = "inferometer_judge_steps_total"


class Clients:
    """Each asks for the next reply as soon as it has the last."""

    def __init__(self, vllm):
        self._vllm = vllm
        self._threads = []
        self._stop = threading.Event()

    def raise_to(self, count):
        for number in range(len(self._threads), count):
            self._threads.append(threading.Thread(target=self._ask, args=[number], daemon=True))
            self._threads[-1].start()

    def _ask(self, number):
        turn = 0
        while not self._stop.is_set():
            turn += 1
            first = 1000 * number + turn
            prompt = list(range(first, first + 30))
            self._vllm.ask("completions", prompt=prompt, max_tokens=60 + 5 * number)

    def stop(self):
        self._stop.set()
        for thread in self._threads:
            thread.join()


def test_load_is_no_slowdown_and_a_slowed_module_pages_also_after_a_restart(own_launcher, request):
    serve = Serve(own_launcher, f"--state-dir={own_launcher.path('state')}")
    webhook = alertmanager(own_launcher, request)
    RulingPrometheus(own_launcher, serve.address, webhook.alertmanager)
    switch = own_launcher.path("slow")

    def start(version):
        env = {
            "PYTHONPATH": str(Path(__file__).with_name("slow_module")),
            "SLOW_WHILE_EXISTS": str(switch),
            "OTEL_RESOURCE_ATTRIBUTES": f"service.version={version}",
        }
        vllm = Vllm(own_launcher, serve, "--enforce-eager", "--max-model-len=1024", env=env)
        request.addfinalizer(vllm.kill)
        clients = Clients(vllm)
        request.addfinalizer(clients.stop)
        return vllm, clients

    def incidents(*flags):
        command = ["inferometer", "incidents", serve.address, *flags]
        return subprocess.check_output(command, text=True)

    def slower():
        found = json.loads(incidents("--format=json"))["incidents"]
        return [incident for incident in found if incident["kind"] == "slower"]

    def wait_for(what, probe):
        def rarely():
            time.sleep(5)
            return probe()

        began = time.monotonic()
        result = vllm.program.wait_for(what, rarely, timeout=360)
        print(f"{what} after {time.monotonic() - began:.0f} s\n{incidents()}")
        return result

    def page(part):
        summaries = (page["annotations"]["summary"] for page in webhook.pages())
        return next((summary for summary in summaries if part in summary), None)

    vllm, clients = start("old")
    clients.raise_to(1)
    wait_for("judged steps", lambda: serve.total(STEPS, '"judged"'))
    clients.raise_to(8)
    end = time.monotonic() + 240
    wait_for("eight times the clients", lambda: time.monotonic() > end)
    assert (slower(), webhook.pages()) == ([], [])
    assert serve.total(STEPS, '"unfamiliar"') > 0

    switch.touch()
    print(wait_for("a page", lambda: page("down_proj")))
    print(incidents(f"--id={slower()[0]['id']}"))
    switch.unlink()
    wait_for("the end", lambda: slower()[-1]["end"])
    # The old version shows its usual speed again, before it is replaced.
    time.sleep(90)

    clients.stop()
    vllm.kill()
    assert serve.program.stop() == 0
    serve.start()
    switch.touch()
    vllm, clients = start("new")
    clients.raise_to(8)
    summary = wait_for("a page on the new version", lambda: page("new replaced old"))
    print(summary)
    clients.stop()
    assert "down_proj" in summary
