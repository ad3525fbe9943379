"""The first screen of a report, and the ways to look closer: focus, hide, --by and callers."""
import json
import random
import re
from collections import Counter

import pytest
from support import run
from support.composing import MS, Composition

pytestmark = pytest.mark.quick
START = "_start;libc.so.6!__libc_start_main;main;"
NEW = "libstdc++.so.6!operator new;libc.so.6!malloc"
LONG = "Table<" + ", ".join(["std::pair<int, std::vector<long> >"] * 4) + ">::scan"


def record(built, work, directory="ownperf.data", waits=None):
    c, now = Composition(wall=bool(waits)), 0
    for stack, length in work.items():
        c.work(now, length, stack)
        now += length
    for stack, length in (waits or {}).items():
        c.wait(now, length, stack)
        now += length
    return c.write(built, directory)


def folded(tool, *options):
    lines = tool("export", "--format", "folded", *options).stdout.splitlines()
    return {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in lines)}


def table(text, heading):
    part = next(part for part in text.split("\n\n") if heading in part.splitlines()[0])
    return [" ".join(line.split()) for line in part.splitlines()[1:]]


@pytest.mark.parametrize("seed", range(6))
def test_focus_and_hide_on_random_stacks(tool, built, seed):
    rng = random.Random(seed)
    names = ["f1", "f2", "f3", "g1", "g2", "libz.so!z1"]
    work = {";".join(rng.choices(names, k=rng.randint(1, 6))): rng.randint(1, 4) for _ in range(60)}
    record(built, work)
    focus, hide = (rng.sample(["f", "1", "g2", "libz", "f3"], rng.randint(0, 2)) for _ in "fh")
    expected = Counter()
    for stack, count in work.items():
        if all(pattern in stack for pattern in focus):
            left = [f.split("!")[-1] for f in stack.split(";") if not any(p in f for p in hide)]
            expected[";".join(left) or "[hidden]"] += count
    options = [f"--focus={p}" for p in focus] + [f"--hide={p}" for p in hide]
    assert folded(tool, *options) == expected
    report = tool.report(*options)
    assert report["samples"] == report["threads"][0]["samples"] == sum(expected.values())
    assert report["programs"][0]["samples"] == report["samples"]
    # This format plays the samples again, and does not read their sums.
    played = json.loads(tool("export", "--format", "speedscope.json", *options).stdout)
    frames = [frame["name"] for frame in played["shared"]["frames"]]
    stacks = played["profiles"][0]["samples"]
    assert {";".join(frames[i] for i in stack) for stack in stacks} == set(expected)


def test_patterns_as_users_copy_them(tool, built):
    record(built, {f"main;{LONG}": 5, "main;scan": 3, "main;libz.so!scan": 2, "main;rescan": 1})
    copied = re.search(r"Table<.*", tool("report").stdout)[0]
    assert "<...>" in copied and copied.endswith("  (app)")
    for pattern, samples in {LONG: 5, copied: 5, copied[:-7]: 5, " table::SCAN\r\n": 5, "scan": 11,
                             '"scan"': 5, "scan  (app)": 3, "scan (libz.so)": 2}.items():
        assert tool.report("--focus", pattern)["samples"] == samples, pattern
    assert tool.report("-f", copied)["function"]["name"] == LONG
    assert "Warning: No sampled function or module matches --hide 'x'" in tool(
        "report", "--hide", "x").stdout
    assert "names no function" in tool("report", "--focus", " ", status=1).stderr


def test_a_wait_stays_one_without_its_marker(tool, built):
    record(built, {"main;work": 10}, waits={"main;rest;libc.so.6!read": 30})
    report = tool.report("--hide", "[off-cpu]", "--hide", "libc", "--focus", "rest")
    assert [(n["name"], n["self"], n["off_cpu"]) for n in report["tree"]] == [
        ("main", 0, 30 * MS), ("rest", 30 * MS, 30 * MS)]
    assert report["wall"]["sampled"]["on_cpu_seconds"] == 0


