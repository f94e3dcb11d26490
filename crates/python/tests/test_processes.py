"""What reaches a real exporter, however a process starts and ends."""

import json
import re
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

PAGES = [
    Path(__file__).parents[3] / "docs" / "instrument.md",
    Path(__file__).parents[1] / "README.md",
]

WORKERS = """
    import multiprocessing, sys, time
    import inferometer

    method, where, ending = sys.argv[1:]
    if where == "module":
        inferometer.start()

    def work(_):
        with inferometer.span("work"):
            pass

    if __name__ == "__main__":
        inferometer.start()
        initializer = inferometer.start if where == "initializer" else None
        with inferometer.step("decode"), inferometer.span("parent"):
            with multiprocessing.get_context(method).Pool(2, initializer) as pool:
                pool.map(work, range(40))
                if ending == "join":
                    pool.close()
                    pool.join()
"""


@pytest.mark.parametrize("ending", ["join", "terminate"])
@pytest.mark.parametrize(
    ("method", "where"),
    [
        ("fork", "parent"),
        ("spawn", "module"),
        ("spawn", "initializer"),
        ("forkserver", "module"),
        ("forkserver", "initializer"),
    ],
)
def test_a_pools_workers_add_up_exactly(exporter, method, where, ending):
    exporter.run(WORKERS, method, where, ending)
    assert exporter.calls("work", phase="none") == 40
    assert exporter.calls("parent") == 1


def test_sigterm_flushes_and_ends_a_worker_that_is_stuck_with_the_gil(exporter):
    exporter.run("""
        import multiprocessing, signal
        import inferometer

        def stuck(ready):
            inferometer.Op("work").record(1)
            ready.send(None)
            sum(range(10**12))

        inferometer.start()
        ours, theirs = multiprocessing.Pipe()
        worker = multiprocessing.get_context("fork").Process(target=stuck, args=[theirs])
        worker.start()
        ours.recv()
        worker.terminate()
        worker.join(30)
        status = worker.exitcode
        worker.kill()
        assert status == -signal.SIGTERM
    """)
    assert exporter.calls("work") == 1


def test_what_is_open_at_a_fork_is_counted_by_the_parent_alone(exporter):
    exporter.run("""
        import os
        import inferometer

        inferometer.start()
        inferometer.Op("before").record(1)
        with inferometer.request() as request, inferometer.step("decode"), inferometer.span("open"):
            child = os.fork()
            request.token()
            inferometer.Op("both").record(1)
        if child:
            os.waitpid(child, 0)
    """)
    assert [exporter.calls(op) for op in ["before", "open", "both"]] == [1, 1, 2]
    assert exporter.total("inferometer_step_duration_seconds_count") == 1
    assert exporter.total("gen_ai_server_request_duration_seconds_count") == 1
    assert exporter.total("inferometer_tokens_total") == 1


@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 0), ("exit(3)", 3), ("1 / 0", 1), ("raise KeyboardInterrupt", -signal.SIGINT)],
)
def test_the_last_totals_are_sent_at_exit(exporter, ending, status):
    start = "import inferometer as i; i.start(); i.Op('last').record(1)"
    exporter.run(f"{start}\n{ending}", status=status)
    assert exporter.calls("last") == 1


def test_the_environment_overrules_the_identity_and_an_error_type_is_a_class(exporter):
    exporter.env["OTEL_SERVICE_NAME"] = "from-env"
    exporter.run("""
        import inferometer
        inferometer.start("given", version="1.2", model="small")
        inferometer.request("chat", "engine").fail(TimeoutError("private"))
        assert inferometer.flush()
    """)
    labels = {
        "service_name": "from-env",
        "service_version": "1.2",
        "gen_ai_request_model": "small",
        "gen_ai_operation_name": "chat",
        "gen_ai_provider_name": "engine",
        "error_type": "TimeoutError",
    }
    assert exporter.total("gen_ai_server_request_duration_seconds_count", **labels) == 1


