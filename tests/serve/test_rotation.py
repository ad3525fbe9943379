"""Recordings in pieces."""
import json
import os
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from support import IS_ROOT, run
from support.composing import MS, Composition
from support.profiler import processes_in, threads_in, wait_until, writers
from support.serving import children
from support.syscalls import WITH_TRACEFS
from support.traces import Trace

BUDGET = 1 << 20


def pieces(folder="ownperf.data"):
    return sorted(Path(folder).glob("piece-*"))


def size(folder="ownperf.data"):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def stopped(pid):
    return all(task.joinpath("stat").read_text().rsplit(") ")[-1][0] == "T"
               for task in Path(f"/proc/{pid}/task").iterdir())


def pause(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: stopped(pid))


@pytest.fixture
def record(start, ownperf, service):
    return lambda *flags: start(ownperf, "record", "-q", *flags, "--", service).started()


@pytest.fixture
def report(ownperf):
    return lambda folder: json.loads(
        run(ownperf, "report", "--json", "--no-debug-info", folder).stdout)


@pytest.mark.parametrize("engine", ["auto", "timer"])
def test_every_piece_opens_alone_and_together_they_hold_everything(record, report, ownperf, engine):
    running = record("--rotate", "200ms", "--trace", "*", "--engine", engine)
    rounds = 0
    while rounds < 8 or len(pieces()) < 4:
        running.ask("requests 2")
        used = running.ask("burn 80") / 1e3
        rounds += 1
    assert running.exit() == 0

    reports, numbers = [], []
    for number, piece in enumerate(pieces(), 1):
        alone = piece.rename(f"alone-{number}")
        reports.append(report(alone))
        trace = Trace(alone)
        numbers += trace.numbers("net.rx", "i")
        assert trace.numbers("ownperf:piece", "number") == [number]
        assert len(trace.named("ownperf:sample")) == reports[-1]["samples"]
        assert reports[-1]["complete"] and reports[-1]["command"].endswith("service")
        assert f"piece {number} of" in " ".join(reports[-1]["summary"])
        assert {thread["name"] for thread in threads_in(reports[-1])} <= {"service"}
        for name in ("out.html", "out.trace.json")[:2 * (number == 2)]:
            run(ownperf, "export", "--no-debug-info", alone, "-o", name)

    assert numbers == [0, 1] * rounds
    assert sum(span["count"] for each in reports for span in each["spans"]) == 2 * rounds
    assert used * 0.9 < sum(each["cpu_seconds"] for each in reports) < used * 1.5 + 0.2
    hot = [row["total"] for each in reports for row in each["functions"]
           if row["name"] == "hot_function"]
    assert len(hot) > 1 and sum(hot) > sum(each["weight"] for each in reports) / 2


def test_the_budget_holds_even_when_one_drain_exceeds_it(record, report):
    running = record("--max-size", "1M", "--trace", "flood", "--trace-buffer", "8M", "-F", "0")
    recorder, count = running.process.pid, 1 + 200_000
    running.ask("flood 1")
    wait_until(pieces)
    pause(recorder)
    running.ask("flood 200000")
    os.kill(recorder, signal.SIGCONT)

    def cut_often():
        pause(recorder)
        assert size() <= BUDGET
        newest = pieces()[-1].name
        os.kill(recorder, signal.SIGCONT)
        return newest > "piece-000004"

    wait_until(cut_often)
    assert running.exit() == 0
    assert BUDGET / 3 < size() <= BUDGET
    numbers = [n for piece in pieces() for n in Trace(piece).numbers("flood", "number")]
    assert numbers == list(range(count - len(numbers), count))
    assert sum(report(piece)["events"] for piece in pieces()) == len(numbers)


def test_each_piece_counts_its_own_losses(record, report):
    running = record("--rotate", "100ms", "--trace", "flood", "--trace-buffer", "4K", "-F", "0")
    floods = 0
    while floods < 3 or len(pieces()) < 4:
        before = len(pieces())
        running.ask("flood 20000")
        floods += 1
        wait_until(lambda: len(pieces()) > before)
    assert running.exit() == 0
    traces = [Trace(piece) for piece in pieces()]
    assert sum(trace.discarded + len(trace.events) for trace in traces) == floods * 20000
    assert [trace.discarded for trace in traces] == [report(piece)["lost"] for piece in pieces()]


@pytest.mark.parametrize("flags", [["--wall"], ["--flight-recorder"]])
def test_other_kinds_of_recording_rotate_too(record, report, flags):
    running = record("--rotate", "100ms", "--trace", "*", *flags)
    rounds = 0
    while not rounds or len(pieces()) < 3:
        running.ask("requests 5")
        rounds += 1
    assert running.exit() == 0
    assert sum(report(piece)["events"] for piece in pieces()) == 15 * rounds
    assert sum(len(Trace(piece).events) for piece in pieces()) == 15 * rounds


