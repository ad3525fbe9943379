"""This build against the last release, in interleaved rounds and without a cache. Less is better.
A row is worse only if it was worse in every round.

It needs root. BASELINE names the release's build directory, made with -Dbench=true. ONLY=WORD,WORD
picks the rows whose names hold one of the words, and ROUNDS=N sets the rounds.
"""
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from harness import BUILD, Row, add, interleave, not_measured, ratio_row, ratios, with_unit
from profiler.tools import ENVIRONMENT, UNPRIVILEGED
from syscalls.measure import WITH_TRACEFS

ROUNDS = int(os.environ.get("ROUNDS", 7))
SQLITE = ["sqlite3", ":memory:", ".read ../demo.sql"]
TRUE_LOOP = ["sh", "-c", "for i in $(seq 500); do /bin/true; done"]
RECORD = ["./ownperf", "record", "-q", "-o", "data"]
TRACE = [*RECORD, "-F", "0", "--trace", "!off"]
Words = Sequence[object]


def figures(command: Words, text: str = "") -> list[float]:
    """The numbers that a command prints. It runs in the copy of one build, and has no cache."""
    printed = subprocess.run([str(word) for word in command], input=text, env=ENVIRONMENT,
                             check=True, capture_output=True, text=True).stdout
    return [float(word) for word in printed.split() if word.replace(".", "", 1).isdigit()]


def printed(command: Words, index: int = 0, text: str = "") -> Callable[[], float]:
    return lambda: figures(command, text)[index]


def cpu_ms(command: Words, prefix: Words = (), own: bool = False) -> float:
    """Of a command and its descendants, or of its own process alone."""
    figures([*prefix, "bench/profiler/usage", "usage", *command])
    user, system, alone = map(float, Path("usage").read_text().split())
    Path("usage").unlink()
    return 1000 * (alone if own else user + system)


def to_a_report(engine: str) -> float:
    return (cpu_ms([*RECORD, "--engine", engine, "--", *SQLITE], UNPRIVILEGED, own=True)
            + cpu_ms(["./ownperf", "export", "data", "-o", "data.folded"], UNPRIVILEGED))


def reading(record: Words, *read: object) -> float:
    figures(record)
    return cpu_ms(["./ownperf", *read])


def asked(command: Words, question: str) -> Callable[[], float]:
    return lambda: median(figures(command, f"{question}\n" * 9))


TRACER = [*TRACE, "--flight-recorder", "--trace-buffer=1M", "bench/trace/ours"]
MANY_EVENTS = [*TRACE, "--trace-buffer=64M", "bench/trace/ours", 4000000, 1]
EMPTY_RUN = "`record -- true` as root: CPU time"
SLEEPERS = ["bench/wall/sleepers", "timer", 0, 500]
# Less is better in each.
MEASURES: dict[str, tuple[Callable[[], float], str]] = {
    "sqlite3 to a report, perf engine: own CPU": (partial(to_a_report, "perf"), "ms"),
    "sqlite3 to a report, timer engine: own CPU": (partial(to_a_report, "timer"), "ms"),
    EMPTY_RUN: (partial(cpu_ms, [*RECORD, "--", "true"]), "ms"),
    "500 × /bin/true, unprivileged: all CPU": (
        partial(cpu_ms, [*RECORD, "--", *TRUE_LOOP], UNPRIVILEGED), "ms"),
    "500 × /bin/true, unprivileged, perf engine: all CPU": (
        partial(cpu_ms, [*RECORD, "--engine", "perf", "--", *TRUE_LOOP], UNPRIVILEGED), "ms"),
    "unwinding a frame": (printed(["bench/profiler/unwind", 30, "ours"]), "ns"),
    "pause at 10 kHz": (
        printed([*UNPRIVILEGED, *RECORD, "-F", 10000, "--", "bench/profiler/pause", 0.3], 1), "ns"),
    "in-process timer sample: the collector": (
        printed(["bench/live/sampled", "cost", "timer", "./libownperf.so"], 1), "ns"),
    "in-process start and stop, timer": (printed(["bench/live/start-stop", "timer", 200], 1), "ns"),
    "in-process start and stop, perf": (printed(["bench/live/start-stop", "perf", 30], 1), "ns"),
    "watching 1,000 sleepers": (printed(SLEEPERS), "µs"),
    "announcing JIT code": (printed(["bench/runtimes/costs", "add"]), "ns"),
    "reading task-clock": (asked(["bench/counters/read-cost"], "ours task-clock"), "ns"),
    "reading a group": (asked(["bench/counters/read-cost"], "ours faults:u"), "ns"),
    "a tracepoint": (asked(TRACER, "mean on"), "ns"),
    "a span": (asked(TRACER, "mean span"), "ns"),
    "report of 4 million events": (partial(reading, MANY_EVENTS, "report", "data"), "ms"),
    "a traced system call": (
        printed([*WITH_TRACEFS, *RECORD, "-F", 0, "--syscalls", "--", "bench/syscalls/caller",
                 50000]), "ns"),
}

