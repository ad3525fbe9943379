import pytest
from support import UNPRIVILEGED
from support.profiler import Profiler, perf_allowed


@pytest.fixture(params=["perf", "timer"])
def profiler(request, ownperf, scratch):
    """Each engine in turn, unprivileged."""
    if request.param == "perf" and not perf_allowed(ownperf, *UNPRIVILEGED):
        pytest.skip("perf events are denied here")
    return Profiler(ownperf, request.param, UNPRIVILEGED).shallow()


@pytest.fixture
def auto(ownperf, scratch):
    """Whichever engine works."""
    return Profiler(ownperf, "auto", UNPRIVILEGED).shallow()
