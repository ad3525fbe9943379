"""An event has two 64-bit fields. Each tracer emits them in a loop for 10 ms, in 61 interleaved
rounds. The floor is `rdtsc` and a 24-byte store. The peers are DPDK, LTTng-UST, Tracy and
babeltrace2.

ownperf is the shared library. It, DPDK and LTTng overwrite in memory: ownperf as a flight recorder
with 1 MiB a thread, DPDK with its defaults, and LTTng in a snapshot session. When "streaming", the
recorder writes to a file on the other CPU. The benchmark fails if ownperf drops an event there.

A span is two events. It is compared while streaming, since Tracy can only stream. Tracy's zone has
no fields. Its client is conda-forge's shared library, which broadcasts its presence, so it runs in
a network namespace of its own, where it sends to a viewer that discards everything.

A p99.99 is of 200,000 events, each timed with one more `rdtsc`, which is included. "Off" includes
the loop. The 5 s stream and the recording that is read are on disk, which has nothing else to write
when a stream begins. Reading is timed in 3 rounds, from the page cache.

ONLY=costs or streams runs one part; ROUNDS changes the number of rounds.
"""
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Optional

from harness import BUILD, interleave, not_measured, ratio_row, row

HERE = Path(__file__).parent
PROGRAMS = BUILD / "bench/trace"
OWNPERF = BUILD / "ownperf"
TRACY = BUILD.with_name("build-tracy")
ROUNDS = int(os.environ.get("ROUNDS", 61))
BURST_BUFFER = "128M"  # holds a whole round of events at full speed
STREAM_BUFFER = "32M"

# What is measured, against what, and the most that their ratio may be.
COMPARISONS: list[tuple[str, str, str, Optional[float]]] = [
    ("a tracepoint / the floor", "ours mean on", "ours mean bare", 1.15),
    ("a tracepoint / DPDK's", "ours mean on", "dpdk mean on", 1),
    ("LTTng's tracepoint / ours", "lttng mean on", "ours mean on", None),
    ("p99.99: a tracepoint / the floor", "ours tail on", "ours tail bare", None),
    ("p99.99: a tracepoint / DPDK's", "ours tail on", "dpdk tail on", None),
    ("p99.99: LTTng's tracepoint / ours", "lttng tail on", "ours tail on", None),
    ("a tracepoint that is off / DPDK's", "ours mean off", "dpdk mean off", None),
    ("a tracepoint that is off / LTTng's", "ours mean off", "lttng mean off", None),
    ("with a CPU clock: LTTng's / ours", "lttng mean counted", "ours mean counted", None),
    ("a span / the floor", "ours mean span", "ours mean bare", None),
    ("a span / Tracy's zone", "streaming mean span", "tracy mean zone", 0.7),
    ("a take-over and a hand-over / two tracepoints", "ours mean passed", "ours mean twice", 1.2),
    ("the same with empty labels", "ours mean unlabelled", "ours mean twice", None),
    ("the same with a label that changes", "labels mean labelled", "ours mean twice", 1.2),
    ("a tracepoint on two threads / on one", "ours pair on", "ours mean on", 1.1),
    ("the floor on two threads / on one", "ours pair bare", "ours mean bare", None),
    ("a tracepoint while streaming / the floor", "streaming mean on", "ours mean bare", 1.15),
]
# By the first side of a comparison.
ALSO_PUBLISHED = {"lttng mean on", "lttng mean counted", "ours mean off"}
WHY = {
    "ours mean on": "Both cost about as much as reading the cycle counter. A tracepoint stores 32 "
                    "bytes to DPDK's 24, and marks the buffer busy for signal handlers.",
    "labels mean labelled": "Each change of labels is copied to where the sampler reads it, and "
                            "to a history.",
}


def start(command: Sequence[Any], **options: Any) -> "subprocess.Popen[str]":
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                            **options)


@contextmanager
def lttng(folder: Path) -> Iterator["subprocess.Popen[str]"]:
    """With a daemon of its own, which root's would not be. It overwrites, as the others do."""
    home = folder / "lttng"
    home.mkdir()
    options: dict[str, Any] = {"env": {**os.environ, "LTTNG_HOME": str(home)}, "cwd": home}
    if os.geteuid() == 0:
        os.chown(home, 65534, 65534)
        options.update(user=65534, group=65534, extra_groups=[])

    def control(words: str, check: bool = True) -> int:
        return subprocess.run(["lttng", "--no-sessiond", *words.split()], capture_output=True,
                              check=check, **options).returncode
    with subprocess.Popen(["lttng-sessiond", "--no-kernel", "--quiet"], **options) as daemon:
        try:
            while daemon.poll() is None and control("create bench --snapshot", check=False):
                time.sleep(0.1)
            for name in ("on", "counted"):
                control(f"enable-channel -u {name}")
                control(f"enable-event -u -c {name} bench:{name}")
            control("add-context -u -c counted -t perf:thread:cpu-clock")
            control("start")
            with start([shutil.copy(PROGRAMS / "lttng", home)], **options) as program:
                yield program
        finally:
            daemon.send_signal(signal.SIGTERM)


