"""Made-up recordings: a service with a million samples and a million spans, and a program with a
million distinct stacks."""
import random
import struct
import subprocess
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from harness import BUILD

COUNT = 1_000_000
THREADS = 4
FUNCTIONS = 2_000
STACKS = 20_000
MS = 1_000_000
Event = tuple[object, ...]


def definitions(chance: random.Random) -> Iterator[Event]:
    yield 0, "begin", "perf", "task-clock", "nanoseconds", 1000, MS, 32768, 1, 0
    yield 0, "fork", 1, 0
    yield 0, "exec", 1, "service"
    yield 0, "module", 1, 0, "service", ""
    yield 0, "tracing", "*", 0, 0, 0
    yield 0, "tracepoint", 1, "request", 1, 0, "u32:id u32:span", ""
    yield (0, "tracepoint", 2, "request", 2, 1,
           "u32:span u64:duration u8:counter_flags u64:task_clock", "task-clock\r")
    for tid in range(1, THREADS + 1):
        yield 0, "thread", 1, tid, "worker"
        yield 0, "traced_thread", 1, tid, "worker"
    for number in range(1, FUNCTIONS + 1):
        yield 0, "function", number, 1, 16 * number, f"function_{number}"
        yield 0, "frame", number, number, 16 * number
    # A trunk of ten frames, then branches at random: about 17 deep.
    for number in range(1, STACKS + 1):
        parent = number - 1 if number <= 10 else chance.randrange(10, number)
        yield 0, "stack", number, parent, chance.randint(1, FUNCTIONS)


def samples(chance: random.Random) -> Iterator[Event]:
    stacks = range(10, STACKS + 1)
    weights = list(accumulate(stack ** -0.8 for stack in stacks))
    for i, stack in enumerate(chance.choices(stacks, cum_weights=weights, k=COUNT)):
        yield i * MS // THREADS + chance.randrange(50_000), "sample", 1 + i % THREADS, stack, MS
    yield COUNT * MS // THREADS + MS, "end"


def spans(chance: random.Random) -> Iterator[Event]:
    for tid in range(1, THREADS + 1):
        time = 0
        for i in range(tid, COUNT + 1, THREADS):
            duration = int(chance.lognormvariate(0, 0.8) * 0.6 * MS)
            end = struct.pack("<IQBQ", i, duration, 0, int(duration * chance.uniform(0.7, 1)))
            yield time, "traced", 1, tid, 1, struct.pack("<II", i, i).hex()
            yield time + duration, "traced", 1, tid, 2, end.hex()
            time += duration + chance.randrange(300_000)


def distinct_samples(chance: random.Random) -> Iterator[Event]:
    """Each sample has a new stack, two frames deeper than an earlier one."""
    for i in range(COUNT):
        stack = STACKS + 2 * i + 2
        parent = chance.randrange(10, stack - 1)
        yield i * MS, "stack", stack - 1, parent, chance.randint(1, FUNCTIONS)
        yield i * MS, "stack", stack, stack - 1, chance.randint(1, FUNCTIONS)
        yield i * MS, "sample", 1, stack, MS
    yield COUNT * MS, "end"


def write_recording(directory: Path, distinct: bool = False) -> None:
    chance = random.Random(1)
    parts = [definitions, distinct_samples] if distinct else [definitions, samples, spans]
    text = "".join("\t".join(map(str, event)) + "\n" for part in parts for event in part(chance))
    subprocess.run([BUILD / "bench/viewer/compose", directory], input=text.encode(), check=True)
