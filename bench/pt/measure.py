"""Millions of instructions decoded a second. The trace is of a real execution, software-encoded.
The last rows record 1,000 live threads through the tests' stand-in for the driver.

The execution is of libc's qsort, snprintf and strtod, single-stepped and repeated, and goes through
the real capture code. Each contender is a whole process that writes to /dev/null. ownperf prints
the timed tree of each call. The bare decoder only adds up instructions, and the totals must agree.
$ONLY chooses among: decode, perf, threads."""
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import BUILD, interleave, not_measured, ratio_row, row
from pt import perf_data

RIG, OWNPERF = BUILD / "tests/pt", BUILD / "ownperf"
# perf would take code at a kernel's addresses from /proc/kcore.
BASES = (0x300000, 0x500000)


def output(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, text=True,
                          stdout=subprocess.PIPE).stdout


def seconds(*command: object, cores: int = 1) -> float:
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    start = time.perf_counter()
    subprocess.run(["taskset", "-c", cpus, *map(str, command)], check=True,
                   stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def record(folder: Path, calls: int) -> tuple[Path, int]:
    """Returns the recording, and how many instructions it has."""
    recording = folder / f"{calls}.data"
    output(RIG / "replay", recording, f"calls={calls}", "sleep=13")
    total = output("sh", "-c", '"$@" | tail -n 1', "sh", OWNPERF, "decode", recording)
    assert f"{calls} whole" in total, total
    return recording, int(total.split()[-2])


def rates(instructions: int, times: Sequence[float]) -> list[float]:
    return [instructions / time / 1e6 for time in times]


def against_libipt(folder: Path, mappings: Sequence[tuple[str, int, int, int]]) -> None:
    recording, instructions = record(folder, 40000)
    # One section, as a kernel's code is: libipt is slower where the trace crosses between two.
    with open(folder / "image", "wb") as image:
        for path, offset, size, address in mappings:
            image.seek(address - BASES[0])
            image.write(Path(path).read_bytes()[offset:][:size])
    bare = [BUILD / "bench/pt/bare", recording / "kernel/1.pt", folder / "image", BASES[0]]
    assert int(output(*bare)) == instructions
    times = interleave(11, {
        "bare": lambda: seconds(*bare),
        "one": lambda: seconds(OWNPERF, "decode", recording),
        "two": lambda: seconds(OWNPERF, "decode", recording, cores=2),
        "pair": lambda: seconds("sh", "-c", '"$@" & "$@"; wait', "sh", OWNPERF, "decode", "-j1",
                                recording, cores=2) / 2})
    rate = {who: rates(instructions, taken) for who, taken in times.items()}
    ratio_row("one core, against libipt's block decoder", rate["one"], rate["bare"], "M",
              at_least=0.8)
    ratio_row("two cores, against one", rate["two"], rate["one"], "M", at_least=1.7)
    ratio_row("what the machine allows: two decodes at once", rate["pair"], rate["one"], "M",
              publish=True)


def against_perf(folder: Path, mappings: Sequence[tuple[str, int, int, int]]) -> None:
    recording, instructions = record(folder, 6000)
    perf_data.write(folder / "perf.data", (recording / "kernel/1.pt").read_bytes(), mappings)
    script = ["perf", "script", "-i", folder / "perf.data"]
    shown = output(*script)
    assert "compare" in shown and "error" not in shown, shown[:1000]
    times = interleave(5, {
        "ours": lambda: seconds(OWNPERF, "decode", recording),
        "`perf script`": lambda: seconds(*script),
        "`perf script --itrace=e`, which prints nothing": lambda: seconds(*script, "--itrace=e")})
    ours = times.pop("ours")
    for name, theirs in times.items():
        ratio_row(f"one core, against {name}", rates(instructions, ours),
                  rates(instructions, theirs), "M",
                  at_least=3 if name == "`perf script`" else None)


def many_threads(folder: Path) -> None:
    """A real program under `record`, all of whose threads are alive at once."""
    if os.geteuid():
        not_measured("1,000 threads", "Tracing system calls needs root.")
        return
    mount = 'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec "$@"'
    for memory in (256, 64):
        output("unshare", "-m", "sh", "-c", mount, "sh", RIG / "ownperf-with-pt", "record", "-qF0",
               "-o", folder / "threads", "--syscalls=getpgid", "--kernel-trace=pt",
               f"--kernel-trace-memory={memory}M", "--", RIG / "puppet", "threads", 1000)
        report = json.loads(output(OWNPERF, "report", "--json", folder / "threads"))["intel_pt"]
        shifts = [thread["shift"] for thread in report["threads"] if thread["shift"]]
        pages = sum(1 + max(1, 2**shift // 16) + 2**shift for shift in shifts)
        whole = json.loads(output(OWNPERF, "decode", "--json", folder / "threads"))["whole"]
        row(f"1,000 threads in {memory} MiB: share of the budget taken",
            f"{len(shifts):,} buffers of shifts {min(shifts)} to {max(shifts)}; {whole:,} of 4,000 "
            "calls whole; the program succeeded", [100 * pages / 256 / memory], " %", at_most=100)


def main() -> None:
    if not (RIG / "replay").exists():
        not_measured("Intel PT", "It needs x86-64, libipt and Zydis.")
        return
    sys.path.append(str(BUILD.parent / "tests/pt"))
    machine: Any = importlib.import_module("fake_machine")
    only = os.environ.get("ONLY", "decode perf threads")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        execution = machine.execute(output(RIG / "step"), BASES)
        os.environ["FAKE_MACHINE"] = str(machine.build(folder / "machine", execution))
        mappings = [(c.path, c.offset, len(c.text), c.address) for c in execution.code]
        if "decode" in only:
            against_libipt(folder, mappings)
        if "perf" in only:
            against_perf(folder, mappings)
        if "threads" in only:
            many_threads(folder)
