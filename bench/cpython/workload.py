"""Usage: workload.py rate THREADS | split | library    The programs that measure.py profiles."""
import ast
import difflib
import gc
import io
import sys
import threading
import time
import tokenize
from collections.abc import Callable
from pathlib import Path


def work(turns: int) -> int:
    total = 0
    for i in range(turns):
        total += i * i % 7
    return total


def nest(depth: int) -> Callable[[], int]:
    """Functions that differ, since recursion is cheaper to sample."""
    scope: dict[str, Callable[[], int]] = {"level_0": lambda: work(2000)}
    for level in range(1, depth + 1):
        exec(f"def level_{level}(): return level_{level - 1}()", scope)
    return scope[f"level_{depth}"]


def rate(thread_count: int) -> None:
    """Prints how many calls are made in a second. The first thread to run starts the clock."""
    call, barrier = nest(20), threading.Barrier(thread_count)
    starts: list[float] = []
    counts: list[int] = []

    def loop() -> None:
        barrier.wait()
        starts.append(time.monotonic())
        count = 0
        while time.monotonic() < starts[0] + 0.6:
            call()
            count += 1
        counts.append(count)

    threads = [threading.Thread(target=loop) for _ in range(thread_count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print("calls:", sum(counts) / 0.6)


def sixty() -> None:
    work(6000)


def thirty() -> None:
    work(3000)


def ten() -> None:
    work(1000)


def split() -> None:
    """Prints the CPU time of each part, by the thread's own clock."""
    spent = {sixty: 0.0, thirty: 0.0, ten: 0.0}
    while time.thread_time() < 3:
        for part in spent:
            start = time.thread_time()
            part()
            spent[part] += time.thread_time() - start
    print(*spent.values())


def library() -> None:
    """A fixed amount of the standard library's own work."""
    gc.disable()  # a long collection lands on whichever function crosses its threshold
    for module in (ast, difflib, threading, tokenize) * 24:
        text = Path(str(module.__file__)).read_text()
        list(tokenize.generate_tokens(io.StringIO(text).readline))
        again = ast.unparse(ast.parse(text))
        list(difflib.unified_diff(text.splitlines(), again.splitlines()))


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
