import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from pt import fake_machine
from support import run


@dataclass
class Call:
    """What really happened in one."""
    tid: int
    steps: list
    slept_at: int


@pytest.fixture(scope="session")
def rig(built):
    if not (built / "tests/pt/replay").exists():
        pytest.skip("the Intel PT tests need x86-64, libipt and Zydis")
    if not (writer := built / "tests/pt/ownperf-writer").exists():
        writer.symlink_to(built / "ownperf-writer")
    return built / "tests/pt"


@pytest.fixture(scope="session")
def execution(rig):
    result = run(rig / "step", status=None, timeout=600)
    if result.returncode == 77:
        pytest.skip(result.stdout.strip())
    assert result.returncode == 0, result.stderr
    return fake_machine.execute(result.stdout)


@pytest.fixture
def machine(execution, scratch, monkeypatch):
    monkeypatch.setenv("FAKE_MACHINE", str(scratch / "machine"))
    return fake_machine.build(scratch / "machine", execution)


@pytest.fixture
def replay(rig, execution, machine):
    """Makes the recording "ownperf.data", and returns the truth about its calls."""
    def make(*, prefix=(), **settings):
        words = [f"{name}={value}" for name, value in settings.items()]
        result = run(*prefix, rig / "replay", "ownperf.data", *words, status=None)
        if result.returncode == 77:
            pytest.skip(result.stdout.strip())
        assert result.returncode == 0, result.stderr
        calls = []
        for line in result.stdout.splitlines():
            tid, index, interrupted_at, slept_at = map(int, line.split())
            steps = execution.runs[index]
            if interrupted_at >= 0:
                steps = steps[:interrupted_at] + execution.runs[-1] + steps[interrupted_at:]
            calls.append(Call(tid, steps, slept_at))
        return calls
    return make


@pytest.fixture
def decode(ownperf):
    def parsed(*options, status=0):
        result = run(ownperf, "decode", "--json", *options, status=status)
        return {**json.loads(result.stdout), "stderr": result.stderr}
    return parsed


@pytest.fixture
def report(ownperf):
    return lambda: json.loads(run(ownperf, "report", "--json").stdout)


@pytest.fixture
def tracefs():
    """Put before a command that traces system calls."""
    if os.geteuid():
        pytest.skip("tracing system calls needs root")
    if Path("/sys/kernel/tracing/events").exists():
        return []
    prefix = ["unshare", "-m", "sh", "-c", 'mount -t tracefs none /sys/kernel/tracing && exec "$@"',
              "sh"]
    if run(*prefix, "true", status=None).returncode:
        pytest.skip("tracefs cannot be mounted")
    return prefix
