"""`ownperf import`, on files that perf writes here and on composed ones."""
import json
import os
import platform
import re
import shutil
import struct
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import IS_ROOT, ROOT, run
from support.profiler import Stacks

USER, KERNEL = 2, 1
MMAP, LOST, COMM, EXIT, SAMPLE, LOST_SAMPLES, FINISHED_ROUND = 1, 2, 3, 4, 9, 13, 68
PID = 100
ALLOWED = "" if IS_ROOT else "u"  # the modifier for events that this user may sample


@pytest.fixture(autouse=True)
def own_home(scratch, monkeypatch):
    """perf keeps its cache there."""
    monkeypatch.setenv("HOME", str(scratch))


@pytest.fixture
def perf():
    if not shutil.which("perf"):
        pytest.skip("needs perf")
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2 and not IS_ROOT:
        pytest.skip("perf events are denied")


def build(output, *flags):
    run("cc", "-O1", "-pthread", "-fno-omit-frame-pointer", f"-I{ROOT}/tests", *flags,
        ROOT / "tests/perf_data/work.c", "-o", output)


def record(*flags, command=("./work",), pipe_mode=False):
    words = ["perf", "record", "--no-bpf-event", *flags, "-o", "-" if pipe_mode else "perf.data"]
    with open("perf.data" if pipe_mode else os.devnull, "wb") as out:
        subprocess.run([*words, "--", *command], stdout=out, check=True, timeout=120)


def report(ownperf, *flags):
    return json.loads(run(ownperf, "report", "--json", "--no-debug-info", *flags).stdout)


def stacks(ownperf, *flags):
    run(ownperf, "export", "--no-debug-info", "-o", "out.folded", *flags)
    return Stacks.read("out.folded")


def perf_report(*flags):
    """For each event, the samples and the weight of each function."""
    text = run("perf", "report", "-i", "perf.data", "--stdio", "--no-children", *flags, "-g",
               "none", "-t", "|", "-F", "sample,period,sym").stdout
    events = {}
    for part in text.split("# Samples: ")[1:]:
        name, rows = part.split("'", 2)[1:]
        samples, weights = events[name] = Counter(), Counter()
        for count, weight, function in re.findall(r"(\d+) *\| *(\d+) *\|\[.\] (\S+)", rows):
            samples[function] += int(count)
            weights[function] += int(weight)
    return events


def assert_counts_are_perfs(ownperf, event_count, *flags):
    events = perf_report(*flags)
    assert len(events) == event_count
    for name, (samples, weights) in events.items():
        result, ours = report(ownperf, "--measure", name), Counter()
        assert (result["samples"], result["weight"]) == (samples.total(), weights.total())
        for row in result["functions"]:
            ours[row["name"]] += row["self"]
        assert weights["leaf"] or weights["touch_pages"]
        for function in ("leaf", "in_thread", "touch_pages", "main"):
            assert ours[function] == weights[function], (name, function)


@pytest.mark.parametrize("flags, pipe_mode", [
    ("", False), ("-g", False), ("--call-graph dwarf,4096", False),
    ("--call-graph dwarf,4096 -z", False), ("-g --buildid-mmap", True)])
def test_counts_equal_perf_reports(ownperf, perf, flags, pipe_mode):
    """All the samples fit in one ring, so none is lost."""
    build("work")
    record("-e", f"cpu-clock/freq=499/{ALLOWED},page-faults/period=20/{ALLOWED}", *flags.split(),
           pipe_mode=pipe_mode)
    assert "imported from perf" in run(ownperf, "import").stderr
    assert_counts_are_perfs(ownperf, 2)

    found = stacks(ownperf)
    if flags:
        assert found.share("main", "in_child", "leaf") and found.share("in_thread", "leaf")
        assert "dwarf" not in flags or found.share("_start", "main", "in_child", "leaf")
    else:
        assert {stack for stack in found if "leaf" in stack} <= {("leaf",)}
    result = report(ownperf)
    assert [process["name"] for process in result["processes"]] == ["work", "work"]


