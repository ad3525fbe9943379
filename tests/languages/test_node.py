"""JavaScript functions in Node, with no flag for the profiler's sake."""
import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.languages import NODE, OTHER_NODES
from support.profiler import Profiler, Stacks, perf_allowed, wait_until

HERE = Path(__file__).parent
TIERS = ["--sparkplug-filter=baseline", "--maglev-filter=maglev", "--turbo-filter=turbofan"]
# Parts of stacks, as patterns.
SCENES = [rf"node::Start;.*;inMain;play;{scene}" for scene in (
    "interpreted$", "baseline$", "maglev$", "turbofan$", "sorts;compare$",
    "parses;v8::internal::Builtin_JsonParse", r"matches;\[regular expression\]$",
    "hashes;update;.*(?i:sha256)", "计算é;interpreted$", r"makesClosures;\(anonymous\)[^;]*;brief$",
    "area;interpreted$", r"handlers\.onData;interpreted$")] + [";resumes;interpreted$"]
FAMILY = [r"node::worker::Worker::Run;.*;inWorker;play;interpreted$",
          r"node::Start;.*;inChild;play;interpreted$", ";inModule;interpreted$"]

every_node = pytest.mark.parametrize("node", [NODE, *OTHER_NODES], indirect=True)
system_node = pytest.mark.parametrize("node", [NODE], indirect=True)


@pytest.fixture
def node(request, scratch):
    version = run(request.param, "--version").stdout.strip()
    if version.split(".")[0] not in ("v20", "v22", "v24", "v26"):
        pytest.skip(f"ownperf does not read the heap of this Node, {version}")
    for script in HERE.glob("node_*.js"):
        shutil.copy(script, scratch)
    return request.param


def profiler_for(ownperf, engine, prefix=()):
    if engine == "perf" and not perf_allowed(ownperf, *prefix):
        pytest.skip("perf events are denied here")
    return Profiler(ownperf, engine, prefix, ["--stack-size", "16K"])


@contextlib.contextmanager
def recording(profiler, *arguments):
    """The scripts run until they are told to stop, so a late recorder still finds them there."""
    with profiler.start(*arguments) as recorder:
        try:
            yield recorder
        finally:
            Path("stop").touch()
            errors = recorder.communicate(timeout=120)[1]
    assert recorder.returncode == 0, errors


def stacks_so_far(profiler, *arguments):
    time.sleep(0.2)  # an export after each 20 ms would take the CPU from the script
    result = profiler("export", "--no-debug-info", "-o", "out.folded", *arguments, status=None)
    return Stacks.read("out.folded") if result.returncode == 0 else Stacks()


def wait_for_stacks(profiler, patterns):
    missing = list(patterns)

    def has_all():
        stacks = [";".join(stack) for stack in stacks_so_far(profiler)]
        missing[:] = [p for p in missing if not any(re.search(p, stack) for stack in stacks)]
        return not missing

    with contextlib.suppress(AssertionError):
        wait_until(has_all, seconds=60)
    assert not missing


def check_scenes(profiler):
    """No scene has a caller that it cannot have, or lacks its own."""
    callers = {"baseline": "play", "maglev": "play", "turbofan": "play", "compare": "sorts",
               "play": "inMain|inWorker|inChild", "brief": r"\(anonymous\).*", "sorts": "play",
               "area": "play", "makesClosures": "play"}
    stacks = profiler.stacks("--no-debug-info")
    for stack in stacks:
        for caller, callee in zip(stack, stack[1:]):
            if callee in callers and caller not in ("[JavaScript]", "[truncated]"):
                assert re.fullmatch(callers[callee], caller), stack
    assert not [stack for stack in stacks if "play" in stack and "Builtins_" in ";".join(stack)]


@every_node
def test_every_tier_is_named_in_a_command_its_worker_and_its_child(ownperf, node):
    profiler = profiler_for(ownperf, "perf")
    with recording(profiler, "--", node, *TIERS, "node_scenes.js", "family"):
        wait_for_stacks(profiler, SCENES + FAMILY)
    check_scenes(profiler)

    functions = {f["name"]: f for f in profiler.report("--no-debug-info")["functions"]}
    assert functions["turbofan"]["file"] == str(Path("node_scenes.js").resolve())
    assert functions["inModule"]["file"] == str(Path("a module.mjs").resolve())

    stacks = profiler.stacks("--no-debug-info", "--internals")
    assert any(re.search(r";interpreted;Builtins_\w+Handler", ";".join(s)) for s in stacks)


@system_node
@pytest.mark.parametrize("engine", ["perf", "timer"])
def test_without_privilege(ownperf, node, engine):
    profiler = profiler_for(ownperf, engine, UNPRIVILEGED)
    with recording(profiler, "--", node, *TIERS, "node_scenes.js", "family"):
        wait_for_stacks(profiler, SCENES + FAMILY)
    check_scenes(profiler)


