import pytest
from support import UNPRIVILEGED
from support.profiler import Profiler


@pytest.fixture
def timer(ownperf, scratch):
    return Profiler(ownperf, "timer", UNPRIVILEGED)


@pytest.fixture(params=["timer", "paced"])
def preloading(request, ownperf, scratch):
    """Each engine that samples from inside the program."""
    return Profiler(ownperf, request.param, UNPRIVILEGED)


@pytest.fixture(scope="session")
def wary(built):
    return built / "tests/harmless/wary"


@pytest.fixture(scope="session")
def inherited(built):
    return built / "tests/harmless/inherited"
