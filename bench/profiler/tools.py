"""Running each profiler on a workload, in the current directory, by default unprivileged."""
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
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "HOME": "."}  # with which ownperf has no cache
OWNPERF = "build/ownperf"
PROGRAMS = "build/bench/profiler"
PERF_RECORD = ["perf", "record", "-N", "-o", "perf.data", "-e", "task-clock:u"]
# Without the last flag perf asks for the kernel's frames too, which only root may have.
PERF_DWARF = ["--call-graph", "dwarf,32768", "--user-callchains"]


@dataclass
class Run:
    cpu: float  # the tool's own milliseconds
    size: int
    samples: int = 0
    rooted: float = 0  # percent
    lost: float = 0  # percent
    rate: float = 0  # samples for each second of the program's CPU time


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


def run(*command: object, as_root: bool = False) -> str:
    result = subprocess.run(
        [*([] if as_root else UNPRIVILEGED), *map(str, command)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env={**ENVIRONMENT, "XDG_CACHE_HOME": os.path.abspath("cache")},
    )
    if result.returncode:
        raise RuntimeError(f"{command} failed: {result.stderr}")
    return result.stdout


def timed(command: Sequence[object], file: str = "program.txt") -> list[object]:
    return [f"{PROGRAMS}/usage", file, *command]


def program_times(file: str = "program.txt") -> tuple[float, float]:
    user, system, _ = map(float, Path(file).read_text().split())
    return user, system


def times_of(command: Sequence[object], as_root: bool) -> list[float]:
    Path("tool.txt").unlink(missing_ok=True)
    run(*timed(command, "tool.txt"), as_root=as_root)
    times = [float(word) for word in Path("tool.txt").read_text().split()]
    Path("tool.txt").unlink()
    return times


def cpu_time(*command: object, as_root: bool = False) -> float:
    """Of a command and all its descendants."""
    return sum(times_of(command, as_root)[:2])


def recorder_time(*command: object, as_root: bool = False) -> float:
    """Of a command's own process. Timing the program from inside the recording would add an exec,
    after which perf unwinds hardly any stack if the earlier libc lay at a lower address."""
    return times_of(command, as_root)[2]


def report(as_root: bool = False) -> Any:
    return json.loads(run(OWNPERF, "report", "--json", "--no-debug-info", as_root=as_root))


def forget_recordings() -> None:
    for old in Path().glob("ownperf.data*"):
        shutil.rmtree(old)
    for old in [*Path().glob("perf.data*"), *Path().glob("out.folded")]:
        old.unlink()


def empty_cache(as_root: bool = False) -> None:
    shutil.rmtree("cache", ignore_errors=True)
    run("mkdir", "cache", as_root=as_root)


def ownperf(command: Sequence[object], *flags: object, as_root: bool = False,
            to_a_report: bool = True) -> Run:
    forget_recordings()
    user, system, cpu = times_of([OWNPERF, "record", *flags, "--", *command], as_root)
    program = user + system - cpu
    if to_a_report:
        cpu += cpu_time(OWNPERF, "export", "-o", "out.folded", as_root=as_root)
    figures = report(as_root)
    samples, lost = figures["samples"], figures["lost"]
    return Run(1000 * cpu, sum(file.stat().st_size for file in Path("ownperf.data").iterdir()),
               samples, 100 - 100 * figures["truncated"] / samples, 100 * lost / (samples + lost),
               samples / program)


def perf_time(command: Sequence[object], rate: int, stacks: Sequence[str], as_root: bool) -> float:
    """As root it samples the kernel too, as ownperf then does."""
    forget_recordings()
    words = [*PERF_RECORD, "-F", rate, *stacks]
    if as_root:
        words = [str(word).removesuffix(":u") for word in words if word != "--user-callchains"]
    return 1000 * recorder_time(*words, "--", *command, as_root=as_root)


def perf(command: Sequence[object], as_root: bool = False) -> Run:
    cpu = perf_time(command, 1000, PERF_DWARF, as_root)
    cpu += 1000 * cpu_time("perf", "script", as_root=as_root)
    stacks = run("perf", "script", "--no-inline", as_root=as_root).strip().split("\n\n")
    # A stripped program's entry point has no name, but the frame above it has.
    rooted = sum(
        bool(re.search(r"__libc_start_main|start_thread|_dl_start", stack)) for stack in stacks
    )
    return Run(cpu, Path("perf.data").stat().st_size, len(stacks), 100 * rooted / len(stacks))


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
