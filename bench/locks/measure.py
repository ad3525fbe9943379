"""Threads take one mutex over and over, with some steps of work inside it and outside. A step is a
multiplication and an addition. Each figure is the time of a turn, under `record --locks` and
without, with CPU sampling off.

At 100 steps each way the plain program is on a knife edge. Its two CPUs mostly miss each other, but
in some runs they fall into step, enter the kernel at every other turn, and take three times as
long. Spinning before a wait would prevent that, but it would also make locks such as the one with
300 steps twice as fast as they really are.

ROUNDS changes the number of rounds.
"""
import os
import subprocess
import tempfile
from functools import partial
from statistics import median
from typing import Any

from harness import BUILD, interleave, ratio_row, ratios, row, with_unit

ROUNDS = int(os.environ.get("ROUNDS", 9))
RECORD = [BUILD / "ownperf", "record", "-q", "--locks", "-F", "0", "--"]


def turn(prefix: list[Any], *arguments: int) -> float:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        command = [*prefix, BUILD / "bench/locks/lock-cost", *map(str, arguments)]
        return float(subprocess.check_output(command, cwd=folder))


def compare(*arguments: int) -> tuple[list[float], list[float]]:
    runs = interleave(ROUNDS, {"plain": partial(turn, [], *arguments),
                               "ours": partial(turn, RECORD, *arguments)})
    return runs["ours"], runs["plain"]


def main() -> None:
    for title, threads in (("", 1), (", with no other thread", 0)):
        ratio_row(f"an uncontended lock and unlock{title}: --locks / plain",
                  *compare(threads, 0, 0, 100), "ns", at_most=1.3)
    for threads, inside, outside in ((2, 100, 100), (8, 100, 100), (2, 100, 1000), (2, 300, 300),
                                     (8, 5000, 5000)):
        ours, plain = compare(threads, inside, outside, 500)
        row(f"throughput of {threads} threads, {inside:,} steps in the lock and {outside:,} out: "
            "--locks / plain", "", ratios(plain, ours), " ×", at_least=0.95,
            sides=(with_unit(median(ours), "ns"), with_unit(median(plain), "ns")),
            why="A wait reads the clock twice and sets a timeout, so that a long one is caught. "
                "Where turns are as short as that work, it makes threads collide more often, and "
                "the recorded waits are those of the slower run.")