def system_calls(report):
    return report["syscalls"]["calls"] if report["syscalls"] else []


def totals_by_name(*reports):
    sums = Counter()
    for report in reports:
        for row in report["functions"]:
            sums[row["name"], row["module"]] += row["total"]
        for row in report["spans"] + system_calls(report):
            sums[row["name"]] += row["count"]
    return sums


def test_the_pieces_of_a_run_read_as_one_recording(start, service, report, ownperf):
    run(ownperf, "record", "-q", "--rotate", "1s", "--", "true")  # an earlier run
    running = start(*WITH_TRACEFS * IS_ROOT, ownperf, "record", "-q", "--rotate", "100ms",
                    "--trace", "*", "--wall", *["--syscalls"] * IS_ROOT, "--", service).started()
    while len(pieces()) < 6:
        running.ask("requests 2")
        running.ask("burn 40")
    assert running.exit() == 0

    whole, parts = report("ownperf.data"), [report(piece) for piece in pieces()[1:]]
    pids = [process["pid"] for process in processes_in(whole)]
    assert whole["complete"] and running.pid in pids and len(set(pids)) == len(pids)
    for key in ("samples", "weight", "events", "lost", "elapsed_seconds", "system_seconds"):
        assert whole[key] == pytest.approx(sum(part[key] for part in parts), rel=1e-6)
    assert totals_by_name(whole) == totals_by_name(*parts)
    calls = [row["name"] for row in system_calls(whole)]
    assert len(set(calls)) == len(calls) and bool(calls) == IS_ROOT

    run_pieces = pieces()[1:]
    for piece, words in ((run_pieces[0], "piece 2 is gone"), (run_pieces[1], "piece 3 is gone"),
                         (run_pieces[-1], "the pieces after number")):
        piece.rename("aside")
        assert words in report("ownperf.data")["missing"]
        Path("aside").rename(piece)
    os.truncate(run_pieces[1] / "events", (run_pieces[1] / "events").stat().st_size // 2)
    assert "piece 3 is cut off" in report("ownperf.data")["missing"]


def test_a_restart_carries_on_and_spares_other_files(record, report, ownperf):
    run(ownperf, "record", "-q", "--", "true")
    run(ownperf, "record", "-q", "--max-size", "1M", "--", "true")
    assert report("ownperf.data.old")["complete"]
    run(ownperf, "record", "--max-size", "1M", "--", "./absent", status=127)
    assert os.listdir("ownperf.data") == ["piece-000001"]

    for path in ("ownperf.data/notes", "ownperf.data/piece-000001/flame.html"):
        Path(path).write_text("mine")
    run(ownperf, "record", "-q", "--max-size", "1M", "--", "true")
    running = record("--max-size", "1M", "--trace", "flood", "--trace-buffer", "8M")
    assert "another ownperf" in run(ownperf, "record", "--max-size", "1M", "--", "true",
                                    status=125).stderr
    running.ask("flood 150000")
    assert running.exit() == 0
    assert pieces()[0].name == "piece-000001" and pieces()[1].name > "piece-000003"
    assert Path("ownperf.data/notes").exists() and (pieces()[0] / "flame.html").exists()
    whole = report("ownperf.data")
    assert not whole["complete"] and "--max-size has removed the oldest" in whole["missing"]
    assert whole["events"] == sum(report(piece)["events"] for piece in pieces()[1:])


def test_a_piece_that_began_after_the_last_process_ended_opens(built, ownperf, scratch):
    """Buffers of traced events can take several pieces to drain once the program has gone."""
    piece = Composition()
    piece.definitions[1:] = [(0, "piece", 9, 1)]
    piece.span(1, 2)
    piece.definitions = [line for line in piece.definitions if line[1] != "thread"]
    piece.define("thread", 0, 0, "[unknown]")
    piece.add(4, "uncovered", 0, piece.stack("[not sampled]"), MS)
    text = run(ownperf, "report", piece.write(built)).stdout
    assert "[not sampled]" in text and "request" in text and "ran on" not in text


def test_pieces_survive_a_killed_recorder(record, report, ownperf):
    running = record("--rotate", "100ms", "--trace", "*")
    running.ask("requests 1")
    wait_until(lambda: len(pieces()) > 2)
    assert children(running.process.pid) == [running.pid]
    running.process.kill()
    running.process.wait()
    run(ownperf, "repair")
    assert all(report(piece)["complete"] for piece in pieces()[:-1])
    assert Trace(pieces()[-1]).named("ownperf:begin")
    # A recording that does not rotate sets them aside, as it does any other.
    run(ownperf, "record", "-q", "--", "true")
    assert len(pieces("ownperf.data.old")) > 2 and not pieces()


@pytest.mark.parametrize("flags, message", [(["--max-size", "1000K"], "from 1048576"),
                                            (["--rotate", "10ms"], "100 ms or more"),
                                            (["--rotate", "0"], "above zero")])
def test_limits_are_stated(ownperf, scratch, flags, message):
    assert message in run(ownperf, "record", *flags, "--", "true", status=125).stderr
    assert not os.listdir()


REAPS_LATE = """
import os, time
if not os.fork():
    while time.process_time() < 0.6:
        pass
    os._exit(0)
os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
time.sleep(0.6)
os.wait()
print(sum(os.times()[:4]), flush=True)
os._exit(0)
"""


@pytest.fixture(params=["command", "api"])
def in_pieces(request, built, ownperf, scratch):
    """The words that record a command in pieces. The API has the writer process cut them."""
    return {"command": [ownperf, "record", "-q", "--rotate", "100ms", "--"],
            "api": [built / "tests/serve/in-pieces"]}[request.param]


def test_the_time_of_a_child_that_is_reaped_late_is_in_the_pieces_once(in_pieces, report):
    used = float(run(*in_pieces, "/usr/bin/python3", "-c", REAPS_LATE).stdout)
    alone = [piece.rename(piece.name) for piece in pieces()]
    assert sum(report(piece)["cpu_seconds"] for piece in alone) == pytest.approx(used, rel=0.3)


def test_the_writer_process_gives_each_piece_its_part_of_a_wait(built, scratch, start, report):
    def has_whole_wait(piece):
        rows = report(piece)
        return [row["exact"]["blocked_seconds"] for row in rows["threads"] if row["exact"]] == [
            pytest.approx(rows["elapsed_seconds"], rel=0.01)] and rows["weight"] > 0

    running = start("env", "WALL=1", built / "tests/serve/in-pieces", "cat")
    wait_until(lambda: len(pieces()) > 3 and has_whole_wait(pieces()[-2]))
    running.process.stdin.close()
    assert running.process.wait() == 0


def has_threads_of_ours(pid):
    try:
        return any(name.read_text().startswith("ownperf-")
                   for name in Path(f"/proc/{pid}/task").glob("*/comm"))
    except OSError:  # one has just ended
        return True


def test_a_late_writer_process_does_not_lengthen_the_recording(built, scratch, start, report):
    began = time.monotonic()
    running = start(built / "tests/serve/in-pieces", "cat")
    wait_until(pieces)
    [writer] = [int(process.name) for process in writers()]
    pause(writer)
    try:
        running.process.stdin.close()
        wait_until(lambda: not has_threads_of_ours(running.process.pid))
        longest = time.monotonic() - began
        time.sleep(0.3)
    finally:
        os.kill(writer, signal.SIGCONT)
    assert running.process.wait() == 0
    assert report("ownperf.data")["elapsed_seconds"] <= longest


# The rest is longer than the writer process takes to forget a thread that it cannot find.
WORKS_AGAIN_AFTER_A_REST = """
import time
def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))
work(0.03)
time.sleep(4.5)
work(0.4)
"""


@pytest.mark.skipif(not IS_ROOT, reason="needs root")
def test_late_pieces_have_the_samples_of_another_pid_namespace(built, scratch, report):
    run("env", "TIMER=1", built / "tests/serve/in-pieces", "unshare", "--pid", "--fork",
        "/usr/bin/python3", "-c", WORKS_AGAIN_AFTER_A_REST)
    assert report("ownperf.data")["weight"] > 0.35e9


LEAVES_AN_ORPHAN = """
import os, time
def work():
    while time.process_time() < 0.8:
        os.urandom(1 << 20)
    print(time.process_time(), os.times().system, flush=True)
    os._exit(0)
ended, alive = os.pipe()
if not os.fork():
    if not os.fork():
        work()
    os._exit(0)
os.wait()
os.close(alive)
os.read(ended, 1)
work()
"""


@pytest.mark.parametrize("flags", [[], ["--rotate", "100ms"]])
def test_an_orphans_time_counts_and_hides_no_other(ownperf, report, scratch, flags):
    out = run(ownperf, "record", "-q", *flags, "--", "/usr/bin/python3", "-c", LEAVES_AN_ORPHAN)
    alone = [piece.rename(piece.name) for piece in pieces()] or ["ownperf.data"]
    used = [float(word) for word in out.stdout.split()]
    for key, parts in (("cpu_seconds", used[::2]), ("system_seconds", used[1::2])):
        assert sum(report(piece)[key] for piece in alone) == pytest.approx(sum(parts), rel=0.25)
