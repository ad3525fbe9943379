import pytest
from support import UNPRIVILEGED
from support.profiler import Profiler


@pytest.fixture(scope="session")
def traced(built):
    return built / "tests/trace"


@pytest.fixture
def tool(ownperf, scratch):
    return Profiler(ownperf, "auto", UNPRIVILEGED)


@pytest.fixture
def record(tool, traced):
    """Traces one of the programs, without samples unless the flags ask for them."""
    def run_program(program, *arguments, flags=(), patterns="*", **options):
        rate = [] if "-F" in flags else ["-F", "0"]
        return tool.record(traced / program, *arguments,
                           flags=[*rate, "--trace", patterns, *flags], **options)
    return run_program
