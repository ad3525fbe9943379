"""Heap profiles of real programs. With an interval of 1, every figure is known exactly."""
import json
import re
import signal
from collections import Counter
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.profiler import Profiler, perf_allowed
from support.serving import Running, pprof_top

pytestmark = pytest.mark.live
EXACT = ["--heap-interval", "1"]
MIB = 1 << 20
ALLOCATORS = ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4"]


@pytest.fixture
def subject(built):
    return built / "tests/heap/subject"


@pytest.fixture
def profiler(ownperf, scratch):
    return Profiler(ownperf, "auto", UNPRIVILEGED)


@pytest.fixture(params=["auto", "timer", "perf"])
def any_engine(request, ownperf, scratch):
    if request.param == "perf" and not perf_allowed(ownperf, *UNPRIVILEGED):
        pytest.skip("perf events are denied")
    return Profiler(ownperf, request.param, UNPRIVILEGED)


def heap_of(profiler, *command, flags=EXACT, **options):
    profiler.record(*command, flags=["-q", *flags], **options)
    return profiler.report()["heap"]


def by_function(heap, table, key="bytes"):
    sums = Counter()
    for row in heap["stacks"][table]:
        sums[row["function"]] += row[key]
    return sums


def picked(sums, expected):
    return {name: sums[name] for name in expected}


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_the_malloc_family(profiler, subject, allocator):
    heap = heap_of(profiler, "env", f"LD_PRELOAD={allocator}", subject, "family")
    expected = {"by_malloc": 1001, "by_calloc": 1002, "by_realloc": 1003, "by_reallocarray": 1004,
                "by_memalign": 1005, "by_aligned_alloc": 1024, "by_valloc": 1007, "by_strdup": 12,
                "by_posix_memalign": 1008, "in_constructor": 1009}
    assert picked(by_function(heap, "leaked"), expected) == expected
    assert by_function(heap, "allocated")["by_realloc"] == 1010
    assert heap["mapped"]["value"] == 0


@pytest.mark.parametrize("libraries", ["", "libjemalloc.so.2", "libc.so.6 libjemalloc.so.2"])
def test_odd_releases_neither_crash_nor_hide_a_leak(profiler, subject, libraries):
    """In the last case jemalloc is loaded, but malloc() is glibc's."""
    heap = heap_of(profiler, "env", f"LD_PRELOAD={libraries}", subject, "odd")
    expected = {"by_malloc": 1001, "by_calloc": 0, "odd_releases": 7}
    assert picked(by_function(heap, "leaked"), expected) == expected


OPERATORS = {"by_new": 2001, "by_array": 2002, "by_nothrow": 2003, "by_aligned": 2048,
             "by_vector": 4000, "deleted": 0}


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_operators_count_once_and_are_folded(profiler, built, allocator):
    heap = heap_of(profiler, "env", f"LD_PRELOAD={allocator}", built / "tests/heap/operators")
    assert picked(by_function(heap, "leaked"), OPERATORS) == OPERATORS
    assert by_function(heap, "allocated")["deleted"] == 2048 + 952 + 8


def test_a_plugin_brings_operators_into_a_program_without_any(profiler, built, subject):
    heap = heap_of(profiler, subject, "plugin", built / "tests/heap/liboperators.so")
    assert picked(by_function(heap, "leaked"), OPERATORS) == OPERATORS


def test_threads_fork_and_exec(any_engine, subject):
    heap = heap_of(any_engine, subject, "tasks")
    expected = {"in_thread": 4 * 1010, "in_thread_destructor": 4 * 1011, "in_child": 2 * 1012,
                "before_exec": 0, "after_exec": 1014, "work": 0, "churn": 0}
    live = any_engine.stacks("--measure", "live")
    assert {name: sum(n for stack, n in live.items() if stack[-1] == name)
            for name in expected} == expected
    assert by_function(heap, "allocated", "allocations")["churn"] == 8000
    assert any_engine.report()["warnings"] == []


def test_exact_figures_outlast_full_rings(any_engine, subject):
    heap = heap_of(any_engine, subject, "phases", "30000", flags=[*EXACT, "-F", "0"])
    assert by_function(heap, "peak")["hold"] == 40_000_000
    assert picked(by_function(heap, "leaked"), ["hold", "churn", "leak"]) == {
        "hold": 0, "churn": 0, "leak": 10_000_000}
    assert by_function(heap, "allocated", "allocations")["churn"] == 30000
    assert heap["peak"]["error"] == heap["unknown"] == 0


@pytest.mark.parametrize("flags", [["--heap"], ["--heap-interval", "8K"]])
def test_estimates_are_unbiased(profiler, subject, flags):
    """Twice the stated error is six standard deviations."""
    heap = heap_of(profiler, subject, "phases", flags=flags)
    for table, name, truth in [("peak", "hold", 40e6), ("leaked", "leak", 10e6),
                               ("allocated", "churn", 64e6)]:
        error = by_function(heap, table, "error")[name]
        assert abs(by_function(heap, table)[name] - truth) <= 2 * error + 1000 < truth
    count = heap["allocations"]
    assert abs(count["value"] - 1_020_100) <= 2 * count["error"] < 300_000
    assert count["samples"] < 20000


