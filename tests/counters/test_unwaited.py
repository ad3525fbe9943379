"""CPU time that the kernel leaves out: of children that nobody waits for, and of set-ID ones."""
import json
import os
import shutil

import pytest
from support import UNPRIVILEGED, run
from support.profiler import Profiler, perf_allowed
from support.serving import Running

MODES = ["ignore", "nocldwait"]


@pytest.fixture
def unwaited(built):
    return built / "tests/counters/unwaited"


def stat(*command):
    events = json.loads(run(*command, input="").stderr)["events"]
    return {event["name"]: event for event in events}


@pytest.mark.parametrize("mode", [*MODES, "wait"])
def test_stat_without_perf_events(ownperf, programs, unwaited, mode):
    clock = stat(programs / "deny", "perf_event_open", ownperf, "stat", "--json", "--",
                 "sh", "-c", f"{unwaited} {mode} 2 300; true")["task-clock"]
    assert clock["gap"] == (mode != "wait")
    assert (300e6 if clock["gap"] else 600e6) <= clock["value"] <= 660e6


@pytest.mark.parametrize("mode", MODES)
def test_stat_with_perf_events(ownperf, unwaited, mode):
    if not perf_allowed(ownperf, *UNPRIVILEGED):
        pytest.skip("perf events are denied")
    clock = stat(*UNPRIVILEGED, ownperf, "stat", "--json", unwaited, mode, 20, 5)["task-clock"]
    assert clock["value"] >= 90e6 and not clock["gap"]


@pytest.mark.parametrize("engine", ["perf", "timer"])
@pytest.mark.parametrize("mode", MODES)
def test_record(ownperf, scratch, unwaited, engine, mode):
    if engine == "perf" and not perf_allowed(ownperf):
        pytest.skip("perf events are denied")
    profiler = Profiler(ownperf, engine)
    profiler.record(unwaited, mode, 20, 20, input="")
    assert 0.34 <= profiler.report()["cpu_seconds"] <= 0.5


def test_serve(ownperf, scratch, unwaited):
    server = Running(ownperf, "serve", "--listen", "127.0.0.1:0", "--", unwaited, "ignore", 20, 20)
    try:
        metrics = server.listening().metrics(lambda now: now("program_cpu_seconds_total") >= 0.34)
        assert metrics("program_cpu_seconds_total") <= 0.5
    finally:
        server.close()


def test_stat_flags_a_program_that_the_kernel_does_not_count(ownperf, scratch):
    if not perf_allowed(ownperf, *UNPRIVILEGED):
        pytest.skip("perf events are denied")
    shutil.copy("/bin/sh", "unreadable")
    os.chmod("unreadable", 0o111)
    loop = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"
    for shell, gap in (("./unreadable", True), ("sh", False)):
        clock = stat(*UNPRIVILEGED, ownperf, "stat", "--json", "--", "sh", "-c",
                     f"{shell} -c '{loop}'; true")["task-clock"]
        assert clock["gap"] == gap == ("unreadable" in clock["note"])
