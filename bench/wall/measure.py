"""The sampler thread's error in its rate, and its CPU time for a tick at 100 Hz among 1,000
sleeping threads. The peer is a thread that reads each sleeper's CPU clock.

For the rate, each tick works for a tenth of the period. Missed ticks are not made up, so a stall of
the machine shows in full. The two other ways of pacing are plain loops round nanosleep().

Our cost is of the sampler thread and the collector, and under `record` of the writing too. In the
"waking" part the program wakes another thread at every tick. Without switch records that one must
be searched for, and from outside only schedstat can be read. A sleeper counts as woken if its CPU
clock has moved and the program did not wake it.

ONLY=rate, asleep or waking runs one part; ROUNDS changes the number of rounds.
"""
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, Optional

from harness import BUILD, interleave, number, ratio_row, row

PROGRAMS = BUILD / "bench/wall"
ROUNDS = int(os.environ.get("ROUNDS", 5))
WAYS = {"ours": "ownperf", "interval": "sleep(interval)",
        "less-elapsed": "sleep(interval − elapsed)"}
RECORD = [BUILD / "ownperf", "record", "-q", "--wall", "-F", "100", "--engine"]
# Each with what starts it, and the most that it may cost beside reading the clocks.
WATCHERS: dict[str, tuple[list[Any], str, Optional[float]]] = {
    "clocks": ([], "clocks", None),
    "in the program, timer": ([], "timer", 1.5),
    "in the program, perf": ([], "perf", 0.2),
    "record, timer": ([*RECORD, "timer", "--"], "parent", 1.5),
    "record, perf": ([*RECORD, "perf", "--"], "parent", 0.2),
}


def achieved(way: str, rate: int) -> float:
    # The first and last ticks may lie anywhere in their periods, which must not weigh much.
    milliseconds = max(500, 300_000 // rate) if way == "ours" else 300
    return float(subprocess.check_output([PROGRAMS / "rate", way, str(rate), str(milliseconds)]))


def measure_rates() -> None:
    for rate in (100, 1000, 10000):
        runs = interleave(ROUNDS, {way: partial(achieved, way, rate) for way in WAYS})
        for way, name in WAYS.items():
            errors = [100 * abs(got / rate - 1) for got in runs[way]]
            row(f"error at {rate:,} Hz: {name}", f"{number(median(runs[way]))} Hz", errors, " %",
                at_most=0.5 if way == "ours" else None,
                why="Ticks that the machine stalls are counted, and not made up.")


def watch(prefix: list[Any], watcher: str, wakes: int) -> tuple[float, int]:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        cost, ran = subprocess.check_output(
            [*prefix, PROGRAMS / "sleepers", watcher, str(wakes), "1000"], cwd=folder,
            stderr=subprocess.DEVNULL).split()
    return float(cost), int(ran)


def measure_watching(title: str, wakes: int) -> None:
    runs = interleave(ROUNDS, {name: partial(watch, prefix, watcher, wakes)
                               for name, (prefix, watcher, _) in WATCHERS.items()})
    clocks = [cost for cost, _ in runs.pop("clocks")]
    for name, results in runs.items():
        costs = [cost for cost, _ in results]
        ratio_row(f"{title}: {name}", costs, clocks, "µs",
                  at_most=None if wakes else WATCHERS[name][2])
    row(f"{title}: sleepers woken", "in all runs",
        [sum(ran for results in runs.values() for _, ran in results)], at_most=0)


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        "rate": measure_rates,
        "asleep": partial(measure_watching, "all asleep", 0),
        "waking": partial(measure_watching, "100 wakings a second", 100),
    }
    for name, part in parts.items():
        if os.environ.get("ONLY", name) == name:
            part()
