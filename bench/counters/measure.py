"""The cost of one read. Each contender reads in a loop for 10 ms, in 101 rounds.

Only the contender's own events are open. The groups are of page faults, and the bare call reads the
same events in the same format. tests/vm counts the instructions of a hardware read on arm64."""
import math
import subprocess
from functools import partial
from typing import Optional

from harness import BUILD, interleave, not_measured, ratio_row

ROUNDS = 101

# What is measured, what it is measured against, and the most that their ratio may be.
COMPARISONS: list[tuple[str, str, str, Optional[float]]] = [
    ("`task-clock`, against a bare `rdtsc`", "ours task-clock", "ticks", 1.5),
    ("the same by `ownperf_counters_read_one`", "one task-clock", "ticks", 1.5),
    ("an ordered read, against `rdtsc`", "ordered task-clock", "ticks", None),
    ("an empty region, against `rdtsc`", "region task-clock", "ticks", None),
    ("`context-switches`, against `rdtsc`", "ours context-switches", "ticks", None),
    ("`task-clock`, against PAPI", "ours task-clock", "papi perf::TASK-CLOCK", None),
    ("`task-clock`, against `read(2)`", "ours task-clock", "read 1", None),
    ("`task-clock`, against the thread's CPU clock", "ours task-clock", "cpu-clock", None),
    ("`instructions`, against a bare `rdpmc`", "ours instructions:u", "counter", 1.25),
    ("a group of one, against `read(2)`", "ours faults:u", "read 2", 1.05),
    ("a group of three, against `read(2)`", "ours faults:u,minor-faults:u,major-faults:u",
     "read 256", 1.05),
]
WHY_GROUPS_MISS = ("A group's `read(2)` follows an `fcntl`, which checks that the program has not "
                   "closed the descriptor and opened another under its number.")


def ask(program: "subprocess.Popen[str]", contender: str) -> float:
    assert program.stdin and program.stdout
    print(contender, file=program.stdin, flush=True)
    return float(program.stdout.readline())


def main() -> None:
    with subprocess.Popen([BUILD / "bench/counters/read-cost"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True) as program:
        times = interleave(ROUNDS, {contender: partial(ask, program, contender)
                                    for _, first, second, _ in COMPARISONS
                                    for contender in (first, second)})
    for measure, first, second, target in COMPARISONS:
        if any(math.isnan(value) for value in times[first] + times[second]):
            not_measured(measure, "This machine lacks what the row without a result needs.")
        else:
            ratio_row(measure, times[first], times[second], "ns", at_most=target,
                      publish="PAPI" in measure, why=WHY_GROUPS_MISS if "group" in measure else "")
