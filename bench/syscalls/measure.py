"""A program writes a byte to `/dev/null` 100,000 times, and times its own loop. perf records the
same two tracepoints.

It needs root. ownperf also records when the thread leaves the CPU, and asks for fewer fields in
each record than perf. With user stacks a ring lasts only a few milliseconds of this loop, so a
stall can lose records. ONLY=NAME... leaves out the other optional tools. ROUNDS=N sets the rounds.
"""
import json
import os
import resource
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, Optional

from harness import BUILD, interleave, not_measured, ratio_row, row

OWNPERF = BUILD / "ownperf"
CALLER = BUILD / "bench/syscalls/caller"
ROUNDS = int(os.environ.get("ROUNDS", 15))
CALLS = 100_000
# In a mount namespace of its own.
WITH_TRACEFS = ["unshare", "-m", "sh", "-c", 'mountpoint -q /sys/kernel/tracing || '
                'mount -t tracefs nodev /sys/kernel/tracing && exec "$@"', "sh"]

OURS = [OWNPERF, "record", "-q", "-F", "0", "-o", "out"]
PERF = ["perf", "record", "-q", "-B", "-N", "--no-bpf-event", "-o", "out",
        "-e", "raw_syscalls:sys_enter,raw_syscalls:sys_exit"]
TOOLS: dict[str, tuple[list[Any], int]] = {
    "bare": ([], CALLS),
    "ours": ([*OURS, "--syscalls", "--"], CALLS),
    "perf": ([*PERF, "--"], CALLS),
    "strace": (["strace", "-f", "-T", "-o", "out"], CALLS // 25),
    "other": ([*OURS, "--syscalls=fsync", "--"], CALLS),
    "stacks": ([*OURS, "--syscall-stacks", "--"], CALLS // 5),
    "kernel": ([*OURS, "--kernel-trace=samples", "--"], CALLS),
}
COMPARISONS: list[tuple[str, str, str, Optional[float]]] = [
    ("added to a call, against strace", "ours", "strace", 0.2),
    ("added to a call, against perf", "ours", "perf", 1),
    ("a call that the filter leaves out, against one traced", "other", "ours", None),
    ("with user stacks, against without", "stacks", "ours", None),
    ("with kernel samples, against without", "kernel", "ours", None),
]


@dataclass
class Run:
    nanoseconds: float  # of one call
    cpu: float  # seconds, of the tool and the program
    size: float  # bytes a call
    lost: int


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(tool: list[Any], calls: int) -> Run:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        before = cpu_of_children()
        printed = subprocess.check_output([*WITH_TRACEFS, *tool, CALLER, str(calls)], cwd=folder)
        cpu = cpu_of_children() - before
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        lost = 0
        if OWNPERF in tool:
            lost = json.loads(subprocess.check_output(
                [OWNPERF, "report", "--json", "--no-debug-info", "out"], cwd=folder))["lost"]
        return Run(float(printed), cpu, size / calls, lost)


def main() -> None:
    if os.geteuid() != 0 or not shutil.which("strace") or not shutil.which("perf"):
        not_measured("system calls", "It needs root, strace and perf.")
        return
    only = os.environ.get("ONLY", " ".join(TOOLS)).split()
    runs = interleave(ROUNDS, {name: partial(measure, *tool) for name, tool in TOOLS.items()
                               if name in ("bare", "ours", "perf", *only)})
    bare = median(run.nanoseconds for run in runs["bare"])
    added = {name: [run.nanoseconds - bare for run in runs[name]] for name in runs}
    row("the call alone", "", [run.nanoseconds for run in runs["bare"]], " ns")
    for title, first, second, most in COMPARISONS:
        if first in runs and second in runs:
            ratio_row(title, added[first], added[second], "ns", at_most=most)
    pair = runs["ours"], runs["perf"]
    ratio_row("CPU time, the program's too, against perf",
              [1000 * run.cpu for run in pair[0]], [1000 * run.cpu for run in pair[1]], "ms")
    ratio_row("stored for a call, against perf",
              [run.size for run in pair[0]], [run.size for run in pair[1]], "bytes", publish=True)
    # A dropped record is cheap, so any would flatter the figures.
    for name, title in (("ours", "records lost"), ("stacks", "records lost, with user stacks")):
        if name in runs:
            row(title, f"of {2 * TOOLS[name][1]:,}", [run.lost for run in runs[name]],
                publish=name == "ours")
