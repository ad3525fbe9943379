"""Each wait has its own interval."""
import json
import re

import pytest
from support import run
from support.profiler import threads_in


def intervals():
    """Of all waits, in order."""
    events = run("babeltrace2", "--clock-cycles", "ownperf.data").stdout
    pattern = r"^\[(\d+)\].*ownperf:(?:wait|preemption):.*duration = (\d+), ended_ago = (\d+)"
    waits = re.findall(pattern, events, re.M)
    return sorted((int(time) - int(ago) - int(length), int(time) - int(ago))
                  for time, length, ago in waits)


def frames_of(report, name):
    (entry,) = [entry for entry in report["slow_spans"] if entry["name"] == name]
    return {frame for account in [entry["typical"], *entry["slowest"]]
            for stack in account["stacks"] if stack["state"] == "waiting"
            for frame in stack["frames"]}


@pytest.mark.parametrize("engine", ["perf", "timer"])
def test_a_span_gets_only_its_own_waits(using, loads, engine):
    profiler = using(engine)
    result = profiler.record(loads("linked"), "waits", flags=["--wall", "--trace", "*"])
    measured, report = json.loads(result.stdout), profiler.report("--slow=*", "-n", 600)
    assert "wait_outside" not in frames_of(report, "busy") | frames_of(report, "sleepy")
    assert "wait_inside" in frames_of(report, "sleepy") - frames_of(report, "busy")

    waits = intervals()
    assert len(waits) > 100
    assert all(first[1] <= second[0] for first, second in zip(waits, waits[1:]))
    if engine != "perf":
        return

    (thread,) = threads_in(report)
    for state in ("blocked_seconds", "preempted_seconds"):
        assert thread["sampled"][state] == pytest.approx(thread["exact"][state], abs=1e-3)
    stacks = profiler.stacks(rows=True)
    outside = stacks.share("wait_outside", "[off-cpu]") / stacks.share("[off-cpu]")
    assert outside == pytest.approx(measured["outside"] / sum(measured.values()), abs=0.2)
    for entry in report["slow_spans"]:
        for span in entry["slowest"]:
            off_cpu = sum(stack["weight"] for stack in span["stacks"] if stack["state"] != "on_cpu")
            assert off_cpu <= span["waiting_ns"]
