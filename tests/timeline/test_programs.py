"""Reports and exports of many processes keep programs apart, and add up the runs of each."""
import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, run
from support.composing import PID, Composition

pytestmark = pytest.mark.quick


def start(c, time, pid, name, length):
    """A child of the first process, whose one thread has its ID."""
    c.add(time, "fork", pid, PID)
    c.add(time, "exec", pid, name)
    c.add(time, "command", pid, f"{name} --password hunter2")
    c.number("thread", pid, lambda _: c.add(time, "thread", pid, pid, name))
    c.add(time + length, "exit", pid)


def build(wall=False):
    """Three runs of cc1 take 60 ms, one of as takes 30, and the first process takes 10."""
    c = Composition(wall=wall)
    c.work(0, 10, "main;plan")
    for i in range(3):
        start(c, 10 + 20 * i, 200 + i, "cc1", 20)
        c.work(10 + 20 * i, 20, "main;compile", tid=200 + i)
    start(c, 70, 300, "as", 30)
    c.work(70, 30, "main;assemble", tid=300)
    return c


@pytest.fixture
def recording(built, scratch):
    return build().write(built)


def rows(text, heading):
    table = next(part for part in text.split("\n\n") if heading in part.splitlines()[0])
    return [line.split() for line in table.splitlines()[1:]]


def test_programs_are_ranked_with_their_runs_together(tool, recording):
    expected = [["60.0%", "60.0", "ms", "3", "cc1"], ["30.0%", "30.0", "ms", "1", "as"],
                ["10.0%", "10.0", "ms", "1", "app"]]
    assert rows(tool("report").stdout, "processes  program") == expected
    alone = tool("report", "--by", " Program").stdout
    assert rows(alone, "processes  program") == expected and "compile" not in alone
    assert [(p["name"], p["processes"], p["samples"]) for p in tool.report("--from", "30ms")[
        "programs"]] == [("cc1", 2, 40), ("as", 1, 30)]
    assert "module or program" in tool("report", "--by", "size", status=2).stderr


def test_each_program_has_its_own_main(tool, recording):
    tree = rows(tool("report", "--tree").stdout, "call tree")
    assert [(row[0], row[2]) for row in tree][:6] == [
        ("60.0%", "cc1"), ("60.0%", "main"), ("60.0%", "compile"),
        ("30.0%", "as"), ("30.0%", "main"), ("30.0%", "assemble")]
    assert [(n["program"], n["name"], n["depth"]) for n in tool.report()["tree"]][:4] == [
        ("cc1", "main", 0), ("cc1", "compile", 1), ("as", "main", 0), ("as", "assemble", 1)]
    assert tool("export", "--format", "folded").stdout.splitlines() == [
        "cc1;main;compile 60", "as;main;assemble 30", "app;main;plan 10"]


def test_pprof_has_each_program_as_a_root(tool, recording):
    if not shutil.which("go"):
        pytest.skip("Go is not installed")
    tool("export", "-o", "out.pprof")
    traces = run("go", "tool", "pprof", "-traces", "out.pprof").stdout.split("-----------+")[1:-1]
    assert {tuple(trace.split()[-3:]) for trace in traces} == {
        ("compile", "main", "cc1"), ("assemble", "main", "as"), ("plan", "main", "app")}


def test_one_program_has_no_branch(tool, built):
    """Neither when a filter chooses it, nor when the shell that started it had a sample."""
    build().write(built)
    assert tool("export", "--format", "folded", "--process", "as").stdout == "main;assemble 30\n"
    c = Composition()
    c.work(0, 1, "main;start")
    start(c, 1, 200, "cc1", 20)
    c.work(1, 20, "main;compile", tid=200)
    c.write(built)
    assert tool("export", "--format", "folded").stdout == "main;compile 20\nmain;start 1\n"
    assert "processes  program" not in tool("report").stdout


def test_a_wait_names_its_program(tool, built):
    c = build(wall=True)
    c.wait(10, 90, "main;wait_for_jobs")
    c.write(built)
    assert "wait_for_jobs < main  (app)\n" in tool("report", "--all").stdout
    [wait] = tool.report()["wall"]["waits"]
    assert (wait["program"], wait["stack"]) == ("app", ["wait_for_jobs", "main"])


def slices(tool, *options):
    tool("export", "-o", "out.trace.json", *options)
    events = json.loads(Path("out.trace.json").read_text())["traceEvents"]
    ends = [event for event in events if event.get("cat") == "process"]
    assert [event["ph"] for event in ends] == ["b", "e"] * (len(ends) // 2)
    return [(b["pid"], b["args"]["command"], b["ts"] / 1000, e["ts"] / 1000)
            for b, e in zip(ends[::2], ends[1::2])]


def test_the_timeline_has_a_slice_for_each_process(tool, recording):
    assert slices(tool) == [(PID, "app", 0, 101), (200, "cc1", 10, 30), (201, "cc1", 30, 50),
                            (202, "cc1", 50, 70), (300, "as", 70, 100)]
    assert slices(tool, "--arguments", "--process", "cc1", "--from", "55ms") == [
        (202, "cc1 --password hunter2", 55, 70)]


@pytest.mark.extra
def test_perfetto_puts_each_slice_on_its_process(tool, recording):
    engines = list(ROOT.glob("build-perfetto/**/engine_bundle.js"))
    if not engines or not shutil.which("node"):
        pytest.skip("Perfetto's trace processor is not installed: scripts/fetch-perfetto, and node")
    tool("export", "-o", "out.trace.json")
    answers = run("node", ROOT / "tests/trace/perfetto.js", engines[0].parent, "out.trace.json",
                  "select group_concat(name) from stats where severity != 'info' and value",
                  """select group_concat(printf('%d %s %d', pid, s.name, dur / 1e6)) from slice s
                     join process_track t on track_id = t.id join process using (upid)""").stdout
    complaints, found = json.loads(answers.splitlines()[-1])
    assert not complaints and sorted(found.split(",")) == [
        "100 app 101", "200 cc1 20", "201 cc1 20", "202 cc1 20", "300 as 30"]


def test_a_process_is_shown_by_its_latest_title(tool, built):
    c = build()
    c.add(75, "title", 300, "as: starting")
    c.add(80, "title", 300, "as: working for ann")
    c.write(built)
    assert rows(tool("report", "--processes").stdout, "PID")[-1][-5:] == [
        "300", "as:", "working", "for", "ann"]
    assert [p["title"] for p in tool.report()["processes"]] == [None] * 4 + ["as: working for ann"]
    assert "for ann" not in tool("export", "--format", "trace.json").stdout
    assert "for ann" in tool("export", "--format", "trace.json", "--arguments").stdout


def test_idle_time_is_one_figure(tool, built):
    c = build()
    c.write(built)
    assert tool.report()["idle_seconds"] is None
    c.define("target", "the machine")
    c.add(50, "idle", 100_000_000)
    c.add(1000, "idle", 200_000_000)
    c.write(built)
    assert tool.report()["idle_seconds"] == 0.3
    text = tool("report").stdout
    assert text.startswith("the machine\n")
    assert "idle for 0.30 s, 75.0 % of their time" in text and "mostly waited" not in text