@system_node
def test_a_process_that_is_running_already(ownperf, node):
    profiler = profiler_for(ownperf, "perf")
    with subprocess.Popen([node, *TIERS, "node_scenes.js"], stdout=subprocess.PIPE) as program:
        assert program.stdout.readline() == b"ready\n"
        with recording(profiler, "-p", program.pid):
            wait_for_stacks(profiler, SCENES)
    assert program.returncode == 0
    check_scenes(profiler)


@every_node
@pytest.mark.timing
def test_inlined_functions_keep_their_shares_and_lines(ownperf, node):
    names = ("sixty", "thirty", "ten")
    profiler = profiler_for(ownperf, "perf")

    def weights(stacks):
        return [sum(n for stack, n in stacks.items() if stack[-3:] == ("main", "round", name))
                for name in names]

    with recording(profiler, "-F", 4999, "--", node, "node_split.js", 1e6, "short"):
        wait_until(lambda: sum(weights(stacks_so_far(profiler))) >= 4000, seconds=60)
    found = weights(profiler.stacks("--no-debug-info"))
    assert [100 * n / sum(found) for n in found] == pytest.approx([60, 30, 10], abs=5)

    source = Path("node_split.js").read_text().splitlines()
    loop = source.index("function thirty(x, n) {") + 2
    assert re.search(rf"node_split\.js:{loop}\b", profiler("report", "--function", "thirty").stdout)


@every_node
def test_reused_addresses_are_never_misnamed(ownperf, node):
    profiler = profiler_for(ownperf, "perf")

    def has_enough_after_a_stall():
        recorder.send_signal(signal.SIGSTOP)
        time.sleep(0.05)
        recorder.send_signal(signal.SIGCONT)
        return sum(name.startswith("made_") for name in stacks_so_far(profiler).names()) >= 12

    with recording(profiler, "--", node, "--expose-gc", "node_churn.js") as recorder:
        wait_until(has_enough_after_a_stall, seconds=60)
    stacks = profiler.stacks("--no-debug-info")
    for stack in stacks:
        if found := re.search(r"caller_(\d);made_(\d+)", ";".join(stack)):
            assert int(found[2]) % 7 == int(found[1]), stack

    losses = profiler.report("--no-debug-info")["losses"]
    counted = sum(loss["count"] for loss in losses if "[JavaScript]" in loss["cause"])
    assert (counted > 0) == ("[JavaScript]" in stacks.names())


@system_node
@pytest.mark.parametrize("engine", ["perf", "timer"])
def test_the_program_runs_as_it_does_alone(ownperf, node, engine):
    script = """console.log(process.execArgv.length, process.env.NODE_OPTIONS, process.cwd());
                console.error("pid", process.pid); process.exitCode = 3"""
    alone = run(node, "-e", script, status=3)
    before, began = set(os.listdir()), time.time()
    recorded = profiler_for(ownperf, engine).record(node, "-e", script, status=3)
    assert recorded.stdout == alone.stdout
    assert set(os.listdir()) - before == {"ownperf.data"}
    pid = re.search(r"^pid (\d+)$", recorded.stderr, re.M)[1]
    left = [*Path("/tmp").glob(f"perf-{pid}.map"), *Path("/tmp").glob(f"jit-{pid}.dump")]
    assert not [path for path in left if path.stat().st_mtime >= began - 1]
    assert "--perf" not in recorded.stderr


@system_node
def test_an_unknown_build_gives_native_stacks_and_the_reason(ownperf, node):
    """A copy of Node is made to say that it compresses pointers, as Electron does."""
    symbols = run("readelf", "--dyn-syms", "-W", node).stdout
    found = re.search(r": (\w+) .* (\d+) v8dbg_TaggedSize$", symbols, re.M)
    if not found:
        pytest.skip("this Node has V8 in a library")
    sections = run("readelf", "-SW", node).stdout
    section = re.search(rf"\[ *{found[2]}\] \S+ +\w+ +(\w+) (\w+)", sections)
    with open(shutil.copy(node, "other"), "r+b") as copy:
        copy.seek(int(found[1], 16) - int(section[1], 16) + int(section[2], 16))
        copy.write(b"\4")

    profiler = profiler_for(ownperf, "perf")
    with recording(profiler, "--", "./other", "node_split.js", 1e6):
        wait_for_stacks(profiler, [r"node::Start;.*\[generated code\]$"])
    assert not {"sixty", "[JavaScript]"} & profiler.stacks("--no-debug-info").names()
    report = " ".join(profiler("report", "--no-debug-info").stdout.split())
    assert report.count("JavaScript functions are not named") == 1
