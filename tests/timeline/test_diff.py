"""`ownperf diff`."""
import json
import math
import random
from pathlib import Path

import pytest
from support.composing import MS, Composition
from support.pages import Page

pytestmark = pytest.mark.quick

BASE = {"main;parse;scan": 600, "main;render": 300, "main;log": 100}


def profile(work, **options):
    c, time = Composition(**options), 0
    for stack, length in work.items():
        c.work(time, round(length), stack)
        time += round(length)
    return c


def requests(length, cpu=None, pressure=0, count=200):
    c = Composition(rate=0)
    for i in range(count):
        c.span(1000 * i, length * (1 + i % 10 / 100), cpu=cpu)
    if pressure is not None:
        c.pressure(pressure)
    return c


@pytest.fixture
def compare(tool, built):
    def compared(old, new, *arguments):
        result = tool("diff", old.write(built, "old"), new.write(built, "new"), "--json",
                      "--threshold", 0, *arguments, status=None)
        report = json.loads(result.stdout)
        assert result.returncode == {"pass": 0, "regression": 1, "unclear": 3}[report["outcome"]]
        assert (report["outcome"] == "regression") == bool(report["regressions"])
        return report

    return compared


def changed(report, part="self"):
    return {row["name"]: row[part]["verdict"] for row in report["functions"]
            if row[part]["verdict"] in ("faster", "slower")}


def test_a_slower_function_fails_past_the_threshold(compare, tool):
    report = compare(profile(BASE), profile({**BASE, "main;render": 900}))
    assert changed(report) == {"render": "slower"} and report["by"] == "totals"
    render = report["functions"][0]["self"]
    assert (render["old"], render["new"]) == (300 * MS, 900 * MS)
    assert "slower ! render" in tool("diff", "old", "new").stdout
    tool("diff", "old", "new", "--threshold", " 59 %", status=1)
    assert "No regression of 61 %" in tool("diff", "old", "new", "--threshold=61").stdout
    assert "faster   render" in tool("diff", "new", "old", "--threshold=0").stdout

    tool("diff", "old", "new", "-o", "out.folded")
    assert Path("out.folded").read_text().splitlines() == [
        "main;parse;scan 600 600", "main;render 300 900", "main;log 100 100"]


@pytest.mark.parametrize("new, expected", [
    ({**BASE, "main;parse;scan": 150}, {"scan": "faster"}),
    ({**BASE, "main;parse;scan": 1200}, {"scan": "slower"}),
    ({**BASE, "main;encrypt": 150}, {"encrypt": "slower"}),
    ({stack: 1.5 * length for stack, length in BASE.items()}, {}),
    ({stack: 4 * length for stack, length in BASE.items()},
     dict.fromkeys(["scan", "render", "log"], "slower")),
    ({"main;parse.part.0;scan.isra.3": 600, "main;render.cold": 300, "main;log": 100}, {})])
def test_verdicts(compare, new, expected):
    assert changed(compare(profile(BASE), profile(new))) == expected


def test_a_change_spread_over_callees_shows_in_their_caller(compare):
    def spread(length):
        return profile({**BASE, **{f"main;format;helper{i}": length for i in range(40)}})

    report = compare(spread(3), spread(12))
    assert not changed(report) and changed(report, "total") == {"format": "slower"}


def test_less_noise_finds_less_change(compare):
    old = profile({stack: 10 * length for stack, length in BASE.items()})
    new = profile({"main;parse;scan": 6000, "main;render": 3600, "main;log": 1000})
    assert not changed(compare(old, new))
    assert changed(compare(old, new, "--noise", 0)) == {"render": "slower"}


def test_runs_that_did_not_end_are_compared_by_shares(compare):
    longer = profile({stack: 5 * length for stack, length in BASE.items()}, ends=False)
    report = compare(profile(BASE), longer)
    assert report["by"] == "shares" and not report["regressions"]
    assert compare(profile(BASE), longer, "--totals")["regressions"]


def test_chance_and_a_noisy_machine_raise_no_alarm(compare):
    chance = random.Random(3)

    def run():
        speed = chance.uniform(1, 1.6)
        means = (speed * chance.uniform(1, 1.3) * 600 / rank for rank in range(1, 150))
        return profile({f"main;part{i % 7};f{i}": max(0, chance.gauss(mean, math.sqrt(mean)))
                        for i, mean in enumerate(means)})

    assert [compare(run(), run())["regressions"] for _ in range(6)] == [0] * 6


@pytest.mark.parametrize("old, new, verdict", [
    (requests(2.5), requests(2), "same"),
    (requests(2), requests(2.5), "unclear"),
    (requests(2), requests(5), "slower"),
    (requests(5), requests(2, pressure=1), "faster"),
    (requests(2, cpu=2), requests(12, cpu=2, pressure=0.9), "unclear"),
    (requests(2), requests(12, pressure=None), "unclear"),
    (requests(2), requests(80, pressure=0.9), "slower"),
    (requests(2, cpu=2), requests(12, cpu=6, pressure=0.9), "slower"),
    (requests(0.2, cpu=0.01), requests(0.6, cpu=0.01), "unclear"),
    (requests(0.2, cpu=0.01), requests(2, cpu=0.01), "slower"),
    (requests(0.01, count=1), requests(3, count=1), "unclear")])
