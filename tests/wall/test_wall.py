"""Wall-clock profiles, judged by what the programs measured themselves."""
import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.profiler import processes_in, threads_in, wait_until

WALL = ["--wall"]


def thread(report, name):
    (found,) = [row for row in threads_in(report) if row["name"] == name]
    return found


def blocked_ms(report, *callers):
    """In stacks that have these functions next to each other, innermost first."""
    return 1000 * sum(wait["seconds"] for wait in report["wall"]["waits"]
                      if f";{';'.join(callers)};" in f";{';'.join(wait['stack'])};")


def assert_seventy(report, measured, build):
    """On an idle machine the thread sleeps 70 % of the time; on a busy one it is preempted too."""
    slept = measured["disk"] + measured["network"]
    times = thread(report, "server")["sampled"]
    assert 1000 * times["blocked_seconds"] == pytest.approx(slept, rel=0.25)
    assert 1000 * times["on_cpu_seconds"] == pytest.approx(measured["cpu"], rel=0.4)
    assert 1000 * sum(times.values()) == pytest.approx(measured["elapsed"], rel=0.25)
    for place in ("disk", "network"):
        assert blocked_ms(report, "rest", f"await_{place}", "serve") == pytest.approx(
            measured[place], abs=0.25 * slept)
    assert report["wall"]["inferred"] > 0 or build != "O0"


@pytest.mark.timing
@pytest.mark.parametrize("build", ["O0", "O2"])
def test_a_thread_that_sleeps_seventy_percent(profiler, naps, build):
    measured = json.loads(profiler.record(naps(build), "seventy", 15, flags=WALL).stdout)
    assert measured["early"] == 0
    assert_seventy(profiler.report(), measured, build)


@pytest.mark.parametrize("engine, build", [("perf", "O2"), ("timer", "O0"), ("paced", "O2-fp")])
def test_the_same_from_inside(using, naps, engine, build):
    using(engine)
    result = run(*UNPRIVILEGED, naps(build), "seventy", 15, engine, "report.json")
    measured, report = json.loads(result.stdout), json.loads(Path("report.json").read_text())
    assert measured["early"] == 0 or engine == "paced"
    assert report["engine"] == engine
    assert_seventy(report, measured, build)


@pytest.mark.parametrize("engine", ["perf", "paced"])
@pytest.mark.parametrize("scenario", ["overlap", "continuous", "churn"])
def test_profiles_that_come_and_go(using, built, engine, scenario):
    using(engine)
    run(*UNPRIVILEGED, built / "tests/wall/windows", engine, scenario)


SHAPES = {
    "in_buffer": "outer;middle;in_buffer;",
    "in_alloca": "outer;middle;in_alloca;",
    "in_aligned": "outer;middle;in_aligned;",
    "in_recursion": "outer;middle;in_recursion;in_recursion;in_recursion;",
    "in_lock": "outer;middle;in_lock;",
    "in_futex": "outer;middle;in_futex;",
    "in_handler": r"outer;middle;([^;]+;)+\[signal\];in_handler;",
    "in_pointer": "outer;middle;in_pointer;",
}


def asleep_so_far(profiler):
    report = profiler.recorded_so_far()
    return {name for wait in (report.get("wall") or {}).get("waits", ()) for name in wait["stack"]}


@pytest.mark.parametrize("engine, build", [("perf", "O0"), ("timer", "O2"), ("timer", "O2-fp")])
def test_dead_frames_mislead_no_stack(using, naps, engine, build):
    profiler = using(engine)
    with profiler.start("--wall", "--", naps(build), "shapes", 0, stdin=subprocess.PIPE) as record:
        wait_until(lambda: asleep_so_far(profiler) >= set(SHAPES))
        record.communicate()
    stacks = profiler.stacks()
    for name, real in SHAPES.items():
        heaviest = ";".join(max((s for s in stacks if name in s and s[-1] == "[off-cpu]"),
                                key=stacks.get))
        # A frame of unknown size that was called through a pointer may leave a doubt.
        if name != "in_pointer" or not heaviest.startswith("[truncated];in_pointer;"):
            assert re.match(r"[^[]*;" + real, heaviest), heaviest
    assert not [s for s in stacks if "decoy" in s and set(s) & set(SHAPES) - {"in_alloca"}]