def test_a_group_that_its_leader_samples(ownperf, perf):
    build("work")
    record("-e", "{page-faults,minor-faults}:S" + ALLOWED, "-c", "7", "--per-thread")
    run(ownperf, "import")
    # Only here: on a file that has no group, this flag can crash perf 6.1.
    assert_counts_are_perfs(ownperf, 2, "--no-group")


def test_a_changed_file_gives_the_cached_names_or_none(ownperf, perf):
    def names():
        run(ownperf, "import")
        return stacks(ownperf).names() & {"leaf", "impostor"}

    build("work")
    build("other", "-DLEAF=impostor")
    record("-e", "cpu-clock:u")
    os.rename("other", "work")
    assert names() == {"leaf"}
    shutil.rmtree(".debug")
    assert names() == set()


@pytest.mark.parametrize("change", ["cp -p other work", "mv other work"])
def test_without_a_build_id_a_changed_file_gives_no_names(ownperf, perf, change):
    build("work")
    build("other", "-DLEAF=impostor")
    record("-e", "cpu-clock:u", "--no-buildid")
    run(*change.split())
    run(ownperf, "import")
    assert not stacks(ownperf).names() & {"leaf", "impostor"}


def test_a_file_that_is_replaced_during_the_recording_gives_no_wrong_names(ownperf, perf):
    build("work")
    build("other", "-DLEAF=impostor")
    record("-e", "cpu-clock:u", command=["sh", "-c", "./work; mv other work"])
    run(ownperf, "import")
    assert "impostor" not in stacks(ownperf).names()


