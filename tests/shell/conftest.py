import os

import pytest
from support import UNPRIVILEGED
from support.profiler import Profiler


@pytest.fixture(autouse=True)
def usual_environment(monkeypatch):
    for name in ("SUDO_UID", "SUDO_GID"):
        monkeypatch.delenv(name, raising=False)
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def user(ownperf, scratch):
    """The command, without privilege."""
    return Profiler(ownperf, "auto", UNPRIVILEGED)


@pytest.fixture
def ourselves(ownperf, scratch):
    """The command, as whoever runs the tests."""
    return Profiler(ownperf, "auto")
