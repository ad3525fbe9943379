"""Spans that pass between threads, chains of waits, and values, on composed recordings."""
import json
import random
import struct
from pathlib import Path

import pytest
from support import run
from support.composing import BLOCKED, MS, PID, PREEMPTED, RUNNING, Composition

ACCEPTOR, WORKER, JANITOR, DISK = 1, 2, 3, 4
BEGIN, HAND, TAKE, END, VALUE = 3, 4, 5, 6, 7
MUTEX, SIGNAL = 0, 3
LOCKING = "main;serve;look_up;libc.so.6!pthread_mutex_lock"


def composition(**options):
    c = Composition(**options)
    for tid, name in enumerate(["acceptor", "worker", "janitor", "disk"], 1):
        c.thread(tid, name)
    return c


def traced(c, time, tid, name, phase, fields, data):
    c.traced.setdefault(tid, []).append((round(time * MS), c.shape(tid, name, phase, fields), data))


def steps(c, number, *all_steps, name="request", path="/"):
    """Each is a time, a phase and a thread."""
    for time, phase, tid in all_steps:
        fields, data = ("string:path ", path.encode() + b"\0") if phase == BEGIN else ("", b"")
        traced(c, time, tid, name, phase, fields + "u64:id", data + struct.pack("<Q", number))


def off_cpu(c, start, length, tid, stack=None, state=BLOCKED):
    c.switch(start, state, tid)
    c.switch(start + length, RUNNING, tid)
    if stack:
        c.wait(start, length, stack, tid)


def woken(c, start, length, tid, waker, by_interrupt=0):
    c.add(start + length, "wakeup", tid, waker, by_interrupt, round(length * MS))


def pipeline():
    """Twenty requests: 1 ms on the acceptor, 1 queued and 2 on the worker. Number 7 is queued for
    30 ms more, while the worker compacts and the acceptor does other things."""
    c = composition()
    for tid in (ACCEPTOR, WORKER):
        c.switch(0, RUNNING, tid)
    for i in range(20):
        start = 100 * i + 10
        taken = start + 2 + 30 * (i == 7)
        steps(c, i, (start, BEGIN, ACCEPTOR), (start + 1, HAND, ACCEPTOR), (taken, TAKE, WORKER),
              (taken + 2, END, WORKER), path=f"/item {i % 2}")
        c.work(start, 1, "main;accept", tid=ACCEPTOR)
        c.work(start + 1, 40, "main;poll", tid=ACCEPTOR)
        c.work(taken, 2, "main;render", tid=WORKER, labels=f"tenant={'odd' if i % 2 else 'even'}")
    c.work(712, 30, "main;compact", tid=WORKER)
    return c


def held_lock(locks=True, scheduler=False, wall=True):
    """Request 5 waits 35 ms for the janitor, which for 30 of them waits for the disk thread."""
    c = composition(wall=wall)
    for tid in (WORKER, JANITOR, DISK):
        c.switch(0, RUNNING, tid)
    for i in range(20):
        c.span(100 * i + 10, 4 + 35 * (i == 5), tid=WORKER, text=str(i))
        c.work(100 * i + 10, 4, "main;serve;parse", tid=WORKER)
    off_cpu(c, 514, 35, WORKER, wall and LOCKING)
    off_cpu(c, 515, 30, JANITOR, wall and "main;tidy;write_out;libc.so.6!read")
    c.work(515, 30, "main;compress", tid=DISK)
    c.work(600, 50, "main;unrelated", tid=JANITOR)
    if locks:
        c.measured(549, "lock-wait", "nanoseconds", 35 * MS, LOCKING, WORKER)
        c.measured(549, "lock-blame", "nanoseconds", 35 * MS, "main;tidy", JANITOR)
        c.add(560, "lock_wait", WORKER, c.stack(LOCKING), 35 * MS, 11 * MS, JANITOR,
              c.stack("main;tidy"), "sessions", MUTEX, "", 1, 35 * MS, 35 * MS)
    if scheduler:
        woken(c, 514, 35, WORKER, JANITOR)
        woken(c, 515, 30, JANITOR, DISK)
    return c


def slowest(tool, *arguments):
    return tool.report(*arguments)["slow_spans"][0]["slowest"][0]


