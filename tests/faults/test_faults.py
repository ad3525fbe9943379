"""Whichever allocation or system call fails: no crash, no leak, and a clear error."""
import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from faults.injection import FILES, IS_LONG, Campaign, Scenario
from faults.recorded import Allocating, Generated, Traced
from faults.served import Leading, Serving
from shared.sharing import Host
from support import run
from support.composing import three_faults
from support.profiler import needs_root
from support.syscalls import WITH_TRACEFS, syscall_tracer

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def campaign(built):
    if not (built / "tests/faults/scenario").exists():
        pytest.skip("failing calls needs glibc 2.35")
    campaign = Campaign(built)
    yield campaign
    print(f"\n{len(campaign.failed)} calls failed")


@pytest.fixture(scope="module")
def inputs(campaign, built):
    """Recordings and programs, by the words that stand for them."""
    with tempfile.TemporaryDirectory(prefix="ownperf-faults-") as name:
        folder, subject = Path(name), built / "tests/faults/subject"
        three_faults().write(built, folder / "old")
        three_faults(wall=False, calls=False).write(built, folder / "new")
        (folder / "symbols").mkdir()
        debug, stripped = folder / "symbols/subject.debug", subject.with_name("stripped")
        run("objcopy", "--only-keep-debug", "--compress-debug-sections", subject, debug)
        shutil.copy(debug, subject.parent)
        run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", subject, stripped)
        run(built / "ownperf", "record", "-o", folder / "real", "-F", "1", "--trace", "*", "--",
            stripped, "fork")
        yield {"OLD": folder / "old", "NEW": folder / "new", "REAL": folder / "real",
               "SYMBOLS": debug.parent, "SUBJECT": subject, "STRIPPED": stripped,
               "ownperf": built / "ownperf", "api": built / "tests/faults/scenario",
               "deny": built / "tests/programs/deny", "JIT": built / "tests/runtimes/jit",
               "GUARDS": built / "tests/locks/guards", "HEAP": built / "tests/heap/subject"}


@pytest.fixture
def fail_each(campaign, inputs):
    def fail(line, prefix=(), kind=Scenario, **options):
        words = [inputs.get(word, word) for word in line.split()]
        campaign.fail_each(kind([*prefix, *words], **options))
    return fail


@pytest.mark.parametrize("line", [
    "api load REAL", "api load REAL SYMBOLS", "api load OLD - t1 tenant=north",
    "api report OLD text parse", "api report OLD json parse", "api report REAL text sampled",
    "api report REAL json sampled",
    *(f"api export OLD out.{extension}" for extension in
      ["html", "folded", "pprof", "cpuprofile", "speedscope.json", "trace.json", "svg"]),
    "api export REAL .html", "api export REAL .pprof", "api export REAL .trace.json",
    *(f"api diff OLD NEW {how}" for how in ["text", "json", "out.html", "out.folded"]),
    "api diff OLD NEW out.md", "ownperf diff REAL REAL --vs REAL",
    "api list page-*", "api doctor",
    "ownperf report OLD --focus a --hide main --by line -f parse",
    "ownperf report REAL", "ownperf export REAL -o out.folded", "ownperf diff REAL REAL",
    "ownperf annotate REAL sampled",
    "ownperf export REAL --format folded", "ownperf list page-*", "ownperf list --json page-*",
])
def test_same_output_or_an_error(fail_each, line):
    fail_each(line, is_exact=True)


@pytest.mark.parametrize("line", [
    "api counters page-faults,task-clock,context-switches",
    "deny perf_event_open api counters page-faults,task-clock,context-switches",
    "api stat page-faults,task-clock", "deny perf_event_open api stat page-faults,task-clock",
    "api self trace unsampled", "api self trace flight metrics", "api self trace pieces",
    "api spawn STRIPPED stripped chosen", "api spawn SUBJECT fork trace metrics",
    "api spawn SUBJECT timer fork trace", "api spawn SUBJECT paced wall",
    "api attach SUBJECT timer trace", "api attach SUBJECT wall",
    "ownperf record -o recording -- SUBJECT", "ownperf stat -e page-faults -- SUBJECT",
    "ownperf stat --json -e page-faults -o out.json -- SUBJECT", "ownperf doctor",
    "ownperf stat -r 2 --json -e page-faults -- SUBJECT",
    "ownperf record --locks -o recording -- GUARDS",
    "ownperf compare -r 2 --warmup 0 -F 0 --together --prepare true true true",
])
def test_measuring(fail_each, line):
    fail_each(line)


