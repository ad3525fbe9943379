"""Python's frames among the native ones, by each way that ownperf has of reading them."""
import os
import platform
import re
import shutil
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import IS_ROOT, ROOT, UNPRIVILEGED, run
from support.languages import OTHER_PYTHONS, PYTHON
from support.profiler import Profiler, needs_root, perf_allowed, wait_until

HERE = Path(__file__).parent
SYSTEM = PYTHON.values[0]
GIL = "[waiting for the GIL]"
TORN = "in the middle of changing its frames"
LATE = "had not reached"
every_python = pytest.mark.parametrize("python", [PYTHON, *OTHER_PYTHONS])
every_reader = pytest.mark.parametrize("reader", ["bpf", "own-event", "timer"])

# Another user may not be able to read build-runtimes, so root only gives up its capabilities.
POWERLESS = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if IS_ROOT else []

# The innermost frames that a sample in each C function must have.
CALLERS = {
    "c_sixty": ["repeat", "sixty"],
    "c_thirty": ["repeat", "through_c", "c_call_back", "Outer.Größe.thirty"],
    "c_ten": ["repeat", "generate", "generate.<locals>.ten"],
    "c_aaaa": ["reuse.<locals>.run", "<module>", "aaaa"],
    "c_bbbb": ["reuse.<locals>.run", "<module>", "bbbb"],
}
SUBJECT_NAMES = {"split", "reuse", "serve", *(name for names in CALLERS.values() for name in names)}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("python") / "python_native.so"
    run("cc", "-O1", "-shared", "-fPIC", HERE / "python_native.c", "-o", path)
    return path


@pytest.fixture
def subject(scratch, library):
    shutil.copy(library, scratch)
    return shutil.copy(HERE / "python_subject.py", scratch)


def profiler_for(ownperf, reader, python=SYSTEM):
    prefix = UNPRIVILEGED if python == SYSTEM else POWERLESS
    if reader == "timer":
        return Profiler(ownperf, "timer", prefix)
    if reader == "bpf" and not IS_ROOT:
        pytest.skip("needs root")
    prefix = [] if reader == "bpf" else prefix
    if not perf_allowed(ownperf, *prefix):
        pytest.skip("perf events are denied")
    return Profiler(ownperf, "auto", prefix, ["--stack-size", "16K"])


def lost(report, cause=""):
    return sum(loss["count"] for loss in report["losses"]
               if "Python" in loss["cause"] and cause in loss["cause"])


def assert_callers(stacks, *leaves, late=0):
    """No sample in these functions has wrong Python frames, and nearly all have some, apart from
    the `late` ones that came before ownperf had reached the process."""
    right = total = 0
    for stack, weight in stacks.items():
        for leaf in set(leaves) & set(stack):
            callers = [name for name in stack[:stack.index(leaf)] if name in SUBJECT_NAMES]
            total += weight
            if set(callers) - {"c_call_back"}:
                assert callers[-len(CALLERS[leaf]):] == CALLERS[leaf], stack
                right += weight
    assert set(leaves) <= stacks.names()
    assert right and right >= 0.9 * (total - late)


def assert_callers_once_reached(profiler):
    assert_callers(profiler.stacks(), "c_sixty", "c_thirty", "c_ten",
                   late=lost(profiler.report(), LATE))


def wait_for_python_frames(profiler):
    """The BPF program is loaded only once the recorder has seen Python, which takes a while."""
    def has_them():
        return {"sixty", "generate.<locals>.ten", "Outer.Größe.thirty", "c_sixty", "c_thirty",
                "c_ten"} <= profiler.stacks("--no-debug-info").names()

    wait_until(lambda: profiler.recorded_so_far()["samples"] > 100 and has_them())


def record_once_reached(profiler, *command):
    """The command's first work is "serve", which lasts until its input ends."""
    with profiler.start("--", *command, stdin=subprocess.PIPE) as recorder:
        wait_for_python_frames(profiler)
        errors = recorder.communicate()[1]
    assert recorder.returncode == 0, errors


def line_of(mark):
    lines = (HERE / "python_subject.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# in {mark}"))


@every_python
def test_layout_is_that_of_the_headers(python):
    headers = run(python, "-c", "import sysconfig; print(sysconfig.get_path('include'))").stdout
    headers = Path(headers.strip())
    # Debian's pyconfig.h refuses other architectures.
    is_crossed = python != SYSTEM and platform.machine() == "x86_64"
    for compiler in ["cc", "aarch64-linux-gnu-gcc"] if is_crossed else ["cc"]:
        run(compiler, "-O2", "-w", "-S", "-o", os.devnull, "-I", ROOT / "src", "-I", headers,
            "-I", headers / "internal", "-I", headers / "internal/mimalloc",
            HERE / "python_layout.c")


