"""`report`'s account of the slowest spans."""
import random
import re

import pytest
from support import UNPRIVILEGED
from support.composing import BLOCKED, MS, PREEMPTED, RUNNING, Composition, three_faults
from support.profiler import Profiler, perf_allowed
from support.syscalls import syscall_tracer

pytestmark = pytest.mark.quick


def group(tool, *arguments, name="request"):
    return tool.report("--no-debug-info", f"--slow={name}", *arguments)["slow_spans"][0]


def causes(spans):
    return [tuple(filter(None, span["cause"].values())) for span in spans[:4]]


def test_each_fault_is_measured_and_named(tool, built):
    three_faults().write(built)
    found = group(tool, name=" REQUEST ")
    assert found["slow"] == 4 and causes(found["slowest"]) == [
        ("preempted",), ("waiting", "fsync", "save", "fsync"),
        ("waiting", "futex", "find", "pthread_mutex_lock"), ("on_cpu", "resize", "memcpy")]
    keys = ["duration_ns", "cpu_ns", "waiting_ns", "preempted_ns", "syscall_ns"]
    assert [[span[key] / MS for key in keys] for span in [*found["slowest"][:4], found["typical"]]
            ] == [[74, 4, 70, 70, 0], [64, 4, 60, 0, 60], [54, 4, 50, 0, 50], [44, 44, 0, 0, 0],
                  [4, 4, 0, 0, 0]]
    lock = found["slowest"][2]
    assert (lock["fields"], lock["start_ns"]) == ({"text": "number 20"}, 2010 * MS)
    assert lock["counters"] == [{"name": "task-clock", "value": 4 * MS}]
    assert lock["inner_spans"] == [{"name": "lock", "count": 1, "total_ns": 50 * MS}]
    assert lock["stacks"][0] == {"state": "waiting", "weight": 50 * MS, "frames": [
        "futex_wait", "pthread_mutex_lock", "find", "serve", "main"]}
    assert found["slowest"][4]["cause"] is None

    text = tool("report").stdout
    for words in ["4 of 100 spans took over twice the median", "typical", 'text="number 10"',
                  "waiting, in the system call futex, in find (through pthread_mutex_lock)",
                  "on a CPU, in resize (through memcpy)", "memcpy < resize < serve < main"]:
        assert words in text
    assert tool("report", "--slow=request", "-n", 7).stdout.count(" at ") == 7
    assert "report --spans" in tool("report", "--slow=reqest", status=1).stderr
    assert causes(group(tool, "--to", "2.5")["slowest"][:2])[0][1] == "futex"


@pytest.mark.parametrize("counter", [True, False])
def test_what_is_not_known_is_not_guessed(tool, built, counter):
    three_faults(switches=False, wall=False, calls=False, counter=counter).write(built)
    slowest = group(tool)["slowest"]
    assert causes(slowest) == [("waiting",), ("waiting", "store"), ("waiting", "lock"),
                               ("on_cpu", "resize", "memcpy")]
    assert {(span["source"], span["preempted_ns"], span["syscall_ns"]) for span in slowest} == {
        ("counter" if counter else "samples", None, None)}
    text = tool("report", "--slow=request").stdout
    assert bool(re.search(r"74.0 ms +4.00 ms~ +70.0 ms~ +\? +\?", text)) != counter
    assert "preempted" in text.split("why: ")[1].split("\n")[0] and "--wall" in text


def test_lost_switches_short_spans_and_one_that_never_ends(tool, built):
    c = Composition()
    c.switch(0, RUNNING)
    c.span(1, 50)
    c.switch(20, 0, tid=0)
    c.span(60, 0.01)
    c.span(70, None, text="stuck")
    c.work(70, 100, "main;spin")
    c.write(built)
    stuck, lossy, short = group(tool)["slowest"]
    assert not stuck["ended"] and stuck["cause"]["function"] == "spin"
    assert (lossy["source"], short["source"], short["cpu_ns"]) == ("samples", None, None)


def test_accounts_agree_with_brute_force(tool, built):
    chance, c = random.Random(8), Composition()
    states = {tid: [chance.choice([RUNNING, PREEMPTED, BLOCKED]) for _ in range(400)]
              for tid in (1, 2)}
    for tid, row in states.items():
        for time, state in enumerate([*row, RUNNING]):
            c.switch(time, state, tid)
    for i in range(300):
        c.span(chance.randrange(300), chance.randrange(1, 100), tid=1 + i % 2)
    c.write(built)
    slowest = group(tool, "-n", 300)["slowest"]
    assert len(slowest) == 300
    for span in slowest:
        row = states[span["tid"]][span["start_ns"] // MS:][:span["duration_ns"] // MS]
        assert (span["cpu_ns"], span["preempted_ns"]) == (
            row.count(RUNNING) * MS, row.count(PREEMPTED) * MS)


def names(span, cause):
    """On a machine so busy that the fault is not the main cause, the stacks still show it."""
    found = span["cause"] or {}
    if span["duration_ns"] > 100 * MS or not found:
        return any(cause[1] in stack["frames"] for stack in span["stacks"])
    return (found["state"], found["function"], found["syscall"]) == cause


@pytest.mark.live
@pytest.mark.parametrize("way", ["perf", "timer", "syscalls"])
def test_the_example_s_three_faults_are_named(ownperf, built, scratch, way):
    if way == "perf" and not perf_allowed(ownperf, *UNPRIVILEGED):
        pytest.skip("perf events are denied here")
    tool = syscall_tracer(ownperf) if way == "syscalls" else Profiler(ownperf, way, UNPRIVILEGED)
    tool.record(built / "tests/timeline/service", 240,
                flags=["--trace", "*", "--wall", *["--syscalls"] * (way == "syscalls")])
    found = group(tool, "-n", 240)
    by_id = {span["fields"]["id"]: span for span in found["slowest"]}
    assert len(by_id) == 240
    for first, state, function, call in [(7, "on_cpu", "resize_image", None),
                                         (20, "waiting", "look_up_session", "futex"),
                                         (33, "waiting", "query_backend", "read")]:
        hit = [by_id[number] for number in range(first, 240, 40)]
        wanted = (state, function, call if way == "syscalls" else None)
        assert sum(names(span, wanted) for span in hit) >= 2, hit