def test_a_cut_file_is_refused_and_the_older_recording_stays(ownperf, perf):
    record("-e", "page-faults:u", "-c", "1", command=["true"])
    run(ownperf, "import")
    before = Path("ownperf.data/events").read_bytes()
    whole = Path("perf.data").read_bytes()
    for size in (8, 50, 110, 1000, len(whole) // 2, len(whole) - 100):
        Path("cut").write_bytes(whole[:size])
        assert f"cut off after {size} bytes" in run(ownperf, "import", "cut", status=1).stderr
    assert Path("ownperf.data/events").read_bytes() == before
    assert [path.name for path in Path().glob("*ownperf*")] == ["ownperf.data"]


def test_the_file_of_a_killed_perf_is_refused(ownperf, perf):
    run("perf", "record", "--no-bpf-event", "-e", "cpu-clock:u", "-o", "perf.data", "sh", "-c",
        "kill -9 $PPID", status=-9)
    assert "it was killed" in run(ownperf, "import", status=1).stderr


# Composed files, in pipe mode, with one event whose samples have an address, a task and a time.


def entry(kind, body=b"", misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def text(string):
    return string.encode() + bytes(8 - len(string) % 8)


def trailer(time):
    return struct.pack("<IIQ", PID, PID, time)


def sample(address, time, mode=USER, pid=PID):
    return entry(SAMPLE, struct.pack("<QIIQ", address, pid, pid, time), mode)


def name(string, time):
    return entry(COMM, struct.pack("<II", PID, PID) + text(string) + trailer(time), 1 << 13)


def mapping(path, start, offset, time, mode=USER):
    body = struct.pack("<IIQQQ", PID, PID, start, 0x1000, offset) + text(path) + trailer(time)
    return entry(MMAP, body, mode)


def compose(*records, machine=platform.machine()):
    attr = struct.pack("<IIQQQQQ16x", 1, 64, 2, 1, 0b111, 0, 1 << 18)
    architecture = struct.pack("<QI", 6, len(text(machine))) + text(machine)
    return b"".join([b"PERFILE2", struct.pack("<Q", 16), entry(64, attr), entry(80, architecture),
                     *records])


def import_composed(ownperf, *records):
    Path("perf.data").write_bytes(compose(*records))
    run(ownperf, "import")


def test_records_are_sorted_across_a_round(ownperf):
    import_composed(ownperf, name("app", 1), mapping("/first.so", 0x1000, 0, 2), sample(0x1010, 9),
                    entry(FINISHED_ROUND), mapping("/second.so", 0x1000, 0, 5), sample(0x1020, 3),
                    entry(FINISHED_ROUND), mapping("//anon", 0x1000, 0, 10), sample(0x1030, 11))
    assert stacks(ownperf) == {("second.so+0x10",): 1, ("first.so+0x20",): 1,
                               ("[generated code]",): 1}


def test_samples_of_the_idle_task_and_of_one_that_has_ended_count(ownperf):
    ended = entry(EXIT, struct.pack("<IIIIQ", PID, 1, PID, 1, 3) + trailer(3))
    import_composed(ownperf, name("app", 1), sample(1, 2), ended, sample(1, 4, KERNEL),
                    sample(1, 5, KERNEL, pid=0))
    assert {row["name"]: row["samples"] for row in report(ownperf)["threads"]} == {
        "app": 2, "swapper": 1}


def test_lost_records_are_counted_once(ownperf):
    """perf's closing sum has the 30 again, and 4 that came too late to be reported."""
    import_composed(ownperf, name("app", 1), sample(1, 2),
                    entry(LOST, struct.pack("<QQ", 0, 30) + trailer(3)),
                    entry(LOST_SAMPLES, struct.pack("<Q", 200) + trailer(4)),
                    entry(LOST_SAMPLES, struct.pack("<Q", 34) + trailer(0)))
    assert report(ownperf)["lost"] == 234


def test_another_kernel_is_named_only_from_perfs_copy_of_its_symbols(ownperf):
    """The sample is at an address of the running kernel, where that can be known."""
    running = re.search(r"^(\w+) T _stext$", Path("/proc/kallsyms").read_text(), re.M)
    start = (running and int(running[1], 16)) or 0xffffffff81000000
    build_id = entry(67, bytes(4) + b"\xab" * 20 + bytes(4) + text("[kernel.kallsyms]"), KERNEL)
    records = [build_id, mapping("[kernel.kallsyms]_stext", start, start, 0, KERNEL),
               name("app", 1), sample(start + 0x110, 2, KERNEL), sample(start + 0x310, 3, KERNEL)]
    import_composed(ownperf, *records)
    assert stacks(ownperf) == {("[kernel]",): 2}
    assert [warning["topic"] for warning in report(ownperf)["warnings"]] == ["import_kernel"]

    cached = Path(".debug/.build-id/ab", "ab" * 19)
    cached.mkdir(parents=True)
    (cached / "kallsyms").write_text(
        "ffffffff90000000 T _stext\nffffffff90000100 T of_old_kernel\nffffffff90000200 T _etext\n"
        "ffffffff90000300 t of_module\t[m]\nffffffff90000400 t next\t[m]\n")
    import_composed(ownperf, *records)
    assert stacks(ownperf) == {("[kernel]", "of_old_kernel"): 1, ("[kernel]",): 1}


@pytest.mark.parametrize("contents, cause", [
    (b"", "it is empty"),
    (b"#!/bin/sh\n", "it is not a perf.data file"),
    (b"2ELIFREP" + bytes(200), "another byte order"),
    (compose(sample(1, 1), machine="riscv64"), "it was recorded on riscv64"),
    (compose(name("app", 1)), "it has no samples"),
    (compose(sample(1, 1))[:-3], "it is cut off"),
    (compose(entry(SAMPLE, bytes(8))), "it is damaged: a record is shorter"),
    (compose(sample(1, 1), bytes(8)), "it is damaged: a record has no size"),
    (compose(sample(1, 1), entry(81, b"not zstd")), "cannot be unpacked"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_foreign_file_is_refused(ownperf, contents, cause):
    Path("file").write_bytes(contents)
    complaint = run(ownperf, "import", "file", "-o", "out", status=1).stderr
    assert complaint.startswith("ownperf: cannot import file: ") and cause in complaint
    assert os.listdir() == ["file"]
