"""`report`'s account of the slowest spans."""
import random
import re

import pytest
from support import ROOT, UNPRIVILEGED, run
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


def with_typical_spans(**options):
    """Fifty requests of 10 ms on a CPU, which end at 1,000 ms. The thread then keeps running."""
    c = Composition(**options)
    c.switch(0, RUNNING)
    for i in range(50):
        c.span(20 * i + 10, 10)
        c.work(20 * i + 10, 10, "main;parse")
    return c


def off_cpu(c, start, length, state):
    c.switch(start, state)
    c.switch(start + length, RUNNING)


def the_slowest(tool, built, c):
    c.write(built)
    return group(tool)["slowest"][0]


def stacks_of(span):
    return {(stack["state"], stack["frames"][0]): stack["weight"] / MS for stack in span["stacks"]}


def test_a_span_is_slow_from_twice_the_median(tool, built):
    c = with_typical_spans()
    for start, length in [(2000, 19.8), (3000, 20.2)]:
        c.span(start, length)
        c.work(start, 20, "main;parse")
    c.write(built)
    found = group(tool)
    assert found["slow"] == 1
    assert [bool(span["cause"]) for span in found["slowest"][:3]] == [True, False, False]


@pytest.mark.parametrize("order", [range(1, 376), random.Random(3).sample(range(1, 376), 375)],
                         ids=["rising", "shuffled"])
def test_the_slowest_are_found_and_typical_is_the_middle_fifth(tool, built, order):
    """There are more than the search keeps at once."""
    c = Composition()
    for i, length in enumerate(order):
        # The middle fifth stands apart, and a wider choice would have another mean.
        c.span(3000 * i, length + 1000 + 100 * (length > 225) - 20 * (length <= 150))
    c.write(built)
    found = group(tool, "-n", 100)
    assert [span["duration_ns"] / MS for span in found["slowest"]] == list(range(1475, 1375, -1))
    assert found["typical"]["duration_ns"] == 1188 * MS


@pytest.mark.parametrize("work, blamed", [
    ({"parse": 24, "render": 16}, "render"),  # a typical span has 10 ms of parse
    ({"parse": 26, "render": 14}, "parse"),
    ({"parse": 10, "a": 31, "b": 23, "c": 23, "d": 23}, "a"),
    ({"parse": 10, "a": 29, "b": 24, "c": 24, "d": 23}, None)])
def test_a_function_is_blamed_for_three_tenths_of_the_excess(tool, built, work, blamed):
    c, time = with_typical_spans(), 2000
    c.span(time, sum(work.values()))
    for function, length in work.items():
        c.work(time, length, f"main;{function}")
        time += length
    cause = the_slowest(tool, built, c)["cause"]
    assert (cause["state"], cause["function"]) == ("on_cpu", blamed)


@pytest.mark.parametrize("computing, blocked, preempted, state", [
    (30, 20, 0, "on_cpu"), (20, 30, 0, "waiting"),
    # What would make the span slow by itself comes before preemption...
    (12, 0, 100, "on_cpu"), (0, 12, 100, "waiting"),
    # ...but not what would not, nor what is under a tenth of the preemption.
    (8, 0, 50, "preempted"), (12, 0, 130, "preempted")])
def test_the_state_that_is_blamed(tool, built, computing, blocked, preempted, state):
    """The figures are the milliseconds by which it exceeds a typical span."""
    c = with_typical_spans()
    c.span(2000, 10 + computing + blocked + preempted)
    off_cpu(c, 2001, blocked, BLOCKED)
    off_cpu(c, 2002 + blocked, preempted, PREEMPTED)
    assert the_slowest(tool, built, c)["cause"]["state"] == state
    is_noted = "preempted for longer still" in tool("report", "--slow=request").stdout
    assert is_noted == (preempted == 100)


@pytest.mark.parametrize("asleep, blamed", [(40, "fsync"), (0, None)])
def test_a_system_call_is_blamed_only_for_time_in_the_blamed_state(tool, built, asleep, blamed):
    c = with_typical_spans()
    c.span(2000, 110)
    c.call(2005, 45, "fsync", off_cpu=asleep)
    off_cpu(c, 2005, asleep, BLOCKED)
    off_cpu(c, 2050, 58, BLOCKED)
    cause = the_slowest(tool, built, c)["cause"]
    assert (cause["state"], cause["syscall"]) == ("waiting", blamed)


