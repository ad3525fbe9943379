"""Each program runs beside a plain copy of itself, both pinned to one CPU, and their CPU times are
compared. A slowdown adds the time that the tool takes to start and end. CPU sampling is off, and
Python has `PYTHONMALLOC=malloc`. The exact counts are heaptrack's.

Two copies on one CPU meet the same noise, which resolves 1 %. ownperf's collector works on a thread
of its own and delays nothing, so its time is only in the rows of all CPU time. jemalloc's profiler
is compared with plain jemalloc. The runs take under a second, so the interval is still short.

Debian's programs are stripped, and the two tools name only exported functions alike. So a site is
the innermost four native frames, with any that has no such name matching any other that has none.

ONLY=pairs, g++, sqlite3, python3 or accuracy runs some parts; ROUNDS changes the number of rounds.
It needs heaptrack and jemalloc.
"""
import json
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from math import hypot
from pathlib import Path
from statistics import median
from typing import Any

from harness import BUILD, interleave, ratio_row, ratios, row, with_unit

ROUNDS = int(os.environ.get("ROUNDS", 9))
SITE_DEPTH = 4
OWNPERF = BUILD / "ownperf"
JEMALLOC = ["env", "LD_PRELOAD=libjemalloc.so.2"]
RECORD: list[Any] = [OWNPERF, "record", "-q", "--heap", "-F", "0", "--"]
ENVIRONMENT = {**os.environ, "PYTHONMALLOC": "malloc"}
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
                                   env=ENVIRONMENT)


def pair_cost(folder: Path, prefix: list[Any], count: int) -> float:
    printed = output(folder, *prefix, BUILD / "bench/heap/pairs", str(count))
    return float(re.findall(r"^ns: (.*)", printed, re.M)[0])


def measure_pairs(folder: Path) -> None:
    runs = interleave(ROUNDS, {
        "plain": partial(pair_cost, folder, [], 30_000_000),
        "ownperf": partial(pair_cost, folder, RECORD, 30_000_000),
        "heaptrack": partial(pair_cost, folder, HEAPTRACK, 500_000)})
    for name in ("ownperf", "heaptrack"):
        ratio_row(f"a 64-byte malloc and free: {name} / glibc", runs[name], runs["plain"], "ns",
                  at_most=1.3 if name == "ownperf" else None, publish=True)


def together(folder: Path, turn: int, *commands: list[Any]) -> list[float]:
    """Runs them at once on one CPU, and returns the CPU time of each with its children. Which
    one starts first depends on the turn."""
    cpu = max(os.sched_getaffinity(0))
    order = range(len(commands))[::-1 if turn % 2 else 1]
    started = {index: subprocess.Popen(
        commands[index], cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, {cpu}))
        for index in order}
    times = []
    for _, process in sorted(started.items()):
        _, process.returncode, usage = os.wait4(process.pid, 0)
        assert process.returncode == 0, process.args
        times.append(usage.ru_utime + usage.ru_stime)
    return times


def elapsed(folder: Path, *command: Any) -> float:
    start = time.monotonic()
    output(folder, *command)
    return time.monotonic() - start


def start_and_end(folder: Path) -> float:
    """The seconds that `record` adds to a program that does nothing."""
    runs = interleave(ROUNDS, {"plain": partial(elapsed, folder, "true"),
                               "ownperf": partial(elapsed, folder, *RECORD, "true")})
    return median(runs["ownperf"]) - median(runs["plain"])


def report(folder: Path) -> Any:
    """With native frames alone, as heaptrack has them. Python's files are *.py or <NAME>."""
    return json.loads(output(folder, OWNPERF, "report", "--json", "--no-debug-info", "-n", "9999",
                             "--internals", "--hide", ".py", "--hide", "<"))


def added_row(measure: str, times: list[float], plain: list[float], **options: Any) -> None:
    row(measure, "", [100 * (ratio - 1) for ratio in ratios(times, plain)], " %",
        sides=(with_unit(median(times), "s"), with_unit(median(plain), "s")), **options)


