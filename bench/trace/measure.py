"""Tracepoints beside the floor, DPDK and LTTng-UST; streaming; and reading beside babeltrace2."""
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
from statistics import median
from typing import Any, Optional

from harness import BUILD, interleave, number, ratios, row

PROGRAMS = BUILD / "bench/trace"
OWNPERF = BUILD / "ownperf"
ROUNDS = 61
STREAM_BUFFER = "128M"

# What is measured, against what, and the least and most that their ratio may be.
COMPARISONS: list[tuple[str, str, str, Optional[float], Optional[float]]] = [
    ("on / floor", "ours mean on", "ours mean bare", None, 1.15),
    ("on / DPDK", "ours mean on", "dpdk mean on", None, 1),
    ("LTTng / on", "lttng mean on", "ours mean on", None, None),
    ("p99.99: on / floor", "ours tail on", "ours tail bare", None, None),
    ("p99.99: on / DPDK", "ours tail on", "dpdk tail on", None, None),
    ("p99.99: LTTng / on", "lttng tail on", "ours tail on", None, None),
    ("off / DPDK", "ours mean off", "dpdk mean off", None, None),
    ("off / LTTng", "ours mean off", "lttng mean off", None, None),
    ("LTTng with cpu-clock / with task-clock", "lttng mean counted", "ours mean counted", 50, None),
    ("span / floor", "ours mean span", "ours mean bare", None, None),
    ("take-over and hand-over / two tracepoints", "ours mean passed", "ours mean twice", None, 1.2),
    ("the same, with empty labels", "ours mean unlabelled", "ours mean twice", None, 1.2),
    ("the same, with a label", "labels mean labelled", "ours mean twice", None, 1.2),
    ("two threads / one", "ours pair on", "ours mean on", None, 1.1),
    ("floor: two threads / one", "ours pair bare", "ours mean bare", None, None),
    ("on, streaming / floor", "streaming mean on", "ours mean bare", None, 1.15),
]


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


def record(output: Path, *words: Any, rate: str = "0") -> list[Any]:
    return [OWNPERF, "record", "-q", "-F", rate, "-o", output, "--trace", "!off", *words]


def ask(program: "subprocess.Popen[str]", question: str) -> float:
    assert program.stdin and program.stdout
    print(question, file=program.stdin, flush=True)
    answer = float(program.stdout.readline())
    if STREAM_BUFFER in program.args:  # type: ignore[operator]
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
            "streaming": start(record(folder / "flow", "--trace-buffer", STREAM_BUFFER, ours))}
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

    for measure, first, second, least, most in COMPARISONS:
        if first in times and second in times:
            figures = " / ".join(number(median(times[side])) for side in (first, second))
            row(measure, f"{figures} ns", ratios(times[first], times[second]), " ×",
                at_least=least, at_most=most)
        else:
            print(f"| {measure} | the peer is not installed | | | |")


def stream(output: Path, rate: int, seconds: int) -> float:
    """Returns the events lost."""
    shutil.rmtree(output, ignore_errors=True)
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


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as on_disk, \
            tempfile.TemporaryDirectory(prefix="ownperf-bench-") as shared:
        os.chmod(shared, 0o755)
        costs(Path(shared))
        large, small = Path(on_disk, "large"), Path(on_disk, "small")
        row("lost of 10 million a second for 5 s", f"{STREAM_BUFFER} buffer, worst of 3",
            [max(stream(large, 10**7, 5) for _ in range(3))], at_most=0)

        stream(large, 10**7, 1)
        stream(small, 10**5, 1)
        times = interleave(3, {"ours": partial(timed, OWNPERF, "report", large),
                               "theirs": partial(timed, "babeltrace2", "-o", "dummy", large)})
        row("babeltrace2 / report, 10 million events",
            " / ".join(number(median(times[side])) for side in ("theirs", "ours")) + " s",
            ratios(times["theirs"], times["ours"]), " ×", at_least=10)
        peaks = interleave(5, {"large": partial(peak_memory, large),
                               "small": partial(peak_memory, small)})
        row("report's memory, 10 million / 100,000 events",
            " / ".join(number(median(peak)) for peak in peaks.values()) + " KiB",
            ratios(peaks["large"], peaks["small"]), " ×", at_most=1.1)