def build_tracy() -> Optional[Path]:
    """None if the client or a network namespace cannot be had."""
    if subprocess.run(["unshare", "-rn", "true"], stderr=subprocess.DEVNULL).returncode:
        return None
    if not TRACY.exists() and shutil.which("micromamba"):
        subprocess.run(["micromamba", "create", "-q", "-y", "-p", TRACY, "-c", "conda-forge",
                        "tracy-profiler-client=0.13"], stdout=subprocess.DEVNULL)
    if not (TRACY / "lib/libTracyClient.so").exists():
        return None
    includes = [f"-I{folder}" for folder in (
        HERE.parent, HERE.parents[1] / "src", HERE.parents[1] / "include", TRACY / "include/tracy")]
    subprocess.run(["gcc", "-O2", "-D_GNU_SOURCE", "-DTRACY_ENABLE", "-DTRACY_IMPORTS", *includes,
                    HERE / "tracy.c", HERE / "tracy_zones.cpp", "-o", PROGRAMS / "tracy",
                    f"-L{TRACY}/lib", f"-Wl,-rpath,{TRACY}/lib", "-lTracyClient", "-lstdc++",
                    "-pthread"], check=True)
    return PROGRAMS / "tracy"


def record(output: Path, *words: Any, rate: str = "0") -> list[Any]:
    return [OWNPERF, "record", "-q", "-F", rate, "-o", output, "--trace", "!off", *words]


def ask(program: "subprocess.Popen[str]", question: str) -> float:
    assert program.stdin and program.stdout
    print(question, file=program.stdin, flush=True)
    answer = float(program.stdout.readline())
    if {BURST_BUFFER, "unshare"} & set(program.args):  # type: ignore[arg-type]
        time.sleep(0.1)  # for its collector to finish before another is timed
    return answer


def report(output: Path) -> Any:
    return json.loads(subprocess.check_output([OWNPERF, "report", "--json", output]))


def costs(folder: Path) -> None:
    ours = PROGRAMS / "ours"
    with ExitStack() as stack:
        programs = {
            "ours": start(record(folder / "cost", "--flight-recorder", "--trace-buffer=1M", ours)),
            # Labels are kept for the sampler only while there is one.
            "labels": start(record(folder / "labels", "--flight-recorder", "--trace-buffer=1M",
                                   ours, rate="1")),
            "streaming": start(record(folder / "flow", "--trace-buffer", BURST_BUFFER, ours))}
        if tracy := build_tracy():
            programs["tracy"] = start(
                ["unshare", "-rn", tracy],
                env={**os.environ, "TRACY_ONLY_LOCALHOST": "1", "TRACY_ONLY_IPV4": "1",
                     "TRACY_PORT": "8086", "TRACY_NO_SYS_TRACE": "1"})
        if (PROGRAMS / "dpdk").exists():
            programs["dpdk"] = start(
                [PROGRAMS / "dpdk", "--no-huge", "--no-pci", "--no-shconf", "--no-telemetry",
                 "--log-level=*:error", "--trace=bench.on", f"--trace-dir={folder}"],
                stderr=subprocess.DEVNULL, env={**os.environ, "RUNTIME_DIRECTORY": str(folder)})
        for program in programs.values():
            stack.enter_context(program)
        if (PROGRAMS / "lttng").exists():
            programs["lttng"] = stack.enter_context(lttng(folder))
        sides = {side: side.split(maxsplit=1) for line in COMPARISONS for side in line[1:3]}
        times = interleave(ROUNDS, {side: partial(ask, programs[name], words)
                                    for side, (name, words) in sides.items() if name in programs})
    # A dropped event is cheap, so any would flatter the figures.
    assert all(report(folder / name)["lost"] == 0 for name in ("cost", "labels", "flow"))
    shutil.rmtree(folder / "flow")

    for measure, first, second, most in COMPARISONS:
        if first in times and second in times:
            ratio_row(measure, times[first], times[second], "ns", at_most=most,
                      publish=first in ALSO_PUBLISHED, why=WHY.get(first, ""))
        else:
            not_measured(measure, "A peer could not be installed or run.")


def stream(output: Path, rate: int, seconds: int) -> float:
    """Returns the events lost."""
    shutil.rmtree(output, ignore_errors=True)
    os.sync()
    took = float(subprocess.check_output(record(
        output, "--trace-buffer", STREAM_BUFFER, PROGRAMS / "ours", str(rate), str(seconds))))
    result = report(output)
    assert took < seconds * 1.01 and result["events"] + result["lost"] == rate * seconds
    return float(result["lost"])


def timed(*command: Any) -> float:
    begun = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - begun


def peak_memory(output: Path) -> float:
    """In KiB. Through time(1), since a child of Python's starts from Python's own peak."""
    return float(subprocess.run(["time", "-f", "%M", OWNPERF, "report", output], check=True,
                                stdout=subprocess.DEVNULL, stderr=subprocess.PIPE).stderr)


def streams(folder: Path) -> None:
    large, small = folder / "large", folder / "small"
    row("events lost of 10 million a second for 5 s, with a 32 MiB buffer", "the worst of 3",
        [max(stream(large, 10**7, 5) for _ in range(3))], at_most=0,
        why="The buffer holds 0.1 s of these events, and the file system can stall a write for "
            "longer.")

    stream(large, 10**7, 1)
    stream(small, 10**5, 1)
    times = interleave(3, {"ours": partial(timed, OWNPERF, "report", large),
                           "theirs": partial(timed, "babeltrace2", "-o", "dummy", large)})
    ratio_row("reading 10 million events: babeltrace2 / report", times["theirs"], times["ours"],
              "s", at_least=10)
    peaks = interleave(5, {"large": partial(peak_memory, large),
                           "small": partial(peak_memory, small)})
    ratio_row("report's memory for 10 million events / for 100,000", peaks["large"],
              peaks["small"], "KiB", at_most=1.1)


def main() -> None:
    parts = os.environ.get("ONLY", "costs,streams").split(",")
    if "costs" in parts:
        with tempfile.TemporaryDirectory(prefix="ownperf-bench-") as shared:
            os.chmod(shared, 0o755)
            costs(Path(shared))
    if "streams" in parts:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as on_disk:
            streams(Path(on_disk))
