import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support import BUILD, ROOT, sanitizers

# A shell's background job ignores Ctrl-C, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
# Some distributions set this for every user, and tests must not reach the network.
os.environ.pop("DEBUGINFOD_URLS", None)
# Nor may they reach a leader that serves the host.
os.environ["OWNPERF_SOCKET"] = "/nonexistent/ownperf.sock"
# Nor may one depend on what another left in our cache: a file in its place turns it off. Go keeps
# its own in the same directory, and would build its whole library again.
os.environ.setdefault("GOCACHE", str(Path.home() / ".cache/go-build"))
CACHES = tempfile.TemporaryDirectory(prefix="ownperf-caches-")
Path(CACHES.name, "ownperf").touch()
os.environ["XDG_CACHE_HOME"] = CACHES.name

EXPECTED_SKIPS = [line for line in (ROOT / "tests/expected-skips.txt").read_text().splitlines()
                  if line and not line.startswith("#")]


@pytest.fixture(scope="session")
def built():
    """A copy of what was built, where an unprivileged user can run it."""
    def unwanted(_, names):
        return [name for name in names if name.endswith((".p", ".a", ".ninja", ".json"))
                or name.startswith(("meson-", "bench", "ownperf.data"))]

    with tempfile.TemporaryDirectory(prefix="ownperf-built-") as folder:
        shutil.copytree(BUILD, folder, symlinks=True, ignore=unwanted, dirs_exist_ok=True)
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def ownperf(built):
    return built / "ownperf"


@pytest.fixture(scope="session")
def programs(built):
    return built / "tests/programs"


@pytest.fixture
def scratch(monkeypatch):
    """An empty working directory that any user can write to."""
    with tempfile.TemporaryDirectory(prefix="ownperf-test-") as folder:
        os.chmod(folder, 0o777)
        monkeypatch.chdir(folder)
        yield Path(folder)


def pytest_configure(config):
    if sanitizers.SANITIZED:
        config.pluginmanager.register(sanitizers.Sanitized())


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker("live")
    if "speedscope" in item.fixturenames:
        item.add_marker("extra")


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("OWNPERF_EXTRA"):
        extra = [item for item in items if item.get_closest_marker("extra")]
        config.hook.pytest_deselected(items=extra)
        items[:] = [item for item in items if item not in extra]
    # The guest takes longest, so it goes first. Builds use every CPU, so they go last.
    order = {"test_guest.py": -1, "test_packages.py": 1}
    items.sort(key=lambda item: order.get(item.path.name, 0))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        reason = report.longrepr[2]
        if not any(expected in reason for expected in EXPECTED_SKIPS):
            report.outcome = "failed"
            report.longrepr = f"not in tests/expected-skips.txt: {reason}"


def pytest_unconfigure(config):
    if hasattr(config, "workerinput"):
        return
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (len(stats.get(outcome, []))
                                       for outcome in ("passed", "failed", "error", "skipped"))
    print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
