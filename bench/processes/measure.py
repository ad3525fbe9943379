"""The CPU time of the program and the recorder together, against the program alone.
It runs unprivileged, at 1 kHz. The default preloads a library, to sample system time."""
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from harness import interleave, ratio_row
from profiler import tools

ROUNDS = 5
SOURCES = 40
WORKLOADS: dict[str, list[object]] = {
    "2,000 × /bin/true": ["sh", "-c", "for i in $(seq 2000); do /bin/true; done"],
    f"make, {SOURCES} small files": ["make", "-s", "-B"],
}
RECORD = [tools.OWNPERF, "record", "-F", 1000]
RECORDERS: dict[str, list[object]] = {
    "alone": [],
    "default": [*RECORD, "--"],
    "timer engine": [*RECORD, "--engine", "timer", "--"],
    "perf engine": [*RECORD, "--engine", "perf", "--"],
    "`perf record --call-graph dwarf`": [*tools.PERF_RECORD, "-F", 1000, "--call-graph", "dwarf",
                                         "--user-callchains", "--"],
}


def write_project() -> None:
    for i in range(SOURCES):
        Path(f"part{i}.c").write_text(f"#include <stdio.h>\nvoid part{i}(void) {{ puts(\"\"); }}\n")
    Path("Makefile").write_text(f"all: {' '.join(f'part{i}.o' for i in range(SOURCES))}\n")


def cpu_time(command: Sequence[object]) -> float:
    tools.forget_recordings()
    return tools.cpu_time(*command)


def measure(name: str, command: Sequence[object]) -> None:
    contenders = {who: partial(cpu_time, [*recorder, *command])
                  for who, recorder in RECORDERS.items()}
    times = interleave(ROUNDS, contenders)
    alone = times.pop("alone")
    for who, seconds in times.items():
        ratio_row(f"{name}, {who}", seconds, alone, "s", publish=True)


def main() -> None:
    with tools.scratch_with_build():
        write_project()
        for name, command in WORKLOADS.items():
            measure(name, command)
