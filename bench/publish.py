"""Usage: publish.py    Writes docs/benchmarks.md from the results that run.py has kept."""
import json
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import COLUMNS, RESULTS, Row, heading

PAGE = Path(__file__).resolve().parents[1] / "docs/benchmarks.md"
TITLES = {
    "profiler": "Profiling",
    "processes": "Many short processes",
    "stacks": "Whole stacks",
    "cpython": "Python",
    "hotspot": "Java",
    "v8": "Node",
    "running": "What is running already",
    "rings": "Large machines",
    "serve": "Serving",
    "heap": "The heap",
    "locks": "Locks",
    "wall": "Wall-clock profiles",
    "live": "Profiling from inside",
    "runtimes": "JIT code and labels",
    "trace": "Tracing",
    "counters": "Counters",
    "shared": "Shared counters",
    "syscalls": "System calls",
    "pt": "Decoding Intel PT",
    "gate": "Comparing two commands",
    "memory": "The memory of reports",
    "viewer": "The HTML report",
    "release": "Beside the last release",
}
INTRODUCTION = """# Benchmarks

<!-- bench/publish.py writes this page. Change the benchmarks, and not the page. -->

`make bench` measures all of this, as root on an idle machine, and `BENCH=` picks topics. Then
`python3 bench/publish.py` writes this page. The top of each `bench/TOPIC/measure.py` has the whole
method, and its output has more rows.

The machine: {machine}.

Contenders run in interleaved rounds. A result is the median of the rounds, and its spread runs from
the least to the most. A result with × is the figure over the peer's. **Bold** marks a
missed target, and the list under a table says why.
Nothing has been timed on arm64, a PMU or Intel PT.
"""


def cell(row: Row, column: str) -> str:
    text: str = getattr(row, column)
    return f"**{text}**" if column == "result" and row.is_missed else text


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(" ".join(text.split()), 100, subsequent_indent=indent,
                         break_long_words=False, break_on_hyphens=False) + "\n"


def section(topic: str, results: Any) -> Iterator[str]:
    rows = [row for fields in results["rows"] if (row := Row(**fields)).is_published]
    columns = [column for column in COLUMNS if any(getattr(row, column) for row in rows)]
    yield f"## {TITLES[topic]}\n"
    yield paragraph(f"`{' '.join([*results['settings'], f'BENCH={topic}'])}`. {results['method']}")
    yield "\n".join([heading(columns), *(
        f"| {' | '.join(cell(row, column) for column in columns)} |" for row in rows)]) + "\n"
    first_with_reason = {row.why: row for row in reversed(rows) if row.why}
    reasons = [paragraph(f"- *{row.measure}:* {why}", indent="  ")
               for why, row in reversed(first_with_reason.items())]
    if reasons:
        yield "".join(reasons)


def main() -> None:
    missing = [topic for topic in TITLES if not (RESULTS / f"{topic}.json").exists()]
    if missing:
        sys.exit(f"run these first: {' '.join(missing)}")
    results = {topic: json.loads((RESULTS / f"{topic}.json").read_text()) for topic in TITLES}
    machines = {result["machine"] for result in results.values()}
    if len(machines) > 1:
        sys.exit(f"the results are from several machines: {'; '.join(sorted(machines))}")
    parts = [part for topic in TITLES for part in section(topic, results[topic])]
    PAGE.write_text("\n".join([INTRODUCTION.format(machine=machines.pop()), *parts]))


if __name__ == "__main__":
    main()
