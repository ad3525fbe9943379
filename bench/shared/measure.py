"""The peer is private counters, and all events are software ones. For a switch, threads on one CPU
pass a semaphore round. For the error, a thread reads in bursts on a busy machine.

Each thread counts task-clock, context-switches and page-faults. A round takes the quickest of 12
stretches of 2,000 switches, and subtracts the same with no counters. Unlike private events, a
leader also costs something at the switches of threads that read nothing. Debian 12's perf is built
without --bpf-counters, so it is no peer.

The machine is kept busy by two spinning processes for each CPU, and the bursts are 100 µs apart.

For its return, a leader is killed and `ownperf share` started at once. Most of that time is an RCU
grace period, which the kernel imposes on a tracepoint that has just lost its program."""
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial

from harness import BUILD, interleave, not_measured, ratio_row, row

Ask = Callable[[str], list[float]]

EVENTS = "task-clock,context-switches,page-faults"


def reads(ask: Ask) -> None:
    ours, theirs = zip(*(ask("read") for _ in range(21)))
    ratio_row("a read of CPU time, against `read(2)`", ours, theirs, "ns", at_most=1 / 20)


def switches(ask: Ask) -> None:
    for threads, rounds in ((2, 31), (1000, 11)):
        ring = f"{EVENTS} {threads} {threads}"
        times = interleave(rounds, {kind: partial(ask, f"switch {kind} {ring}")
                                    for kind in ("none", "private", "shared")})
        ours, theirs = ([ns[0] - bare[0] for ns, bare in zip(times[kind], times["none"])]
                        for kind in ("shared", "private"))
        ratio_row(f"added to a switch among {threads:,} readers", ours, theirs, "ns", at_most=1)
    pairs = ask(f"switch shared {EVENTS} 1000 2")
    few, many = pairs[::2], pairs[1::2]
    ratio_row("a switch with 1,000 readers attached, against 2", many, few, "ns", at_most=1.05)


def errors(ask: Ask) -> None:
    rivals = [subprocess.Popen(["sh", "-c", "while :; do :; done"])
              for _ in range(2 * len(os.sched_getaffinity(0)))]
    try:
        results = interleave(7, {f"{us:,} µs": partial(ask, f"compare {us}")
                                 for us in (5000, 200, 20)})
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    for burst, rounds in results.items():
        times, switches, flagged = zip(*rounds)
        row(f"error of CPU time, bursts of {burst}", "", times, " %", at_most=1,
            why="A shared clock runs from the scheduler's tracepoint and a private one from the "
            "end of the switch, so they differ by a fixed amount for each switch.")
        row(f"wrong switches or flagged reads, bursts of {burst}", "the more of the two",
            list(map(max, switches, flagged)), " %", at_most=1)


def returns(ask: Ask) -> None:
    row("from a leader's start to an exact read", "", [ask("return")[0] for _ in range(21)], " ms",
        at_most=100)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as said, \
            subprocess.Popen([BUILD / "bench/shared/shared-cost", f"{folder}/socket",
                              BUILD / "ownperf"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                             stderr=said, text=True) as program:
        def ask(line: str) -> list[float]:
            assert program.stdin and program.stdout
            print(line, file=program.stdin, flush=True)
            if not (figures := program.stdout.readline().split()):
                raise EOFError
            return [float(figure) for figure in figures]

        try:
            for measure in (reads, switches, errors, returns):
                measure(ask)
        except EOFError:
            said.seek(0)
            not_measured("shared counters", said.read().splitlines()[-1])
