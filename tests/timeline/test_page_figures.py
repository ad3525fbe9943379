"""The HTML report's figures are those of `report`, under any filter and for any measure."""
import json
import random
import re
from collections import Counter

import pytest
from support.composing import MS, PID, Composition, three_faults

STACKS = ["main;parse", "main;parse;scan", "main;walk;walk;copy", "main;render;copy"]
TENANTS = ["", "tenant=1", "tenant=12", "tenant=2"]
LENGTH = 300


def random_recording(chance):
    """Waits overlap and outweigh their intervals, and spans nest and overlap. Returns the spans
    too, each as its thread, name, group, start and end in nanoseconds."""
    c, spans = Composition(wall=True), []
    for tid in (1, 2, 3):
        for _ in range(150):
            c.sample(chance.randrange(LENGTH), chance.choice(STACKS), tid, chance.uniform(0.5, 2),
                     chance.choice(TENANTS))
            c.measured(chance.uniform(0, LENGTH), "litter", "bytes", chance.randint(1, 9999),
                       chance.choice(STACKS), tid, chance.choice(TENANTS))
        for _ in range(40):
            length = chance.choice([0.1, 3, 50]) * chance.uniform(0.5, 1)
            c.wait(chance.uniform(0, LENGTH - length), length, chance.choice(STACKS), tid,
                   length * chance.choice([1, 1, 1.5]), chance.choice(TENANTS),
                   kind=chance.choice(["wait", "preemption"]))
        for start in chance.sample(range(LENGTH - 40), 14):
            name, group, length = chance.choice("ab"), chance.choice("xy"), chance.randint(1, 40)
            c.span(start, length, name, tid, text=group)
            spans.append((tid, name, group, start * MS, (start + length) * MS))
    return c, spans


def united(ranges):
    result = []
    for start, end in sorted(ranges):
        if result and start < result[-1][1]:
            result[-1][1] = max(result[-1][1], end)
        elif start < end:
            result.append([start, end])
    return result


def seconds(nanoseconds):
    return f"{nanoseconds / 1e9:.9f}"


def report_or_nothing(tool, *options):
    """`report` refuses a label that no sample in the range has."""
    result = tool("report", "--json", *options, status=None)
    if "no sample has the label" in result.stderr:
        return {"samples": 0, "functions": []}
    return json.loads(result.stdout)


@pytest.mark.parametrize("seed", [1, 2])
def test_totals_are_the_report_s_under_random_filters(open_page, tool, built, seed):
    chance = random.Random(seed)
    c, spans = random_recording(chance)
    c.write(built)
    page = open_page()
    entries = page.script("return timeline.threads.map(({ id }) => id)")
    names = page.script("return timeline.spanNames.map(({ name }) => name)")
    page_spans = page.script("""
        return lanes.flatMap((lane, number) => lane.kind !== "spans" ? [] : [...lane.starts].map(
            (start, i) => [`${number}-${i}`, timeline.threads[lane.thread].id, start, lane.end(i)]))
        """)

    sorts_with_samples = set()
    for sort in ["range", "span", "range", "spans"] * 6:
        state = {"measure": chance.choice(["wall", "wall", "cpu", "off_cpu", "litter"])}
        options = ["--measure", state["measure"], "-n", 100]
        if label := chance.choice(TENANTS):
            state["label"] = label
            options += ["--label", label]
        step = chance.choice([1, MS])  # Samples lie on whole milliseconds, so edges are tried.
        start, end = sorted(chance.sample(range(0, LENGTH * MS, step), 2))
        state["range"] = f"{start}-{end}"
        tid = chance.choice([1, 2, 3] if sort == "spans" else [None, 1, 2, 3])
        if tid:
            state["thread"] = entries.index(tid)
        ranges = [(start, end)]
        if sort == "span":
            state.pop("thread", None)
            state["span"], tid, start, end = chance.choice(page_spans)
            ranges = [(start, end)]
        if sort == "spans":
            name, group = chance.choice("ab"), chance.choice("xy")
            state |= {"spans": names.index(name), "spans-with": f"text={group}"}
            ranges = united((max(span[3], start), min(span[4], end))
                            for span in spans if span[:3] == (tid, name, group))

        reports = [report_or_nothing(tool, *options, *["--thread", tid] * bool(tid),
                                     "--from", seconds(first), "--to", seconds(last))
                   for first, last in ranges]
        page.go_to(**state)
        shown = page.functions()
        # In a span, preemption may lose the stack that it borrowed. That changes no self weight.
        for column, part in enumerate(["self", "total"] if sort == "range" else ["self"]):
            expected = Counter()
            for report in reports:
                expected.update({row["name"]: row[part] for row in report["functions"]})
            # The report rounds the part of each wait down to a whole nanosecond.
            rounding = sum(report["samples"] for report in reports)
            assert {name: weights[column] for name, weights in shown.items() if weights[column]} \
                == pytest.approx(+expected, abs=rounding * (state["measure"] != "litter")), state
        if len(reports) == 1:
            assert page["kept"].text.startswith(f"{reports[0]['samples']:,} sample"), state
        if shown:
            sorts_with_samples.add(sort)
    assert len(sorts_with_samples) == 3


