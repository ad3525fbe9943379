"""What composed allocations and releases add up to."""
import json
import random
from collections import Counter

import pytest
from support import run
from support.heaps import BY_EXIT, Heap
from support.profiler import Stacks

pytestmark = pytest.mark.quick


def report(built, *flags):
    return json.loads(run(built / "ownperf", "report", "--json", *flags).stdout)


def folded(built, measure, *flags):
    run(built / "ownperf", "export", "-o", "out.folded", "--measure", measure, *flags)
    return {stack[-1]: bytes for stack, bytes in Stacks.read("out.folded").items()}


@pytest.mark.parametrize("seed", range(4))
def test_measures_agree_with_a_model(built, scratch, seed):
    chance, c = random.Random(seed), Heap()
    live, peak, every = {}, [], []
    for time in range(1, 300):
        if live and chance.random() < 0.45:
            block = chance.choice(list(live))
            c.release(time, block)
            del live[block]
            continue
        one = (chance.choice("abcde"), chance.randint(1, 999), chance.randint(1, 2))
        live[c.allocate(time, one[1], f"main;{one[0]}", one[2])] = one
        every.append(one)
        peak = max(peak, list(live.values()), key=lambda blocks: sum(b[1] for b in blocks))
    c.write(built)
    for measure, blocks in [("peak", peak), ("live", live.values()), ("allocated", every),
                            ("allocations", [(name, 1, tid) for name, _, tid in every])]:
        for flags, tids in [([], (1, 2)), (["--thread", "2"], (2,))]:
            sums = Counter()
            for name, amount, tid in blocks:
                sums[name] += amount * (tid in tids)
            assert folded(built, measure, *flags) == +sums


def test_young_blocks_are_set_aside_unless_the_process_exited(built, scratch):
    c = Heap()
    c.allocate(1, 100, "main;old")
    c.allocate(990, 20, "main;young")
    c.release(1000, c.allocate(995, 3, "main;left"), BY_EXIT)
    c.write(built)
    heap = report(built)["heap"]
    assert heap["live"]["value"] == 123
    assert [(row["function"], row["bytes"]) for row in heap["stacks"]["leaked"]] == [
        ("old", 100), ("left", 3)]
    assert "20 B of that is too young" in run(built / "ownperf", "report").stdout


def test_a_process_that_has_ended_adds_to_no_later_peak(built, scratch):
    c = Heap()
    c.release(2, c.allocate(1, 100, "first"), BY_EXIT)
    c.allocate(3, 150, "second")
    c.write(built)
    assert folded(built, "peak") == {"second": 150}
    assert folded(built, "live") == {"first": 100, "second": 150}


def test_a_missing_release_makes_no_leak(built, scratch):
    c = Heap()
    c.release(2, c.allocate(1, 1, "a"))
    c.allocate(3, 500, "b")
    c.releases += 1
    c.release(5, c.allocate(4, 1, "a"))
    c.allocate(6, 7, "c")
    c.write(built)
    assert folded(built, "live") == {"c": 7}
    assert report(built)["heap"]["unknown"] == 501


def test_the_error_is_three_deviations(built, scratch):
    c = Heap()
    for time in range(100):
        c.allocate(time + 1, 360, "main", weight=1000)
    c.write(built)
    assert report(built)["heap"]["peak"] == {"value": 100_000, "error": 24_000, "samples": 100}


@pytest.mark.parametrize("samples, rows", [
    (90, {"steady": (5000, 0), "buffer": (95_000, 95_000), "pages": (0, 92_836)}),
    (70, {"steady": (5000, 0), "buffer": (95_000, 0)})])
def test_errors_allow_for_a_second_peak_that_is_as_high_within_its_error(built, scratch, samples,
                                                                         rows):
    """The buffer is known exactly. The later pages are estimated at 90,000 ± 22,768 bytes, which
    may really be more than it, or at 70,000 ± 20,080, which may not."""
    c = Heap(interval=1000)
    c.allocate(1, 5000, "main;steady")
    c.release(3, c.allocate(2, 95_000, "main;buffer"))
    for _ in range(samples):
        c.allocate(500, 360, "main;pages", weight=1000)
    c.write(built)
    for flags in ([], ["--hide", "main"]):
        found = report(built, *flags)["heap"]["stacks"]["peak"]
        assert {row["function"]: (row["bytes"], pytest.approx(row["error"], abs=1))
                for row in found} == rows
    text = run(built / "ownperf", "report").stdout
    assert ("may instead have been after 0.50 s" in text) == ("pages" in rows)