# The rows that pay for a fix.
WHY_START = ("The caller now waits for a thread with a descriptor table of its own, and every "
             "thread's clock is read, to account for time that no sample covers.")
WHY = {
    "500 × /bin/true, unprivileged: all CPU":
        "Each process now loads the library that samples system time, which the release left out "
        "of an unprivileged profile. `--engine perf` does without.",
    "500 × /bin/true, unprivileged, perf engine: all CPU":
        "Part of it is that each exit is now checked in /proc, since the kernel reports the start "
        "of a setuid program as an exit.",
    "pause at 10 kHz":
        "The kernel now also follows the frame pointer, which completes stacks that are deeper "
        "than the copy. Without that the two are equal.",
    "in-process timer sample: the collector":
        "It now watches for work in step with the tick, for a quarter of the time and all of the "
        "second that is measured, and as root for the program's dropping its privileges.",
    "in-process start and stop, timer": WHY_START,
    "in-process start and stop, perf": WHY_START,
    "reading a group":
        "A second system call checks that the program has not closed the descriptor.",
    "a traced system call":
        "Two registers are now sampled to tell `int $0x80` from `syscall`. Without them the two "
        "are equal.",
}


def report(title: str, ours: Sequence[float], earlier: Sequence[float], unit: str) -> None:
    if title == EMPTY_RUN:
        ratio_row(title, ours, earlier, unit, at_most=1 / 3)
        return
    change = ratios(ours, earlier)
    is_worse = min(change) > 1
    add(Row(title, with_unit(median(ours), unit), with_unit(median(earlier), unit),
            with_unit(median(change), "×"),
            f"{with_unit(min(change), '')}–{with_unit(max(change), '')}", "≤ 1 × in some round",
            is_missed=is_worse, why=WHY.get(title, "") if is_worse else ""), "")


def within(folder: Path, measure: Callable[[], float]) -> float:
    os.chdir(folder)
    result = measure()
    for left in Path().glob("data*"):
        shutil.rmtree(left) if left.is_dir() else left.unlink()
    return result


def main() -> None:
    if "BASELINE" not in os.environ or os.geteuid() != 0:
        not_measured("against the last release", "It needs root and BASELINE.")
        return
    builds = {"ours": BUILD, "earlier": Path(os.environ["BASELINE"]).resolve()}
    before = Path.cwd()
    with tempfile.TemporaryDirectory(prefix="ownperf-bench-") as scratch:
        os.chmod(scratch, 0o755)
        shutil.copy(BUILD.parent / "scripts/demo.sql", scratch)
        for name, build in builds.items():
            shutil.copytree(build, Path(scratch, name), symlinks=True,
                            ignore=shutil.ignore_patterns("*.p", "*.a", "tests", "meson-*"))
            os.chmod(Path(scratch, name), 0o777)
        for title, (measure, unit) in MEASURES.items():
            if not any(word in title for word in os.environ.get("ONLY", "").split(",")):
                continue
            runs = interleave(ROUNDS, {name: partial(within, Path(scratch, name), measure)
                                       for name in builds})
            report(title, runs["ours"], runs["earlier"], unit)
        os.chdir(before)