@every_python
@every_reader
def test_frames_are_of_the_samples_own_moment(ownperf, subject, python, reader):
    profiler = profiler_for(ownperf, reader, python)
    profiler.record(python, "-S", subject, "split", "reuse", "thread")
    stacks = profiler.stacks()
    assert_callers(stacks, *CALLERS)
    assert stacks.share("<module>", "split", "repeat", "sixty") > stacks.share("generate")
    assert stacks.share("Thread.run", "in_thread", "repeat", "leaf", "c_leaf")
    # The interpreter's own frames are folded away.
    assert not any("sixty" in stack and "_PyEval_EvalFrameDefault" in stack for stack in stacks)

    report = profiler.report()
    assert lost(report, TORN) <= 2 + report["samples"] / 50
    assert lost(report) == lost(report, TORN) + lost(report, LATE)
    lines = profiler("report", "--by", "line", "-n", "1000", "--hide", "c_*", "--hide", "ffi_*")
    for mark in ("sixty", "thirty"):
        assert re.search(rf"python_subject\.py:{line_of(mark)}\b", lines.stdout), lines.stdout


@pytest.mark.timing
@pytest.mark.parametrize("reader", ["bpf", "own-event"])
def test_each_period_is_sampled_once(ownperf, subject, reader):
    """Both the collector's perf event and the thread's own fire, but only one may count."""
    profiler = profiler_for(ownperf, reader)
    profiler.record(SYSTEM, "-S", subject, "split")
    report = profiler.report()
    assert 0.6 * 999 < report["samples"] / report["cpu_seconds"] < 1.3 * 999


def test_a_crowd_of_threads_has_its_frames_and_few_perf_events(ownperf, subject):
    profiler = profiler_for(ownperf, "own-event")
    # Eight have one from the start. Another gets one only by being busy for longer than these run.
    assert 1 <= int(profiler.record(SYSTEM, "-S", subject, "crowd").stdout) <= 8
    stacks = profiler.stacks()
    assert_callers(stacks, "c_sixty", "c_ten")
    assert stacks.share("crowd.<locals>.work", "repeat") > 50


@every_reader
def test_a_subinterpreters_time_is_not_silently_its_callers(ownperf, subject, reader):
    if run(SYSTEM, "-V").stdout.split(".")[1] != "11":
        pytest.skip("it uses a private module of Python 3.11")
    profiler = profiler_for(ownperf, reader)
    profiler.record(SYSTEM, "-S", subject, "subinterpreter")
    assert lost(profiler.report(), "subinterpreter") > 0
    assert any(stack.count("_PyEval_EvalFrameDefault") == 2 for stack in profiler.stacks())


@every_reader
def test_output_status_and_files_are_as_without_us(ownperf, subject, scratch, reader):
    temporary = scratch / "temporary"
    temporary.mkdir()
    temporary.chmod(0o777)
    command = [SYSTEM, "-S", subject, "in_thread", "farewell"]
    bare = run(*command, status=7)
    before = set(os.listdir())

    profiler = profiler_for(ownperf, reader).under("env", f"TMPDIR={temporary}")
    recorded = profiler.record(*command, flags=["-q", "-o", "recording"], status=7)
    assert recorded.stdout == bare.stdout
    pid = int(recorded.stderr)
    assert set(os.listdir()) == before | {"recording"}
    assert not os.listdir(temporary) and not Path(f"/tmp/perf-{pid}.map").exists()


@every_reader
def test_children_and_deep_stacks(ownperf, subject, reader):
    profiler = profiler_for(ownperf, reader)
    record_once_reached(profiler, "sh", "-c", f"{SYSTEM} -S {subject} serve children deep; true")
    stacks = profiler.stacks()
    assert stacks.share("<module>", "children", "BaseProcess.run", "in_fork", "leaf", "c_leaf")
    assert stacks.share("<module>", "in_subprocess", "leaf", "c_leaf")
    deep = [stack for stack in stacks if "recurse" in stack and "leaf" in stack]
    assert {stack.count("recurse") for stack in deep} == {901}


@every_reader
def test_frames_that_make_no_sense_are_counted_and_not_shown(ownperf, subject, reader):
    if run(SYSTEM, "-V").stdout.split(".")[1] != "11":
        pytest.skip("it spoils the frames of Python 3.11")
    profiler = profiler_for(ownperf, reader)
    profiler.record(SYSTEM, "-S", subject, "false_frames")
    spoilt = [stack for stack in profiler.stacks() if "c_leaf" in stack]
    assert spoilt and not any("<module>" in stack or "repeat" in stack for stack in spoilt)
    assert lost(profiler.report(), TORN) > 0


@every_reader
def test_libpython_that_is_loaded_later(ownperf, subject, reader):
    run("cc", "-O1", HERE / "python_host.c", "-o", "host", "-ldl")
    name = run(SYSTEM, "-c", "import sysconfig; print(sysconfig.get_config_var('INSTSONAME'))")
    profiler = profiler_for(ownperf, reader)
    record_once_reached(profiler, "./host", name.stdout.strip(), "-S", subject, "serve", "split")
    assert_callers_once_reached(profiler)