def test_other_threads_run_while_a_flush_waits(exporter):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        exporter.env["INFEROMETER_ENDPOINT"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        exporter.run("""
            import sys, threading
            import inferometer

            # From here on, a thread keeps the GIL until it lets go by itself.
            sys.setswitchinterval(100)
            inferometer.start()
            outcome = []
            threading.Thread(target=lambda: outcome.append(inferometer.flush())).start()
            assert outcome == []
        """)


def test_a_slow_step_arrives_as_a_trace_with_its_ops(exporter):
    exporter.run("""
        import time
        import inferometer

        inferometer.start()
        inferometer.trace_slow_steps(factor=5, floor=0.3)
        for number in range(40):
            with inferometer.step("decode", 2), inferometer.span("stall"):
                time.sleep(0.4 if number == 39 else 0)
    """)
    [slow] = json.loads(exporter.get("/slow-steps"))["slow_steps"]
    assert (slow["phase"], slow["batch_size"], slow["top_op"]) == ("decode", 2, "stall")


def childrens_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def test_under_run_nothing_counts_twice_and_captured_work_has_the_steps_phase(exporter):
    pytest.importorskip("nvtx")
    before = childrens_cpu_seconds()
    exporter.run(
        """
        import inferometer, nvtx

        inferometer.start()
        for _ in range(3):
            with inferometer.step("decode", 4), inferometer.span("ours"), nvtx.annotate("theirs"):
                sum(range(10**7))
        with nvtx.annotate("theirs"):
            pass
        """,
        under=["inferometer", "run", "--"],
    )
    assert exporter.calls("ours") == exporter.calls("theirs", phase="decode") == 3
    assert exporter.calls("theirs", phase="none") == 1
    assert exporter.total("inferometer_step_duration_seconds_count") == 3
    used = childrens_cpu_seconds() - before
    assert 0 < exporter.total("inferometer_host_cpu_time_seconds_total") < used


def test_under_run_cpu_time_goes_with_the_programs_own_model_and_into_its_report(exporter):
    exporter.run(
        """
        import inferometer

        inferometer.start(model="llama")
        with inferometer.span("ours"):
            sum(range(10**7))
        assert "Host CPU" in str(inferometer.report())
        """,
        under=["inferometer", "run", "--"],
    )
    cpu_time = "inferometer_host_cpu_time_seconds_total"
    assert exporter.total(cpu_time, gen_ai_request_model="llama") == exporter.total(cpu_time) > 0


def test_under_run_a_terminated_worker_sends_its_own_and_its_captured_work(exporter):
    pytest.importorskip("nvtx")
    exporter.run(
        """
        import multiprocessing
        import inferometer, nvtx

        def work(_):
            with inferometer.span("ours"), nvtx.annotate("theirs"):
                pass

        inferometer.start()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(10))
        """,
        under=["inferometer", "run", "--"],
    )
    assert (exporter.calls("ours"), exporter.calls("theirs")) == (10, 10)


def test_under_run_a_forked_worker_that_only_uses_nvtx_sends_under_the_programs_model(exporter):
    pytest.importorskip("nvtx")
    exporter.run(
        """
        import multiprocessing
        import inferometer, nvtx

        def work(_):
            with nvtx.annotate("theirs"):
                pass

        inferometer.start(model="llama")
        work(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(10))
        """,
        under=["inferometer", "run", "--"],
    )
    assert exporter.calls("theirs", gen_ai_request_model="llama") == exporter.calls("theirs") == 11


def test_under_run_a_slow_step_that_nvtx_marks_is_sent_by_the_programs_recorder(exporter):
    pytest.importorskip("nvtx")
    exporter.env["INFEROMETER_SLOW_STEPS"] = "on"
    exporter.env["INFEROMETER_SLOW_STEP_FLOOR"] = "300ms"
    exporter.run(
        """
        import time
        import inferometer, nvtx

        inferometer.start()
        for number in range(40):
            with nvtx.annotate("step[DECODE bs=2]"), nvtx.annotate("stall"):
                time.sleep(0.4 if number == 39 else 0)
        """,
        under=["inferometer", "run", "--"],
    )
    [slow] = json.loads(exporter.get("/slow-steps"))["slow_steps"]
    assert (slow["phase"], slow["batch_size"], slow["top_op"]) == ("decode", 2, "stall")


def test_the_manuals_snippets_run(exporter):
    text = "".join(page.read_text() for page in PAGES)
    snippets = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    # tests/e2e/test_transformers.py runs the one that needs PyTorch.
    snippets = [snippet for snippet in snippets if "torch" not in snippet]
    assert len(snippets) >= 4
    for snippet in snippets:
        assert exporter.run(snippet).stderr == ""
    assert exporter.calls("sample", phase="decode", service_name="my-engine") == 8


def test_the_stub_matches_the_native_module(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "inferometer._native"]
    subprocess.run(command, cwd=tmp_path, check=True)
