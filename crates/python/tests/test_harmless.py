"""The recorder leaves a program's descriptors, signals and standard error as they would be."""

import signal
import socket
import textwrap

import pytest

WARNING = "inferometer: totals will wait"

# Makes `close_range` fail as on a kernel before 5.9.
OLD_KERNEL = """
import ctypes, errno, struct

LOAD_NUMBER, IF_EQUAL, RETURN, FAIL, ALLOW, CLOSE_RANGE = 0x20, 0x15, 6, 0x50000, 0x7FFF0000, 436
rules = [
    (LOAD_NUMBER, 0, 0, 0),
    (IF_EQUAL, 0, 1, CLOSE_RANGE),
    (RETURN, 0, 0, FAIL | errno.ENOSYS),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
NO_NEW_PRIVS, SECCOMP, FILTER = 38, 22, 2
libc = ctypes.CDLL(None)
assert libc.prctl(NO_NEW_PRIVS, *map(ctypes.c_ulong, [1, 0, 0, 0])) == 0
program = struct.pack("HP", len(rules), ctypes.addressof(code))
assert libc.prctl(SECCOMP, ctypes.c_ulong(FILTER), program) == 0
"""
kernels = pytest.mark.parametrize("kernel", ["", OLD_KERNEL], ids=["new", "old"])


@pytest.fixture
def down(exporter):
    """Programs send to a port where nothing listens."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        exporter.env["INFEROMETER_ENDPOINT"] = f"127.0.0.1:{taken.getsockname()[1]}"
        yield exporter


@pytest.mark.parametrize("helper", ["alone", "with-helper"])
def test_a_worker_that_closes_everything_keeps_its_files_and_dies_of_sigterm(exporter, helper):
    exporter.run(
        """
        import multiprocessing, os, signal, sys, time
        import inferometer

        def work(name, ready):
            inferometer.Op("work").record(1)
            if sys.argv[1] == "with-helper" and os.fork() == 0:
                parent = os.getppid()
                while os.getppid() == parent:
                    time.sleep(0.05)
                os._exit(0)
            os.closerange(3, 256)
            files = [os.open(name, os.O_RDWR | os.O_CREAT) for _ in range(30)]
            time.sleep(0.1)
            for file in files:
                os.fstat(file)
            ready.release()
            time.sleep(100)

        inferometer.start()
        fork = multiprocessing.get_context("fork")
        for number in range(10):
            name, ready = f"{sys.argv[0]}.{number}", fork.Semaphore(0)
            worker = fork.Process(target=work, args=[name, ready], daemon=True)
            worker.start()
            try:
                assert ready.acquire(timeout=20)
                worker.terminate()
                deadline = time.monotonic() + 20
                while worker.exitcode is None and time.monotonic() < deadline:
                    time.sleep(0.01)
                assert (worker.exitcode, os.path.getsize(name)) == (-signal.SIGTERM, 0)
            finally:
                worker.kill()
        """,
        helper,
    )
    assert exporter.calls("work") == 10


@kernels
def test_no_descriptor_of_ours_is_in_the_programs_table_even_in_mid_send(exporter, kernel):
    program = """
        import os, socket
        import inferometer

        silent = socket.create_server(("127.0.0.1", 0))
        os.environ["INFEROMETER_ENDPOINT"] = f"127.0.0.1:{silent.getsockname()[1]}"
        before = os.listdir("/proc/self/fd")
        inferometer.start()
        with silent.accept()[0] as connection:
            assert connection.recv(4) == b"POST"
            assert len(os.listdir("/proc/self/fd")) == len(before) + 1
    """
    exporter.run(kernel + textwrap.dedent(program))


@kernels
def test_our_threads_keep_none_of_the_programs_pipes_or_locks_open(exporter, kernel):
    program = """
        import fcntl, os, select

        reader, writer = os.pipe()
        stderr = os.dup(2)
        os.dup2(writer, 2)
        locked = open(__file__)
        fcntl.flock(locked, fcntl.LOCK_EX)

        import inferometer

        inferometer.start()
        while not inferometer.flush():
            pass
        os.dup2(stderr, 2)
        os.close(writer)
        locked.close()
        assert select.select([reader], [], [], 20)[0] and os.read(reader, 1) == b""
        fcntl.flock(open(__file__), fcntl.LOCK_EX | fcntl.LOCK_NB)
    """
    exporter.run(kernel + textwrap.dedent(program))


@pytest.mark.parametrize(
    ("order", "opened_by"),
    [
        ("replace(); start()", "python"),
        ("load(); replace(); start()", "c"),
        ("start(); replace()", "python"),
        ("start(); replace()", "c"),
    ],
)
def test_a_data_file_in_the_place_of_stderr_gets_no_warning(down, order, opened_by):
    data = down.folder / "data"
    down.run(f"""
        import os

        def load():
            import inferometer
            return inferometer

        def start():
            load().start()

        def replace():
            os.close(2)
            assert os.open({str(data)!r}, os.O_WRONLY | os.O_CREAT) == 2
            os.set_inheritable(2, {opened_by == "c"})

        {order}
        assert not load().flush()
    """)
    assert data.read_bytes() == b""


def test_a_warning_to_a_closed_pipe_raises_no_sigpipe(exporter):
    exporter.env["INFEROMETER_ENDPOINT"] = "not an address"
    exporter.run("""
        import os, signal

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        reader, writer = os.pipe()
        os.dup2(writer, 2)
        os.close(reader)

        import inferometer

        inferometer.start()
    """)


FAMILY = """
    import multiprocessing, sys
    import inferometer

    def work(_):
        inferometer.start()
        inferometer.Op("work").record(1)
        inferometer.flush()

    if __name__ == "__main__":
        method, workers, parent = sys.argv[1:]
        if parent == "records":
            inferometer.start()
        with multiprocessing.get_context(method).Pool(4, maxtasksperchild=1) as pool:
            pool.map(work, range(int(workers)), chunksize=1)
