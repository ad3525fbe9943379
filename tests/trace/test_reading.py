"""Reports, the Perfetto export, and damaged recordings."""
import json
import random
import shutil
from pathlib import Path

import pytest
from support import ROOT, run
from support.traces import Trace


def test_the_report_agrees_with_babeltrace(record, tool):
    record("emit", "spans", 500)
    trace, report = Trace(), tool.report()
    spans = {row["name"]: row for row in report["spans"]}
    durations = sorted(trace.numbers("work:end", "duration"))
    work = spans["work"]
    assert (work["count"], work["total_ns"], work["max_ns"]) == (500, sum(durations), durations[-1])
    assert work["median_ns"] == pytest.approx(durations[249], rel=0.004)
    assert work["p99_ns"] == pytest.approx(durations[494], rel=0.004)
    assert work["counters"] == [
        {"name": name, "spans": 500,
         "total": sum(trace.numbers("work:end", name.replace("-", "_")))}
        for name in ("task-clock", "page-faults")]
    assert 0 < work["counters"][0]["total"] <= work["total_ns"] * 1.5
    assert spans["sleep"]["total_ns"] > 6e7 > 10 * spans["sleep"]["counters"][0]["total"]
    assert spans["no handle"]["counters_unread"] == 1 and not spans["no handle"]["counters"]
    assert report["tracepoints"] == [{"name": "totals", "count": 3}]
    totals = trace.numbers("totals", "task_clock")
    assert totals == sorted(totals) and totals[0] > work["counters"][0]["total"]

    text = tool("report").stdout
    assert all(word in text for word in ("median", "p99", "task-clock", "totals", "0 dropped"))
    assert 0 < tool.report("--from", (trace.named("sleep:begin")[0].time - trace.all[0].time) / 1e9
                           )["events"] <= 12


def test_a_pattern_that_matches_nothing_is_explained(record, tool):
    assert "report --tracepoints" in record("emit", "crowd", patterns="cuont").stderr
    assert "point  count  (" in tool("report", "--tracepoints").stdout
    assert "No tracepoints were found" in tool.record("true", flags=["--trace", "*"]).stderr


def export_spans(record, tool):
    record("emit", "spans", 2000, flags=["-F", "999"])
    tool("export", "-o", "out.trace.json")
    return tool.report()


def test_the_export_has_every_sample_and_span(record, tool):
    report = export_spans(record, tool)
    events = json.loads(Path("out.trace.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "sample" for event in events) == report["samples"] > 0
    assert sum(event["ph"] == "X" for event in events) == 4004


@pytest.mark.extra
def test_perfetto_opens_the_export(record, tool):
    report = export_spans(record, tool)
    engines = list(ROOT.glob("build-perfetto/**/engine_bundle.js"))
    if not engines or not shutil.which("node"):
        pytest.skip("Perfetto's trace processor is not installed: scripts/fetch-perfetto, and node")
    expected = {
        "select group_concat(name) from stats where severity != 'info' and value": "",
        """select thread.name || count(*) from slice s join slice parent on s.parent_id = parent.id
           join thread_track t on s.track_id = t.id join thread using (utid)
           where s.name = 'burn' and parent.name = 'work'""": "emit2000",
        "select max(extract_arg(arg_set_id, 'args.round')) from slice where name = 'work'": "1999",
        "select count(*) from slice where category = 'sample'": str(report["samples"]),
        """select count(*) from counter join counter_track t on track_id = t.id
           where t.name like 'totals%task-clock'""": "3"}
    answers = run("node", Path(__file__).with_name("perfetto.js"), engines[0].parent,
                  "out.trace.json", *expected).stdout
    assert json.loads(answers.splitlines()[-1]) == list(expected.values())


def test_a_damaged_recording_is_refused_and_repaired(record, tool):
    record("emit", "die", 20000, 9, status=-9)
    chance = random.Random(1)
    for damage in ["cut", "flip", "definitions", "metadata"]:
        shutil.copytree("ownperf.data", damage)
        name = {"definitions": "events", "metadata": "metadata"}.get(damage, "trace-0")
        data = bytearray(Path(damage, name).read_bytes())
        at = 100 if damage == "definitions" else chance.randrange(len(data) // 2, len(data) - 100)
        data[at] ^= 1
        Path(damage, name).write_bytes(data if damage == "flip" else data[:at])
        if damage in ("flip", "metadata"):
            assert "ownperf repair" in run(tool.ownperf, "report", damage, status=1).stderr
        run(tool.ownperf, "repair", damage)
        kept = Trace(damage).numbers("count", "n")
        assert kept == list(range(len(kept)))
        assert (len(kept) == 20000) == (damage == "metadata")
        assert bool(kept) == (damage != "definitions")


def test_the_example(record, tool):
    record("example")
    report = tool.report()
    assert {row["name"]: row["count"] for row in report["spans"] + report["tracepoints"]} == {
        "request": 2000, "checksum": 2000, "reply": 2000, "cache.miss": 40}
