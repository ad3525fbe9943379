"""What heap profiles cost, and how near they come to heaptrack's exact counts.

ONLY=pairs, g++, sqlite3, python3 or accuracy runs some parts; ROUNDS changes the number of rounds.
`record` runs with -F 0, so that the cost is the heap's alone. It needs heaptrack and jemalloc.
"""
import json
import os
import re
import resource
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from harness import BUILD, interleave, number, ratios, row

ROUNDS = int(os.environ.get("ROUNDS", 9))
SLOW_ROUNDS = min(ROUNDS, 2)  # for heaptrack
OWNPERF = BUILD / "ownperf"
JEMALLOC = ["env", "LD_PRELOAD=libjemalloc.so.2"]
PREFIXES: dict[str, list[Any]] = {
    "plain": [],
    "ownperf": [OWNPERF, "record", "-q", "--heap", "-F", "0", "--"],
    "jemalloc": JEMALLOC,
    "jemalloc's profiler": [*JEMALLOC, "MALLOC_CONF=prof:true"],
}
HEAPTRACK = ["heaptrack", "-o", "exact"]

SOURCE = """#include <map>
#include <regex>
int main() { std::map<std::string, std::regex> all{{"a", std::regex("a+")}}; }
"""
QUERY = """create table t as with recursive n(i) as (select 1 union all select i + 1 from n
where i < 250000) select i, printf('%d-%x', i * 7919 % 100003, i) as s from n;
create index by_s on t(s); select count(distinct upper(s) || lower(s)) from t;"""
SCRIPT = """import json
rows = [{"id": i, "name": f"row {i}", "tags": [str(i % 7), str(i % 11)]} for i in range(60000)]
for _ in range(4):
    rows = json.loads(json.dumps(rows))
"""
PROGRAMS = {
    # The compiler proper, since heaptrack follows no child.
    "g++": [subprocess.getoutput("g++ -print-prog-name=cc1plus"), "-quiet", "-fsyntax-only",
            "-fpreprocessed", "source.ii", "-o", os.devnull],
    "sqlite3": ["sqlite3", ":memory:", QUERY],
    "python3": ["/usr/bin/python3", "-c", SCRIPT],
}


def output(folder: Path, *command: Any) -> str:
    return subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.DEVNULL,
                                   env={**os.environ, "PYTHONMALLOC": "malloc"})


def pair_cost(folder: Path, prefix: list[Any], count: int) -> float:
    printed = output(folder, *prefix, BUILD / "bench/heap/pairs", str(count))
    return float(re.findall(r"^ns: (.*)", printed, re.M)[0])


def measure_pairs(folder: Path) -> None:
    runs = interleave(ROUNDS, {
        "plain": partial(pair_cost, folder, [], 30_000_000),
        "ownperf": partial(pair_cost, folder, PREFIXES["ownperf"], 30_000_000),
        "heaptrack": partial(pair_cost, folder, HEAPTRACK, 500_000)})
    for name in ("ownperf", "heaptrack"):
        row(f"a 64-byte malloc and free: {name} / glibc",
            f"{number(median(runs[name]))} / {number(median(runs['plain']))} ns",
            ratios(runs[name], runs["plain"]), " ×", at_most=1.3 if name == "ownperf" else None)


