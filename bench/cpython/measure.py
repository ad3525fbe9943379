"""Debian's Python under `record` and under py-spy, both at 999 Hz. The slowdown is the extra time
for a call 20 frames deep in a CPU-bound loop, once the program has started. A stack is whole if it
reaches the root and has its Python frames.

Root's samples get their frames from a BPF program. Without privilege each thread copies its own,
which is measured as root with no capabilities; most of 100 threads then sample at the kernel's
tick. py-spy stops the program for each sample, and gets fewer rounds. It comes from conda-forge, by
`micromamba`.

The top ten are py-spy's, by self time, on a fixed amount of the standard library's work. Our
native frames count for the Python function above them, as they do in py-spy. The two runs are
independent, so a difference is given in standard errors, of which the largest of ten is seldom
over three. py-spy samples at 250 Hz there, since at 999 Hz it changes what the program does.

ONLY=name,name runs some of PARTS."""
import json
import math
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, Optional

from harness import BUILD, interleave, not_measured, row

PYTHON = "/usr/bin/python3"
WORKLOAD = [PYTHON, str(Path(__file__).with_name("workload.py"))]
SUITE = [PYTHON, "-m", "test", "-q", "test_argparse", "test_difflib", "test_enum",
         "test_dataclasses", "test_generators", "test_typing", "test_descr"]
OWNPERF = str(BUILD / "ownperf")
RECORD = [OWNPERF, "record", "-q", "--"]
WHY_SLOWER = ("Without privilege each sample also takes a signal, and each thread's perf event "
              "makes its context switches dearer. `--engine timer` avoids the events, at the "
              "tick's rate.")
BY_THE_WALL_CLOCK = ("py-spy samples by the wall clock, so it also counts time in which the "
                     "program waits for a CPU. ownperf counts CPU time.")
NO_PY_SPY = "There is no `micromamba` to fetch py-spy."


def recorders() -> dict[str, list[str]]:
    if os.geteuid():
        return {"unprivileged": RECORD}
    return {"as root": RECORD,
            "unprivileged": ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *RECORD]}


def output_of(*command: str, check: bool = True) -> str:
    return subprocess.run(command, check=check, capture_output=True, text=True,
                          stdin=subprocess.DEVNULL, timeout=120).stdout


def py_spy(rate: int, *flags: str) -> Optional[list[str]]:
    folder = BUILD.with_name("build-py-spy")
    if not folder.exists() and shutil.which("micromamba"):
        output_of("micromamba", "create", "-q", "-y", "-p", str(folder), "-c", "conda-forge",
                  "--no-deps", "py-spy=0.4.2", check=False)
    if not (folder / "bin/py-spy").exists():
        return None
    return [str(folder / "bin/py-spy"), "record", "-r", str(rate), "-f", "raw", "-o", "spy.folded",
            *flags, "--"]


def calls_a_second(prefix: list[str], threads: int) -> float:
    """py-spy fails now and then as its program ends, which says nothing about the figure."""
    words = output_of(*prefix, *WORKLOAD, "rate", str(threads), check=False).split()
    return float(words[words.index("calls:") + 1])


def slowdown() -> None:
    for threads in (1, 100):
        what = "slowdown" if threads == 1 else f"slowdown with {threads} threads"
        prefixes: dict[str, list[str]] = {"bare": []}
        prefixes.update(recorders())
        rates = interleave(int(os.environ.get("ROUNDS", 9)), {
            name: partial(calls_a_second, prefix, threads) for name, prefix in prefixes.items()})
        for name in recorders():
            row(f"{what}, {name}", "",
                [100 * (bare / ours - 1) for bare, ours in zip(rates["bare"], rates[name])], "%",
                at_most=5, why=WHY_SLOWER if name == "unprivileged" else "")
        for flags in ((), ("--native",)):
            measure = f"{what}, `{' '.join(['py-spy', *flags])}`"
            if not (peer := py_spy(999, *flags)):
                not_measured(measure, NO_PY_SPY)
                continue
            theirs = [max(calls_a_second(peer, threads), 1) for _ in rates["bare"][:3]]
            row(measure, "", [100 * (bare / rate - 1) for bare, rate in zip(rates["bare"], theirs)],
                "%", publish=True)


def report(*flags: str) -> Any:
    return json.loads(output_of(OWNPERF, "report", "--json", "-n", "100000", *flags))


def split() -> None:
    for name, prefix in recorders().items():
        spent = [float(word) for word in output_of(*prefix, *WORKLOAD, "split").split()]
        totals = {function["name"]: function["total"] for function in report()["functions"]}
        sampled = [totals[part] for part in ("sixty", "thirty", "ten")]
        error = max(abs(a / sum(sampled) - b / sum(spent)) for a, b in zip(sampled, spent))
        row(f"error in a 60/30/10 split, {name}", "", [100 * error], "points", at_most=3)


def whole() -> None:
    for name, prefix in recorders().items():
        measure = f"whole stacks in Python's test suite, {name}"
        if not Path("/usr/lib/python3.11/test/test_enum.py").exists():
            not_measured(measure, "It needs libpython3.11-testsuite.")
            continue
        output_of(*prefix, *SUITE, check=False)
        result = report()
        native = sum(loss["count"] for loss in result["losses"] if "Python" in loss["cause"])
        row(measure, f"of {result['samples']}: {result['truncated']} truncated, {native} native",
            [100 - 100 * (result["truncated"] + native) / result["samples"]], "%", at_least=99)


def folded(path: str) -> list[tuple[list[str], int]]:
    lines = (line.rpartition(" ") for line in Path(path).read_text().splitlines())
    return [(stack.split(";"), int(count)) for stack, _, count in lines]


def top_ten() -> None:
    measure = "largest difference from py-spy in its top ten"
    if not (peer := py_spy(250, "--function")):
        not_measured(measure, NO_PY_SPY)
        return
    output_of(*peer, *WORKLOAD, "library", check=False)
    theirs: Counter[str] = Counter()
    for stack, count in folded("spy.folded"):
        theirs[stack[-1].partition(" (")[0]] += count

    output_of(*RECORD, *WORKLOAD, "library")
    output_of(OWNPERF, "export", "-o", "our.folded")
    scripts = {function["name"] for function in report()["functions"]
               if (function["module"] or "").endswith((".py", ">"))}
    ours: Counter[str] = Counter()
    for stack, count in folded("our.folded"):
        innermost = next((name for name in reversed(stack) if name in scripts), "")
        ours[innermost.rpartition(".")[2]] += count

    errors, details = [], []
    our_total, their_total = sum(ours.values()), sum(theirs.values())
    for name, count in theirs.most_common(10):
        a, b = ours[name] / our_total, count / their_total
        both = (ours[name] + count) / (our_total + their_total)
        errors.append(abs(a - b) / math.sqrt(both * (1 - both) * (1 / our_total + 1 / their_total)))
        details.append(f"{name} {100 * a:.1f}/{100 * b:.1f} %")
    row(measure, ", ".join(details), [max(errors)], "standard errors", at_most=3,
        why=BY_THE_WALL_CLOCK)


PARTS = {"slowdown": slowdown, "split": split, "whole": whole, "top_ten": top_ten}


def main() -> None:
    start = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            for name in os.environ.get("ONLY", ",".join(PARTS)).split(","):
                PARTS[name]()
        finally:
            os.chdir(start)
