"""Every event is in the recording or counted as lost, whatever the program does."""
import os
import re
import signal
import subprocess
from bisect import bisect
from collections import defaultdict
from pathlib import Path

import pytest
from support import ROOT, UNPRIVILEGED, run
from support.profiler import Profiler, perf_allowed, threads_in, wait_until
from support.traces import Trace, number


def assert_accounted(tool, emitted):
    trace, report = Trace(), tool.report()
    assert len(trace.events) == report["events"]
    assert trace.discarded == report["events_dropped"] + report["events_overwritten"]
    assert len(trace.events) + trace.discarded == emitted
    return trace, report


@pytest.mark.parametrize("flags, loses", [
    ([], False), (["--system-clock"], False), (["--trace-buffer", "4k"], True),
    (["--trace-buffer", " 8 KiB", "--trace-memory", "40K"], True),
    (["--trace-buffer", "4K", "--flight-recorder"], True)])
def test_written_plus_dropped_is_emitted(record, tool, flags, loses):
    emitted = int(record("emit", "crowd", 12, 700, 3, 2, flags=flags).stdout)
    assert emitted == 10 + 3 * (10 + 12 * 700 * 3)
    trace, report = assert_accounted(tool, emitted)
    assert bool(trace.discarded) == loses
    assert report["lost"] == report["events_dropped"] == sum(x["count"] for x in report["losses"])

    by_thread = defaultdict(list)
    for event in trace.events:
        by_thread[event.pid, event.tid].append(number(event, "n"))
    assert all(values == sorted(set(values)) for values in by_thread.values())
    if not loses:
        assert len(by_thread) == 3 * 37 and len({pid for pid, _ in by_thread}) == 3
        assert tool.report("--thread", "COUNT*")["events"] == emitted - 40


def test_threads_and_processes_that_end_share_a_few_streams(record, tool, traced):
    emitted = int(record("emit", "crowd", 1, 5, 1500, 0).stdout)
    assert len(assert_accounted(tool, emitted)[0].events) == emitted
    assert len(list(Path("ownperf.data").glob("trace-*"))) < 30

    script = f"for i in 1 2 3 4 5 6; do {traced}/emit crowd; sleep 0.15; done"
    tool.record("sh", "-c", script, flags=["--trace", "count", "-F", "0"])
    assert len({event.pid for event in assert_accounted(tool, 120)[0].events}) == 6


@pytest.mark.parametrize("engine", ["auto", "timer"])
@pytest.mark.parametrize("cause", [signal.SIGKILL, signal.SIGSEGV])
def test_events_outlast_the_program(record, cause, engine):
    record("emit", "die", 20000, int(cause), flags=["--engine", engine, "-F", "99"],
           status=-cause)
    trace = Trace()
    assert trace.numbers("count", "n") == list(range(20000))
    assert trace.named("doomed:begin") and not trace.named("doomed:end")


def test_the_flight_recorder_has_the_newest_after_a_crash(record, tool):
    record("emit", "die", 100000, 9, flags=["--flight-recorder", "--trace-buffer", "64K"],
           status=-9)
    kept = assert_accounted(tool, 100001)[0].numbers("count", "n")
    assert kept == list(range(kept[0], 100000)) and len(kept) * 24 > 0.9 * 65536


def test_a_snapshot_outlasts_the_flood_after_it(record, tool):
    record("emit", "snapshot", 200000, flags=["--flight-recorder", "--trace-buffer", "64K"])
    trace, report = assert_accounted(tool, 400000)
    kept = set(trace.numbers("count", "n"))
    assert kept >= {*range(198000, 200000), *range(399900, 400000)}
    assert report["snapshots"] == 1 and report["events_dropped"] == 0


