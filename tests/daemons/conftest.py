import os

import pytest
from support import UNPRIVILEGED, run
from support.profiler import Profiler, perf_allowed


@pytest.fixture(params=["perf", "timer"])
def engine(request, ownperf):
    if request.param == "perf" and not perf_allowed(ownperf, *UNPRIVILEGED):
        pytest.skip("perf events are denied here")
    return request.param


@pytest.fixture
def tool(ownperf, scratch):
    return Profiler(ownperf, "auto", [])


@pytest.fixture
def program(built):
    return built / "tests/daemons/steps"


@pytest.fixture
def traced():
    """The environment that has a program trace itself."""
    return {**os.environ, "OWNPERF_TRACE": "*"}


@pytest.fixture
def steps(program, scratch):
    """Runs steps.c until the last of its processes has closed its output, and returns that."""
    def run_steps(words, under=(), **options):
        result = run(*under, program, *words.split(), **options)
        assert result.stderr == ""
        return result.stdout

    return run_steps
