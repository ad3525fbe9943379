import pytest
from support import IS_ROOT, UNPRIVILEGED
from support.profiler import Profiler, perf_allowed


@pytest.fixture
def using(ownperf, scratch):
    """A profiler that is "root", or else unprivileged with the engine of that name."""

    def profiler(mode):
        if mode == "root" and not IS_ROOT:
            pytest.skip("needs root")
        prefix = () if mode == "root" else UNPRIVILEGED
        if mode != "timer" and not perf_allowed(ownperf, *prefix):
            pytest.skip("perf events are denied here")
        return Profiler(ownperf, "auto" if mode == "root" else mode, prefix).shallow()

    return profiler


@pytest.fixture(scope="session")
def loads(built):
    return lambda build="": built / ("tests/shares/loads" + (f"-{build}" if build else ""))