def test_the_report_leads_with_the_peak(profiler, subject):
    said = profiler.record(subject, "phases", flags=["--heap"]).stderr
    for text in (said, profiler("report").stdout):
        assert re.search(r"heap peaked at [\d.]+ MiB ± ", text)
        assert re.search(r"at the peak.*\n.* hold \(subject\.c:\d+\) < phases < main\n", text)
        assert re.search(r"never freed.*\n.* leak \(subject\.c:\d+\)", text)


def test_mappings_are_apart(profiler, subject):
    heap = heap_of(profiler, subject, "mappings")
    assert by_function(heap, "mapped") == {"map": 8 * MIB, "grow": 4 * MIB}
    assert heap["mapped_live"]["value"] == 10 * MIB
    assert heap["peak"]["value"] == 32 * MIB + 1009


def test_pools(profiler, subject):
    run(subject, "pool")
    heap = heap_of(profiler, subject, "pool")
    assert by_function(heap, "leaked")["from_pool"] == 16 + 6 * 300
    assert by_function(heap, "peak")["from_pool"] == 16 + 10 * 300


def test_spans_and_labels(profiler, subject):
    heap = heap_of(profiler, subject, "scopes", flags=[*EXACT, "--trace", "*"])
    assert heap["spans"] == [{"name": "request", "allocated": 3_072_000, "allocations": 30}]
    for tenant, truth in [("north", 2_048_000), ("south", 1_024_000)]:
        chosen = profiler.report("--label", f"tenant={tenant}")["heap"]
        assert by_function(chosen, "allocated")["churn"] == truth
        assert [row["value"] for row in chosen["labels"]] == [tenant]


def test_lost_releases_make_no_leak(any_engine, subject):
    heap = heap_of(any_engine, subject, "confined")
    assert by_function(heap, "allocated")["hold"] == 1_000_000 <= heap["unknown"]
    assert heap["live"]["value"] == 0
    assert "may or may not have been freed" in any_engine("report").stdout


def test_a_killed_program_and_its_tracks(profiler, subject):
    heap = heap_of(profiler, subject, "killed", status=None)
    assert by_function(heap, "leaked")["leak"] == 3 * MIB
    assert heap["live"]["value"] == 5 * MIB + 1009 and heap["resident"] > 0
    profiler("export", "-o", "t.trace.json")
    with open("t.trace.json") as file:
        tracks = [e for e in json.load(file)["traceEvents"] if e["ph"] == "C"]
    assert {e["name"] for e in tracks} == {"heap", "resident"}
    assert max(n for e in tracks if e["name"] == "heap" for n in e["args"].values()) >= 5 * MIB


def test_malloc_is_left_alone_unless_asked(any_engine, subject):
    assert any_engine.record(subject, "whose").stdout == "libc.so.6\n"
    assert "heap" not in any_engine.report()
    assert any_engine.record(subject, "whose", flags=["--heap"]).stdout == "libownperf-heap.so\n"


OWN_MALLOC = """#include <stddef.h>
static char arena[1 << 20], *next = arena;
void *malloc(size_t size) { return (next += size) - size; }
int main(void) { return !malloc(1000); }
"""


@pytest.mark.parametrize("flags, through, reason", [
    (["-static"], [], "statically linked"), ([], [], "defines malloc itself"),
    (["-static"], ["sh", "-c", '"$0"; true'], "statically linked")])
def test_an_allocator_out_of_reach_is_named(any_engine, flags, through, reason):
    source = OWN_MALLOC if not flags else "int main(void) {}"
    run("cc", "-xc", "-", "-fno-builtin", "-o", "program", *flags, input=source)
    said = any_engine.record(*through, "./program", flags=["--heap"]).stderr
    assert re.search(f"The heap of program is not recorded.*{reason}", said)
    if not through:
        assert "size of the heap is unknown" in said and "peaked" not in said
        assert "peak" not in any_engine.report()["heap"]


def test_running_processes_are_refused(profiler):
    with Running(*UNPRIVILEGED, "cat").process as process:
        said = profiler("record", "--heap", "-p", process.pid, status=125).stderr
    assert "intercepted from the start" in said


@pytest.mark.parametrize("engine", [0, 2])
def test_a_program_profiles_itself(profiler, built, engine):
    printed = run(*UNPRIVILEGED, built / "tests/heap/itself", engine).stdout
    sampled, exact = (json.loads(text)["heap"] for text in printed.split("---\n")[:2])
    for heap in (exact, profiler.report()["heap"]):
        assert picked(by_function(heap, "allocated"), ["inside", "outside"]) == {
            "inside": 7_000_000, "outside": 0}
    assert by_function(exact, "peak")["inside"] >= 6_000_000 - 3000
    assert abs(sampled["live"]["value"] - 6_000_000) < 2 * sampled["live"]["error"] < 1_500_000


