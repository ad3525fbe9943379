"""`ownperf compare` on a job of 0.3 s in sqlite3, whose slower versions call one SQL function more
often. The peer is hyperfine, given as long. The simulation draws from 100 measured pairs of runs.

ONLY=name,name runs some of PARTS. TRIALS= is the number of comparisons in a row. The first PEER=
of them (all) are each followed by hyperfine for as long. hyperfine gives no verdict, so it is used
as scripts use it: a regression is a ratio of mean times past the threshold.

The job builds, sorts and searches a table, and spends about a tenth of its time in instr()."""
import functools
import json
import os
import resource
import shlex
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from math import log
from pathlib import Path
from statistics import median, stdev
from typing import Any, Optional

from harness import BUILD, number, row

SECONDS = 0.3
TRIALS = int(os.environ.get("TRIALS", 20))
PEER_TRIALS = int(os.environ.get("PEER", TRIALS))
NOISE_PAIRS = 100
FOLDER = tempfile.TemporaryDirectory()

TABLE = """
create table t as select (value * 7919) % 10007 as k, printf('%08x', value * 40503) as s
  from generate_series(1, {rows});
create index by_s on t(s);
select count(*), sum(n) from (select k, count(*) as n, max(s) from t group by k);
select count(*) from t as a join t as b on a.s = b.s where a.k < 3000;
"""
SEARCH = """
select sum(instr(hex(zeroblob(10000)), value + 1 || 'x')) from generate_series(1, {searches});
"""


def job(rows: int, searches: float) -> str:
    path = Path(FOLDER.name, f"{rows}-{searches:.0f}.sql")
    path.write_text(TABLE.format(rows=rows) + SEARCH.format(searches=round(searches)))
    return shlex.join(["sqlite3", ":memory:", f".read {path}"])


def compare(*arguments: object) -> Any:
    result = subprocess.run([str(word) for word in (BUILD / "ownperf", "compare", "--json",
                                                    *arguments)], stdout=subprocess.PIPE)
    assert result.returncode in (0, 1, 3), "ownperf compare failed"
    return json.loads(result.stdout)


def timed(command: str) -> tuple[float, float]:
    """The CPU time and the elapsed time of a plain run."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(shlex.split(command), stdout=subprocess.DEVNULL, check=True)
    after, end = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, end - start


@dataclass
class Workload:
    rows: int
    searches: float  # in the old job
    searches_per_percent: float  # of the old job's CPU time
    slowed: str  # the function's name, which is an offset where the library is stripped

    def command(self, more_percent: float = 0) -> str:
        return job(self.rows, self.searches + more_percent * self.searches_per_percent)


@functools.cache
def workload() -> Workload:
    def seconds(rows: int, searches: int) -> float:
        return median(timed(job(rows, searches))[0] for _ in range(5))

    rows = round(50_000 * 0.9 * SECONDS / seconds(50_000, 1))
    searches = 5000 * 0.1 * SECONDS / seconds(1, 5000)
    # The cost of a search against the whole job is measured where noise cancels.
    probe = compare("--together", "-r", 12, job(rows, searches), job(rows, 4 * searches))
    per_percent = 3 * searches / probe["totals"]["cpu"]["change_percent"]
    alone = compare("-r", 2, "--warmup", 0, job(1, 5000), job(1, 5000))
    _, slowed = max((function["self"]["old"], function["name"]) for function in alone["functions"])
    return Workload(rows, searches, per_percent, slowed)


def hyperfine(old: str, new: str, threshold: float, seconds: float) -> str:
    output = Path(FOLDER.name, "hyperfine.json")
    runs = max(2, round(seconds / 2 / timed(old)[1]) - 1)
    subprocess.run(["hyperfine", "-N", "--warmup", "1", "--runs", str(runs), "--export-json",
                    str(output), old, new], capture_output=True, check=True)
    before, after = (result["mean"] for result in json.loads(output.read_text())["results"])
    return "regression" if after / before > 1 + threshold / 100 else "pass"


@dataclass
class Trials:
    outcomes: Counter[str]
    peer: Counter[str]
    named_first: int
    figures: str

    def report(self, measure: str, outcome: str, *, at_most: Optional[float] = None,
               at_least: Optional[float] = None) -> None:
        """The share of the trials that had this outcome, beside hyperfine's."""
        peer = f"{self.peer[outcome]} of {self.peer.total()}" if self.peer else ""
        row(measure, self.figures, [100 * self.outcomes[outcome] / TRIALS], " %", at_most=at_most,
            at_least=at_least, sides=(f"{self.outcomes[outcome]} of {TRIALS}", peer))