@pytest.mark.parametrize("count, peak", [(1, {"real": 20 << 20}), (8, {"burst": 512 << 20})])
def test_it_takes_several_heavy_samples_to_make_a_peak(built, scratch, count, peak):
    c = Heap(interval=0)
    c.release(2, c.allocate(1, 20 << 20, "main;real"))
    for block in [c.allocate(3, 1000, "main;burst", weight=64 << 20) for _ in range(count)]:
        c.release(4, block)
    c.write(built)
    assert folded(built, "peak") == peak
    if count == 1:
        rows = report(built)["heap"]["stacks"]["peak"]
        assert [(row["function"], row["error"]) for row in rows] == [("real", 0)]


@pytest.mark.parametrize("allocated, released", [(3, 500), (990, None)])
def test_a_heavy_sample_that_lasts_is_part_of_the_peak(built, scratch, allocated, released):
    c = Heap(interval=0)
    c.allocate(1, 20 << 20, "main;real")
    block = c.allocate(allocated, 1000, "main;grown", weight=8 << 20)
    if released:
        c.release(released, block)
    c.write(built)
    assert folded(built, "peak") == {"real": 20 << 20, "grown": 8 << 20}
    heap = report(built)["heap"]
    assert heap["peak"]["error"] > 23 << 20
    assert heap["peak_seconds"] == pytest.approx(allocated / 1000)
    assert "may instead" not in run(built / "ownperf", "report").stdout


def test_errors_allow_for_a_leak_that_heavy_samples_may_have_missed(built, scratch):
    c = Heap(interval=0)
    c.allocate(1, 20 << 20, "main;real")
    for time in range(2, 500):
        c.release(time, c.allocate(time, 1000, "main;churn", weight=8 << 20))
    c.write(built)
    heap = report(built)["heap"]
    for total in heap["peak"], heap["live"]:
        assert (total["value"], total["error"]) == (20 << 20, pytest.approx(24 << 20, rel=0.01))


@pytest.mark.parametrize("stack, leaf", [
    ("main;f;_ZNSt6vectorIiSaIiEE17_M_realloc_insertIJiEEEv"
     "N9__gnu_cxx17__normal_iteratorIPiS1_EEDpOT_;libstdc++.so.6!_Znwm", "f"),
    ("main;f;xmalloc", "f"), ("main;f;libc.so.6!strdup", "f"),
    ("main;f;_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE;__rust_alloc", "f"),
    ("main;f;<i32 as core::fmt::Display>::fmt", "f"),
    ("main;<Row as std::clone::Clone>::clone", "<Row as std::clone::Clone>::clone"),
    ("main;allocate_buffers", "allocate_buffers"), ("main;_Z1fSt6vectorIiSaIiEE", "f"),
    ("main;libc.so.6!qsort;compare", "compare"), ("libc.so.6!a;libc.so.6!b", "b")])
def test_folding(built, scratch, stack, leaf):
    c = Heap()
    c.allocate(1, 10, stack)
    c.write(built)
    assert folded(built, "peak") == {leaf: 10}


def test_every_export_and_diff(built, scratch):
    for name, size in (("old", 1000), ("new", 3000)):
        c = Heap()
        for time in range(1, 200):
            c.allocate(time, size, "main;grown;xmalloc")
            c.allocate(time, 1000, "main;steady")
        c.write(built, name)
    for extension in ("html", "svg", "pprof", "cpuprofile", "speedscope.json", "trace.json"):
        run(built / "ownperf", "export", "new", "--measure", "live", "-o", f"out.{extension}")
    picture = (scratch / "out.svg").read_text()
    assert "grown" in picture and "xmalloc" not in picture
    speedscope = json.loads((scratch / "out.speedscope.json").read_text())
    [thread], frames = speedscope["profiles"], speedscope["shared"]["frames"]
    assert {frames[stack[-1]]["name"] for stack in thread["samples"]} == {"grown", "steady"}
    assert sum(thread["weights"]) == 199 * 4000
    printed = run(built / "ownperf", "diff", "old", "new", "--measure", "live", "--json",
                  "--threshold", "10", status=1).stdout
    assert json.loads(printed)["functions"][0]["name"] == "grown"
