"""Peak resident memory when each sample has a stack of its own, of 41 frames. Each is run once.

The recordings are composed, and take a few seconds. Sampling inside a program takes 35 s more,
which ONLY=recordings leaves out. Memory hardly varies from run to run."""
import os
import random
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import BUILD, ratio_row, row

STACKS = 30_000
DEPTH = 41
FUNCTIONS = 8
TARGET_MB = 50
MS = 1_000_000


def events(stacks: int) -> Iterator[tuple[object, ...]]:
    chance = random.Random(1)
    frames = [str(number) for number in range(1, FUNCTIONS + 1)]
    yield 0, "begin", "perf", "task-clock", "nanoseconds", 1000, MS, 32768, 1, 0
    yield 0, "fork", 1, 0
    yield 0, "exec", 1, "app"
    yield 0, "thread", 1, 1, "app"
    yield 0, "module", 1, 0, "app", ""
    for number in range(1, FUNCTIONS + 1):
        yield 0, "function", number, 1, 16 * number, f"function_{number}"
        yield 0, "frame", number, number, 16 * number
    # No two stacks share even their root, which is the worst case.
    for number in range(1, stacks + 1):
        yield number * MS, "stack", number * DEPTH, 0, ",".join(chance.choices(frames, k=DEPTH))
        yield number * MS, "sample", 1, number * DEPTH, MS
    yield stacks * MS, "end"


def compose(directory: Path, stacks: int) -> Path:
    text = "".join("\t".join(map(str, event)) + "\n" for event in events(stacks))
    subprocess.run([BUILD / "bench/viewer/compose", directory], input=text.encode(), check=True)
    return directory


def peak_mb(*arguments: object) -> float:
    """GNU time starts it, since a child's peak includes what its parent had when it forked."""
    result = subprocess.run(["time", "-f", "%M", BUILD / "ownperf", *map(str, arguments)],
                            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return int(result.stderr.split()[-1]) / 1000


def inside_mb(samples: int) -> float:
    """Scaled to that many samples, if fewer were taken. GNU time starts this one too."""
    result = subprocess.run(["time", "-o", os.devnull, BUILD / "bench/memory/distinct-stacks",
                             str(samples)], stdout=subprocess.PIPE, check=True)
    taken, kibibytes = map(int, result.stdout.split())
    return kibibytes / 1000 * max(1, samples / taken)


def print_rows(what: str, small: float, large: float, target: bool) -> None:
    row(f"{what}, {STACKS:,} distinct stacks", "", [small], " MB",
        at_most=TARGET_MB if target else None)
    ratio_row(f"{what}, ten times as many", [large], [small], "MB", at_most=10)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sizes = [compose(folder / str(stacks), stacks) for stacks in (STACKS, 10 * STACKS)]
        small, large = (peak_mb("report", recording) for recording in sizes)
        print_rows("`report`", small, large, target=True)
        for extension in ("folded", "svg", "pprof"):
            small, large = (peak_mb("export", recording, "-o", folder / f"out.{extension}")
                            for recording in sizes)
            print_rows(f"`export` to .{extension}", small, large, target=False)
    if os.environ.get("ONLY") != "recordings":
        print_rows("inside the program", inside_mb(STACKS),
                   inside_mb(10 * STACKS), target=True)