def legs(span):
    return [(leg["place"], leg["tid"], leg["duration_ns"] / MS) for leg in span["legs"]]


def test_time_in_a_queue_is_shown_and_explained(tool, built):
    pipeline().write(built)
    report = tool.report()
    [row], [group] = report["spans"], report["slow_spans"]
    assert (row["count"], row["total_ns"], report["events"]) == (20, 110 * MS, 80)
    assert (group["slow"], group["typical"]["queued_ns"]) == (1, MS)
    span = group["slowest"][0]
    assert legs(span) == [("thread", ACCEPTOR, 1), ("queue", ACCEPTOR, 31), ("thread", WORKER, 2)]
    assert (span["cpu_ns"], span["queued_ns"]) == (3 * MS, 31 * MS)
    assert span["cause"]["state"] == "queued"
    assert [(s["frames"][0], s["weight"]) for s in span["stacks"]] == [
        ("render", 2 * MS), ("accept", MS)]
    text = tool("report", "--slow").stdout
    assert ("waited 31.0 ms in a queue, taken over by worker (2), which was on a CPU, in compact"
            in text)
    assert "its way: acceptor (1) 1.00 ms, queued 31.0 ms, worker (2) 2.00 ms" in text


@pytest.mark.parametrize("arguments, count", [
    (["--thread", "worker"], 20), (["--thread", "acceptor"], 20), (["--label", "tenant=odd"], 10),
    (["--from", "0.72", "--to", "0.73"], 1)])
def test_filters_keep_such_a_span_whole(tool, built, arguments, count):
    pipeline().write(built)
    assert tool.report(*arguments)["spans"][0]["count"] == count
    assert [s["frames"][0] for s in slowest(tool, *arguments)["stacks"]] == ["render", "accept"]


def test_steps_that_are_missing_or_late_give_no_wrong_time(tool, built):
    c = composition()
    c.switch(0, RUNNING, ACCEPTOR)
    c.switch(0, RUNNING, WORKER)
    steps(c, 1, (10, BEGIN, ACCEPTOR), (30, END, WORKER))
    steps(c, 2, (40, BEGIN, ACCEPTOR), (42, TAKE, WORKER), (43, HAND, ACCEPTOR), (45, END, WORKER))
    steps(c, 3, (50, END, WORKER))
    steps(c, 4, (60, BEGIN, ACCEPTOR), (70, BEGIN, ACCEPTOR), (71, END, ACCEPTOR))
    steps(c, 5, (80, BEGIN, ACCEPTOR), (81, HAND, ACCEPTOR))
    steps(c, 5, (85, BEGIN, WORKER), (99, END, WORKER), name="other")
    c.write(built)
    spans = {n: slowest(tool, f"--slow=request id={n}") for n in (1, 2, 4, 5)}
    assert (legs(spans[1]), spans[1]["cpu_ns"]) == ([("unknown", ACCEPTOR, 20)], None)
    assert legs(spans[2]) == [("thread", ACCEPTOR, 2), ("thread", WORKER, 3)]
    assert legs(spans[4]) == [("thread", ACCEPTOR, 1)]
    assert (spans[5]["ended"], spans[5]["queued_ns"]) == (False, 19 * MS)
    row = next(row for row in tool.report()["spans"] if row["name"] == "request")
    assert (row["count"], row["unfinished"]) == (3, 2)
    assert "OWNPERF_SPAN_END had no beginning with its name and ID: 1" in tool("report").stdout


def test_random_ways_add_up(tool, built):
    chance, c, expected = random.Random(1), composition(), {}
    for number in range(60):
        time, tid = chance.randrange(500), chance.randint(1, 4)
        way, expected[number] = [(time, BEGIN, tid)], []
        for _ in range(chance.randrange(4)):
            worked, queued, taker = chance.randint(1, 9), chance.randint(1, 9), chance.randint(1, 4)
            way += [(time + worked, HAND, tid), (time + worked + queued, TAKE, taker)]
            expected[number] += [("thread", tid, worked), ("queue", tid, queued)]
            time, tid = time + worked + queued, taker
        expected[number].append(("thread", tid, 1))
        steps(c, number, *way, (time + 1, END, tid))
    c.write(built)
    spans = tool.report("-n", "100")["slow_spans"][0]["slowest"]
    assert {span["fields"]["id"]: legs(span) for span in spans} == expected


