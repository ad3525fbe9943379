"""`record --locks`. How long a wait takes depends on the machine, so these check who waited for
whom, how often, and that the blame adds up. blame.c has the arithmetic."""
import contextlib
import gzip
import json
import re
import subprocess
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.composing import FIRST_FREE_MEASURE, MS, Composition
from support.profiler import Profiler, perf_allowed, wait_until
from support.serving import Running

WAIT, BLAME = FIRST_FREE_MEASURE, FIRST_FREE_MEASURE + 1


@pytest.fixture
def profiler(ownperf, scratch):
    return Profiler(ownperf, "auto", UNPRIVILEGED, ["--locks"])


@pytest.fixture
def contend(built):
    return built / "tests/locks/contend"


def locks_of(report):
    """By name, less the offset in the function that made one."""
    for lock in report["locks"]:
        assert sum(row["time_ns"] for row in lock["waiters"]) == lock["total_ns"]
        assert sum(row["time_ns"] for row in lock["holders"]) == lock["total_ns"]
    return {lock["name"].split("+")[0] if " " in lock["name"] else lock["name"]: lock
            for lock in report["locks"]}


def leaves(rows):
    return {row["stack"][0] for row in rows}


def time_in(rows, function):
    return sum(row["time_ns"] for row in rows if function in row["stack"])


@pytest.mark.parametrize("flags", [["--engine", "perf"], ["--engine", "timer"],
                                   ["--engine", "paced"], ["-F", "0"]], ids=" ".join)
def test_a_queue_is_blamed_on_each_holder_in_turn(profiler, contend, flags):
    if "perf" in flags and not perf_allowed(profiler.ownperf, *UNPRIVILEGED):
        pytest.skip("perf events are denied here")
    profiler.record(contend, "queue", flags=flags)
    lock = locks_of(profiler.report())["table_lock"]
    assert (lock["kind"], lock["waits"]) == ("mutex", 4)
    assert leaves(lock["waiters"]) == {"pass_on"}
    # Both of these end in a tail call.
    assert leaves(lock["holders"]) == {"hold_mutex", "pass_on"}
    assert time_in(lock["holders"], "hold_mutex") >= 4 * 30 * MS
    assert time_in(lock["holders"], "pass_on") >= (3 + 2 + 1) * 10 * MS
    assert (30 + 3 * 10) * MS <= lock["worst_ns"] < lock["total_ns"]


def test_each_kind_of_lock_is_named_and_waiting_for_work_is_left_out(profiler, contend):
    profiler.record(contend, "kinds")
    report = profiler.report()
    assert {name: (lock["kind"], lock["waits"], leaves(lock["waiters"]), leaves(lock["holders"]))
            for name, lock in locks_of(report).items() if name != "monitor_lock"} == {
        "cache+0x8": ("rwlock", 2, {"want_to_read", "want_to_write"}, {"hold_rwlock"}),
        "permit": ("semaphore", 1, {"want_semaphore"}, {"hold_semaphore"}),
        "timed_lock": ("mutex", 1, {"want_briefly"}, {"outlast_timeout"}),
        "made in make_mutex": ("mutex", 1, {"want_mutex"}, {"hold_mutex"}),
    }
    monitor = locks_of(report)["monitor_lock"]
    assert time_in(monitor["holders"], "hold_then_sleep") == monitor["total_ns"] >= 10 * MS
    assert not report["warnings"]


def test_the_locks_of_cpp(profiler, built):
    profiler.record(built / "tests/locks/guards")
    locks = locks_of(profiler.report())
    assert {name: lock["kind"] for name, lock in locks.items()} == {
        "store::index_lock": "mutex", "store::rows_lock": "rwlock"}
    text = profiler("report").stdout
    assert text.count("waited for in  100%  look_up<") == 2
    assert text.count("held by        100%  rebuild<") == 2


def test_a_holder_in_another_process_is_found(profiler, contend):
    profiler.record("sh", "-c", '"$0" shared; :', contend)
    lock = locks_of(profiler.report())["made in shared"]
    assert (leaves(lock["waiters"]), leaves(lock["holders"])) == (
        {"want_mutex"}, {"hold_across_fork"})


def test_a_wait_that_never_ends_counts(profiler, contend):
    profiler.record(contend, "stuck")
    lock = locks_of(profiler.report())["table_lock"]
    assert lock["total_ns"] >= 30 * MS
    assert leaves(lock["holders"]) == {"[unknown holder]"}


def test_a_hot_lock_has_an_exact_count_and_its_long_wait(profiler, contend):
    profiler.record(contend, "hot", flags=["-F", "0"])
    lock = locks_of(profiler.report())["table_lock"]
    assert lock["waits"] == 3000
    assert lock["worst_ns"] >= 50 * MS
    assert time_in(lock["holders"], "long_turn") >= 50 * MS


@pytest.mark.parametrize("flags", [None, ["--engine", "timer"], ["--wall"],
                                   ["--heap-interval", "4K"]], ids=str)
def test_calls_give_what_they_do_without_it(profiler, contend, flags):
    if flags is None:
        run(contend, "results")
    else:
        profiler.record(contend, "results", flags=flags)
        assert locks_of(profiler.report())["made in make_mutex"]["waits"] >= 12


def test_nothing_is_interposed_unless_asked_for(ownperf, scratch):
    for flags, count in (([], 0), (["--locks"], 1)):
        maps = run(ownperf, "record", "--engine", "timer", *flags, "--", "cat", "/proc/self/maps")
        assert ("libownperf-locks" in maps.stdout) == count
        assert ("locks" in json.loads(run(ownperf, "report", "--json").stdout)) == count


