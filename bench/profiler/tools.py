"""Running each profiler on a workload, unprivileged, in the current directory."""
import json
import os
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import BUILD

UNPRIVILEGED = (
    ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []
)
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "HOME": "."}
OWNPERF = "build/ownperf"
PROGRAMS = "build/bench/profiler"
PERF_RECORD = ["perf", "record", "-N", "-o", "perf.data", "-e", "task-clock:u"]
PERF_DWARF = ["--call-graph", "dwarf,32768", "--user-callchains"]


@dataclass
class Run:
    cpu: float  # the tool's own, from its start to a report
    cpu_without_inlines: float
    size: int
    samples: int
    rooted: float  # percent


@contextmanager
def scratch_with_build() -> Iterator[None]:
    """Works in a new directory that any user can write to, with a copy of the build in it."""
    before = Path.cwd()
    with tempfile.TemporaryDirectory(prefix="ownperf-bench-") as folder:
        os.chmod(folder, 0o777)
        os.chdir(folder)
        unwanted = shutil.ignore_patterns("*.p", "*.a", "tests", "meson-*")
        shutil.copytree(BUILD, "build", symlinks=True, ignore=unwanted)
        yield
        os.chdir(before)


def run(*command: object) -> str:
    result = subprocess.run(
        [*UNPRIVILEGED, *map(str, command)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env=ENVIRONMENT,
    )
    if result.returncode:
        raise RuntimeError(f"{command} failed: {result.stderr}")
    return result.stdout


def timed(command: Sequence[object], file: str = "program.txt") -> list[object]:
    return [f"{PROGRAMS}/usage", file, *command]


def program_times(file: str = "program.txt") -> tuple[float, float]:
    user, system, _ = map(float, Path(file).read_text().split())
    return user, system


def cpu_time(*command: object) -> float:
    """Of a command and all its descendants."""
    run(*timed(command, "tool.txt"))
    return sum(program_times("tool.txt"))


def recorder_time(*command: object) -> float:
    """Of a command's own process. Timing the program from inside the recording would add an exec,
    after which perf unwinds hardly any stack if the earlier libc lay at a lower address."""
    run(*timed(command, "tool.txt"))
    return float(Path("tool.txt").read_text().split()[2])


def report() -> Any:
    return json.loads(run(OWNPERF, "report", "--json", "--no-debug-info"))


def forget_recordings() -> None:
    for old in Path().glob("ownperf.data*"):
        shutil.rmtree(old)
    for old in Path().glob("perf.data*"):
        old.unlink()


def ownperf(engine: str, command: Sequence[object]) -> Run:
    forget_recordings()
    cpu = recorder_time(OWNPERF, "record", "--engine", engine, "-F", 1000, "--", *command)
    export = [OWNPERF, "export", "-o", "out.folded"]
    figures = report()
    return Run(
        cpu + cpu_time(*export),
        cpu + cpu_time(*export, "--no-debug-info"),
        sum(file.stat().st_size for file in Path("ownperf.data").iterdir()),
        figures["samples"],
        100 - 100 * figures["truncated"] / figures["samples"],
    )


def perf(command: Sequence[object]) -> Run:
    forget_recordings()
    cpu = recorder_time(*PERF_RECORD, "-F", 1000, *PERF_DWARF, "--", *command)
    stacks = run("perf", "script", "--no-inline").strip().split("\n\n")
    # A stripped program's entry point has no name, but the frame above it has.
    rooted = sum(
        bool(re.search(r"__libc_start_main|start_thread|_dl_start", stack)) for stack in stacks
    )
    return Run(
        cpu + cpu_time("perf", "script"),
        cpu + cpu_time("perf", "script", "--no-inline"),
        Path("perf.data").stat().st_size,
        len(stacks),
        100 * rooted / len(stacks),
    )


def gperftools_command(command: Sequence[object], rate: int) -> list[object]:
    return [
        "env",
        "LD_PRELOAD=libprofiler.so.0",
        "CPUPROFILE=gperftools.data",
        f"CPUPROFILE_FREQUENCY={rate}",
        *command,
    ]


def gperftools(command: Sequence[object]) -> tuple[float, int]:
    """Returns its samples per CPU second and the file's size."""
    run(*timed(gperftools_command(command, 1000)))
    data = Path("gperftools.data").read_bytes()
    samples, offset = 0, 40
    while offset + 16 <= len(data):
        count, depth = struct.unpack_from("QQ", data, offset)
        if not count:
            break
        samples, offset = samples + count, offset + 16 + 8 * depth
    return samples / sum(program_times()), len(data)


def peak_private_memory(*command: object) -> float:
    """The most anonymous memory, in MB, that the command's own process is seen to hold."""
    process = subprocess.Popen(
        [*UNPRIVILEGED, *map(str, command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=ENVIRONMENT,
    )
    peak = 0
    while True:
        found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = max(peak, int(found[1]) if found else 0)
        try:
            if process.wait(0.02):
                raise RuntimeError(f"{command} failed")
            return peak * 1024 / 1e6
        except subprocess.TimeoutExpired:
            pass
