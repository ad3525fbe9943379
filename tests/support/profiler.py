"""Driving `ownperf record` and reading what it made."""
import json
import os
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from support import IS_ROOT, ROOT, run

SOURCES = ROOT / "tests/programs"
needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs root")


def perf_allowed(ownperf, *prefix):
    return run(*prefix, ownperf, "doctor").stdout.startswith(("ok", "limited"))


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def processes_in(report):
    """Now and then a report has a row with the ID 0, for the last moments of several processes or
    threads that have ended. This and threads_in() leave it out."""
    return [row for row in report["processes"] if row["pid"]]


def threads_in(report):
    return [row for row in report["threads"] if row["tid"]]


class Stacks(Counter):
    """Weights by stack, each a tuple from root to leaf."""

    @classmethod
    def read(cls, path, rows=False):
        """The rows for time that no sample covers depend on the machine's load, and say nothing of
        stacks or names. So they are left out unless asked for."""
        stacks = cls()
        for line in Path(path).read_text().splitlines():
            stack, count = line.rsplit(" ", 1)
            if rows or not stack.endswith(("[not sampled]", "[system time]")):
                stacks[tuple(stack.split(";"))] += int(count)
        return stacks

    def share(self, *names):
        """The percentage that has these functions, in this order."""

        def has(stack):
            rest = iter(stack)
            return all(name in rest for name in names)

        return 100 * sum(n for stack, n in self.items() if has(stack)) / sum(self.values())

    def names(self):
        return {name for stack in self for name in stack}


class Profiler:
    def __init__(self, ownperf, engine, prefix=(), flags=()):
        """`prefix` goes before the command, and `flags` are for each recording."""
        self.ownperf, self.engine, self.prefix = ownperf, engine, list(prefix)
        self.flags = list(flags)

    def under(self, *prefix):
        """The same, started through another command."""
        return Profiler(self.ownperf, self.engine, [*self.prefix, *prefix], self.flags)

    def shallow(self):
        """The same, for a program whose stacks are shallow. By default a perf ring lasts 64 ms, so
        a busy machine loses samples now and then. With small samples it lasts half a second."""
        flags = ["--stack-size", "8K"] if self.engine in ("auto", "perf") else []
        return Profiler(self.ownperf, self.engine, self.prefix, flags)

    def __call__(self, *arguments, **options):
        return run(*self.prefix, self.ownperf, *arguments, **options)

    def record(self, *command, flags=(), **options):
        engine = [] if "--engine" in flags else ["--engine", self.engine]
        return self("record", *engine, *self.flags, *flags, "--", *command, **options)

    def start(self, *arguments, **options):
        words = [*self.prefix, self.ownperf, "record", "--engine", self.engine, *self.flags,
                 *arguments]
        return subprocess.Popen(
            [str(word) for word in words],
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )

    def report(self, *arguments, **options):
        return json.loads(self("report", "--json", *arguments, **options).stdout)

    def recorded_so_far(self):
        result = self("report", "--json", "--no-debug-info", status=None)
        return json.loads(result.stdout) if result.returncode == 0 else {"samples": 0, "weight": 0}

    def stacks(self, *arguments, rows=False, **options):
        self("export", "-o", "out.folded", *arguments, **options)
        return Stacks.read("out.folded", rows)


def compile_split(output, *flags):
    run(
        "cc",
        "-O2",
        "-D_GNU_SOURCE",
        "-fomit-frame-pointer",
        SOURCES / "split.c",
        "-o",
        output,
        *flags,
    )
    return Path(output).resolve()


def assert_split(stacks, names=("sixty", "thirty", "ten"), within=4):
    assert [stacks.share(name) for name in names] == pytest.approx([60, 30, 10], abs=within)


AWKWARD = ["</script><img/src/onerror=document.title='run'>", "a;b", '<!--"%s\\é']


def compile_awkward():
    """`split` with the names above, in a file whose own name is no better."""
    program = compile_split(os.fsdecode(b"<b>\x1b[31m\xff\n"), "-Dstatic=")
    for old, new in zip(("sixty", "thirty", "ten"), AWKWARD):
        run("objcopy", "--redefine-sym", f"{old}={new}", program)
    return program


def writers():
    """The writer processes that write in this test's directory."""
    def writes_here(process):
        try:
            return (process / "comm").read_text() == "ownperf-writer\n" and any(
                fd.resolve() == Path.cwd() / "ownperf.data" for fd in (process / "fd").iterdir())
        except OSError:
            return False

    return [process for process in Path("/proc").glob("[0-9]*") if writes_here(process)]