def test_diff_with_focus_and_hide(tool, built):
    old = record(built, {"main;parse;copy": 100, "main;draw": 50}, "old")
    new = record(built, {"main;parse;copy": 400, "main;draw": 50, "main;check": 80}, "new")
    text = tool("diff", old, new, "--focus", "parse", "--hide", "copy").stdout
    assert re.search(r"100 ms +400 ms .* parse\n", text) and not re.search("copy|draw", text)
    only_new = tool("diff", old, new, "--focus", "check")
    assert "old has no samples to compare: --focus" in only_new.stderr
    assert re.search(r"0 ns +80.0 ms .* check\n", only_new.stdout)


def test_diff_names_the_recording_that_lacks_a_measure(tool, built):
    sides = record(built, {"main": 5}, "a", waits={"main": 5}), record(built, {"main": 5}, "b")
    said = tool("diff", *sides, "--measure", "wall", status=2).stderr
    assert 'b: the recording has no measure "wall"' in said


def test_the_first_screen_leads_with_own_code(tool, built):
    work = {f"{START}count;std::map<int>::insert;std::_Rb_tree::add;{NEW}": 50,
            f"{START}count": 10, f"{START}std::sort;less": 20}
    record(built, work | {f"{START}f{i}": 1 for i in range(20)})
    text = tool("report").stdout
    assert len(text.splitlines()) <= 26 and not re.search("malloc|_start|0 lost", text)
    assert table(text, "function")[:3] == [
        "60.0% 10.0% 60.0% count (app)", "50.0% in std::map::insert",
        "20.0% 20.0% 20.0% less (app)"]
    assert table(text, "call tree")[:3] == ["100.0% 0.0% main", "60.0% 60.0% count",
                                            "20.0% 20.0% less"]
    assert text.index("call tree") < text.index("Hz achieved")
    everything = tool("report", "--all").stdout
    assert all(word in everything for word in ("malloc", "_start", "0 lost", "f19", "TID"))


def test_a_long_chain_of_callers_is_shortened(tool, built):
    chain = ";".join(f"f{i}" for i in range(30))
    record(built, {f"{chain};left": 6, f"{chain};right": 4})
    assert table(tool("report").stdout, "call tree") == [
        "100.0% 0.0% f0", "100.0% 0.0% ... f29", "60.0% 60.0% left", "40.0% 40.0% right"]


def test_warnings_come_first(tool, built):
    c = Composition()
    c.work(0, 10, "main")
    c.add(5, "warning", 0, 0, "test", "The clock jumped.")
    c.write(built)
    for options in ([], ["--tree"], ["-f", "main"]):
        assert tool("report", *options).stdout.splitlines()[1] == "Warning: The clock jumped."


def test_waits_count_for_their_places(tool, built):
    record(built, {"main;work": 10}, waits={"main;fetch;libc.so.6!read": 90})
    text = tool("report").stdout
    assert table(text, "function")[:2] == ["90.0% 0.0% 90.0% fetch (app)", "90.0% blocked in read"]
    functions = tool("report", "--functions").stdout
    assert table(functions, "function")[0] == "90.0% 90.0% 90.0% read (libc.so.6)"
    assert "[off-cpu]" not in text + functions
    assert tool.report()["functions"][0]["name"] == "[off-cpu]"


def test_callers_to_any_depth_with_recursion_folded(tool, built):
    vector = f"std::vector::push_back;std::allocator::allocate;{NEW}"
    record(built, {f"{START}fill;{vector}": 50, f"{START}{'walk;' * 3}libc.so.6!malloc": 10,
                   f"{START}{'walk;' * 7}libc.so.6!malloc": 10,
                   f"{START}{'list;item;' * 2}libc.so.6!malloc": 15,
                   f"{START}{'list;item;' * 5}libc.so.6!malloc;libc.so.6!brk": 15})
    assert table(tool("report", "-f", "malloc").stdout, "callers") == [
        "85.0% 100.0% malloc", "50.0% 50.0% operator new", "50.0% 50.0% std::vector::push_back",
        "50.0% 50.0% fill", "50.0% 50.0% main", "15.0% 30.0% item (recursive)", "15.0% 30.0% list",
        "15.0% 30.0% main", "20.0% 20.0% walk (recursive)", "20.0% 20.0% main"]
    tree = tool.report("-f", "malloc")["function"]["caller_tree"]
    assert [(n["name"], n["depth"]) for n in tree[:4]] == [
        ("malloc", 0), ("operator new", 1), ("std::allocator::allocate", 2),
        ("std::vector::push_back", 3)]
    assert "std::allocator::allocate" in tool("report", "-f", "malloc", "--all").stdout

    calls = table(tool("report", "--tree").stdout, "call tree")
    assert [row for row in calls if "walk" in row] == ["20.0% 0.0% walk (recursive)"]
    assert sum(n["name"] == "walk" for n in tool.report()["tree"]) == 7