def measure_program(program: str, folder: Path) -> None:
    command = PROGRAMS[program]
    plain, own, with_recorder = [], [], []
    for turn in range(ROUNDS):
        times = together(folder, turn, command, [*RECORD, *command])
        plain.append(times[0])
        with_recorder.append(times[1])
        own.append(report(folder)["cpu_seconds"])
    fixed = start_and_end(folder)
    added_row(f"{program}, slowdown: ownperf", [seconds + fixed for seconds in own], plain,
              at_most=2, why="The runs take under a second. So the start and end are about 1 % of "
              "them, and the interval is still short, which makes samples cost 1 to 2 %, and more "
              "with Python's frames. Intercepting each call costs up to 1.5 %.")
    added_row(f"{program}, slowdown less the start and end: ownperf", own, plain, publish=True)
    added_row(f"{program}, all CPU time added: ownperf", with_recorder, plain)

    peers: list[tuple[str, int, list[str], list[str]]] = [
        ("jemalloc's profiler", min(ROUNDS, 3), JEMALLOC, [*JEMALLOC, "MALLOC_CONF=prof:true"]),
        ("heaptrack", 1, [], HEAPTRACK)]
    for name, rounds, base, tool in peers:
        pairs = [together(folder, turn, [*base, *command], [*tool, *command])
                 for turn in range(rounds)]
        added_row(f"{program}, all CPU time added: {name}", [pair[1] for pair in pairs],
                  [pair[0] for pair in pairs], publish=program == "sqlite3")


def site_of(names: Iterable[str]) -> str:
    """From the names of a stack's frames, innermost first."""
    plain = ["?" if "0x" in name else name.split(" (")[0] for name in names]
    return " < ".join(plain[:SITE_DEPTH])


def exact_counts(folder: Path, program: str) -> tuple[int, Counter[str], int]:
    """heaptrack's bytes allocated, its peak by site, and that peak."""
    output(folder, *HEAPTRACK, *PROGRAMS[program])
    [data] = folder.glob("exact.*")
    output(folder, "heaptrack_print", data, "-p0", "-a0", "-T0", "-H", "sizes", "-F", "stacks",
           "--flamegraph-cost-type", "peak")
    sizes = [line.split() for line in (folder / "sizes").read_text().splitlines()]
    peak: Counter[str] = Counter()
    for line in (folder / "stacks").read_text().splitlines():
        stack, amount = line.rsplit(" ", 1)
        peak[site_of(reversed(stack.rstrip(";").split(";")))] += int(amount)
    return sum(int(size) * int(count) for size, count in sizes), peak, sum(peak.values())


def site_distances(heap: Any, exact: Counter[str], peak: int) -> dict[str, float]:
    """For each site with over 5 % of the peak in either tool, in the errors that the report states.
    """
    found: Counter[str] = Counter()
    errors: dict[str, float] = {}
    for stack in heap["stacks"]["peak"]:
        site = site_of([stack["function"], *stack["callers"]])
        found[site] += stack["bytes"]
        errors[site] = hypot(errors.get(site, 0), stack["error"])
    return {site: abs(found[site] - exact[site]) / (errors.get(site) or 1)
            for site in found | exact if max(found[site], exact[site]) > peak / 20}


def measure_accuracy(folder: Path) -> None:
    for program in ("sqlite3", "python3"):
        allocated, exact, peak = exact_counts(folder, program)
        totals, sites = [], []
        for _ in range(ROUNDS):
            output(folder, *RECORD, *PROGRAMS[program])
            heap = report(folder)["heap"]
            totals.append(max(abs(heap[name]["value"] - truth) / heap[name]["error"]
                              for name, truth in (("allocated", allocated), ("peak", peak))))
            distances = site_distances(heap, exact, peak)
            sites.append(max(distances.values()))
        row(f"{program}, bytes allocated and peak: distance from heaptrack / stated error",
            f"{allocated:,} and {peak:,} bytes", totals, " ×", at_most=1)
        row(f"{program}, worst site over 5 %: distance from heaptrack / stated error",
            f"{len(distances)} sites", sites, " ×", at_most=1)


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