def test_a_range_inside_a_wait_that_holds_others(open_page, built):
    c = Composition(wall=True)
    c.wait(10, 80, "main;futex")
    c.wait(20, 1, "main;poll")
    c.write(built)
    page = open_page()
    page.go_to(range=f"{40 * MS}-{66 * MS}", thread=1)
    assert page["kept"].text == "1 sample, 26.0 ms" and page.widths()["futex"] == 100


def test_many_spans_count_a_wait_once_and_take_no_stack_from_outside(open_page, built):
    c = Composition(wall=True)
    c.work(0, 10, "main;render")
    c.wait(10, 30, "main;render", kind="preemption")
    for start in (10, 20, 30):
        c.span(start, 5, "parse")
    c.span(50, 10, "parse")
    c.work(50, 5, "main;parse")
    c.wait(55, 5, "main;parse", kind="preemption")
    c.write(built)
    page = open_page()
    page["span-all"].click()
    assert page["kept"].text == "7 samples, 25.0 ms"
    assert page.functions() == {
        "main": [0, 10 * MS], "parse": [5 * MS, 10 * MS], "[preempted]": [20 * MS, 20 * MS]}


def test_a_span_keeps_its_samples_when_its_thread_is_renamed(open_page, built):
    c = Composition()
    c.span(0, 10)
    c.work(0, 10, "main;work")
    c.add(3, "thread", PID, 1, "renamed")
    c.write(built)
    page = open_page()
    page.press("n")
    assert page["kept"].text == "10 samples, 10.0 ms"


@pytest.mark.parametrize("switches", [True, False])
def test_a_slow_span_has_the_report_s_cause_and_times(open_page, tool, built, switches):
    c = three_faults(switches=switches, counter=False)
    c.wait(4014, 70, "main;serve;parse", kind="preemption")
    c.write(built)
    causes = re.findall(r"why: .*", tool("report", "--slow=request").stdout)
    page = open_page()
    mark = "" if switches else "~"
    assert page.breakdown()["of which preempted"] == [mark + "70.0 ms"]
    page.press("n")
    assert page.breakdown()["of which preempted"] == [mark + "70.0 ms", mark + "0"]
    shown = []
    for _ in range(5):
        shown += page.texts(".why")
        page.press("n")
    assert shown == causes and len(causes) == 4


def test_a_span_that_the_export_cuts_is_explained_whole(open_page, built):
    three_faults().write(built)
    page = open_page("--from", "3.05", "--to", "3.5")
    page.press("n")
    assert page.breakdown()["fsync"] == ["60.0 ms", "0"]
    assert "outside the exported range" in page["breakdown"].text


def test_spans_beyond_those_examined_still_show_their_time(open_page, built):
    c = Composition()
    c.switch(0, 1)
    for i in range(50_001):
        c.span(i, 0.5 if i else 0.25, text="" if i else "fastest")
    c.write(built)
    page = open_page()
    page.press("n")
    assert page.breakdown()["on a CPU"] == ["500 µs", "500 µs"]
    page.go_to(**{"span-search": "fastest"})
    page.press("n")
    assert page.breakdown()["on a CPU"] == ["250 µs"]
    assert "only the slowest" in page["breakdown"].text


def test_unknown_measures_in_the_page_and_in_a_comparison(open_page, tool, built):
    for directory, times in [("old", 1), ("ownperf.data", 3)]:
        c = Composition()
        c.work(0, 10, "main;compute")
        for i in range(4):
            c.measured(i, "litter", "bytes", 1024 * times, "main;drop" if i else "main;spill")
        for i in range(400 * times):
            c.measured(i, "visits", "doors", 5, "main;knock")
        c.write(built, directory)
    page = open_page()
    assert page.measures() == ["cpu", "litter", "visits"]
    assert page["kept"].text == "10 samples, 10.0 ms"
    assert page.choose_measure("litter") == "4 samples, 12.0 KiB"
    assert page.widths() == {"all": 100, "main": 100, "drop": 75, "spill": 25}
    assert page.choose_measure("visits") == "1,200 samples, 6,000 doors"
    assert open_page("--measure", "litter")["kept"].text == "4 samples, 12.0 KiB"

    tool("diff", "old", "ownperf.data", "--measure", "visits", "-o", "diff.html")
    page = open_page(path="diff.html")
    page.frames()["knock"].click()
    assert "2,000 doors → 6,000 doors +200 %" in page["detail"].text
    assert "(the function: more" in page["detail"].text
    assert not page["measure"].is_displayed()
