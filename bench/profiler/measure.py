"""The profiler beside perf and gperftools. ONLY=name,name runs some of PARTS."""
import os
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

from harness import BUILD, interleave, number, ratios, row, spread

from . import tools
from .tools import OWNPERF, PROGRAMS, run

ROUNDS = 3
WORKLOADS: dict[str, list[object]] = {
    "sqlite3": ["sqlite3", ":memory:", ".read demo.sql"],
    "xz": ["xz", "-T1", "-6", "-c", "input"],
    "python3": ["python3", "workload.py", 150],
    "python3, 5 × longer": ["python3", "workload.py", 750],
    "64 threads": [f"{PROGRAMS}/crowd", 64, 4000],
}


def against_perf(name: str) -> None:
    command = WORKLOADS[name]
    runs = interleave(
        ROUNDS,
        {
            "perf engine": partial(tools.ownperf, "perf", command),
            "timer engine": partial(tools.ownperf, "timer", command),
            "peer": partial(tools.perf, command),
        },
    )
    peer = runs.pop("peer")
    for engine, ours in runs.items():
        row(
            f"{name}, {engine}: stacks that reach the root",
            f"perf {number(median(r.rooted for r in peer))} %",
            [r.rooted for r in ours],
            " %",
            at_least=99.5,
        )
        row(
            f"{name}, {engine}: own CPU time, perf's over ours",
            f"{number(1000 * median(r.cpu for r in ours))} ms; "
            f"perf {number(1000 * median(r.cpu for r in peer))} ms",
            ratios([r.cpu for r in peer], [r.cpu for r in ours]),
            "×",
            at_least=10,
        )
        row(
            f"{name}, {engine}: the same, both without inlined frames",
            f"{number(1000 * median(r.cpu_without_inlines for r in ours))} ms; "
            f"perf {number(1000 * median(r.cpu_without_inlines for r in peer))} ms",
            ratios([r.cpu_without_inlines for r in peer], [r.cpu_without_inlines for r in ours]),
            "×",
        )
        row(
            f"{name}, {engine}: recording size, perf's over ours",
            f"{number(median(r.size for r in ours) / 1e3)} kB, {median(r.samples for r in ours)} "
            f"samples; perf {number(median(r.size for r in peer) / 1e6)} MB",
            ratios([r.size for r in peer], [r.size for r in ours]),
            "×",
            at_least=300,
        )
    others = [tools.gperftools(command) for _ in range(ROUNDS)]
    row(
        f"{name}, gperftools: rate when asked for 1 kHz",
        f"{number(median(size for _, size in others) / 1e3)} kB",
        [rate for rate, _ in others],
        " Hz",
    )


def figure(*command: object) -> float:
    return float(run(*command).split()[-1])


def unwinding() -> None:
    for depth in (30, 100):
        times = interleave(
            11,
            {
                who: partial(figure, f"{PROGRAMS}/unwind", depth, who)
                for who in ("ours", "libunwind")
            },
        )
        row(
            f"unwinding a frame at depth {depth}, ours over `unw_backtrace`",
            f"{spread(times['ours'], ' ns')}; {spread(times['libunwind'], ' ns')}",
            ratios(times["ours"], times["libunwind"]),
            "×",
            at_most=0.6,
        )


def pause() -> None:
    spin = ["--", f"{PROGRAMS}/pause", 1]
    peer = [*tools.PERF_RECORD, "-c", 100000]
    gaps = interleave(
        7,
        {
            "ours": partial(figure, OWNPERF, "record", "-F", 10000, *spin),
            "address": partial(figure, *peer, *spin),
            "dwarf": partial(figure, *peer, *tools.PERF_DWARF, *spin),
        },
    )
    row(
        "pause at 10 kHz, ours over an address-only sample",
        "; ".join(f"{who} {number(median(gaps[who]) / 1e3)} µs" for who in gaps),
        ratios(gaps["ours"], gaps["address"]),
        "×",
        at_most=1.6,
    )


def rate_once(rate: int) -> tuple[float, float]:
    run(OWNPERF, "record", "-F", rate, "--", *tools.timed(WORKLOADS["sqlite3"]))
    figures = tools.report()
    return (
        100 * figures["samples"] / tools.program_times()[0] / rate,
        100 * figures["lost"] / (figures["samples"] + figures["lost"]),
    )


def rates() -> None:
    for rate, results in interleave(
        5, {str(hz): partial(rate_once, hz) for hz in (1000, 10000)}
    ).items():
        row(
            f"samples a user CPU second, of {rate} Hz",
            "sqlite3",
            [r[0] for r in results],
            " %",
            at_least=98,
            at_most=102,
        )
        row(f"samples lost at {rate} Hz", "sqlite3", [r[1] for r in results], " %", at_most=0.1)


def memory() -> None:
    def peak(rounds: int) -> float:
        return tools.peak_private_memory(
            OWNPERF, "record", "-q", "--", "python3", "workload.py", rounds
        )

    peaks = interleave(ROUNDS, {"short": partial(peak, 150), "long": partial(peak, 1500)})
    row("collector's memory", "python3", peaks["short"], " MB", at_most=20)
    row("collector's memory at ten times the duration", "python3", peaks["long"], " MB", at_most=20)


def within_limits(what: str, key: str, engine: str, command: Sequence[object]) -> None:
    results = []
    for _ in range(ROUNDS):
        run(
            "prlimit",
            "--nofile=1024",
            f"--memlock={8 << 20}",
            OWNPERF,
            "record",
            "--engine",
            engine,
            "--",
            *command,
        )
        results.append(tools.report())
    row(
        f"{what}, 1,024 descriptors, 8 MiB memlock, {engine} engine: {key} seen",
        f"{median(r['samples'] for r in results)} samples, {median(r['lost'] for r in results)} "
        f"lost, {median(len(r['unsampled']) for r in results)} not sampled",
        [len(r[key]) for r in results],
    )


def limits() -> None:
    Path("unit.c").write_text("int twice(int n) { return 2 * n; }\n")
    targets = " ".join(f"t{i}" for i in range(334))
    Path("Makefile").write_text(f"all: {targets}\n{targets}:\n\t@cc -O2 -c unit.c -o /dev/null\n")
    for engine in ("perf", "timer"):
        within_limits("1,000 threads", "threads", engine, [f"{PROGRAMS}/crowd", 1000, 12000])
        within_limits("a build of 1,000 processes", "processes", engine, ["make", "-j32"])


def runnable() -> None:
    lost = []
    for _ in range(ROUNDS):
        run(OWNPERF, "record", "--engine", "perf", "--", f"{PROGRAMS}/crowd", 1000, 6000, 1000)
        report = tools.report()
        lost.append(100 * report["lost"] / (report["lost"] + report["samples"]))
    row("1,000 threads, all runnable, perf engine: lost", "", lost, " %")


PARTS = {
    **{name.split()[-1]: partial(against_perf, name) for name in WORKLOADS},
    **{part.__name__: partial(part) for part in (unwinding, pause, rates, memory, limits)},
    "runnable": partial(runnable),
}


def main() -> None:
    with tools.scratch_with_build():
        shutil.copy(BUILD.parent / "scripts/demo.sql", ".")
        shutil.copy(Path(__file__).with_name("workload.py"), ".")
        shutil.copyfile("/usr/bin/python3", "input")
        for name in os.environ.get("ONLY", ",".join(PARTS)).split(","):
            PARTS[name]()