@pytest.mark.parametrize("inside", [False, True])
def test_a_signal_asks_for_a_snapshot(tool, traced, inside):
    if inside:
        variables = {"OWNPERF_TRACE": "COUNT\r", "OWNPERF_TRACE_MODE": " Flight ",
                     "OWNPERF_TRACE_BUFFER": "16 kib", "OWNPERF_TRACE_SIGNAL": "sigusr1"}
        process = subprocess.Popen([*UNPRIVILEGED, traced / "emit-linked", "flight", "50000"],
                                   text=True, env={**os.environ, **variables},
                                   stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    else:
        process = tool.start("--trace", "*", "--flight-recorder", "--trace-buffer", "16K", "--",
                             traced / "emit", "flight", 50000, stdin=subprocess.PIPE)
    with process:
        assert process.stdout.readline() == "ready\n"
        wait_until(lambda: "events" in tool.recorded_so_far())
        assert tool.report()["events"] == 0
        process.send_signal(signal.SIGUSR1)
        wait_until(lambda: tool.report()["snapshots"])
        assert Trace().numbers("count", "n")[-1] == 49999
        process.communicate("\n")
    assert process.returncode == 0
    assert assert_accounted(tool, 100000)[0].numbers("count", "n")[-1] == 99999


def test_signal_handlers(record, tool):
    emitted = int(record("emit", "signals", 200, flags=["--trace-buffer", "16M"]).stdout)
    report = tool.report()
    assert report["events"] == emitted and report["lost"] == 0

    record("emit", "nested")
    assert [event.name for event in Trace().events] == ["outer", "handler", "after"]


def test_libraries_loaded_and_unloaded(record):
    record("emit", "plugins")
    assert Trace().numbers("plugin.call", "round") == list(range(20))


@pytest.mark.timing
@pytest.mark.parametrize("flags", [[], ["--flight-recorder"], ["--system-clock"]])
def test_times_are_on_the_samples_clock(record, flags):
    record("emit", "clocks", 1200 if not flags else 300, flags=flags)
    events = Trace().named("before")
    late = sorted(event.time - number(event, "raw") for event in events)
    # Only the program's own preemption can come between its reading and the event's.
    assert late[0] > -2000 and late[len(late) * 9 // 10] < 10000


@pytest.mark.timing
@pytest.mark.parametrize("engine", ["perf", "timer"])
def test_samples_fall_inside_their_spans(record, tool, ownperf, engine):
    if engine == "perf" and not perf_allowed(ownperf, *UNPRIVILEGED):
        pytest.skip("perf events are denied here")
    record("emit", "spans", 8000, patterns="burn", flags=["--engine", engine, "-F", "2000"])
    trace = Trace()
    names = {number(e, "id"): e.fields for e in trace.named("ownperf:function")}
    frames = {number(e, "id"): names[number(e, "function")] for e in trace.named("ownperf:frame")}
    leaves = {number(e, "id"): frames[int(e.fields.rstrip(" ]").split()[-1])]
              for e in trace.named("ownperf:stack")}
    edges = [event.time for event in trace.events]
    checked = 0
    for sample in trace.named("ownperf:sample"):
        leaf = leaves.get(number(sample, "stack"), "")
        after = bisect(edges, sample.time - 10000)
        if "burn_" in leaf and after == bisect(edges, sample.time + 10000):
            assert ("burn_inside" in leaf) == (after % 2 == 1)
            checked += 1
    assert checked > 20


def test_a_program_that_outlives_the_recording(record):
    record("emit", "outlive", flags=["-d", "300ms"])
    assert Trace().named("beat")


@pytest.mark.parametrize("engine", ["perf", "timer"])
@pytest.mark.parametrize("limit", ["--threads", "--cpus"])
def test_sampling_can_be_limited(ownperf, scratch, traced, engine, limit):
    if engine == "perf" and not perf_allowed(ownperf, *UNPRIVILEGED):
        pytest.skip("perf events are denied here")
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    tool = Profiler(ownperf, engine, UNPRIVILEGED)
    tool.record(traced / "emit", "pinned", cpus[1], cpus[0],
                flags=[limit, "CON*" if limit == "--threads" else cpus[0]])
    report = tool.report()
    samples = {thread["name"]: thread["samples"] for thread in threads_in(report)}
    assert samples["control"] > 20 and samples.get("poller-1", 0) <= (limit == "--cpus") * 2
    assert "sampling was limited" in "".join(report["summary"])


@pytest.mark.parametrize("flags, message", [
    (["--trace", "/[/"], "not a regular expression"), (["--trace", " , "], "list of patterns is"),
    (["--trace", "/x"], "lacks its closing /"), (["--trace", "x" * 5000], "at most 4094 bytes"),
    (["--trace", "*", "--trace-buffer", "2G"], "takes a size"),
    (["--trace", "*", "--trace-buffer", "1M", "--trace-memory", "64K"], "at least one buffer"),
    (["--flight-recorder"], "Add --trace"), (["--cpus", "one"], "not a list of CPUs"),
    (["--cpus", "1023"], "is online"), (["--threads", "!"], "must be followed")])
def test_bad_options_are_refused_before_the_program_runs(tool, flags, message):
    assert message in tool.record("touch", "ran", flags=flags, status=125).stderr
    assert not os.listdir()


@pytest.mark.parametrize("scene", ["switching", "restarts", "forking", "quiet", "refusals"])
def test_a_program_records_itself(tool, traced, scene):
    run(*UNPRIVILEGED, traced / "library", scene)
    report = tool.report()
    counts = {row["name"]: row["count"] for row in report["tracepoints"] + report["spans"]}
    assert report["complete"]
    if scene == "switching":
        assert counts == {"net.rx": 3, "net.tx": 3, "disk.read": 4}
    elif scene == "restarts":
        assert Trace().numbers("round", "round") == [99]
    elif scene == "forking":
        assert [event.name for event in Trace().events] == ["parent", "child", "parent"]
    elif scene == "quiet":
        assert report["events"] + report["events_overwritten"] == 300003
    else:
        assert report["lost"] == Trace().discarded == 4
        assert "raise the memory" in report["losses"][0]["cause"]


def test_a_tracepoints_clock_lies_between_the_reads_around_it(traced, scratch):
    run(*UNPRIVILEGED, traced / "totals")
    others = [[], ["context_switches"], ["page_faults"]]
    readings = [[], [], []]
    for event in (event for name in "0123" for event in Trace(name).events):
        fields = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+)", event.fields)}
        which = fields.pop("which")
        readings[which] += [fields.pop("last"), fields.pop("task_clock")]
        assert fields.pop("counter_flags") == 0 and list(fields) == others[which]
    for each in readings:
        assert len(each) == 1600 and each == sorted(each) and len(set(each)) > 400


def test_environment_variables(tool, traced):
    variables = {**os.environ, "OWNPERF_TRACE": "*"}
    linked = [*UNPRIVILEGED, traced / "emit-linked"]
    emitted = int(run(*linked, "crowd", 2, 100, 1, 1, env=variables).stdout)
    assert tool.report(env=variables)["events"] == emitted
    assert_accounted(tool, emitted)

    variables["OWNPERF_TRACE_OUTPUT"] = "run-%p"
    run(traced / "emit-linked", "crowd", env=variables)
    [directory] = Path().glob("run-*")
    assert directory.name == f"run-{Trace(directory).events[0].pid}"

    variables.update(OWNPERF_TRACE_OUTPUT="bad", OWNPERF_TRACE_BUFFER="lots")
    assert run(traced / "emit-linked", "crowd", env=variables).stderr == ""
    assert "OWNPERF_TRACE_BUFFER takes a size" in Path("bad.error").read_text()


@pytest.mark.parametrize("seed", range(6))
def test_a_program_that_scribbles_on_its_buffer_cannot_harm_the_recorder(record, tool, seed):
    record("emit", "scribble", seed, flags=["--trace-buffer", "1M", "--flight-recorder"])
    report = tool.report()
    assert report["complete"] and len(Trace().events) == report["events"]
    assert report["lost"] or "overwrote a trace buffer" in "".join(report["summary"])


def test_a_file_size_limit_harms_no_program(tool, traced):
    result = tool.record("prlimit", "--fsize=0", traced / "emit", "crowd", flags=["--trace", "*"])
    assert "could not map a buffer" in result.stderr
    assert_accounted(tool, 20)


def test_thread_sanitizer_finds_nothing_in_the_rings(scratch):
    run("cc", "-O1", "-g", "-fsanitize=thread", "-D_GNU_SOURCE",
        *(f"-I{ROOT / folder}" for folder in ("include", "src", "tests")),
        ROOT / "tests/trace/chunks.c", ROOT / "src/agent/ring/chunks.c", "-o", "chunks")
    # Older sanitizers cannot cope with as much address randomisation as newer kernels use.
    fixed = ["setarch", "-R"] if run("setarch", "-R", "true", status=None).returncode == 0 else []
    assert run(*fixed, "./chunks").stderr == ""
