"""The .cpuprofile and .speedscope.json exports, as speedscope and its schema read them."""
import json
from pathlib import Path

import pytest
from support import ROOT, UNPRIVILEGED, run
from support.composing import Composition
from support.profiler import wait_until

pytestmark = pytest.mark.quick

SPEEDSCOPE = ROOT / "viewer/node_modules/speedscope/dist/release"
FORMATS = ["out.cpuprofile", "out.speedscope.json"]
ODD = 'operator"" <a\\b>'


@pytest.fixture
def speedscope(browser):
    """Opens a file, and gives the title and each function's total and self time, as shown."""
    if not SPEEDSCOPE.exists():
        pytest.skip("speedscope is not installed: npm --prefix viewer ci")
    jsonschema = pytest.importorskip("jsonschema", reason="jsonschema is not installed")

    def table():
        return browser.execute_script("""
            return Object.fromEntries([...document.querySelectorAll("tr")]
                .map((row) => [...row.cells].map((cell) => cell.textContent.trim()))
                .filter((cells) => /^[\\d<]/.test(cells[0]))
                .map(([total, self, name]) =>
                    [name, [total, self].map((t) => t.split(" (")[0])]));""")

    def read(name):
        if name.endswith(".json"):
            jsonschema.validate(json.loads(Path(name).read_text()),
                                json.loads((SPEEDSCOPE / "file-format-schema.json").read_text()))
        browser.get("about:blank")
        browser.get((SPEEDSCOPE / "index.html").as_uri() + "#view=sandwich")
        wait_until(lambda: browser.find_elements("id", "file"))
        browser.find_element("id", "file").send_keys(str(Path(name).resolve()))
        wait_until(table, 60)
        return browser.title, table()

    return read


@pytest.mark.parametrize("name", FORMATS)
def test_speedscope_finds_the_weights(speedscope, tool, built, name):
    c = Composition(command='serve "a"', wall=True)
    c.work(0, 100, "main;parse")
    c.sample(150, f"main;parse;{ODD}", weight=50)
    c.wait(150, 200, "main;sleep")
    c.work(350, 30, "main;parse")
    c.work(0, 20, "start;sweep", tid=2)
    c.write(built)
    tool("export", "-o", name, "--arguments")
    title, table = speedscope(name)
    assert table["parse"] == ["180.00ms", "130.00ms"] and table[ODD] == ["50.00ms"] * 2
    assert table["main"][0] == "380.00ms" and table["[off-cpu]"] == ["200.00ms"] * 2
    if name.endswith(".json"):
        assert title.startswith('serve "a"') and "sweep" not in table
        threads = json.loads(Path(name).read_text())["profiles"]
        assert [thread["endValue"] for thread in threads] == [38e7, 2e7]
    else:
        assert table["t1 (thread 1)"][0] == "380.00ms" and "sweep" in table


def test_a_profile_from_memory_keeps_its_title(speedscope, open_page, built):
    run(*UNPRIVILEGED, built / "tests/live/profiles", "timer", "exports", *FORMATS, "out.html")
    page = open_page(path="out.html")
    assert page["title"].text == 'check "out"' and page.widths()["second"] > 50
    assert json.loads(Path(FORMATS[0]).read_text())["title"] == 'check "out"'
    assert "second" in speedscope(FORMATS[0])[1]
    title, table = speedscope(FORMATS[1])
    assert title.startswith('check "out"') and "second" in table
    page.browser.get("about:blank")
    page.browser.get_log("browser")


@pytest.mark.live
def test_a_cpuprofile_is_consistent_and_may_be_empty(auto, programs):
    for flags in (["-F", "999"], ["-F", "0"]):
        auto.record(programs / "split", 200, flags=flags)
        auto("export", "-o", FORMATS[0])
        auto("export", "-o", FORMATS[1])
        report, profile = auto.report(), json.loads(Path(FORMATS[0]).read_text())
        nodes = profile["nodes"]
        assert nodes[0]["callFrame"]["functionName"] == "(root)"
        assert sorted(child for node in nodes for child in node["children"]) == [
            node["id"] for node in nodes[1:]]
        assert (len(profile["samples"]) == len(profile["timeDeltas"])
                == sum(node["hitCount"] for node in nodes))
        assert report["samples"] == sum(
            node["hitCount"] for node in nodes
            if node["callFrame"]["functionName"] not in ("[not sampled]", "[system time]"))
        assert profile["endTime"] - profile["startTime"] == report["weight"] // 1000
        [thread] = json.loads(Path(FORMATS[1]).read_text())["profiles"]
        assert sum(thread["weights"]) == report["weight"]