def test_a_span_gets_only_what_lies_inside_it_on_its_thread(tool, built):
    c = with_typical_spans(wall=True)
    c.span(2000, 100)
    for start, stack in [(1980, "main;early"), (2090, "main;late")]:
        c.wait(start, 50, stack)
        c.call(start, 50, "read", off_cpu=50)
        off_cpu(c, start, 50, BLOCKED)
    c.work(2030, 60, "main;own")
    c.work(2140, 10, "main;after")
    for start, length, name in [(1900, 300, "outer"), (2040, 5, "step"), (2050, 7, "step")]:
        c.span(start, length, name)
    c.work(2000, 100, "main;other", tid=2)
    c.call(2010, 20, "write", tid=2)
    c.span(2010, 20, "elsewhere", tid=2)

    span = the_slowest(tool, built, c)
    assert [span[key] / MS for key in ("cpu_ns", "waiting_ns", "syscall_ns")] == [60, 40, 40]
    assert stacks_of(span) == {("on_cpu", "own"): 60, ("waiting", "early"): 30,
                               ("waiting", "late"): 10}
    assert span["inner_spans"] == [{"name": "step", "count": 2, "total_ns": 12 * MS}]


@pytest.mark.parametrize("first_switch, counter, source, cpu", [
    (0, 50, "switches", 100), (0.5, 50, "switches", 99.5), (5, 50, "counter", 50),
    (5, None, "samples", 30)])
def test_cpu_time_is_from_the_best_source_that_covers_the_span(tool, built, first_switch, counter,
                                                               source, cpu):
    c = Composition()
    c.span(10, 100, cpu=counter)
    c.switch(10 + first_switch, RUNNING)
    c.switch(120, BLOCKED)
    c.work(20, 30, "main;work")
    span = the_slowest(tool, built, c)
    assert (span["source"], span["cpu_ns"] / MS) == (source, cpu)


def test_a_late_sample_brings_little_time_from_before_the_span(tool, built):
    c = Composition()
    c.work(0, 99, "main;before")
    c.span(500, 100)
    c.sample(503, "main;late", weight=101)
    # The 3 ms since the span began, and twice the mean weight of 2 ms.
    assert stacks_of(the_slowest(tool, built, c)) == {("on_cpu", "late"): 7}


def test_stacks_claim_no_more_than_the_span_lasted(tool, built):
    c = Composition()
    c.span(0, 100)
    c.work(0, 75, "main;first", weight=2)
    c.work(75, 25, "main;second", weight=2)
    span = the_slowest(tool, built, c)
    assert stacks_of(span) == {("on_cpu", "first"): 75, ("on_cpu", "second"): 25}
    assert span["cpu_ns"] == 100 * MS


def build_example(built):
    """With faults eight times as long, which outlast any stall of a busy machine."""
    source = (ROOT / "examples/service.c").read_text()
    source, changes = re.subn(r"\b(30|35|45)000\b", r"8 * \g<0>", source)
    assert changes == 3
    run("cc", "-O2", "-pthread", f"-I{ROOT}/include", "-xc", "-", f"-L{built}", "-lownperf-core",
        f"-Wl,-rpath,{built}", "-o", "service", input=source)
    return "./service"


@pytest.mark.live
@pytest.mark.timing
def test_the_example_s_lock_is_traced_to_its_holder(auto, built):
    auto.record(build_example(built), 22, flags=["--trace", "*", "--wall", "--locks"])
    [span] = auto.report("--slow=id=20")["slow_spans"][0]["slowest"]
    link = span["chain"][0]
    assert (link["for"], link["function"]) == ("lock", "look_up_session")
    assert (link["by"]["name"], link["by"]["function"]) == ("janitor", "write_sessions_out")


@pytest.mark.live
@pytest.mark.timing
@pytest.mark.parametrize("way", ["perf", "timer", "syscalls"])
def test_the_example_s_three_faults_are_named(ownperf, built, scratch, way):
    if way == "perf" and not perf_allowed(ownperf, *UNPRIVILEGED):
        pytest.skip("perf events are denied here")
    tool = syscall_tracer(ownperf) if way == "syscalls" else Profiler(ownperf, way, UNPRIVILEGED)
    tool.record(build_example(built), 80, flags=["--trace", "*", "--wall", "--stack-size", "8K",
                                                 *["--syscalls"] * (way == "syscalls")])
    by_id = {span["fields"]["id"]: span for span in group(tool, "-n", 80)["slowest"]}
    assert len(by_id) == 80
    for first, state, function, call in [(7, "on_cpu", "resize_image", None),
                                         (20, "waiting", "look_up_session", "futex"),
                                         (33, "waiting", "query_backend", "read")]:
        for span in (by_id[first], by_id[first + 40]):
            assert [span["cause"][key] for key in ("state", "function", "syscall")] == [
                state, function, call if way == "syscalls" else None], span
