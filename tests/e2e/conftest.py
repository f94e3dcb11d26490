"""Gives each test module a launcher, and shows its programs' logs beside a failure."""

from collections.abc import Generator, Iterator

import pytest
from programs import Launcher

LAUNCHER = pytest.StashKey[Launcher]()
LOG_LINES = 80


@pytest.fixture(scope="module")
def launcher(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Launcher]:
    launcher = Launcher(tmp_path_factory.mktemp(request.path.stem))
    request.node.stash[LAUNCHER] = launcher
    yield launcher
    launcher.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    module = item.getparent(pytest.Module)
    if report.failed and module and LAUNCHER in module.stash:
        for program in module.stash[LAUNCHER].programs:
            tail = program.log().splitlines()[-LOG_LINES:]
            report.sections.append((f"log of {program.name}", "\n".join(tail)))
    return report
