"""What `record --locks` costs a mutex. CPU sampling is off, so that this is all that differs.

ROUNDS changes the number of rounds.
"""
import os
import subprocess
import tempfile
from functools import partial
from statistics import median
from typing import Any

from harness import BUILD, interleave, number, ratios, row

ROUNDS = int(os.environ.get("ROUNDS", 9))
RECORD = [BUILD / "ownperf", "record", "-q", "--locks", "-F", "0", "--"]


def turn(prefix: list[Any], *arguments: int) -> float:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        command = [*prefix, BUILD / "bench/locks/lock-cost", *map(str, arguments)]
        return float(subprocess.check_output(command, cwd=folder))


def compare(*arguments: int) -> tuple[str, list[float], list[float]]:
    runs = interleave(ROUNDS, {"plain": partial(turn, [], *arguments),
                               "ours": partial(turn, RECORD, *arguments)})
    figures = f"{number(median(runs['ours']))} / {number(median(runs['plain']))} ns a turn"
    return figures, runs["ours"], runs["plain"]


def main() -> None:
    for title, threads in (("", 1), (", in a program that has no threads", 0)):
        figures, ours, plain = compare(threads, 0, 0, 200)
        row(f"an uncontended lock and unlock{title}: --locks / plain", figures,
            ratios(ours, plain), " ×", at_most=1.3)
    for threads, inside, outside in ((2, 100, 100), (8, 100, 100), (8, 5000, 5000)):
        figures, ours, plain = compare(threads, inside, outside, 700)
        row(f"throughput of {threads} threads, {inside:,} steps in the lock and {outside:,} out: "
            "--locks / plain", figures, ratios(plain, ours), " ×", at_least=0.95)