@every_python
def test_waits_and_the_gil(ownperf, subject, python):
    profiler = profiler_for(ownperf, "timer" if python == SYSTEM else "own-event", python)
    profiler.record(python, "-S", subject, "waits", flags=["--wall"])
    stacks = profiler.stacks()
    assert stacks.share("<module>", "waits", "nap", "[off-cpu]")
    has_gil = not python.parents[1].name.endswith("t")
    waiting = [stack for stack in stacks if stack[-2:] == (GIL, "[off-cpu]")]
    assert any("wants_gil" in stack for stack in waiting) == has_gil
    assert not any("pthread_cond" in name for name in stacks.names() if "wait" in name)


def test_allocations_and_locks(ownperf, subject):
    profiler = profiler_for(ownperf, "timer")
    profiler.record(SYSTEM, "-S", subject, "allocate", "holder", flags=["--heap", "--locks"])
    allocated = profiler.stacks("--measure", "allocated")
    assert allocated.share("<module>", "allocate", "c_allocate") > 50
    assert profiler.stacks("--measure", "lock_wait").share("Thread.run", "waiter", "c_lock")
    assert profiler.stacks("--measure", "lock_blame").share("<module>", "holder", "c_unlock")


def test_own_event_interrupts_nothing_and_keeps_no_descriptor(ownperf, subject):
    command = [SYSTEM, "-S", subject, "interruptions"]
    assert profiler_for(ownperf, "own-event").record(*command).stdout == "0 0 1 2 3\n"


@contextmanager
def serving(subject, *prefix):
    with subprocess.Popen([*prefix, SYSTEM, "-S", subject, "serve"], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == "ready\n"
        yield server


def record_running(profiler, *target):
    with profiler.start(*target) as recorder:
        try:
            wait_for_python_frames(profiler)
        finally:
            recorder.terminate()


def test_running_process(ownperf, subject):
    profiler = profiler_for(ownperf, "bpf")
    with serving(subject) as server:
        record_running(profiler, "-p", server.pid)
    assert_callers_once_reached(profiler)


@needs_root
def test_cgroup(ownperf, subject):
    mounts = run("findmnt", "-n", "-t", "cgroup2", "-o", "TARGET", status=None).stdout.split()
    if not mounts or not os.access(mounts[0], os.W_OK):
        pytest.skip("no cgroup of version 2 can be made for perf events")
    profiler = profiler_for(ownperf, "bpf")
    group = Path(mounts[0]) / f"ownperf-python-test-{os.getpid()}"
    group.mkdir()
    try:
        with serving(subject) as server:
            (group / "cgroup.procs").write_text(str(server.pid))
            record_running(profiler, "--cgroup", group)
    finally:
        group.rmdir()
    assert_callers_once_reached(profiler)


@needs_root
def test_library_serves_one_who_may_sample_the_kernel_but_not_load_bpf(ownperf, subject):
    profiler = profiler_for(ownperf, "bpf").under("setpriv", "--bounding-set=-all,+perfmon")
    profiler.record(SYSTEM, "-S", subject, "split")
    assert_callers(profiler.stacks(), "c_sixty", "c_thirty", "c_ten")


def assert_only_native(profiler, output, cause):
    assert len([line for line in output.splitlines() if cause in line]) == 1, output
    names = profiler.stacks().names()
    assert {"_PyEval_EvalFrameDefault", "c_leaf"} <= names and "leaf" not in names


def test_no_way_to_read_frames_is_explained(ownperf, subject):
    profiler = profiler_for(ownperf, "own-event")
    result = profiler.record(SYSTEM, "-S", subject, "in_thread", flags=["--engine", "perf"])
    assert_only_native(profiler, result.stderr, "only with the right to load BPF programs")


def test_unknown_version_is_explained(ownperf, subject):
    symbols = run("readelf", "--dyn-syms", "-W", SYSTEM).stdout
    found = re.search(r": (\w+) .* Py_Version$", symbols, re.MULTILINE)
    if not found:
        pytest.skip("this Python's program does not hold Py_Version")
    address = int(found[1], 16)
    segments = re.findall(r"LOAD +(\w+) (\w+)", run("readelf", "-lW", SYSTEM).stdout)
    offset, start = max(((int(a, 16), int(b, 16)) for a, b in segments if int(b, 16) <= address))
    with open(shutil.copy(SYSTEM, "python3"), "r+b") as program:
        program.seek(address - start + offset)
        program.write(struct.pack("I", 0x036300f0))
    profiler = profiler_for(ownperf, "timer")
    result = profiler.record("./python3", "-S", subject, "in_thread")
    assert_only_native(profiler, result.stderr, "not one of CPython 3.9 to 3.14")
