import pytest
from support import UNPRIVILEGED
from support.profiler import Profiler


@pytest.fixture
def tool(ownperf, scratch):
    return Profiler(ownperf, "auto")


@pytest.fixture
def user(ownperf, scratch):
    return Profiler(ownperf, "auto", UNPRIVILEGED)