def test_spans(compare, old, new, verdict):
    report = compare(old, new)
    assert report["spans"][0]["verdict"] == verdict
    assert report["spans"][0]["regression"] == (verdict == "slower")


def test_spans_on_one_side_only(compare, tool):
    old, new = requests(2), requests(2)
    old.span(0, 1, "gone", tid=2)
    new.span(0, 1, "come", tid=2)
    assert {row["name"]: row["verdict"] for row in compare(old, new)["spans"]} == {
        "request": "same", "gone": "removed", "come": "added"}
    assert "No change is beyond the noise" in tool("diff", "old", "new").stdout


def test_failures_are_not_regressions(tool, built):
    profile(BASE).write(built, "time")
    profile(BASE, trigger="page-faults").write(built, "faults")
    Composition(rate=0).write(built, "empty")
    for arguments, said in [(["time"], "two recordings"), (["time", "missing"], "missing"),
                            (["time", "faults"], "same -e"),
                            (["time", "faults"], "the measure cpu with "),
                            (["time", "empty"], "nothing to"),
                            (["time", "time", "--threshold", "much"], "--threshold takes"),
                            (["time", "time", "--totals", "--shares"], "not both"),
                            (["time", "time", "-o", "out.png"], ".html or .folded")]:
        assert said in tool("diff", *arguments, status=2).stderr


@pytest.mark.live
def test_real_runs(auto, programs, built):
    for directory, length in [("first", 250), ("second", 250), ("longer", 1200)]:
        auto.record(programs / "split", length, flags=["-o", directory])
    same = ["diff", "first", "second", "--threshold", 1, "--no-debug-info"]
    assert auto(*same, status=None).returncode in (0, 3)
    auto("diff", "first", "longer", "--threshold", 1, "--no-debug-info", status=1)

    for directory in ("first", "second"):
        auto.record(built / "tests/timeline/service", 120, flags=["-o", directory, "--trace", "*"])
    assert auto(*same, status=None).returncode in (0, 3)


def test_the_differential_flame_graph(open_page, tool, built):
    profile({**BASE, "main;retired": 200}).write(built, "old")
    profile({**BASE, "main;render": 1300}).write(built, "new")
    report = json.loads(tool("diff", "old", "new", "-o", "diff.html", "--json").stdout)
    noise = report["functions"][0]["self"]["noise"] / (300 * MS)
    page = open_page(path="diff.html")
    assert page.texts(".frame.slower") == ["render"] and page.widths()["render"] == 65
    assert {"scan", "log"} <= set(page.texts(".frame.same"))
    page.frames()["render"].click()
    assert "300 ms → 1.30 s +333 %" in page["detail"].text
    page["widths"].send_keys("Widths: o")
    assert page.texts(".frame.faster") == ["retired"] and page.widths()["render"] == 25
    page["show-table"].click()
    assert page.rows("#table tbody")[0][:5] == [
        "slower !", "300 ms", "1.30 s", "+333 %", f"{100 * noise:.0f} %"]


def test_the_page_says_what_the_text_says(open_page, tool, built):
    profile(BASE).write(built, "old")
    profile({stack: 1.59 * length for stack, length in BASE.items()}).write(built, "new")
    said = tool("diff", "old", "new", "--threshold", 5, "-o", "diff.html", status=3).stdout
    page = open_page(path="diff.html")
    assert page.texts("#total-changes p")[0].endswith(said.splitlines()[-1])
    assert page.rows("#total-changes tbody")[0] == [
        "unclear", "1.00 s", "1.59 s", "+59.0 %", "77 %", "CPU time"]
    assert {"all", "main", "scan"} <= set(page.texts(".frame.unclear"))
    page.frames()["scan"].click()
    assert "+59 % (the function: unclear)" in page["detail"].text


def test_an_inverted_page_colours_no_callers(open_page, tool, built):
    profile(BASE).write(built, "old")
    profile({**BASE, "main;parse;scan": 2400}).write(built, "new")
    tool("diff", "old", "new", "-o", "diff.html")
    page = open_page(path="diff.html")
    assert {"parse", "scan"} <= set(page.texts(".frame.slower.regression"))
    page["invert"].click()
    assert set(page.texts(".frame.slower")) - {"all"} == {"scan"}


def test_the_page_is_right_after_going_back(open_page, browser, tool, built):
    profile(BASE).write(built, "old")
    profile({**BASE, "main;render": 1300}).write(built, "new")
    tool("diff", "old", "new", "-o", "diff.html")
    page = open_page(path="diff.html")
    page["widths"].send_keys("Widths: o")
    page["search"].send_keys("scan")
    page.script("addEventListener('unload', () => {})")  # or the browser keeps the page as it is
    browser.get("about:blank")
    browser.back()

    page = Page(browser)
    assert page.texts(".frame.slower")[-1] == "render" and not page.texts(".frame.faster")
    assert page.widths()["render"] == {"old": 30, "new": 65}[page["widths"].get_attribute("value")]
    assert bool(page["search"].get_attribute("value")) == bool(page["matches"].text)
