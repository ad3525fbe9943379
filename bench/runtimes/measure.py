"""The peer of a code event is one `snprintf()` and `write()` to a perf map. Each round is a new
process that makes 100,000 calls.

The name has 47 bytes. Removing and moving work on 10,000 functions. The longest event is the one
that writes a fresh journal, and the means include such events. Lookups are the collector's, of 256
addresses in either table: a logarithm alone would give 2 ×. The label is one of two, with a 16-byte
value. The requested sample is of a shallow stack. ONLY=code_events, lookups or calls runs one."""
import os
import subprocess
import tempfile
from functools import partial
from typing import Any

from harness import BUILD, interleave, ratio_row, row

PROGRAMS = BUILD / "bench/runtimes"
ROUNDS = 11


def nanoseconds(*command: Any) -> float:
    return float(subprocess.run([str(word) for word in command], check=True,
                                stdout=subprocess.PIPE).stdout)


def alone(what: str) -> float:
    return nanoseconds(PROGRAMS / "costs", what)


def recorded(what: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return nanoseconds(BUILD / "ownperf", "record", "-q", "-F", "99", "-o", f"{folder}/data",
                           "--", PROGRAMS / "costs", what)


def code_events() -> None:
    results = interleave(ROUNDS, {
        "map": partial(alone, "map"),
        "add": partial(alone, "add"),
        "remove and add again": partial(alone, "reuse"),
        "move": partial(alone, "move"),
        "add, while recorded": partial(recorded, "add"),
    })
    peer = results.pop("map")
    for name, times in results.items():
        ratio_row(name, times, peer, "ns", at_most=0.2)
    row("the longest code event", "100,000 functions, replaced three times",
        [alone("longest") / 1e6 for _ in range(5)], " ms")


def lookups() -> None:
    sizes = {"few": (1000, 256), "many": (1000000, 256), "cold": (1000000, 1000000)}
    results = interleave(5, {name: partial(nanoseconds, PROGRAMS / "lookup", *size)
                             for name, size in sizes.items()})
    ratio_row("a lookup among a million, against a thousand", results["many"], results["few"], "ns",
              at_most=3)
    ratio_row("the same, all of the million in use", results["cold"], results["few"], "ns")


def calls() -> None:
    names = {"label": "setting a label", "call": "pushing and popping a frame",
             "sample": "`ownperf_sample_now()`"}
    for what, name in names.items():
        results = interleave(5, {"not recorded": partial(alone, what),
                                 "recorded": partial(recorded, what)})
        for situation, times in results.items():
            row(f"{name}, {situation}", "", times, " ns", publish=situation == "recorded")


def main() -> None:
    for part in (code_events, lookups, calls):
        if os.environ.get("ONLY", part.__name__) == part.__name__:
            part()
