"""Shares of CPU time, judged by what the programs measured themselves."""
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.profiler import Stacks, threads_in, wait_until

KERNEL_SHARES = {"read_random": 50, "touch_pages": 20, "compute": 30}
ROWS = {"[not sampled]", "[system time]"}


def by_name(rows):
    shares = Counter()
    for row in rows:
        shares[row["name"]] += row["percent"]
    return shares


def assert_whole(report):
    assert report["weight"] / 1e9 == pytest.approx(report["cpu_seconds"], rel=0.04)


def assert_kernel_shares(stacks):
    shares = {name: stacks.share(name) for name in KERNEL_SHARES}
    assert shares == pytest.approx(KERNEL_SHARES, abs=5)


def needs_kernel_hidden():
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 2:
        pytest.skip("any user may sample the kernel here")


@pytest.fixture
def cgroup():
    """A new one in the hierarchy of version 2."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    (own,) = re.findall(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.M) or [""]
    parents = [Path(point, own) for _, point, kind, *_ in mounts if kind == "cgroup2"]
    if (not parents or not os.access(parents[0], os.W_OK)
            or ":perf_event:" in Path("/proc/self/cgroup").read_text()):
        pytest.skip("no cgroup can be made here")
    path = parents[0] / f"test-shares-{os.getpid()}"
    path.mkdir()
    yield path
    wait_until(lambda: "populated 0" in (path / "cgroup.events").read_text())
    path.rmdir()


def inside(profiler, cgroup):
    return profiler.under("sh", "-c", f'echo 0 >{cgroup}/cgroup.procs && exec "$@"', "sh")


def test_system_time_goes_to_its_caller_at_the_full_rate(using, loads):
    profiler = using("auto")
    profiler.record(loads(), "kernel")
    stacks, report = profiler.stacks(rows=True), profiler.report()
    assert_kernel_shares(stacks)
    assert report["engine"] == "perf"
    assert report["samples"] > 0.25 * 800 + 0.6 * 800 * 100 / 1000  # at the slowest tick, 100 Hz
    assert_whole(report)


def test_the_same_in_a_programs_own_profile(using, loads):
    using("auto")
    run(*UNPRIVILEGED, loads("linked"), "own", "own.folded")
    assert_kernel_shares(Stacks.read("own.folded", rows=True))


def test_profiles_that_overlap_each_have_their_rows(using, loads):
    using("perf")
    run(*UNPRIVILEGED, loads("linked"), "nested")
    for name in ("inner.json", "outer.json"):
        assert_whole(json.loads(Path(name).read_text()))


def test_a_static_programs_system_time_is_a_row_of_its_thread_in_every_output(using, loads):
    needs_kernel_hidden()
    profiler = using("auto")
    summary = profiler.record(loads("static"), "kernel").stderr
    report = profiler.report()
    assert "[system time], which this user may not sample" in summary
    assert by_name(report["threads"])["worker"] > 95
    assert report["samples"] == report["samples_recorded"]
    assert_whole(report)
    share = {row["name"]: row for row in report["functions"]}["[system time]"]["self"]
    assert 55 < 100 * share / report["weight"] < 73
    assert profiler.stacks(rows=True).share("compute") == pytest.approx(30, abs=5)
    assert profiler.stacks("--thread", "worker", rows=True).share("[system time]") > 55

    for name in ("out.pprof", "out.speedscope.json", "out.cpuprofile", "out.svg", "out.html"):
        profiler("export", "-o", name)
    top = run("go", "tool", "pprof", "-top", "-tagfocus=thread=worker", "out.pprof").stdout
    percent = float(re.search(r"([\d.]+)% +[\d.]+% .*\[system time\]", top)[1])
    assert percent == pytest.approx(100 * share / report["weight"], abs=1)
    speedscope = json.loads(Path("out.speedscope.json").read_text())
    assert sum(sum(each["weights"]) for each in speedscope["profiles"]) == report["weight"]
    chrome = json.loads(Path("out.cpuprofile").read_text())
    assert chrome["endTime"] - chrome["startTime"] == report["weight"] // 1000
    assert "[system time]" in Path("out.svg").read_text()
    assert "[system time]" in Path("out.html").read_text()


def test_each_piece_of_a_long_recording_has_its_rows(using, loads):
    needs_kernel_hidden()
    profiler = using("perf")
    profiler.record(loads(), "kernel", flags=["--rotate", "300ms"])
    assert_whole(profiler.report())
    for piece in sorted(Path("ownperf.data").glob("piece*")):
        report = profiler.report(piece)
        assert report["weight"] / 1e9 == pytest.approx(report["cpu_seconds"], abs=0.015)


@pytest.mark.parametrize("mode, build", [("auto", ""), ("auto", "static"), ("timer", "")])
def test_short_threads_have_their_shares_by_name(using, loads, mode, build):
    profiler = using(mode)
    measured = json.loads(profiler.record(loads(build), "threads").stdout)
    report = profiler.report()
    shares = by_name(report["threads"])
    for name in ("light", "heavy"):
        assert shares[name] == pytest.approx(measured[name] / 10 / report["cpu_seconds"], abs=5)
    assert_whole(report)


def test_short_threads_have_true_stacks_with_privilege(using, loads, cgroup):
    profiler = inside(using("root"), cgroup)
    # In 3,000 samples, a share has a standard deviation of under 1.
    measured = json.loads(profiler.record(loads(), "threads", 1200).stdout)
    stacks, report = profiler.stacks(rows=True), profiler.report()
    assert stacks.share("[not sampled]") < 15
    for name in ("light", "heavy"):
        share = stacks.share("start_thread", f"{name}_task", "burn")
        assert share == pytest.approx(measured[f"{name}_burnt"] / 10 / report["cpu_seconds"], abs=6)
    assert stacks.share("compute") == pytest.approx(20 / report["cpu_seconds"], abs=3)
    assert_whole(report)


@pytest.mark.parametrize("mode", ["root", "auto", "perf"])
def test_short_processes_have_their_shares(using, loads, mode, request):
    profiler = using(mode)
    if mode == "root":
        profiler = inside(profiler, request.getfixturevalue("cgroup"))
    shutil.copy(loads(), "quick")
    measured = json.loads(profiler.record(loads(), "processes", "./quick").stdout)
    report = profiler.report()
    # Until its exec a child has its parent's name.
    expected = 100 * measured["children"] / (measured["children"] + measured["main"])
    assert expected - 8 < by_name(report["processes"])["quick"] < expected + 3
    assert_whole(report)
    if mode == "root":
        assert profiler.stacks("--process", "quick", rows=True).share("main", "compute") > 15
        assert profiler.stacks(rows=True).share("[not sampled]") < 15


def test_a_daemon_is_put_back_and_no_other_hierarchy_changes(using, loads, cgroup):
    profiler = inside(using("root"), cgroup)
    with profiler.start("--", loads(), "daemon", stdin=subprocess.PIPE) as record:
        assert record.wait() == 0
        assert not [path for path in cgroup.iterdir() if path.is_dir()]
        output = record.communicate()[0]
    before, during, after = (set(re.findall(f"^{when} (.*)", output, re.M))
                             for when in ("before", "during", "after"))
    (left,), (entered,) = before - during, during - before
    assert entered.startswith(left + "/ownperf-") and after == before


def test_a_program_that_moves_itself_stays_there_and_is_still_sampled(using, loads, cgroup):
    profiler = inside(using("root"), cgroup)
    (chosen := cgroup / "chosen").mkdir()
    try:
        output = profiler.record(loads(), "moves", chosen / "cgroup.procs").stdout
    finally:
        chosen.rmdir()
    assert re.search(r"^after 0::.*/chosen$", output, re.M)
    (row,) = [row for row in profiler.report()["functions"] if row["name"] == "compute"]
    assert row["total"] > 480e6


def test_long_lived_work_gets_no_rows_and_no_cgroup(using, loads):
    profiler = using("root")
    output = profiler.record("sh", "-c", f"{loads()} kernel; cat /proc/self/cgroup").stdout
    assert output == Path("/proc/self/cgroup").read_text()
    assert sum(profiler.stacks(rows=True).share(row) for row in ROWS) < 2


def test_a_setuid_programs_time_is_a_row_under_its_own_name(using, loads):
    using("root")
    shutil.copy(loads(), "raised")
    Path("raised").chmod(0o4755)
    if os.statvfs(".").f_flag & os.ST_NOSUID:
        pytest.skip("setuid programs do not work in this folder")
    profiler = using("auto")
    summary = profiler.record("sh", "-c", "./raised threads; true").stderr
    assert re.search(r"Not sampled: raised .*setuid", summary)
    report = profiler.report()
    # What follows the last reading of its clock could be the shell's, for all that is known.
    shares = by_name(report["processes"])
    assert shares["raised"] > 50 and shares["sh"] < 5
    assert_whole(report)


@pytest.mark.parametrize("mode", ["perf", "timer"])
def test_samples_and_spans_keep_the_name_of_their_time(using, loads, mode):
    profiler = using(mode)
    profiler.record(loads("linked"), "names", flags=["--trace", "job"])
    threads = [row for row in threads_in(profiler.report()) if row["name"] in ("parse", "store")]
    assert len(threads) == 2 and threads[0]["tid"] == threads[1]["tid"]
    assert threads[0]["percent"] / threads[1]["percent"] == pytest.approx(3, rel=0.25)

    (job,) = profiler.report("--thread", "store", "--slow=job")["slow_spans"]
    assert [span["fields"]["name"] for span in job["slowest"]] == ["store"] * 2
    assert all(span["cpu_ns"] == pytest.approx(100e6, rel=0.4) for span in job["slowest"])


GO_READER = """package main
import ("fmt"; "io"; "os")
func main() {
    zero, _ := os.Open("/dev/zero")
    block, total := make([]byte, 1<<20), 0
    // Go's own signals cut single reads short.
    for i := 0; i < 8192; i++ { n, _ := io.ReadFull(zero, block); total += n }
    fmt.Println(total)
}
"""
READER = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M"]


@pytest.mark.parametrize("mode", ["exe", "pie"])  # the second loads our library
def test_a_go_programs_system_time_is_a_row(using, mode):
    needs_kernel_hidden()
    Path("main.go").write_text(GO_READER)
    run("go", "build", f"-buildmode={mode}", "-o", "reader", "main.go", timeout=300)
    profiler = using("auto")
    assert profiler.record("./reader").stdout == f"{8 << 30}\n"
    assert profiler.stacks(rows=True).share("[system time]") > 50


def test_system_time_goes_to_its_caller_in_a_program_that_allows_attaching(using, built):
    profiler = using("auto")
    environment = ["OWNPERF_ATTACH=1", f"LD_PRELOAD={built}/libownperf-core.so.0"]
    with subprocess.Popen([*UNPRIVILEGED, "env", *environment, *READER]) as reader:
        try:
            wait_until(lambda: len(os.listdir(f"/proc/{reader.pid}/task")) == 2)
            profiler("record", "-p", reader.pid, "-d", 1)
        finally:
            reader.kill()
    assert profiler.stacks(rows=True).share("read") > 70