@pytest.mark.parametrize("engine", ["perf", "timer"])
def test_attaching_finds_threads_already_asleep(using, naps, engine):
    profiler = using(engine)
    command = [*UNPRIVILEGED, "env", "OWNPERF_ATTACH=1", naps("O0"), "shapes", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdout.readline() == b"ready\n"
        with profiler.start("--wall", "-p", program.pid) as record:
            wait_until(lambda: profiler.recorded_so_far().get("wall", None)
                       and len(profiler.recorded_so_far()["threads"]) > len(SHAPES))
            record.send_signal(signal.SIGINT)
            record.communicate()
    report = profiler.report()
    if any("ptrace" in entry["reason"] for entry in report["unsampled"]):
        # Yama allows this much only on descendants. The time is still there.
        place = ["[truncated]"]
    else:
        place = ["in_buffer", "middle", "outer"]
    assert blocked_ms(report, *place) > 500 * report["elapsed_seconds"]
    assert "ownperf-attach" not in [row["name"] for row in threads_in(report)]


def test_pieces_keep_a_sleeping_thread_and_drop_an_ended_one(using, naps):
    def pieces():
        return sorted(Path("ownperf.data").glob("piece*"))

    def exact_sleepers(report):
        throughout = pytest.approx(report["elapsed_seconds"], rel=0.01)
        return [row["name"] for row in threads_in(report)
                if row["exact"] and row["exact"]["blocked_seconds"] == throughout]

    def has_settled():
        done = pieces()[:-1]
        report = profiler.report("--no-debug-info", done[-1]) if done else {"threads": []}
        return len(threads_in(report)) == 1 and exact_sleepers(report) == ["naps-O2"]

    profiler = using("perf")
    with profiler.start("--wall", "--trace", "*", "--rotate", "100ms", "--", naps(), "outlives", 0,
                        stdin=subprocess.PIPE) as record:
        assert record.stdout.readline()
        wait_until(has_settled)
        record.communicate()
    assert "brief:end" in run("babeltrace2", "ownperf.data").stdout


def test_a_dead_frame_above_a_zero_is_no_root(using):
    """Go leaves such frames beside its sleeps. With its table hidden, it has no unwind rules."""
    profiler = using("perf")
    Path("main.go").write_text(
        'package main\nimport "time"\nfunc main() { for i := 0; i < 20; i++ {\n'
        "for t := time.Now(); time.Since(t) < 6e6; {}\ntime.Sleep(14e6) } }\n")
    run("go", "build", "-o", "program", "main.go", timeout=300)
    Path("program").write_bytes(Path("program").read_bytes().replace(b".gopclntab", b".unheardof"))
    profiler.record(Path("program").resolve(), flags=WALL)
    roots = {stack[0] for stack in profiler.stacks() if stack[-1] == "[off-cpu]"}
    assert "[truncated]" in roots and "runtime.futexwakeup" not in roots


@pytest.mark.timing
def test_a_crowd_is_never_woken_and_one_that_moves_is_noticed(profiler, naps):
    result = profiler.record(naps(), "crowd", 100, flags=["--wall", "-F", "100"])
    measured, report = json.loads(result.stdout.splitlines()[-1]), profiler.report()
    assert measured["woken"] == 0
    assert blocked_ms(report, "first_sleep") > 0.7 * 100 * measured["all"]
    assert blocked_ms(report, "second_sleep") == pytest.approx(measured["second"], rel=0.5)
    # A long sleep is one sample a second, and not one a tick. A wait for a CPU is one a tick.
    queued = 100 * report["wall"]["sampled"]["preempted_seconds"]
    assert report["wall"]["samples"] - queued < 100 * (10 + 2 * report["elapsed_seconds"])


@pytest.mark.timing
def test_preempted_is_told_from_blocked(profiler, naps):
    lines = profiler.record(naps(), "rivals", 150, flags=WALL).stdout.splitlines()
    queued = sum(m["elapsed"] - m["cpu"] for m in map(json.loads, lines)) / 1000
    rivals = [row for row in threads_in(profiler.report()) if row["name"] == "rival"]
    for source in ["sampled", "exact"] if profiler.engine == "perf" else ["sampled"]:
        # What follows the last tick that sees a thread is in no sample.
        least = queued / 2 if source == "exact" else queued / 5
        assert sum(row[source]["preempted_seconds"] for row in rivals) > least
        assert sum(row[source]["blocked_seconds"] for row in rivals) < queued / 4
    assert profiler.stacks().share("compete", "[preempted]") > 0


@pytest.mark.parametrize("engine", ["perf", "paced"])
def test_a_backlog_delays_no_tick_and_stop_drains_it(using, built, engine):
    profiler = using(engine)
    measured = json.loads(run(*UNPRIVILEGED, built / "tests/wall/backlog", engine).stdout)
    report = profiler.report()
    assert blocked_ms(report, "waits_during_backlog") > measured["waited"] / 2
    assert blocked_ms(report, "sleeps_with_deep_stack") > 0.8 * measured["deep"]
    assert "works_during_backlog" in profiler.stacks().names()
    assert report["ticks"] >= 400


def test_reports_and_exports_keep_the_two_apart(using, naps):
    profiler = using("perf")
    result = profiler.record("sh", "-c", f"{naps()} seventy 10; true", flags=WALL)
    measured, report = json.loads(result.stdout), profiler.report()
    exact = thread(report, "server")["exact"]
    assert 1000 * exact["blocked_seconds"] == pytest.approx(
        measured["disk"] + measured["network"], rel=0.2)

    functions = {row["name"]: row for row in report["functions"]}
    assert functions["await_disk"]["off_cpu"] > 0.9 * functions["await_disk"]["total"]
    assert functions["compute"]["total"] - functions["compute"]["off_cpu"] > 60e6
    text = profiler("report", "--threads", "--functions").stdout
    assert re.search(r"s on a CPU .* s blocked .* s preempted", text)
    assert re.search(r"nanosleep < rest < await_disk < serve", text)
    assert re.search(r"on CPU +blocked +preempted", text)

    profiler("export", "-o", "out.pprof")
    raw = run("go", "tool", "pprof", "-raw", "out.pprof").stdout
    assert "samples/count cpu/nanoseconds off_cpu/nanoseconds wall/nanoseconds" in raw
    cpu, off, wall = map(sum, zip(*(map(int, row) for row in
                                    re.findall(r"^ +\d+ +(\d+) +(\d+) +(\d+):", raw, re.M))))
    assert cpu + off == wall == report["weight"]
    assert cpu == pytest.approx(1e9 * report["wall"]["sampled"]["on_cpu_seconds"])

    events = run("babeltrace2", "ownperf.data").stdout
    waits = events.count("ownperf:wait:") + events.count("ownperf:preemption:")
    assert waits == report["wall"]["samples"]
    assert "ownperf:switch:" in events

    labelled = profiler.report("--label", "step=disk")
    assert blocked_ms(labelled, "await_disk") > measured["disk"] / 2
    assert blocked_ms(labelled, "await_network") < measured["network"] / 4

    # The shell waits from start to end in one sample, of which the filter keeps its part.
    (child,) = [row for row in processes_in(report) if row["name"] == "naps-O2"]
    middle = child["start_seconds"] + child["elapsed_seconds"] / 2
    part = profiler.report("--from", f"{middle:.3f}", "--to", f"{middle + 0.05:.3f}")
    assert 0 < max(row["sampled"]["blocked_seconds"] for row in threads_in(part)) < 0.06


def test_tracing_records_switches_and_plain_sampling_does_not(using, naps):
    profiler = using("perf")
    profiler.record(naps(), "seventy", 2, flags=["-F", "0", "--trace", "*"])
    assert "state = 3" in run("babeltrace2", "ownperf.data").stdout
    profiler.record(naps(), "seventy", 2)
    assert "ownperf:switch:" not in run("babeltrace2", "ownperf.data").stdout
    assert profiler.report()["wall"] is None


def test_a_process_that_hides_its_stacks_is_named(using, naps):
    profiler = using("timer")
    measured = json.loads(profiler.record(naps(), "secret", 10, flags=WALL).stdout)
    report = profiler.report()
    assert any("ptrace permission" in entry["reason"] for entry in report["unsampled"])
    assert blocked_ms(report, "[truncated]") > measured["disk"]


def test_stacks_are_read_where_process_vm_readv_is_denied(using, naps, programs):
    profiler = using("timer").under(programs / "deny", "perf_event_open,ptrace,process_vm_readv")
    measured = json.loads(profiler.record(naps("O0"), "seventy", 10, flags=WALL).stdout)
    assert blocked_ms(profiler.report(), "await_disk", "serve") > measured["disk"] / 2


def test_threads_limits_the_waits_too(using, naps):
    profiler = using("timer")
    profiler.record(naps(), "seventy", 8, flags=["--wall", "--threads", "server"])
    assert [row["name"] for row in threads_in(profiler.report())] == ["server"]


@pytest.mark.parametrize("flags, message", [(["-e", "page-faults"], "Leave out the event"),
                                            (["-F", "0"], "Give a rate")])
def test_what_wall_cannot_be_combined_with(using, flags, message):
    assert message in using("auto").record("true", flags=WALL + flags, status=125).stderr
