"""Every filter, report, export and comparison works on any measure, even one it never heard of."""
import json
import re
import shutil
from pathlib import Path

import pytest
from support import run
from support.composing import MS, PID, Composition
from support.serving import pprof_top

pytestmark = pytest.mark.quick


def compose(built, directory="ownperf.data", blocks=3):
    """CPU time in parse, waits in nap and parse, and bytes in grow and, on thread 2, in copy."""
    c = Composition(wall=True)
    c.work(0, 4, "main;parse")
    c.wait(10, 6, "main;nap", labels="user=ann")
    c.wait(16, 2, "main;parse", kind="preemption")
    for i in range(blocks):
        c.measured(20 + i / 100, "allocated", "bytes", 1024, "main;grow", labels="user=ann\nid=7")
    c.measured(30, "allocated", "bytes", 512, "main;copy", tid=2)
    return c.write(built, directory)


@pytest.fixture
def recording(built, scratch):
    return compose(built)


def folded(tool, *options):
    lines = tool("export", "--format", "folded", *options).stdout.splitlines()
    return {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in lines)}


ON_CPU = {"main;parse": 4}
OFF_CPU = {"main;nap;[off-cpu]": 6, "main;parse;[preempted]": 2}
BYTES = {"main;grow": 3072, "main;copy": 512}


@pytest.mark.parametrize("name, stacks", [
    (None, ON_CPU | OFF_CPU), ("wall", ON_CPU | OFF_CPU), ("cpu", ON_CPU), ("task-clock", ON_CPU),
    ("off_cpu", OFF_CPU), (" Off-CPU\r\n", OFF_CPU), ("ALLOCATED", BYTES)])
def test_a_measure_is_chosen_by_name(tool, recording, name, stacks):
    assert folded(tool, *["--measure", name] * bool(name)) == stacks


def test_an_event_is_a_measure_under_its_own_name(tool, built):
    c = Composition(trigger="page-faults")
    c.work(0, 4, "main;parse")
    c.write(built)
    assert folded(tool, "--measure", "Page-Faults") == ON_CPU
    assert "It has: page-faults." in tool("report", "--measure", "cpu", status=1).stderr
    assert "Record with --wall" in tool("report", "--measure", "wall", status=1).stderr


@pytest.mark.parametrize("name", ["", "alloc", "cpux"])
def test_an_unknown_measure_lists_the_known(tool, recording, name):
    assert (f'no measure "{name}". It has: cpu, off_cpu, wall, allocated.'
            in tool("report", "--measure", name, status=1).stderr)


@pytest.mark.parametrize("options, stack", [
    (["--thread", "t2"], "main;copy"), (["--label", "user=a*"], "main;grow"),
    (["--from", "25ms"], "main;copy"), (["--to", "25ms"], "main;grow")])
def test_filters_apply(tool, recording, options, stack):
    assert folded(tool, "--measure", "allocated", *options) == {stack: BYTES[stack]}


def test_the_report(tool, recording):
    report = tool.report("--measure", "allocated")
    assert (report["unit"], report["samples"], report["weight"]) == ("bytes", 4, 3584)
    assert [(f["name"], f["self"], f["total"]) for f in report["functions"]] == [
        ("grow", 3072, 3072), ("copy", 512, 512), ("main", 0, 3584)]
    assert [thread["samples"] for thread in report["threads"]] == [3, 1]
    assert "allocated (3.50 KiB)" in tool("report").stdout


def test_the_exports(tool, recording):
    def export(extension):
        return tool("export", "--measure", "allocated", "--format", extension).stdout

    assert [(p["unit"], p["endValue"]) for p in json.loads(export("speedscope.json"))["profiles"]
            ] == [("bytes", 3072), ("bytes", 512)]
    cpuprofile = json.loads(export("cpuprofile"))
    assert cpuprofile["endTime"] - cpuprofile["startTime"] == 3584
    assert "<title>grow (85.71 %)</title>" in export("svg")
    assert [(e["name"], e["args"]["weight"]) for e in json.loads(export("trace.json"))[
        "traceEvents"] if e.get("cat") == "sample"] == [("grow", 1024)] * 3 + [("copy", 512)]


def test_pprof_has_every_measure(tool, recording):
    if not shutil.which("go"):
        pytest.skip("Go is not installed")
    tool("export", "-o", "wall.pprof")
    assert "Type: wall" in pprof_top("wall.pprof")
    assert re.search(r"^ +3072B .* grow$", pprof_top("wall.pprof", "-sample_index=allocated"), re.M)
    tool("export", "-o", "bytes.pprof", "--measure", "allocated")
    assert "Type: allocated" in pprof_top("bytes.pprof")
    assert re.search(r"^ +6ms .* \[off-cpu\]$", pprof_top("bytes.pprof", "-sample_index=off_cpu"),
                     re.M)


