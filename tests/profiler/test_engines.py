"""Both engines give the right profile."""
import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from support import ROOT, UNPRIVILEGED, run
from support.profiler import (Profiler, assert_split, needs_root, perf_allowed, processes_in,
                              threads_in, wait_until)

CLOCK_MONOTONIC_COARSE = 6


def check_split(profiler, programs):
    profiler.record(programs / "split", 1500)
    stacks, report = profiler.stacks(), profiler.report()
    assert_split(stacks)
    assert stacks.share("_start", "main") > 97
    assert (report["engine"], report["rate_requested"]) == (profiler.engine, 999)
    assert report["rate_achieved"] == pytest.approx(report["samples"] / report["cpu_seconds"])
    assert sum(stacks.values()) == pytest.approx(1500, rel=0.15)
    assert report["cpu_seconds"] == pytest.approx(1.5, rel=0.15)


@pytest.mark.timing
def test_known_split_unprivileged(profiler, programs):
    check_split(profiler, programs)


@pytest.mark.timing
@needs_root
def test_known_split_as_root(profiler, programs):
    check_split(Profiler(profiler.ownperf, profiler.engine), programs)


@pytest.mark.parametrize(
    "kind, path",
    [
        ("signal", ["main", "in_signal", "raise", "[signal]", "handler", "leaf"]),
        ("realigned", ["main", "realigned", "leaf"]),
        ("recursion", ["main"] + ["recurse"] * 101 + ["leaf"]),
        ("no-rules", ["main", "without_rules", "leaf"]),
        ("other-register", ["main", "based_on_other_register", "leaf"]),
        ("inline", ["main", "with_inlines", "outer_inline", "inner_inline"]),
        ("vdso", ["main", "in_vdso"]),
        ("plt", ["main", "through_plt"]),
    ],
)
def test_frames_reach_the_root(profiler, programs, kind, path):
    profiler.record(programs / "frames", kind)
    assert profiler.stacks().share("_start", *path) > 95
    functions = profiler.report()["functions"]
    if kind == "vdso":
        assert any(function["module"] == "[vdso]" for function in functions)
    if kind == "plt" and profiler.engine == "perf":
        assert any(function["name"] == "abs@plt" for function in functions)


def test_fiber_with_a_tiny_stack(profiler, programs):
    profiler.record(programs / "frames", "fiber")
    stacks = profiler.stacks()
    assert stacks.share("fiber", "leaf") > 95
    assert stacks.share("[truncated]") < 3


def test_fiber_without_process_vm_readv(timer, programs):
    timer.under(programs / "deny", "process_vm_readv").record(programs / "frames", "fiber")
    assert timer.stacks().share("[truncated]", "leaf") > 90


def test_stacks_pass_over_untouched_pages(profiler, programs):
    profiler.record(programs / "frames", "untouched")
    assert profiler.stacks().share("on_fresh_stack", "untouched", "leaf") > 50


@pytest.mark.parametrize(
    "command",
    [
        ["/usr/bin/sqlite3", ":memory:"],
        ["/usr/bin/xz", "-T2", "-2", "--block-size=1M", "-c", "/usr/bin/python3", "-f"],
        [
            "/usr/bin/python3",
            "-c",
            "import json, decimal\nfor i in range(60000): "
            "json.loads(json.dumps([str(decimal.Decimal(i) / 7)] * 20))",
        ],
    ],
    ids=["sqlite3", "xz", "python3"],
)
def test_stock_programs(profiler, command):
    profiler.record(*command, input=(ROOT / "scripts/demo.sql").read_text())
    report = profiler.report()
    assert report["samples"] > 50
    assert report["truncated"] <= 1 + 0.005 * report["samples"]


@pytest.mark.timing
def test_threads_that_block_signals(profiler, programs):
    profiler.shallow().record(programs / "threads", 4, 300, 4)
    threads = {thread["name"]: thread["percent"] for thread in threads_in(profiler.report())}
    assert [threads[f"worker-{i}"] for i in range(4)] == pytest.approx([25] * 4, abs=5)
    stacks = profiler.stacks()
    assert stacks.share("worker") > 97 and stacks.share("[truncated]") < 1
    assert "run_thread" not in stacks.names()