def test_by_line_file_and_module(tool, built, scratch):
    """The samples are composed, at the real addresses of a program with an inlined call."""
    (scratch / "leaf.h").write_text(
        'static inline void leaf(void) {\n__asm__ volatile("in_leaf: nop");\n}\n')
    (scratch / "p.c").write_text(
        '#include "leaf.h"\nint main(void) {\nleaf();\n__asm__ volatile("in_main: nop");\n}\n')
    run("gcc", "-O1", "-g", "-Wl,--build-id=0x0123456789abcdef", "p.c", "-o", "p")
    symbols = {words[2]: int(words[0], 16) for words in
               map(str.split, run("nm", "--defined-only", "p").stdout.splitlines())}
    c = Composition()
    c.work(0, 10, "libz.so!inflate")
    c.define("module", 2, 0, scratch / "p", "0123456789abcdef")
    c.ids["module"]["app"] = 2
    c.define("function", 2, 2, symbols["main"], "main")
    for number, label, start, length in [(2, "in_leaf", 10, 60), (3, "in_main", 70, 30)]:
        c.define("frame", number, 2, symbols[label])
        c.ids["frame"][label] = number
        c.work(start, length, label)
    c.write(built)

    report = tool.report("--by", "line", "--by", "file", "--by", "module")
    header, source = str(scratch / "leaf.h"), str(scratch / "p.c")
    assert [(r["name"], r["file"], r["line"], r["self"] / MS, r["total"] / MS)
            for r in report["lines"]] == [
        ("leaf", header, 2, 60, 60), ("main", source, 4, 30, 30),
        ("inflate", None, None, 10, 10), ("main", source, 3, 0, 60)]
    assert [(r["name"], r["self"] / MS, r["total"] / MS) for r in report["files"]] == [
        (header, 60, 60), (source, 30, 90), ("libz.so", 10, 10)]
    assert table(tool("report", "--by", "module").stdout, "module") == [
        "90.0% 90.0% p", "10.0% 10.0% libz.so"]
    assert table(tool("report", "--by", "line").stdout, "line")[0] == (
        "60.0% 60.0% leaf.h:2 leaf (inlined, p)")
    # Hiding an inlined function leaves the line that called it.
    assert table(tool("report", "--by", "line", "--hide", "leaf  (inlined, p)").stdout, "line")[
        0] == "60.0% 60.0% p.c:3 main (p)"


@pytest.mark.parametrize("settings, reason", [
    ({}, "Give it more work"), ({"rate": 0}, "without -F 0"),
    ({"trigger": "page-faults"}, "the event was too rare")])
def test_an_empty_recording_says_why(tool, built, scratch, settings, reason):
    Composition(**settings).write(built)
    assert reason in tool("report").stdout and reason in " ".join(tool.report()["summary"])
    assert reason in tool("diff", "ownperf.data", "ownperf.data", status=2).stderr
    for extension in "folded pprof cpuprofile speedscope.json trace.json svg html".split():
        assert reason in tool("export", "-o", f"out.{extension}").stderr
    assert "There are no samples to show" in (scratch / "out.svg").read_text()


def test_an_empty_page_says_why(open_page, built):
    Composition().write(built)
    assert "Give it more work" in open_page()["warnings"].text
