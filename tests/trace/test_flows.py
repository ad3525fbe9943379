"""Spans that pass between threads, values, and who woke whom, in programs that really run."""
import json
from pathlib import Path

import pytest
from support import IS_ROOT, ROOT, run
from support.profiler import Profiler
from support.traces import Trace

LABELS = """taken:tenant=north;
after an inner span:tenant=north;
handed on:pool=io;
taken again:stage=2;tenant=north;
ended:
never filled:
first of a batch:tenant=east;
"""
HINT = "has tracepoints. `ownperf record --trace '*'` records them."
programs = pytest.mark.parametrize("program", ["flows-c", "flows-cpp"])


@programs
def test_labels_follow_a_span_while_nothing_records(traced, program):
    assert run(traced / program).stdout == LABELS


@programs
def test_a_span_is_followed_through_three_threads(record, tool, program):
    assert record(program).stdout == LABELS
    report = tool.report("--slow=id=7")
    names = {"request", "query", "work_on_request", *["in_template"] * (program == "flows-cpp")}
    assert {row["name"]: row["count"] for row in report["spans"]} == dict.fromkeys(names, 1)
    assert report["tracepoints"] == [{"name": "depth", "count": 2}]
    [group] = report["slow_spans"]
    [span] = group["slowest"]
    assert span["fields"] == {"path": "/cart", "id": 7}
    legs = span["legs"]
    assert [leg["place"] for leg in legs] == ["thread", "queue", "thread", "queue", "thread"]
    assert len({leg["tid"] for leg in legs}) == 3
    assert sum(leg["duration_ns"] for leg in legs) == span["duration_ns"]
    assert span["queued_ns"] == legs[1]["duration_ns"] + legs[3]["duration_ns"] > 0

    trace = Trace()
    assert trace.numbers("request:take_over", "id") == [7, 7]
    assert trace.numbers("request:span_end", "id") == [7]
    tool("export", "-o", "out.trace.json")
    events = json.loads(Path("out.trace.json").read_text())["traceEvents"]
    assert [e["args"] for e in events if e["ph"] == "C"] == [{"value": 1}, {"value": -0.5}]


@programs
def test_samples_have_the_labels_and_the_recording_tells_of_tracepoints(tool, traced, program):
    assert f"{program} {HINT}" in tool.record(traced / program).stderr
    assert f"{program} {HINT}" in tool("report").stdout
    tool("export", "--label", "tenant=north", "-o", "north.folded")
    assert "work_on_request" in Path("north.folded").read_text()
    assert HINT not in tool.record(traced / program, flags=["--trace", "*"]).stderr


def test_a_program_without_tracepoints_gets_no_hint(tool, traced):
    # Without the macros nothing is handed over, and it says so by its status.
    assert HINT not in tool.record(traced / "flows-untraced", status=1).stderr
    assert tool.report()["samples"] > 0


def test_the_macros_compile_strictly(scratch):
    for compiler, *flags in [("cc", "-std=c11"), ("c++", "-std=c++11", "-xc++")]:
        run(compiler, *flags, "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror",
            "-fsyntax-only", "-I", ROOT / "include", ROOT / "tests/trace/flows.c")


@pytest.mark.skipif(not IS_ROOT, reason="the scheduler's tracepoint needs root")
def test_the_scheduler_tells_who_woke_whom(ownperf, scratch, traced):
    tool = Profiler(ownperf, "perf")
    printed = tool.record(traced / "wakes", flags=["--trace", "*", "--wall"]).stdout
    waiter, waker = map(int, printed.split())
    trace = Trace()
    wakeups = list(zip(*(trace.numbers("ownperf:wakeup", field)
                         for field in ("tid", "waker", "by_interrupt"))))
    assert wakeups.count((waiter, waker, 0)) >= 1
    # The timer's interrupt comes while the waker spins on the same CPU, and is not its doing.
    assert (waiter, 0, 1) in wakeups
    assert not any(by and by_interrupt for _, by, by_interrupt in wakeups)
    assert {tid for wakeup in wakeups for tid in wakeup[:2]} <= {0, waiter, waker}
