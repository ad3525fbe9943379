"""Reports and comparisons of measures that no part of ownperf knows by name."""
import json

import pytest
from support.composing import Composition

pytestmark = pytest.mark.quick


def record(built, directory="ownperf.data", factor=1):
    """CPU time, a wait, and 400 samples each of bytes and of a count, in functions of their own."""
    c = Composition(wall=True)
    c.work(0, 400, "main;compute")
    c.wait(400, 100, "main;sleep")
    for i in range(400):
        c.measured(i, "sent", "bytes", 1024 * (factor if i % 4 else 1),
                   "main;upload" if i % 4 else "main;ping", tid=1 + i % 2)
        c.measured(i, "retries", "count", 3, "main;retry")
    return c.write(built, directory)


def test_report_has_only_the_measure_shown(built, tool):
    record(built)
    text = tool("report", "--all", "--measure", "sent").stdout
    assert "The measure shown is sent: 400 KiB in 400 samples.\n" in text
    assert "cpu (400 ms)" in text and "retries (1200)" in text
    assert "0.40 s on a CPU (80.0 %), 0.10 s blocked (20.0 %)" in text
    assert "   self   total  function\n  75.0%   75.0%  upload  (app)\n" in text
    assert "compute" not in text and "blocked in" not in text

    report = json.loads(tool("report", "--json", "--measure", "sent").stdout)
    assert (report["measure"], report["unit"], report["weight"]) == ("sent", "bytes", 400 * 1024)
    assert {f["name"]: f["self"] for f in report["functions"]} == {
        "upload": 300 * 1024, "ping": 100 * 1024, "main": 0}
    assert not any("off_cpu" in f for f in report["functions"])
    assert {"name": "retries", "unit": "count", "samples": 400, "total": 1200} in report["measures"]


def test_filters_keep_a_share_of_the_measure_shown(built, tool):
    record(built)
    text = tool("report", "--measure", "sent", "--thread", "2").stdout
    assert "The filters keep 200 samples (50.0 %)." in text
    assert "sent: 200 KiB in 200 samples that the filters keep." in text


def test_diff_shows_the_measure_in_its_unit(built, tool):
    sides = record(built, "old"), record(built, "new", factor=8)
    text = tool("diff", *sides, "--measure", "sent").stdout
    assert "The functions' figures are of the measure sent.\n" in text
    (row,) = [line.split() for line in text.splitlines() if line.endswith(" upload")]
    assert row[:5] == ["300", "KiB", "2.34", "MiB", "+700%"] and "more" in row

    diff = json.loads(tool("diff", *sides, "--measure", "sent", "--json").stdout)
    assert (diff["measure"], diff["unit"]) == ("sent", "bytes")
    (upload,) = [f["self"] for f in diff["functions"] if f["name"] == "upload"]
    assert (upload["old"], upload["new"]) == (300 * 1024, 2400 * 1024)
