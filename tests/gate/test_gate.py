"""`ownperf diff --threshold` passes nothing that it saw get slower."""
import json
import os
import random
import re
from pathlib import Path

import pytest
from support import ROOT, run
from support.composing import MS, Composition

pytestmark = pytest.mark.quick

WORK = {"main;parse": 500, "main;render": 300, "main;log": 200}
PASS, REGRESSION, UNCLEAR = 0, 1, 3


def program(work=WORK, scale=1, sleep=0, system=0, **options):
    """`system` is CPU time that has no samples, and `sleep` comes at the end."""
    c, time = Composition(**options), 0
    for stack, length in work.items():
        c.work(time, round(scale * length), stack)
        time += round(scale * length)
    c.cpu_time += system * MS
    if options.get("wall"):
        c.wait(time, sleep or 1, "main;nap")
    else:
        c.add(time + sleep, "cpu_time", 0, 0, 0)
    return c


@pytest.fixture
def gate(tool, built):
    def judged(old, new, *arguments, status, threshold=5):
        sides = [[c.write(built, f"{name}{i}") for i, c in enumerate(side)]
                 for name, side in [("old", old), ("new", new)]]
        return json.loads(tool("diff", *sides[0], "--vs", *sides[1], "--json", "--threshold",
                               threshold, *arguments, status=status).stdout)

    return judged


@pytest.mark.parametrize("options, change, total, status", [
    ({}, {"scale": 1.04}, "cpu", PASS),
    ({}, {"scale": 0.5}, "cpu", PASS),
    ({}, {"scale": 1.06}, "cpu", UNCLEAR),
    ({}, {"scale": 1.5}, "cpu", UNCLEAR),
    ({}, {"scale": 2}, "cpu", REGRESSION),
    ({}, {"system": 100}, "cpu", UNCLEAR),
    ({}, {"system": 2000}, "cpu", REGRESSION),
    ({}, {"sleep": 3000}, "elapsed", UNCLEAR),
    ({}, {"sleep": 30000}, "elapsed", REGRESSION),
    ({"wall": True}, {"sleep": 3000}, "wall", UNCLEAR),
    ({"ends": False}, {"scale": 3}, "cpu", UNCLEAR)])
def test_totals(gate, options, change, total, status):
    report = gate([program(**options)], [program(**options, **change)], status=status)
    assert report["totals"][total]["regression"] == (status == REGRESSION)
    assert (report["totals"][total]["verdict"] == "unclear") == (status == UNCLEAR)


def test_sleep_is_a_regression_on_a_machine_that_is_known_to_be_idle(gate):
    old, new = program(), program(sleep=3000)
    old.pressure(0)
    new.pressure(0)
    assert gate([old], [new], status=REGRESSION)["totals"]["elapsed"]["regression"]


def test_a_doubt_points_to_compare_and_fails_only_a_gate(gate, tool):
    gate([program()], [program(scale=1.5)], status=UNCLEAR)
    said = tool("diff", "old0", "new0").stdout
    assert "Unclear: CPU time rose by 50.0 %" in said and "`ownperf compare`" in said
    tool("diff", "old0", "new0", "--threshold", 51)
    tool("diff", "old0", "new0", "--threshold", 5, "--noise", 5, status=REGRESSION)
    tool("diff", "old0", "new0", "--threshold", 5, "--shares")
    tool("diff", "old0", "new0", "--threshold", 5, "--thread", "t1", status=UNCLEAR)


def test_a_rise_that_a_fall_elsewhere_hides(gate):
    new = program({"main;parse": 680, "main;render": 200, "main;log": 120})
    assert gate([program()], [new], status=UNCLEAR)["functions"][0]["name"] == "parse"


def test_no_seen_rise_passes(tool, built):
    chance = random.Random(5)
    program().write(built, "old")
    for _ in range(12):
        more = {"scale": chance.uniform(0.8, 1.2), "sleep": chance.choice([0, 150]),
                "system": chance.choice([0, 150])}
        program(**more).write(built, "new")
        rise = 100 * (more["scale"] - 1) + max(more["sleep"], more["system"]) / 10
        threshold = chance.uniform(0, 20)
        result = tool("diff", "old", "new", "--threshold", threshold, status=None)
        assert result.returncode in ((1, 3) if rise > threshold + 0.3 else (0, 1, 3))
        assert result.returncode == PASS or rise > threshold - 0.3


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)])
def test_an_incomplete_recording_never_passes(tool, built, side, damage):
    for name in ("old", "new"):
        c = program()
        c.span(10, 40)
        c.write(built, name)
    tool("diff", "old", "new", "--threshold", 5)
    damage(f"{side}/trace-0")
    result = tool("diff", "old", "new", "--threshold", 5, status=UNCLEAR)
    assert f"{side} is incomplete: " in result.stderr
    assert f"{side.title()} is incomplete: " in result.stdout and "trace-0" in result.stdout
    assert not json.loads(tool("diff", "old", "new", "--json").stdout)[side]["complete"]


@pytest.mark.live
@pytest.mark.parametrize("ending, status", [("exit 7", 7), ("kill -KILL $$", 137)])
def test_a_run_that_failed_early_never_passes(user, programs, ending, status):
    user.record(programs / "split", 200, flags=["-o", "old"])
    user.record("sh", "-c", ending, flags=["-o", "new"], status=None)
    assert [user.report(name)["status"] for name in ("old", "new")] == [0, status]
    result = user("diff", "old", "new", "--threshold", 1000, status=UNCLEAR)
    assert f"with status 0, then {status}" in result.stdout