def test_follows_children_and_exec(profiler, programs):
    split = programs / "split"
    profiler.record(
        "sh", "-c", f"{split} 400 & env -i {split} 400 0 'a b'; wait; exec {split} 400 3", status=3
    )
    assert_split(profiler.stacks(), within=5)
    processes = processes_in(profiler.report())
    busy = [process for process in processes if process["name"] == "split"]
    assert sorted(process["command"] for process in busy) == [
        f"{split} 400",
        f"{split} 400 0 'a b'",
        f"{split} 400 3",
    ]
    assert [process["cpu_seconds"] for process in busy] == pytest.approx([0.4] * 3, abs=0.1)
    assert all(process["elapsed_seconds"] > 0.39 and process["depth"] for process in busy)
    assert f"exec {split} 400 3" in profiler("report").stdout


@pytest.mark.parametrize(
    "kind, function",
    [
        ("forked_child", "forked_child"),
        ("c11_threads", "c11_thread"),
        ("handler_with_full_mask", "busy_handler"),
        ("key_destructor", "destructor"),
    ],
)
def test_other_ways_to_start(profiler, programs, kind, function):
    profiler.record(programs / "stress", kind)
    assert profiler.stacks().share(function) > 95


def limited(profiler, memlock=8 << 20):
    return profiler.under("prlimit", "--nofile=1024", f"--memlock={memlock}")


@pytest.mark.timing
def test_a_thousand_threads_within_the_limits(profiler, programs):
    limited(profiler).record(programs / "threads", 1000, 6, 8)
    report = profiler.report()
    assert len(threads_in(report)) > 700 and not report["unsampled"]
    assert profiler.stacks().share("worker") > 90


@pytest.mark.timing
def test_a_build_of_a_thousand_processes_within_the_limits(profiler, programs):
    targets = " ".join(f"t{i}" for i in range(1000))
    Path("Makefile").write_text(f"all: {targets}\n{targets}:\n\t@{programs}/split 5\n")
    result = limited(profiler).record("make", "-j32", env={"PATH": os.environ["PATH"]})
    assert result.stdout == "done\n" * 1000
    report = profiler.report()
    children = [process for process in processes_in(report) if process["name"] == "split"]
    assert len(children) == 1000 and not report["unsampled"]
    assert {process["parent"] for process in children} == {processes_in(report)[0]["pid"]}
    assert profiler.stacks("--process", "split").share("_start", "main") > 75


def test_rings_shrink_to_the_memlock_limit(perf, programs):
    limited(perf, memlock=0).record(programs / "split", 1000)
    assert_split(perf.stacks(), within=8)


def test_every_loss_is_counted(profiler, programs):
    """The collector is stopped for long enough that the ring overflows."""
    script = f"kill -STOP $PPID; {programs}/frames too-deep; kill -CONT $PPID; sleep .1"
    result = profiler.record("sh", "-c", script)
    report = profiler.report()
    rate = (
        999
        if profiler.engine == "perf"
        else min(999, 1 / time.clock_getres(CLOCK_MONOTONIC_COARSE))
    )
    assert report["lost"] > 10
    assert report["samples"] + report["lost"] == pytest.approx(0.3 * rate, rel=0.3)
    assert f"{report['lost']} lost because" in result.stderr
    warnings = run("babeltrace2", "ownperf.data").stderr
    assert sum(map(int, re.findall(r"discarded (\d+) event", warnings))) == report["lost"]


def test_timer_takes_over_when_perf_is_denied(auto, programs):
    denied = auto.under(programs / "deny", "perf_event_open,pidfd_open")
    first_line = denied.record(programs / "split", 1000).stderr.splitlines()[0]
    report = auto.report()
    assert report["engine"] == "timer"
    assert "seccomp" in first_line and "timer engine" in first_line
    assert int(first_line.split()[-2]) == pytest.approx(report["rate_achieved"], rel=0.2)
    assert_split(auto.stacks())

    for arguments in (["--engine", "perf", "true"], ["-p", os.getpid()]):
        assert "--cap-add PERFMON" in denied("record", *arguments, status=125).stderr


def test_system_time_is_shown_as_uncovered(perf, programs):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 2:
        pytest.skip("every user may sample the kernel here")
    result = perf.record(programs / "stress", "in_kernel")
    assert perf.report()["uncovered_seconds"] > 0.4
    assert "is the row [system time]" in result.stderr


@needs_root
def test_kernel_frames_with_privilege(ownperf, scratch, programs):
    if not perf_allowed(ownperf):
        pytest.skip("perf events are denied here")
    root = Profiler(ownperf, "perf")
    root.shallow().record(programs / "stress", "in_kernel")
    assert root.stacks().share("main", "in_kernel", "vfs_read") > 90

    root.record(programs / "threads", 2000, 0, 8, flags=["-F", "5000"])
    stacks = root.stacks()
    assert stacks.share("_start", "main", "kernel_clone") > stacks.share(
        "[truncated]", "kernel_clone"
    )