def test_spans_are_chosen_by_field(tool, built):
    c = pipeline()
    c.span(5, 1, name="a=b", tid=JANITOR)
    c.write(built)
    for choice, wanted in {
            "id=7": [7], " ID = 7 ": [7], "req* id=3,id=4": [3, 4], "id=0x11": [17],
            'request, path="/ITEM 1" id=1?': [11, 13, 15, 17, 19]}.items():
        [group] = tool.report("--slow=" + choice)["slow_spans"]
        assert sorted(span["fields"]["id"] for span in group["slowest"]) == wanted, choice
        assert group["typical"]["duration_ns"] == 4 * MS
    assert tool.report("--slow=a=b")["slow_spans"][0]["name"] == "a=b"
    assert "1 of 1 spans with those fields" in tool("report", "--slow", "id=7").stdout
    for choice, message in {"id=99": "no span matches", "size=1": "no span matches",
                            "nothing id=7": 'no span called "nothing"', "=7": "cannot read",
                            "id=7 stray": 'cannot read "stray"'}.items():
        assert message in run(tool.ownperf, "report", "--slow=" + choice, status=1).stderr


@pytest.mark.parametrize("arguments", [[], ["--thread", "worker"]])
def test_the_holder_of_a_lock_is_named(tool, built, arguments):
    held_lock().write(built)
    assert ("waited 35.0 ms for the lock in look_up (sessions), held by janitor (3), which was "
            "waiting, in write_out (through read)\n") in tool("report", "--slow", *arguments).stdout
    assert slowest(tool, *arguments)["chain"] == [{
        "for": "lock", "tid": WORKER, "start_ns": 514 * MS,
        "duration_ns": 35 * MS, "count": 1, "total_ns": 35 * MS, "function": "look_up",
        "lock": "sessions",
        "by": {"pid": PID, "tid": JANITOR, "name": "janitor", "state": "waiting", "syscall": None,
               "function": "write_out", "through": "read", "span": None, "released_in": "tidy"}}]


def test_without_stacks_of_waits_the_release_is_named(tool, built):
    held_lock(wall=False).write(built)
    assert ("for the lock in look_up (sessions), held by janitor (3), which was waiting, and "
            "released it in tidy\n") in tool("report", "--slow").stdout


@pytest.mark.parametrize("locks", [False, True])
def test_the_chain_goes_on(tool, built, locks):
    held_lock(locks, scheduler=True).write(built)
    chain = slowest(tool)["chain"]
    assert [(link["for"], link["function"], link["by"]["name"]) for link in chain] == [
        ("lock" if locks else "thread", "look_up", "janitor"), ("thread", "write_out", "disk")]
    assert ("janitor (3) waited 30.0 ms in write_out, woken by disk (4), which was on a CPU, in "
            "compress\n") in tool("report", "--slow").stdout


def test_an_interrupt_is_not_blamed_on_the_interrupted_thread(tool, built):
    c = held_lock(locks=False)
    woken(c, 514, 35, WORKER, JANITOR, by_interrupt=1)
    c.write(built)
    assert [(link["for"], link["by"]) for link in slowest(tool)["chain"]] == [("interrupt", None)]
    assert "waited 35.0 ms in look_up, woken by an interrupt\n" in tool("report").stdout


def test_small_waits_are_followed_only_if_they_add_up(tool, built):
    c = held_lock(locks=False)
    woken(c, 514, 2, WORKER, JANITOR)
    c.write(built, "one")
    assert slowest(tool, "one")["chain"] == []
    for start in range(517, 547, 3):
        woken(c, start, 3, WORKER, DISK)
    c.write(built, "many")
    text = tool("report", "many").stdout
    assert "waited 3.00 ms (the longest of 11 waits, 32.0 ms in all)" in text


def test_a_preempted_waker_and_a_circle_of_waits(tool, built):
    c = held_lock(locks=False, wall=False)
    woken(c, 514, 35, WORKER, JANITOR)
    woken(c, 515, 30, JANITOR, WORKER)
    c.write(built, "circle")
    assert len(slowest(tool, "circle")["chain"]) == 4

    c = held_lock(locks=False)
    off_cpu(c, 520, 25, DISK, state=PREEMPTED)
    c.add(549, "lock_wait", WORKER, 0, 35 * MS, 0, DISK, 0, "", SIGNAL)
    c.write(built, "preempted")
    [link] = slowest(tool, "preempted")["chain"]
    assert (link["for"], link["by"]["state"]) == ("semaphore", "preempted")


