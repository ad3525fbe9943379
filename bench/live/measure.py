"""A program profiles itself, and the peer is gperftools. A sample's cost is the longest gap that
a spinning thread sees in each tick, less the same unprofiled, plus the collector's time. Memory is
what is anonymous, without the rings.

The tick is long and uneven in a virtual machine, which makes the pause uncertain by about its own
size. The collector's time is that of all other threads, and includes looking for new threads.
Memory rises in steps, since a file's tables are read when a sample first falls in it.

"Start and stop" is of the only profile, after an earlier one, and includes freeing it. The bare
calls list the threads, make and remove the timers or events and the rings, start and join one
thread and read the CPU time twice. For `perf` they also read the maps.

ONLY=name,name runs some of PARTS."""
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import partial

from harness import BUILD, interleave, ratio_row, row, spread

LIBRARIES = {"gperftools": "libprofiler.so.0"}


def figures(program: str, *arguments: object) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [str(word) for word in (BUILD / "bench/live" / program, *arguments)], check=True,
            capture_output=True, text=True, cwd=folder,
            env={**os.environ, "CPUPROFILE_FREQUENCY": "1000"})
    return [float(word) for word in result.stdout.split()]


def sampled(what: str, who: str) -> list[float]:
    return figures("sampled", what, who, LIBRARIES.get(who, BUILD / "libownperf.so"))


def column(runs: Sequence[Sequence[float]], index: int, unit: float) -> list[float]:
    return [run[index] / unit for run in runs]


def sample() -> None:
    runs = interleave(5, {who: partial(sampled, "cost", who)
                          for who in ("none", "timer", "gperftools")})
    tick = column(runs["none"], 0, 1e3)
    ours, theirs = ([gap - bare for gap, bare in zip(column(runs[who], 0, 1e3), tick)]
                    for who in ("timer", "gperftools"))
    collector = column(runs["timer"], 1, 1e3)
    ratio_row("a sample at depth 30, `timer`", [a + b for a, b in zip(ours, collector)], theirs,
              "µs", at_most=0.5, details=f"the tick's own gap is {spread(tick, ' µs')}")
    ratio_row("its pause alone", ours, theirs, "µs", publish=True)


def memory() -> None:
    runs = interleave(3, {who: partial(sampled, "memory", who)
                          for who in ("timer", "perf", "gperftools")})
    theirs = column(runs.pop("gperftools"), 0, 1e6)
    for engine, results in runs.items():
        ours = column(results, 0, 1e6)
        ratio_row(f"memory added, `{engine}`", ours, theirs, "MB", at_most=0.5)


def many() -> None:
    for engine in ("timer", "perf"):
        sizes = [size / 1e6 for size in sampled("many", engine)]
        ratio_row(f"memory after 1,100 profiles, against 100, `{engine}`", sizes[1:2], sizes[:1],
                  "MB", at_most=1.1,
                  why="A file's tables are read when a sample first falls in it.")
        ratio_row("after the last 1,000, against before", sizes[-1:], sizes[-2:-1], "MB")


def start_stop() -> None:
    for engine, rounds in (("timer", 500), ("perf", 40)):
        runs = [figures("start-stop", engine, rounds) for _ in range(5)]
        bare, alone, beside = (column(runs, index, 1e3) for index in range(3))
        ratio_row(f"start and stop, `{engine}`, against the bare system calls", alone, bare, "µs",
                  at_most=2, why="Starting gives our thread a descriptor table of its own, so that "
                  "the program may close any descriptor.")
        row("the same while another profile runs", "", beside, " µs")


PARTS: dict[str, Callable[[], None]] = {
    "sample": sample, "memory": memory, "many": many, "start-stop": start_stop}


def main() -> None:
    for name in os.environ.get("ONLY", ",".join(PARTS)).split(","):
        PARTS[name]()