@pytest.mark.parametrize("verb", ["record -o recording", "stat -e page-faults"])
def test_a_cgroup(fail_each, cgroup, start, family, verb):
    start(*cgroup.child("a.service").enter(), family).started()
    fail_each(f"ownperf {verb} -d 20ms --cgroup {cgroup.name}")


@pytest.mark.parametrize("file", ["map", "dump"])
def test_code_from_files(fail_each, file):
    fail_each(f"ownperf record -q -o recording -- JIT reuse {file}", kind=Generated)


def test_the_heap(fail_each):
    fail_each("ownperf record -q -F 0 --heap-interval 1 -o recording -- HEAP mappings",
              kind=Allocating)


def test_serving(fail_each):
    fail_each("ownperf serve --listen 127.0.0.1:0 -- SUBJECT wait", kind=Serving)


@pytest.mark.parametrize("line", ["api profile", "api profile timer", "api profile paced",
                                  "api profile wall", "api continuous"])
def test_profiling_itself(fail_each, line):
    fail_each(line, has_cache=True)


@pytest.mark.parametrize("line", ["api repair recording", "ownperf repair recording"])
def test_repair(fail_each, inputs, scratch, line):
    cut = Path(shutil.copytree(inputs["REAL"], scratch / "recording"))
    for path in cut.iterdir():
        with path.open("ab") as file:
            file.write(b"the start of a packet")
    fail_each(line, copies=[cut])


@pytest.mark.parametrize("line", ["api decode DIR 0 0", "api decode DIR 1 1", "api decode DIR 2 0",
                                  "api decode DIR 0 2", "ownperf decode DIR -o out"])
def test_decode(fail_each, replay, scratch, line):
    replay(calls=3)
    fail_each(line.replace("DIR", str(scratch / "ownperf.data")), is_exact=True)


@pytest.mark.parametrize("line", ["api spawn SUBJECT unsampled syscalls",
                                  "api spawn SUBJECT unsampled syscalls kernel"])
def test_system_calls(fail_each, ownperf, line):
    syscall_tracer(ownperf)
    fail_each(line, prefix=WITH_TRACEFS)


def test_capture(fail_each, ownperf, rig, machine, monkeypatch):
    syscall_tracer(ownperf)
    monkeypatch.setenv("PUPPET_GIVES_UP", "1")
    fail_each(f"{rig}/ownperf-with-pt record -q -F0 -o recording --kernel-trace=pt "
              f"--syscalls=getpgid -- {rig}/puppet threads 1", prefix=WITH_TRACEFS, kind=Traced)


@needs_root
@pytest.mark.parametrize("line", [
    "api shared SOCKET", "ownperf stat --shared --socket SOCKET -d 0.001",
    *["api shared socket /"] * IS_LONG])
def test_shared_counters(fail_each, built, scratch, line):
    """Each start of a leader parses the kernel's types, which is too slow for the short run."""
    with contextlib.closing(Host(built, scratch)) as host:
        host.lead("page-faults,task-clock")
        fail_each(line.replace("SOCKET", str(host.socket)))


if IS_LONG:
    @needs_root
    def test_leading(fail_each):
        fail_each("ownperf share --socket socket -e task-clock -G / --listen 127.0.0.1:0",
                  kind=Leading)


def test_every_import_can_fail_or_is_known_not_to(campaign, built):
    calls = (HERE / "calls.h").read_text().split("*/")[1]
    known = re.findall(r"[A-Z]+\((\w+)", calls)
    known += re.sub("#.*", "", (HERE / "imports.txt").read_text()).split()
    imports = {name for letter in "klpx" for name in re.findall(
        r"(\w+)@GLIBC", run("nm", "-Du", built / FILES[letter]).stdout)}
    assert len(imports) > 200
    assert not sorted(name for name in imports if not re.fullmatch("|".join(known), name)), (
        "add these to calls.h or imports.txt")
