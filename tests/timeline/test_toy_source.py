"""A source in one small file, tests/sources/toy.c, records a measure of its own. The command that
knows nothing of it then shows that measure everywhere."""
import gzip
import json
import os
from pathlib import Path

import pytest
from support import ROOT, run
from support.profiler import perf_allowed

STACK = "workshop;make_toy"


@pytest.fixture(scope="module")
def with_toy(built):
    # The timer engine looks for these beside the library.
    for name in ("libownperf-preload.so", "ownperf-platforms"):
        (built / "tests/sources" / name).symlink_to(built / name)
    return built / "tests/sources/ownperf-with-toy"


@pytest.fixture
def record(with_toy, scratch):
    def record(count, *options):
        run(with_toy, "record", "-q", *options, "--", "true",
            env=os.environ | {"TOY_COUNT": str(count)})
    return record


def folded(tool):
    return tool("export", "--measure", "toys", "--format", "folded").stdout.split()


def test_it_is_small():
    assert len((ROOT / "tests/sources/toy.c").read_text().splitlines()) < 100


@pytest.mark.parametrize("options", ["--engine perf", "--engine timer", "--engine paced --wall",
                                     "--trace=* -F0"])
def test_it_records_beside_any_other_source(tool, ownperf, record, options):
    if options.endswith("perf") and not perf_allowed(ownperf):
        pytest.skip("perf events are denied here")
    record(5, *options.split())
    assert folded(tool) == [STACK, "5000"]


def test_the_report(tool, record):
    record(5)
    assert "toys" in tool("report").stdout
    assert "make_toy" in tool("report", "--measure", "toys").stdout
    report = tool.report("--measure", "toys")
    assert (report["unit"], report["samples"], report["weight"]) == ("bytes", 5, 5000)
    assert [(f["name"], f["self"], f["total"]) for f in report["functions"]] == [
        ("make_toy", 5000, 5000), ("workshop", 0, 5000)]


def test_every_export(tool, record):
    def export(extension):
        tool("export", "--measure", "toys", "-o", f"out.{extension}")
        return Path(f"out.{extension}").read_bytes()

    record(5)
    assert export("folded").decode().split() == [STACK, "5000"]
    assert b"<title>make_toy (100.00 %)</title>" in export("svg")
    assert all(word in gzip.decompress(export("pprof")) for word in (b"toys", b"make_toy"))
    assert [(p["unit"], p["endValue"]) for p in json.loads(export("speedscope.json"))["profiles"]
            ] == [("bytes", 5000)]
    cpuprofile = json.loads(export("cpuprofile"))
    assert cpuprofile["endTime"] - cpuprofile["startTime"] == 5000
    assert "make_toy" in [node["callFrame"]["functionName"] for node in cpuprofile["nodes"]]
    assert [(e["name"], e["args"]["weight"]) for e in json.loads(export("trace.json"))[
        "traceEvents"] if e.get("cat") == "sample"] == [("make_toy", 1000)] * 5
    assert run("babeltrace2", "ownperf.data").stdout.count("ownperf:measured_sample:") == 5


def test_a_comparison(tool, record):
    record(300, "-o", "old")
    record(900, "-o", "new")
    gate = ["--measure", "toys", "--threshold", "10"]
    result = json.loads(tool("diff", "old", "new", "--json", *gate, status=1).stdout)
    assert result["unit"] == "bytes"
    assert {function["name"] for function in result["functions"]} == {"workshop", "make_toy"}
    tool("diff", "new", "old", *gate)


def test_the_page(record, open_page):
    record(1024)
    page = open_page()
    assert "toys" in page.measures()
    assert page.choose_measure("toys").startswith("1,024 samples, 1")
    assert page.widths()["make_toy"] == 100