def test_a_comparison(tool, built):
    old, new = compose(built, "old", blocks=300), compose(built, "new", blocks=900)

    def compared(*options, status):
        result = json.loads(tool("diff", old, new, "--json", *options, status=status).stdout)
        return result["unit"], {function["name"] for function in result["functions"]}

    assert compared(status=0) == ("nanoseconds", {"main", "parse"})
    assert "nap" in compared("--measure", "wall", status=0)[1]
    assert compared("--measure", "allocated", "--threshold", "10", status=1) == (
        "bytes", {"main", "grow", "copy"})


def compare_naps(tool, built, pressure, status):
    """The verdicts on a wait that grew fourfold, and on work that did not."""
    for directory, length in [("old", 500), ("new", 2000)]:
        c = Composition(wall=True)
        c.work(0, 100, "main;parse")
        c.wait(100, length, "main;nap")
        c.pressure(pressure)
        c.write(built, directory)
    printed = tool("diff", "old", "new", "--json", "--measure", "wall", "--threshold", "10",
                   status=status).stdout
    verdicts = {f["name"]: f["total"]["verdict"] for f in json.loads(printed)["functions"]}
    return verdicts["nap"], verdicts["parse"]


def test_one_long_wait_is_not_taken_for_one_noisy_sample(tool, built):
    assert compare_naps(tool, built, pressure=0, status=1) == ("slower", "same")


def test_a_wait_that_a_busy_machine_may_have_stretched_is_no_regression(tool, built):
    assert compare_naps(tool, built, pressure=0.5, status=3) == ("unclear", "same")


def test_totals_leave_out_what_came_before_the_recording_whatever_the_filters(tool, built):
    c = Composition(wall=True)
    c.wait(-30, 40, "main;nap")
    c.wait(10, 2, "main;nap")
    recording = c.write(built)
    report = tool.report()
    assert report["weight"] == 12 * MS
    assert {m["name"]: m["total"] for m in report["measures"]} == {
        "cpu": 0, "off_cpu": 12 * MS, "wall": 12 * MS}
    described = run(built / "tests/timeline/list-samples", recording, "wall", 11 * MS).stderr
    assert int(described) == 12 * MS


def test_the_pieces_of_a_recording_share_their_measures(tool, built):
    Path("ownperf.data").mkdir()
    for number in (1, 2):
        c = Composition()
        c.define("piece", number, 1)
        c.measured(0, "allocated", "bytes", number, "main")
        c.write(built, f"ownperf.data/piece-00000{number}")
    assert folded(tool, "--measure", "allocated") == {"main": 3}


@pytest.mark.parametrize("event", [
    ("measured_sample", 1, 1, 5, 0, "", 0, 0, 9, 0),  # of no measure
    ("measured_sample", 1, 1, 5, 0, "", 0, 0, 2, 0),  # of a sum
    ("measured_sample", 1, 0, 5, 0, "", 0, 0, 0, 0),  # with no stack
    ("wait", 1, 1, 5, 0, "", 2**63, 0),  # from before the clock began
    ("measure", 64, "many", "count", 0, "", 0),
    ("measure", 1, "other", "count", 0, "", 0),
    ("measure", 5, "sum", "count", 0, "0,9", 0)])
def test_a_senseless_sample_or_measure_is_damage(tool, built, event):
    c = Composition(wall=True)
    c.sample(1, "main")
    c.add(2, *event)
    c.write(built)
    assert "invalid event" in tool("report", status=1).stderr


def test_system_time_is_never_more_than_cpu_time(tool, built):
    c = Composition()
    c.work(0, 4, "main")
    c.add(5, "cpu_time", 0, 6 * MS, 90 * MS)
    c.write(built)
    report = tool.report()
    assert report["system_seconds"] == report["cpu_seconds"] == 0.006


def test_a_sample_takes_22_bytes_and_a_wait_45(built, scratch):
    def size(samples, waits):
        c = Composition(wall=True)
        for i in range(samples):
            c.sample(i, "main")
        for i in range(waits):
            c.wait(i, 1, "main")
        return Path(c.write(built), "events").stat().st_size

    assert (size(2, 1) - size(1, 1), size(1, 2) - size(1, 1)) == (22, 45)


def test_a_program_can_visit_the_samples(built, recording):
    def listed(*arguments):
        return run(built / "tests/timeline/list-samples", recording, *arguments).stdout.splitlines()

    app, samples = f"app/{PID}", listed()
    assert len(samples) == 10
    assert samples[3:7] == [
        f"3500000-3500000 {app} t1/1 cpu 1000000 nanoseconds parse<main",
        f"10000000-16000000 {app} t1/1 off_cpu 6000000 nanoseconds [off-cpu]<nap<main user=ann",
        f"16000000-18000000 {app} t1/1 off_cpu 2000000 nanoseconds [preempted]<parse<main",
        f"20000000-20000000 {app} t1/1 allocated 1024 bytes grow<main user=ann id=7"]
    assert listed("wall") == samples[:6]
    assert listed("off_cpu", 15 * MS) == [
        f"15000000-16000000 {app} t1/1 off_cpu 1000000 nanoseconds [off-cpu]<nap<main user=ann",
        samples[5]]
