"""The peer is perf. A report is `record` and `export` to `.folded`, or `perf record --call-graph
dwarf,32768` and `perf script`, of 2 s of sqlite3 at 1 kHz. A tool's own CPU time leaves out the
program's. Rows are unprivileged unless they say "root".

perf's output is not yet folded, which favours it. Both name inlined calls, and `libc6-dbg` is
installed. A first run has an empty cache, and a later one has what the first left there. At 10 kHz
the rounds share a cache, only the recorders are timed, and the peer is `perf record -g`, whose
stacks end at the first function without a frame pointer. As root both tools sample the kernel too.

The timer engine samples at the kernel's tick, and so does gperftools. The 64 threads each fill a
16 KB local array, and until they have, the kernel's copy of the stack stops at its untouched pages.

Unwinding walks one stack again and again, over ten functions of different frame sizes. The pause is
the median gap that a thread 30 frames deep sees as it reads the clock in a loop. Memory is the peak
of `RssAnon`, which includes the symbol and unwind tables that were read.

The limits are 1,024 descriptors and 8 MiB of locked memory. Of the 1,000 threads 64 run at a time,
unless the row says "all runnable". The build is `make -j32` of 334 C files.

ONLY=name,name runs some of PARTS, and ROUNDS=N sets the rounds of those that record sqlite3."""
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from harness import BUILD, interleave, not_measured, number, ratio_row, row

from . import tools
from .tools import OWNPERF, PROGRAMS, Run, run

ROUNDS = int(os.environ.get("ROUNDS", 3))
SQLITE: list[object] = ["sqlite3", ":memory:", ".read demo.sql"]
WORKLOADS: dict[str, list[object]] = {
    "xz": ["xz", "-T1", "-6", "-c", "input"],
    "python3": ["python3", "workload.py", 150],
    "64 threads": [f"{PROGRAMS}/crowd", 64, 4000],
}
WHY_FIRST = ("Half of it is inflating and caching libc's debug information, without which inlined "
             "calls would have no names.")
WHY_LATER = ("Two starts of the command, the rings, and reading the symbols and unwind rules of "
             "the files take longer than the target allows.")
WHY_FAST = ("ownperf unwinds and names each stack while it records, and perf only copies a few "
            "addresses to a file.")


def cpu(runs: Sequence[Run]) -> list[float]:
    return [each.cpu for each in runs]


def user_name(as_root: bool) -> str:
    return ", root" if as_root else ""


def sampling_rows(rate: int, runs: Sequence[Run], as_root: bool) -> None:
    """Only root's samples all stand for the same time, in the kernel too."""
    if as_root:
        row(f"rate achieved, of {rate // 1000} kHz, root", "sqlite3",
            [100 * each.rate / rate for each in runs], " %", at_least=98, at_most=102)
    elif rate > 1000:
        row(f"samples lost at {rate // 1000} kHz", "sqlite3", [each.lost for each in runs], " %",
            at_most=0.1)


def recording_rows(name: str, ours: Sequence[Run], peer: Run, has_targets: bool = False) -> None:
    row(f"{name}: stacks that reach the root", f"perf {number(peer.rooted)} %",
        [each.rooted for each in ours], " %", at_least=99.5 if has_targets else None)
    row(f"{name}: recording size, perf's over ours",
        f"{number(median(each.size for each in ours) / 1e3)} kB; perf {number(peer.size / 1e6)} MB",
        [peer.size / each.size for each in ours], "×", at_least=300 if has_targets else None)


def to_a_report(as_root: bool) -> None:
    def first_and_later() -> list[Run]:
        tools.empty_cache(as_root)
        return [tools.ownperf(SQLITE, "-F", 1000, as_root=as_root) for _ in range(2)]

    runs = interleave(ROUNDS, {"ours": first_and_later,
                               "peer": lambda: [tools.perf(SQLITE, as_root)]})
    first, later = ([pair[index] for pair in runs["ours"]] for index in range(2))
    peer = [only for only, in runs["peer"]]
    title = f"own CPU time to a report{user_name(as_root)}"
    ratio_row(f"{title}, first run", cpu(first), cpu(peer), "ms", at_most=0.1, why=WHY_FIRST)
    ratio_row(f"{title}, later run", cpu(later), cpu(peer), "ms", at_most=0.05, why=WHY_LATER)
    sampling_rows(1000, first + later, as_root)
    if not as_root:
        recording_rows("sqlite3", first + later, peer[0], has_targets=True)


def at_10_khz(as_root: bool) -> None:
    def ours() -> Run:
        return tools.ownperf(SQLITE, "-F", 10000, as_root=as_root, to_a_report=False)

    def peer() -> Run:
        return Run(tools.perf_time(SQLITE, 10000, ["-g", "--user-callchains"], as_root), size=0)

    tools.empty_cache(as_root)
    runs = interleave(ROUNDS, {"ours": ours, "peer": peer})
    ratio_row(f"own CPU time at 10 kHz{user_name(as_root)}", cpu(runs["ours"]), cpu(runs["peer"]),
              "ms", at_most=0.33, why=WHY_FAST)
    sampling_rows(10000, runs["ours"], as_root)


