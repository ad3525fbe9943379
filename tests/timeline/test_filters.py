"""What the filters do to spans, and what the commands make of words as users type them."""
import json
from pathlib import Path

import pytest
from support import run
from support.composing import MS, Composition, three_faults

pytestmark = pytest.mark.quick


def slow(tool, *arguments):
    return tool.report("--slow=request", "-n", 100, *arguments)["slow_spans"][0]


def span_counts(tool, *arguments):
    return {row["name"]: (row["count"], row["unfinished"])
            for row in tool.report("--spans", *arguments)["spans"]}


@pytest.mark.parametrize("start, filters", [
    (1010, ["--from", "1.052", "--to", "1.5"]), (1010, ["--from", "0.5", "--to", "1.011"]),
    (2010, ["--from", "2.011", "--to", "2.012"]), (2010, ["--label", "tenant=south"]),
    (1010, ["--label", "tenant=north", "--from", "0.5", "--to", "1.011"])])
def test_a_span_that_is_kept_is_explained_whole(tool, built, start, filters):
    three_faults().write(built)
    whole, = [span for span in slow(tool)["slowest"] if span["start_ns"] == start * MS]
    kept = slow(tool, *filters)["slowest"][0 if "south" not in filters[1] else 1]
    assert kept["stacks"] and {**kept, "cause": None} == {**whole, "cause": None}


def test_a_range_keeps_the_spans_that_reach_into_it(tool, built):
    c = three_faults()
    c.span(5, None, "stuck", tid=2)
    c.write(built)
    assert span_counts(tool, "--from", "2.02", "--to", "2.03") == {
        "request": (1, 0), "lock": (1, 0), "stuck": (0, 1)}
    assert all(f["total"] for f in tool.report("--from", "2.02", "--to", "2.03")["functions"])
    assert span_counts(tool, "--from", "2.07", "--to", "2.1") == {"stuck": (0, 1)}


def test_a_label_chooses_spans_and_samples(tool, built):
    three_faults().write(built)
    south = ["--label", "tenant=south"]
    assert span_counts(tool, *south) == {"request": (25, 0)}
    assert slow(tool, *south)["typical"]["stacks"][0]["weight"] == 4 * MS
    said = tool("export", "-o", "south.trace.json", *south).stderr
    assert "System calls have no labels" in said and "of the system calls" not in said
    kinds = [e.get("cat") for e in json.loads(Path("south.trace.json").read_text())["traceEvents"]]
    assert (kinds.count("span"), kinds.count("sample")) == (25, 100)


def test_a_wait_that_is_written_late_does_not_label_the_next_span(tool, built):
    c = Composition(wall=True)
    for i in range(10):
        c.span(10 * i, 10)
        c.work(10 * i, 3, "main;serve", labels=f"odd={i % 2}")
        c.wait(10 * i + 3.5, 7, "main;nap", labels=f"odd={i % 2}")
    c.write(built)
    assert [span["start_ns"] // MS for span in slow(tool, "--label", "odd=1")["slowest"]] == [
        10, 30, 50, 70, 90]


def test_the_page_measures_a_span_that_its_range_cuts_whole(open_page, built):
    three_faults(counter=False).write(built)
    page = open_page("--from", "1.05", "--to", "1.5")
    page.script("goToSpan(0)")
    text = page["breakdown"].text
    assert "on a CPU 44.0 ms 4.00 ms" in text and "outside" in text


def test_diff_measures_a_cut_span_whole_and_names_its_assumption(tool, built):
    for name in ("old", "new"):
        c = Composition(command=f"app {name}")
        c.span(10, 40)
        c.work(10, 40, "main;serve")
        c.write(built, name)
    text = tool("diff", "old", "new", "--totals", "--from", "45ms").stdout
    row, = [line for line in text.splitlines() if line.endswith("request")]
    assert row.count("40.0 ms") == 6
    assert "assumes" in text and 'differ: "app old", then "app new"' in text
    assert "command lines" not in tool("diff", "old", "old").stdout


def test_the_figures_of_a_sampled_span_agree(tool, built):
    c = Composition(wall=True)
    c.work(0, 100, "main", tid=2)
    c.span(100, 80)
    c.sample(101, "main;work", weight=30)
    c.wait(100, 60, "main;nap")
    c.wait(160, 20, "", kind="preemption")
    c.span(181, None)
    c.write(built)
    span = slow(tool)["slowest"][0]
    assert 79 * MS < sum(stack["weight"] for stack in span["stacks"]) <= 80 * MS
    assert span["cpu_ns"] < 4 * MS and span["preempted_ns"] == span["stacks"][1]["weight"]
    text = tool("report", "--slow").stdout
    assert "of 1 spans (and 1 with no end)" in text and "preempted (no stack" in text


def test_names_as_users_type_them(tool, built):
    three_faults().write(built, "w")
    wanted = tool("report", "w", "--slow=request").stdout
    for words in (["w", "--slow", "Request"], ["--slow", "request", "w"], ["w", "--slow= REQ* "]):
        assert tool("report", *words).stdout == wanted
    assert "lock: " in tool("report", "--slow", "w").stdout
    assert "Wrote a.folded." in tool("export", "w", "-o", "a.folded ").stderr
    assert "is empty" in tool("export", "w", "-o", "b.folded", "--to", "1ms").stderr


@pytest.mark.parametrize("option", ["--syscalls", "--kernel-trace"])
def test_a_word_that_could_be_a_value_is_not_run(ownperf, scratch, option):
    result = run(ownperf, "record", option, "touch", "ran", "--", "true", status=125)
    assert f"{option}=touch" in result.stderr and not Path("ran").exists()