def cost(folder: Path, prefix: list[Any], program: str) -> tuple[float, float]:
    """The elapsed time, and the CPU time of all processes, from the tool's start to its end."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    output(folder, *prefix, *PROGRAMS[program])
    elapsed, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def slowdown(program: str, name: str, runs: list[tuple[float, float]],
             base: list[tuple[float, float]]) -> None:
    for index, what in enumerate(("slowdown", "CPU time added")):
        ours, theirs = ([run[index] for run in side] for side in (runs, base))
        row(f"{program}, {what}: {name}", f"{number(median(ours))} / {number(median(theirs))} s",
            [100 * (ratio - 1) for ratio in ratios(ours, theirs)], " %",
            at_most=2 if (name, index) == ("ownperf", 0) else None)


def measure_program(program: str, folder: Path) -> None:
    runs = interleave(ROUNDS, {name: partial(cost, folder, prefix, program)
                               for name, prefix in PREFIXES.items()})
    slowdown(program, "ownperf", runs["ownperf"], runs["plain"])
    slowdown(program, "jemalloc's profiler", runs["jemalloc's profiler"], runs["jemalloc"])
    runs = interleave(SLOW_ROUNDS, {"plain": partial(cost, folder, [], program),
                                    "heaptrack": partial(cost, folder, HEAPTRACK, program)})
    slowdown(program, "heaptrack", runs["heaptrack"], runs["plain"])


def exact_counts(folder: Path, program: str) -> tuple[int, Counter[str], int]:
    """heaptrack's bytes allocated, its peak by the function that called malloc, and that peak."""
    output(folder, *HEAPTRACK, *PROGRAMS[program])
    [data] = folder.glob("exact.*")
    output(folder, "heaptrack_print", data, "-p0", "-a0", "-T0", "-H", "sizes", "-F", "stacks",
           "--flamegraph-cost-type", "peak")
    sizes = [line.split() for line in (folder / "sizes").read_text().splitlines()]
    peak: Counter[str] = Counter()
    for line in (folder / "stacks").read_text().splitlines():
        stack, amount = line.rsplit(" ", 1)
        peak[stack] += int(amount)
    return sum(int(size) * int(count) for size, count in sizes), peak, sum(peak.values())


def bytes_under(stacks: Counter[str], function: str) -> int:
    pattern = re.compile(rf"(^|;){re.escape(function)}( \(|;|$)")
    return sum(amount for stack, amount in stacks.items() if pattern.search(stack))


def measure_accuracy(folder: Path) -> None:
    """Debian's programs are stripped, and the tools name only exported functions alike. So a site
    is all that lies under such a function, and its error follows from its share of the samples."""
    for program in ("sqlite3", "python3"):
        allocated, stacks, peak = exact_counts(folder, program)
        misses: dict[str, list[float]] = {"allocated": [], "peak": [], "worst site over 5 %": []}
        for _ in range(min(ROUNDS, 5)):
            output(folder, *PREFIXES["ownperf"], *PROGRAMS[program])
            report = json.loads(output(folder, OWNPERF, "report", "--json", "--no-debug-info"))
            heap = report["heap"]
            for name, truth in (("allocated", allocated), ("peak", peak)):
                misses[name].append(abs(heap[name]["value"] - truth) / heap[name]["error"])
            sites = [(site["total"], truth) for site in report["functions"]
                     if site["total_percent"] > 5 and "+0x" not in site["name"]
                     and not site["module"].startswith("libc.")
                     and (truth := bytes_under(stacks, site["name"]))]
            misses["worst site over 5 %"].append(max(
                abs(ours - truth) / heap["peak"]["error"] / (ours / heap["peak"]["value"]) ** 0.5
                for ours, truth in sites))
        figures = {"allocated": f"{allocated:,} bytes", "peak": f"{peak:,} bytes"}
        for name, values in misses.items():
            row(f"{program}, {name}: distance from heaptrack / stated error",
                figures.get(name, f"{len(sites)} sites"), values, " ×", at_most=1)


def main() -> None:
    parts: dict[str, Callable[[Path], None]] = {
        "pairs": measure_pairs,
        **{program: partial(measure_program, program) for program in PROGRAMS},
        "accuracy": measure_accuracy,
    }
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as name:
        folder = Path(name)
        (folder / "source.cpp").write_text(SOURCE)
        output(folder, "g++", "-E", "source.cpp", "-o", "source.ii")
        for part in os.environ.get("ONLY", ",".join(parts)).split(","):
            parts[part](folder)