def test_a_program_out_of_reach_is_not_shown_as_free_of_waits(profiler):
    Path("empty.c").write_text("int main(void) { return 0; }")
    run("cc", "-static", "empty.c", "-o", "empty")
    assert "The locks of empty" in profiler.record("./empty").stderr
    assert "locks" in [warning["topic"] for warning in profiler.report()["warnings"]]


def test_a_running_program_is_refused(profiler):
    with subprocess.Popen([*UNPRIVILEGED, "cat"], stdin=subprocess.PIPE) as program:
        wait_until(lambda: Path(f"/proc/{program.pid}/comm").read_text() == "cat\n")
        result = profiler("record", "--locks", "-d", "1ms", "-p", program.pid, status=None)
    assert result.returncode and "only in a command that ownperf starts" in result.stderr


def test_the_measures_reach_exports_and_comparisons(profiler, contend):
    profiler.record(contend, "kinds")
    stacks = profiler.stacks("--measure", "lock-blame", "--label", "lock=permit")
    assert {stack[-1] for stack in stacks} == {"hold_semaphore"}
    for name in ("out.pprof", "out.html", "out.svg", "out.trace.json"):
        profiler("export", "--measure", "lock-wait", "-o", name)
    assert b"lock-blame" in gzip.decompress(Path("out.pprof").read_bytes())
    profiler.record(contend, "queue")
    assert "pass_on" in profiler("diff", "--measure", "lock-wait", "ownperf.data.old",
                                 "ownperf.data").stdout


def test_serve_answers_in_the_sample_types_of_go(ownperf, contend, scratch):
    script = '"$0" hot && echo 1 && exec cat'
    command = [*UNPRIVILEGED, ownperf, "serve", "--locks", "--listen", "0", "sh", "-c", script]
    with contextlib.closing(Running(*command, contend)) as server:
        server.listening().answer()
        for name in ("mutex", "block"):
            Path(name).write_bytes(server.get(f"/debug/pprof/{name}").body)

    totals = {}
    for name in ("mutex", "block"):
        raw = run("go", "tool", "pprof", "-raw", name).stdout
        assert "contentions/count delay/nanoseconds" in raw
        assert ("long_turn" in raw) == (name == "mutex")
        rows = re.findall(r"^ +(\d+) +(\d+):", raw, re.M)
        totals[name] = [sum(int(row[i]) for row in rows) for i in (0, 1)]
    assert totals["block"][0] == 3000
    assert totals["mutex"][1] == totals["block"][1] >= 50 * MS


@pytest.fixture
def composed(built, ownperf, scratch):
    """Thread 2 holds `table` from 10 to 50 ms: it computes for 10 and then syncs for 30. Threads 1
    and 3 wait for it. Thread 1 later has 5 waits for `log` that were only counted."""
    c = Composition(wall=True)
    c.define("measure", WAIT, "lock-wait", "nanoseconds", 0, "", 0)
    c.define("measure", BLAME, "lock-blame", "nanoseconds", 0, "", 0)

    def sample(end, measure, tid, stack, weight, length, lock):
        c.add(end, "measured_sample", c.thread(tid), c.stack(stack), weight * MS, 0, f"lock={lock}",
              length * MS, 0, measure, 0)

    def waits(end, tid, stack, length, lock, count, total, worst):
        sample(end, WAIT, tid, stack, total, length, lock)
        c.add(end, "lock_wait", tid, c.stack(stack), length * MS, 0, 0, 0, lock, 0, f"lock={lock}",
              count, total * MS, worst * MS)

    c.work(0, 10, "main;unrelated", tid=2)
    c.work(10, 10, "main;tidy;sort", tid=2)
    c.wait(20, 45, "main;tidy;libc.so.6!fsync;libc.so.6!syscall", tid=2)
    c.work(10, 40, "main;bystander", tid=4)
    sample(50, BLAME, 2, "main;tidy", 60, 40, "table")
    waits(50, 1, "main;find", 40, "table", 1, 40, 40)
    waits(50, 3, "main;insert", 20, "table", 1, 20, 20)
    sample(70, BLAME, 3, "main;flush", 8, 0, "log")
    waits(70, 1, "main;note", 0, "log", 5, 8, 3)
    c.write(built)
    return Profiler(ownperf, None)


def test_the_report(composed):
    assert """
    waited     waits      worst       kind  lock
   60.0 ms         2    40.0 ms      mutex  table
   8.00 ms         5    3.00 ms      mutex  log

table
  waited for in   67%  find < main
                  33%  insert < main
  held by        100%  tidy < main
  holder was      75%  blocked in fsync < tidy < main
                  25%  running in sort < tidy < main

log
  waited for in  100%  note < main
  held by        100%  flush < main
""" in composed("report").stdout


@pytest.mark.parametrize("filters, expected", [
    (["--thread", "3"], {"table": (1, 20, 20)}),
    (["--label", "lock=log"], {"log": (5, 8, 3)}),
    (["--from", "25ms", "--to", "40ms"], {"table": (2, 25, 15)}),
])
def test_filters_apply_to_the_table(composed, filters, expected):
    assert {lock["name"]: (lock["waits"], lock["total_ns"] / MS, lock["worst_ns"] / MS)
            for lock in composed.report(*filters)["locks"]} == expected


def test_the_interposers_show_only_where_they_do_work_of_their_own(built, ownperf, scratch):
    c = Composition(wall=True)
    ours = "main;find;libownperf-locks.so!pthread_mutex_lock"
    c.sample(1, ours)
    c.wait(2, 5, f"{ours};libownperf-locks.so!locks_wait;libc.so.6!lock;libc.so.6!futex_wait")
    c.write(built)
    assert set(Profiler(ownperf, None).stacks()) == {
        ("main", "find", "pthread_mutex_lock"), ("main", "find", "lock", "futex_wait", "[off-cpu]")}
