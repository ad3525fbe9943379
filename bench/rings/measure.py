"""A thread plays the rings of a busy machine with 256 CPUs to one collector.

It takes two idle cores and 1 GiB. The thread that plays the kernel has one core to itself."""
import subprocess
import tempfile
from functools import partial
from statistics import median
from typing import NamedTuple

from harness import BUILD, interleave, row

CPUS = 256
SECONDS = 3
ROUNDS = 5


class Replay(NamedTuple):
    written: float
    lost: float
    recorded: float
    load: float
    ring_bytes: float


def replay(rate: int) -> Replay:
    with tempfile.TemporaryDirectory() as folder:
        command = [BUILD / "bench/rings/replay", CPUS, rate, SECONDS, f"{folder}/recording"]
        output = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
    return Replay(*map(float, output.split()))


def main() -> None:
    results = interleave(ROUNDS, {str(rate): partial(replay, rate) for rate in (999, 99)})
    for rate, runs in results.items():
        what = f"{rate} Hz"
        played, kibibytes = runs[0].written + runs[0].lost, runs[0].ring_bytes / 1024
        row(f"{what}: samples lost", f"of {played:,.0f}; {kibibytes:,.0f} KiB a ring",
            [run.lost + run.written - run.recorded for run in runs], at_most=0)
        cost = median(run.load * SECONDS / run.recorded for run in runs)
        row(f"{what}: the collector's share of a core", f"{cost * 1e6:.2f} µs a sample",
            [100 * run.load for run in runs], " %", publish=True)