@pytest.mark.live
def test_a_recording_in_pieces_is_compared_whole(user, programs):
    for name, length in [("old", 250), ("new", 650)]:
        user.record(programs / "split", length, flags=["-o", name, "--rotate", "100ms"])
    report = json.loads(user("diff", "old", "new", "--threshold", 5, "--json", "--no-debug-info",
                             status=REGRESSION).stdout)
    assert report["totals"]["cpu"]["change_percent"] == pytest.approx(160, abs=20)
    assert "piece 1 alone" in user("diff", "old/piece-000001", "new/piece-000001").stdout


def test_several_recordings_measure_their_noise(gate):
    def runs(work, scales):
        return [program(work, scale) for scale in scales]

    steady, slower = [0.995, 1, 1.005], {**WORK, "main;render": 400}
    report = gate(runs(WORK, steady), runs(slower, steady), status=REGRESSION)
    cpu = report["totals"]["cpu"]
    assert (cpu["old"], report["old"]["runs"]) == (pytest.approx(1000 * MS, rel=0.001), 3)
    assert 7 < cpu["low_percent"] < 10 < cpu["high_percent"] < 13
    assert [f["name"] for f in report["functions"] if f["regression"]] == ["render", "main"]

    gate(runs(WORK, steady), runs(WORK, [1.2]), status=REGRESSION)
    gate(runs(WORK, [0.6, 1, 1.5]), runs(WORK, [1.2, 2, 3]), status=UNCLEAR)
    gate(runs(WORK, steady), runs(WORK, steady), status=PASS)


def test_several_recordings_of_spans(gate):
    def runs(lengths):
        made = [Composition(rate=0) for _ in lengths]
        for c, length in zip(made, lengths):
            c.span(0, length)
            c.span(1000, 1, "last")
        return made

    report = gate(runs([10, 10.1, 10.2, 10.1]), runs([12, 12.1, 12.2]), status=REGRESSION)
    assert [(s["name"], s["verdict"], s["new"]["count"]) for s in report["spans"]] == [
        ("request", "slower", 3), ("last", "same", 3)]


def test_overloads_are_matched_apart_and_a_changed_signature_still_matches(gate):
    old = {"main;_Z7converti": 300, "main;_Z7convertd": 100, "main;_Z4loadi": 600}
    new = {"main;_Z7convertd": 400, "main;_Z7converti.isra.0": 300, "main;_Z4loadl": 600}
    rows = gate([program(old)], [program(new)], status=REGRESSION)["functions"]
    assert {f["name"]: (f["self"]["old"] / MS, f["self"]["new"] / MS) for f in rows} == {
        "convert(double)": (100, 400), "convert(int)": (300, 300), "load": (600, 600),
        "main": (0, 0)}


@pytest.mark.live
def test_a_rebuild_in_place_makes_no_inlined_function_new(user):
    source = Path("app.c")
    for version, name in enumerate(["old", "new"]):
        source.write_text(f"""#include "programs/burn.h"
            static inline __attribute__((always_inline)) void inner(void) {{ BURN(150); }}
            int main(int argc, char **argv) {{ inner(); return argc == {version + 2}; }}""")
        run("cc", "-O2", "-g", f"-I{ROOT}/tests", source, "-o", "app")
        user.shallow().record("./app", flags=["-o", name])

    def names(*recordings):
        report = json.loads(user("diff", "--json", *recordings).stdout)
        assert not report["regressions"]
        return {function["name"] for function in report["functions"]}

    assert "inner" in names("new", "new") and "inner" not in names("old", "new")


def test_rows_of_a_sample_or_two_stay_out(tool, built):
    program({**WORK, "main;once": 1, "main;twice": 2, "main;thrice": 3}).write(built, "both")
    said = tool("diff", "both", "both").stdout
    assert "thrice" in said and "twice" not in said and "once" not in said and "more" not in said


def test_markdown_keeps_names_as_text_and_arguments_out(tool, built):
    name = "operator|`<b>@all"
    program({f"main;{name}": 100}, command="app --password=secret").write(built, "old")
    program({f"main;{name}": 400}, command="app --password=other").write(built, "new")
    text = tool("diff", "old", "new", "--markdown", "-o", "out.md", "-o", "out.json").stdout
    assert text == Path("out.md").read_text()
    assert re.match(r"\*\*\d regressions \(!\)\.\*\*\n", text)
    assert "| `` operator\\|`<b>@all `` |" in text
    for table in re.findall(r"(?:^\|.*\n)+", text, re.M):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1
    assert "password" not in text + Path("out.json").read_text()
    assert "=secret" in tool("diff", "old", "new", "--markdown", "--arguments").stdout


@pytest.mark.parametrize("arguments, said", [
    ("a a a", "--vs"), ("a --vs", "one after"), ("--vs a", "before it"),
    ("a --vs a --vs a", "twice"), ("a a --vs a --noise 5", "measured"),
    ("a a --json --markdown", "not both")])
def test_mistakes(tool, built, arguments, said):
    program().write(built, "a")
    assert said in tool("diff", *arguments.split(), status=2).stderr