"""


@pytest.mark.parametrize("parent", ["records", "does-not"])
@pytest.mark.parametrize(("method", "workers"), [("fork", 200), ("spawn", 8), ("forkserver", 8)])
def test_with_the_exporter_down_a_family_warns_once(down, method, workers, parent):
    assert down.run(FAMILY, method, str(workers), parent).stderr.count(WARNING) == 1


def test_each_run_of_a_program_warns_again(down):
    twice = ["/bin/sh", "-c", '"$@"; "$@"; true', "sh"]
    assert down.run(FAMILY, "fork", "4", "records", under=twice).stderr.count(WARNING) == 2


def test_a_family_names_a_bad_endpoint_once(exporter):
    exporter.env["INFEROMETER_ENDPOINT"] = "not an address"
    assert exporter.run(FAMILY, "fork", "8", "records").stderr.count("nothing will be sent") == 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(("ending", "status"), [("returns", 0), ("is-slow", -signal.SIGTERM)])
def test_a_worker_like_vllms_engine_core_sends_its_last_batch(exporter, method, ending, status):
    exporter.run(
        """
        import multiprocessing, signal, sys, time
        from setproctitle import setproctitle

        method, ending, status = sys.argv[1:]

        def core(ready):
            setproctitle("EngineCore")
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            try:
                import inferometer

                inferometer.start()
                ready.release()
                while True:
                    time.sleep(0.01)
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                inferometer.Op("last").record(1)
                ready.release()
                time.sleep(60 if ending == "is-slow" else 0)

        if __name__ == "__main__":
            context = multiprocessing.get_context(method)
            ready = context.Semaphore(0)
            worker = context.Process(target=core, args=[ready])
            worker.start()
            ready.acquire()
            worker.terminate()
            ready.acquire()
            if ending == "is-slow":
                worker.terminate()
            worker.join()
            assert worker.exitcode == int(status)
        """,
        method,
        ending,
        str(int(status)),
    )
    assert exporter.calls("last") == 1


@pytest.mark.parametrize(
    "way",
    [
        "signal.signal(signal.SIGTERM, lambda *_: None)",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])",
    ],
)
def test_a_program_that_survives_its_own_signal_goes_on_sending(exporter, way):
    exporter.run(f"""
        import os, signal
        import inferometer

        inferometer.start()
        {way}
        signal.raise_signal(signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)
        inferometer.Op("later").record(1)
        os._exit(0)
    """)
    assert exporter.calls("later") == 1


@pytest.mark.parametrize(
    ("ending", "status"),
    [("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM), ("os._exit(3)", 3)],
)
def test_under_run_both_recorders_flush_before_an_abrupt_end(exporter, ending, status):
    program = f"""
        import os, signal
        import inferometer, nvtx

        inferometer.start()
        with inferometer.span("ours"), nvtx.annotate("theirs"):
            pass
        {ending}
    """
    exporter.run(program, under=["inferometer", "run", "--"], status=status)
    assert (exporter.calls("ours"), exporter.calls("theirs")) == (1, 1)