def describe(outcomes: Counter[str]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))


def trials(more_percent: float, threshold: float, limit: int, *options: str) -> Trials:
    old, new = workload().command(), workload().command(more_percent)
    reports, durations = [], []
    peer: Counter[str] = Counter()
    for trial in range(TRIALS):
        start = time.monotonic()
        reports.append(compare("--threshold", threshold, "-d", limit, *options, old, new))
        durations.append(time.monotonic() - start)
        if trial < PEER_TRIALS:
            peer[hyperfine(old, new, threshold, durations[-1])] += 1

    outcomes = Counter(report["outcome"] for report in reports)
    change = median(report["totals"]["cpu"]["change_percent"] for report in reports)
    run = median(report["totals"]["cpu"]["old"] for report in reports) / 1e9
    figures = (f"{describe(outcomes)}; medians: {number(median(durations))} s, "
               f"{change:+.1f} % of {number(run)} s")
    return Trials(outcomes, peer,
                  sum(report["functions"][0]["name"] == workload().slowed for report in reports),
                  figures + (f"; hyperfine: {describe(peer)}" if peer else ""))


def simulated() -> None:
    noise = [timed(workload().command()) for _ in range(2 * NOISE_PAIRS)]
    deviation = stdev(log(a[0] / b[0]) for a, b in zip(noise[::2], noise[1::2]))
    pairs = min(NOISE_PAIRS, round(60 / 2 / median(elapsed for _, elapsed in noise)))
    result = json.loads(subprocess.run(
        [BUILD / "bench/gate/simulate", "0", "2", str(pairs), "5000", "0"], check=True, text=True,
        input="".join(f"{cpu} {elapsed}\n" for cpu, elapsed in noise), capture_output=True).stdout)
    row("the same program, `--threshold 2`, simulated: regressions",
        f"5,000 trials of {pairs} pairs; a measured pair deviates by {100 * deviation:.0f} %",
        [100 * result["regression"]], " %", at_most=1)


def same() -> None:
    """The simulation covers the default limit of 60 s, which most of these would run to."""
    trials(0, 2, 20).report("the same program, `--threshold 2`, 20 s: regressions", "regression",
                            at_most=0)


def named_row(result: Trials) -> None:
    row("of those, the slowed function named first", "", [100 * result.named_first / TRIALS], " %",
        at_least=95, sides=(f"{result.named_first} of {TRIALS}", ""))


def tenth() -> None:
    result = trials(10, 5, 60)
    result.report("10 % more work, `--threshold 5`, 60 s: found", "regression", at_least=80)
    result.report("of those, passed", "pass", at_most=0)
    named_row(result)


def together() -> None:
    result = trials(4, 2, 25, "--together")
    result.report("4 % more work, `--together --threshold 2`, 25 s: found", "regression",
                  at_least=95)
    named_row(result)


def together_same() -> None:
    result = trials(0, 2, 25, "--together")
    result.report("the same program, `--together --threshold 2`, 25 s: passed", "pass", at_least=95)


PARTS = {"simulated": simulated, "same": same, "tenth": tenth, "together": together,
         "together-same": together_same}


def main() -> None:
    for name in os.environ.get("ONLY", ",".join(PARTS)).split(","):
        PARTS[name]()