def with_root(part: Callable[[bool], None]) -> None:
    if os.geteuid() == 0:
        part(True)
    else:
        not_measured("own CPU time, root", "It needs root.")
    shutil.rmtree("cache", ignore_errors=True)


def programs() -> None:
    """perf runs once, since the share of its whole stacks and its size hardly vary."""
    tools.empty_cache()
    every = []
    for name, command in WORKLOADS.items():
        record = partial(tools.ownperf, command, "-F", 1000, "--engine")
        runs = interleave(2, {engine: partial(record, engine) for engine in ("perf", "timer")})
        peer = tools.perf(command)
        for engine, ours in runs.items():
            recording_rows(f"{name}, {engine} engine", ours, peer)
            ratio_row(f"{name}, {engine} engine: own CPU time to a report", cpu(ours),
                      [peer.cpu] * len(ours), "ms")
            every.append((median(each.rooted for each in ours),
                          peer.size / median(each.size for each in ours)))
    row("other programs: stacks that reach the root, worst", "", [min(r for r, _ in every)], " %",
        at_least=99.5)
    row("other programs: recording size, perf's over ours, worst", "", [min(s for _, s in every)],
        "×", at_least=300)
    rate, size = tools.gperftools(WORKLOADS["python3"])
    row("gperftools: rate when asked for 1 kHz", f"{number(size / 1e3)} kB", [rate], " Hz")


def figure(*command: object) -> float:
    return float(run(*command).split()[-1])


def unwinding() -> None:
    for depth in (30, 100):
        times = interleave(11, {who: partial(figure, f"{PROGRAMS}/unwind", depth, who)
                                for who in ("ours", "libunwind")})
        ratio_row(f"unwinding a frame at depth {depth}, against `unw_backtrace`", times["ours"],
                  times["libunwind"], "ns", at_most=0.6)


def pause() -> None:
    def gap(*recorder: object) -> float:
        tools.forget_recordings()
        return figure(*recorder, "--", f"{PROGRAMS}/pause", 0.3) / 1e3

    peer = [*tools.PERF_RECORD, "-c", 100000]
    gaps = interleave(7, {"ours": partial(gap, OWNPERF, "record", "-q", "-F", 10000),
                          "address": partial(gap, *peer),
                          "dwarf": partial(gap, *peer, *tools.PERF_DWARF)})
    ratio_row("pause at 10 kHz, against an address-only sample", gaps["ours"], gaps["address"],
              "µs", at_most=1.6, details=f"perf dwarf: {number(median(gaps['dwarf']))} µs")


def memory() -> None:
    """The runs share the CPUs, since nothing here is timed."""
    def peak(work: int, turn: int) -> float:
        return tools.peak_private_memory(OWNPERF, "record", "-q", "-o", f"memory-{work}-{turn}",
                                         "--", "python3", "workload.py", work)

    with ThreadPoolExecutor(2) as pool:
        short, long = (list(pool.map(partial(peak, work), range(2))) for work in (150, 1500))
    row("collector's memory, 1 s of python3", "", short, " MB")
    row("collector's memory, 10 s of python3", "", long, " MB", at_most=20)


def within_limits(what: str, key: str, engine: str, command: Sequence[object]) -> None:
    tools.forget_recordings()
    run("prlimit", "--nofile=1024", f"--memlock={8 << 20}", OWNPERF, "record", "--engine", engine,
        "--", *command)
    report = tools.report()
    row(f"{what} within limits, {engine} engine: {key} seen",
        f"{report['samples']} samples, {report['lost']} lost, "
        f"{len(report['unsampled'])} not sampled", [len(report[key])])


def limits() -> None:
    Path("unit.c").write_text("int twice(int n) { return 2 * n; }\n")
    targets = " ".join(f"t{i}" for i in range(334))
    Path("Makefile").write_text(f"all: {targets}\n{targets}:\n\t@cc -O2 -c unit.c -o /dev/null\n")
    for engine in ("perf", "timer"):
        within_limits("1,000 threads", "threads", engine, [f"{PROGRAMS}/crowd", 1000, 12000])
        within_limits("a build of 1,000 processes", "processes", engine, ["make", "-j32"])


def runnable() -> None:
    lost = [tools.ownperf([f"{PROGRAMS}/crowd", 1000, 6000, 1000], "--engine", "perf",
                          to_a_report=False).lost for _ in range(3)]
    row("samples lost among 1,000 threads, all runnable", "", lost, " %", publish=True)


PARTS: dict[str, Callable[[], None]] = {
    "report": partial(to_a_report, False),
    "report-root": partial(with_root, to_a_report),
    "10khz": partial(at_10_khz, False),
    "10khz-root": partial(with_root, at_10_khz),
    **{part.__name__: part for part in (programs, unwinding, pause, memory, limits, runnable)},
}


def main() -> None:
    with tools.scratch_with_build():
        shutil.copy(BUILD.parent / "scripts/demo.sql", ".")
        shutil.copy(Path(__file__).with_name("workload.py"), ".")
        shutil.copyfile("/usr/bin/python3", "input")
        for name in os.environ.get("ONLY", ",".join(PARTS)).split(","):
            PARTS[name]()