def with_values(c):
    for time, tid, amount in [(100, ACCEPTOR, 1), (700, WORKER, 9), (800, ACCEPTOR, 0),
                              (900, WORKER, float("nan"))]:
        traced(c, time, tid, "depth", VALUE, "f64:value", struct.pack("<d", amount))
    c.add(50, "value", PID, "<resident>", "bytes", 3 << 20)
    return c


def test_the_perfetto_export_has_legs_arrows_and_counters(tool, built):
    with_values(pipeline()).write(built)
    tool("export", "-o", "all.trace.json")
    events = json.loads(Path("all.trace.json").read_text())["traceEvents"]
    [begin] = [e for e in events if e["ph"] == "b" and e["args"].get("id") == 7]
    assert [(e["ph"], e["name"], e["ts"] - begin["ts"]) for e in events
            if e.get("id2") == begin["id2"]] == [
        ("b", "request", 0), ("b", "on acceptor (1)", 0), ("e", "on acceptor (1)", 1000),
        ("b", "queued", 1000), ("e", "queued", 32000), ("b", "on worker (2)", 32000),
        ("e", "on worker (2)", 34000), ("e", "request", 34000)]
    tails = {e["bind_id"]: e for e in events if e.get("flow_out")}
    assert sorted((tails[e["bind_id"]]["tid"], e["tid"], e["ts"] - tails[e["bind_id"]]["ts"])
                  for e in events if e.get("flow_in")) == [(1, 2, 1000)] * 19 + [(1, 2, 31000)]

    tool("export", "--thread", "worker", "-o", "worker.trace.json")
    events = json.loads(Path("worker.trace.json").read_text())["traceEvents"]
    assert sorted((e["ts"], e["name"], e["args"]) for e in events if e["ph"] == "C") == [
        (50000, "<resident>", {"bytes": 3 << 20}), (100000, "depth", {"value": 1}),
        (700000, "depth", {"value": 9}), (800000, "depth", {"value": 0})]


DESCRIBE = """return tracks.filter((track) => track.thread === arguments[0]).flatMap((t) => t.rows)
                  .find(({row}) => row.title === arguments[1]).row
                  .describe(arguments[2] * 1e6, arguments[2] * 1e6 + 1)"""
ARROWS = """const found = [], real = paintArrow;
            paintArrow = (_, fromX, fromY, x, y) => found.push([fromY, y].map(
                (at) => tracks.find((t) => at >= t.top && at < t.top + t.height).thread));
            paintTimeline();
            paintArrow = real;
            return found"""


def test_the_page_follows_a_span_across_threads(open_page, built):
    with_values(pipeline()).write(built)
    page = open_page()
    assert page.script(DESCRIBE, 0, "depth", 750) == "depth: 9"
    assert page.script(DESCRIBE, 0, "<resident>", 750) == "<resident>: 3.00 MiB"
    assert page.script(DESCRIBE, WORKER, "works on", 743).startswith("2.00 ms here, of 34.0 ms")
    assert page.script(DESCRIBE, WORKER, "waited for", 720) == (
        "a span was queued for 31.0 ms: handed over by acceptor (1)")
    page.press("n")
    assert page.script(ARROWS) == [[ACCEPTOR, WORKER]]
    assert page.texts("#breakdown .chain") == [
        "waited 31.0 ms in a queue, taken over by worker (2), which was on a CPU, in compact"]
    assert "of which queued31.0 ms1.00 ms" in page.texts("#breakdown tr")
    assert {"accept", "render", "poll", "compact"} & set(page.frames()) == {"accept", "render"}
    page["span-all"].click()
    assert page.script("return sumOf([...keptSamples().weights])") == 60 * MS


def test_the_page_shows_the_chain(open_page, built):
    held_lock(locks=False, scheduler=True).write(built)
    page = open_page()
    page.press("n")
    assert len(page.texts("#breakdown .chain")) == 2
    assert sorted(page.script(ARROWS)) == [[JANITOR, WORKER], [DISK, JANITOR]]