def test_a_later_profile_is_not_biased_by_an_earlier_one(built, scratch):
    """Each of 200 threads counts down to a sample in one profile, and allocates in the next."""
    printed = run(*UNPRIVILEGED, built / "tests/heap/again").stdout
    allocated = json.loads(printed)["heap"]["allocated"]
    truth = 200 * 64 * 1024
    assert abs(allocated["value"] - truth) < 1.5 * allocated["error"] < truth / 2


def test_a_program_that_did_not_link_the_library_is_told(built, scratch):
    assert "needs libownperf-heap" in run(built / "tests/heap/itself-unlinked", status=1).stdout


@pytest.mark.parametrize("verb", ["record", "serve --listen 0"])
def test_a_stopped_recorder_neither_delays_allocations_nor_biases_them(ownperf, subject, scratch,
                                                                       verb):
    service = Running(*UNPRIVILEGED, ownperf, *verb.split(), "--heap", "-o", "data", "--", subject,
                      "service")
    try:
        service.started()
        service.process.send_signal(signal.SIGSTOP)
        service.ask(0)
        status = Path(f"/proc/{service.pid}/status").read_text()
        service.process.send_signal(signal.SIGCONT)
        # A wait is a run of sleeps of 200 microseconds.
        assert int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.M)[1]) < 200
        service.process.stdin.close()
        assert service.process.wait() == 0
    finally:
        service.close()
    heap = json.loads(run(ownperf, "report", "--json", "data").stdout)["heap"]
    allocated, truth = heap["allocated"], 100_000 * MIB
    assert abs(allocated["value"] - truth) < 2 * allocated["error"] < truth
    assert allocated["samples"] < 20_000
    assert heap["unknown"] == by_function(heap, "leaked")["churn"] == 0
    assert heap["peak"]["value"] < 5 * MIB
    trace = json.loads(run(ownperf, "export", "--format", "trace.json", "data").stdout)
    assert all(n < 5 * MIB for e in trace["traceEvents"] if e["ph"] == "C" and e["name"] == "heap"
               for n in e["args"].values())


def test_serve_refuses_the_memory_in_use_once_a_release_is_lost(ownperf, subject, scratch):
    service = Running(*UNPRIVILEGED, ownperf, "serve", "--listen", "0", *EXACT, "--", subject,
                      "confined-service")
    try:
        service.started().listening()
        refusal = service.get("/debug/pprof/heap")
        assert refusal.status >= 400 and b"lost" in refusal.body
        top = pprof_top(f"{service.url}/debug/pprof/allocs", "-unit=B")
        assert re.search(r"^ *1000000B .* hold$", top, re.M)
    finally:
        service.close()


def test_serving_go_profiles(ownperf, subject, scratch):
    service = Running(*UNPRIVILEGED, ownperf, "serve", "--listen", "0", *EXACT, "--", subject,
                      "service")
    try:
        service.started().listening()
        for leaked in (30, 60):
            service.ask(30)
            top = pprof_top(f"{service.url}/debug/pprof/heap", "-unit=B")
            assert "Type: inuse_space" in top and "churn" not in top
            assert re.search(rf"^ *{leaked}000B .* leak$", top, re.M)
        url = f"{service.url}/debug/pprof/allocs"
        top = pprof_top(url, "-unit=B")
        assert "Type: alloc_space" in top and re.search(r"^ *100000B .* churn$", top, re.M)
        assert re.search(r" 60 .* leak\n", pprof_top(url, "-sample_index=inuse_objects"))
        (scratch / "heap").write_bytes(service.get("/debug/pprof/heap").body)
        assert ("\nalloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes"
                in run("go", "tool", "pprof", "-raw", "heap").stdout)
        assert "Type: cpu" in pprof_top(f"{service.url}/debug/pprof/profile?seconds=1")
        assert service.get("/debug/pprof/heap?seconds=5").status == 400
        assert service.get("/debug/pprof/mutex").status == 404
    finally:
        service.close()


def test_compare_adds_allocations(profiler, subject):
    printed = profiler("compare", "--heap", "-r", "2", "--warmup", "0", "--json",
                       f"{subject} phases 1000000", f"{subject} phases 3000000").stdout
    totals = json.loads(printed)["totals"]
    assert totals["allocations"]["new"] > 2 * totals["allocations"]["old"]
    assert totals["heap_peak"]["old"] == pytest.approx(40e6, rel=0.2)
    assert totals["allocated"]["old"] == pytest.approx(114e6, rel=0.2)


def test_pieces_and_locks_go_with_it(profiler, subject):
    flags = [*EXACT, "--locks", "--rotate", "100ms"]
    heap = heap_of(profiler, subject, "killed", flags=flags, status=None)
    assert heap["live"]["value"] == 5 * MIB + 1009 and heap["unknown"] == 0
    assert by_function(heap, "peak")["leak"] == 3 * MIB
    last = sorted(Path("ownperf.data").glob("piece-*"))[-1]
    assert "lack what was allocated before" in profiler("report", last).stdout
