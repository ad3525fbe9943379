"""Uncovered time, waits' intervals and renamed threads, in composed recordings."""
import json
from pathlib import Path

import pytest
from support.composing import MS, PID, Composition

pytestmark = pytest.mark.quick

ON_CPU, BLOCKED = 1, 3


def add_row(c, time, length, tid=1):
    def define(n):
        c.define("function", n, 0, 0, "[not sampled]")
        c.define("frame", n, n, 0)

    c.number("frame", "[not sampled]", define)
    c.sample(time, "[not sampled]", tid=tid, weight=length)


def add_wait(c, start, length, stack, weight, written):
    c.wait(start, length, stack, weight=weight, written=written)


@pytest.fixture
def span_among_waits(built, scratch):
    """The span runs from 100 to 200 ms, and is blocked for 10 ms of that."""
    c = Composition(wall=True)
    for time, state in [(0, BLOCKED), (90, ON_CPU), (140, BLOCKED), (150, ON_CPU), (210, BLOCKED)]:
        c.switch(time, state)
    add_wait(c, 0, 90, "main;before", weight=90, written=120)
    add_wait(c, 140, 10, "main;within", weight=20, written=205)
    c.work(100, 40, "main;work")
    c.work(150, 50, "main;work")
    add_row(c, 160, 200)
    c.span(100, 100)
    c.write(built)


def test_a_span_has_neither_rows_nor_earlier_waits(tool, span_among_waits):
    report = tool.report("--slow=request", "--functions")
    assert (report["samples"], report["weight"], report["uncovered_seconds"]) == (92, 400 * MS, 0.2)
    (span,) = report["slow_spans"][0]["slowest"]
    assert {stack["frames"][0]: stack["weight"] for stack in span["stacks"]} == {
        "work": 90 * MS, "within": 10 * MS}
    assert tool.stacks(rows=True).share("[not sampled]") == 50
    assert tool.stacks("--to", "0.045", rows=True) == {("main", "before", "[off-cpu]"): 45}
    assert "before" not in tool.stacks("--from", "0.095", rows=True).names()


def test_the_page_agrees(open_page, span_among_waits):
    page = open_page()
    widths = page.widths()
    assert (widths["[not sampled]"], widths["before"], widths["within"]) == (50, 22.5, 5)
    page.press("n")
    assert {"work", "within"} <= set(page.widths())
    assert not {"before", "[not sampled]"} & set(page.widths())


def test_preemption_brings_no_stack_from_before_its_span(open_page, tool, built):
    c = Composition(wall=True)
    c.sample(9, "main;before")
    c.wait(10, 20, "main;before", kind="preemption")
    c.work(30, 10, "main;work")
    c.wait(40, 30, "main;work", kind="preemption")
    c.span(10, 60)
    c.write(built)
    (span,) = tool.report("--slow=request")["slow_spans"][0]["slowest"]
    assert [(stack["frames"], stack["weight"]) for stack in span["stacks"]
            if stack["state"] == "preempted"] == [(["work", "main"], 30 * MS), ([], 20 * MS)]
    page = open_page()
    page.press("n")
    assert "before" not in page.widths() and page.widths()["work"] == 66.7


def test_a_renamed_thread_is_split_in_each_output(tool, built):
    c = Composition()
    c.thread(1, "app")
    c.sample(0.5, "main;start")
    for start, length, name in [(1, 59, "parse"), (60, 30, "store"), (90, 10, "parse")]:
        c.add(start, "thread", PID, 1, name)
        c.work(start, length, f"main;{name}")
    c.add(100, "thread", PID, 1, "idle")
    c.switch(0, ON_CPU)
    c.span(50, 30)
    c.write(built)

    report = tool.report("--threads", "--slow=request")
    assert [(row["name"], row["samples"], row["exact"]["on_cpu_seconds"])
            for row in report["threads"] if row["samples"]] == [
        ("parse", 70, pytest.approx(0.07)), ("store", 30, pytest.approx(0.03))]
    (span,) = report["slow_spans"][0]["slowest"]
    assert sum(stack["weight"] for stack in span["stacks"]) == span["cpu_ns"] == 30 * MS
    assert tool.stacks("--thread", "store", rows=True) == {("main", "store"): 30}
    assert sum(tool.stacks("--thread", "1", rows=True).values()) == 100

    tool("export", "-o", "out.speedscope.json")
    profiles = json.loads(Path("out.speedscope.json").read_text())["profiles"]
    assert [(each["name"], each["endValue"]) for each in profiles] == [
        ("app: parse (thread 1)", 70 * MS), ("app: store (thread 1)", 30 * MS)]
    tool("export", "-o", "out.trace.json", "--thread", "store")
    events = json.loads(Path("out.trace.json").read_text())["traceEvents"]
    assert [e["args"]["thread"] for e in events if e.get("cat") == "sample"] == ["store"] * 30