@pytest.mark.timing
def test_says_when_the_program_waited(profiler):
    assert "mostly waited" in profiler.record("sleep", 0.4).stderr
    assert profiler.report()["mostly_waited"]


def test_rate_zero_takes_no_samples(profiler, programs):
    profiler.record("sh", "-c", f"{programs}/split 200; true", flags=["-F", "0"])
    report = profiler.report()
    assert (report["samples"], report["rate_requested"], len(processes_in(report))) == (0, 0, 2)
    assert report["cpu_seconds"] > 0.19


@pytest.fixture
def waiting_threads(programs):
    started = []

    def start(count, ms):
        process = subprocess.Popen(
            [*UNPRIVILEGED, programs / "threads", str(count), str(ms), "4", "wait"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        assert process.stdout.readline() == "ready\n"
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def attach_and_release(profiler, process):
    recorder = profiler.shallow().start("-p", process.pid)
    wait_until(Path("ownperf.data").exists)
    print(file=process.stdin, flush=True)
    # In this order, since a process's CPU time cannot be read once it has been reaped.
    errors = recorder.communicate(timeout=60)[1]
    process.wait(timeout=60)
    assert (process.returncode, recorder.returncode) == (0, 0), errors
    return errors


def test_attach_covers_existing_threads(perf, waiting_threads):
    attach_and_release(perf.under("prlimit", "--nofile=64:"), waiting_threads(100, 10))
    report = perf.report()
    assert len([t for t in threads_in(report) if t["name"].startswith("worker-")]) >= 95
    assert not report["unsampled"]
    assert perf.stacks().share("worker") > 95
    assert report["weight"] / 1e9 == pytest.approx(1.0, rel=0.25)


def test_attach_names_the_threads_left_out(perf, waiting_threads):
    descriptors = 60 * os.cpu_count()
    errors = attach_and_release(
        perf.under("prlimit", f"--nofile={descriptors}"), waiting_threads(100, 10)
    )
    report = perf.report()
    left_out = {entry["tid"] for entry in report["unsampled"]}
    sampled = {thread["tid"] for thread in threads_in(report) if thread["samples"]}
    assert len(left_out) > 40 and sampled and not left_out & sampled
    assert len(left_out | sampled) >= 98
    assert str(min(left_out)) in errors and "ulimit -n" in errors
    assert perf.stacks().share("worker") > 95
    assert perf.stacks(rows=True).share("[not sampled]") == pytest.approx(len(left_out), abs=15)


def test_attach_with_a_duration_leaves_the_program_running(perf, waiting_threads):
    process = waiting_threads(1, 60000)
    process.stdin.write("\n")
    process.stdin.flush()
    perf("record", "-p", process.pid, "-d", "500ms")
    assert process.poll() is None
    report = perf.report()
    assert report["complete"] and report["elapsed_seconds"] >= 0.5
    assert report["cpu_seconds"] <= report["elapsed_seconds"] + 0.02
    assert perf.stacks().share("worker") > 95


@needs_root
def test_attach_refusals(perf):
    assert "another user's" in perf("record", "-p", os.getpid(), status=125).stderr
    assert "no process 4194303" in perf("record", "-p", 4194303, status=125).stderr
    assert not list(Path().iterdir())


def test_time_with_the_signal_blocked_is_not_charged_elsewhere(timer, programs):
    timer.record(programs / "stress", "blocked_behind_our_back")
    assert timer.report()["uncovered_seconds"] > 0.35


def test_attach_after_the_first_thread_has_ended(perf, programs):
    process = subprocess.Popen([*UNPRIVILEGED, programs / "stress", "first_thread_ends"])
    try:
        wait_until(lambda: "zombie" in Path(f"/proc/{process.pid}/status").read_text())
        perf("record", "-p", process.pid, "-d", "0.3")
    finally:
        process.kill()
        process.wait()
    assert perf.stacks().share("survivor") > 95


def test_says_when_children_outlive_the_command(profiler):
    errors = profiler.record("sh", "-c", "sleep 2 & sleep 0.3").stderr
    [survivor] = [process for process in processes_in(profiler.report()) if not process["ended"]]
    assert f"such as sleep: ownperf record -p {survivor['pid']}" in errors
    assert "ran on" not in profiler.record("sh", "-c", "sleep 0.1; true").stderr
