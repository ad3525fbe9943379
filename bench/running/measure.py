"""ownperf watches a cgroup that holds only the benchmark's processes. `serve` samples at 99 Hz and
is scraped all the time. The build's peer is `perf record --call-graph dwarf` with `perf script`, at
999 Hz, and neither report reads inlined frames.

`perf record -G` needs the whole machine, so perf follows the build as a command instead. ownperf's
figure includes its closing summary. Its cache starts empty and is kept between the rounds, so the
first round gives the top of the spread. Memory is of one run, and leaves out the rings.

It needs root and cgroups of version 2. ONLY=name,name runs some of PARTS, and QUICK=1 only checks
that they run."""
import contextlib
import json
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from harness import BUILD, interleave, number, ratio_row, row
from serve.measure import SCRAPE_SECONDS, Served, cpu_seconds, ending

QUICK = bool(os.environ.get("QUICK"))
ROUNDS = 1 if QUICK else 3
SECONDS = 2 if QUICK else SCRAPE_SECONDS
SHORT_PROCESSES = 2000 if QUICK else 100_000
CPUS = len(os.sched_getaffinity(0))
ROOT = BUILD.parent
OWNPERF = str(BUILD / "ownperf")
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}

# Stock programs that stay busy for ever, if need be with random bytes for input.
MIX = ["python3 -c 'import json\nwhile True: json.loads(json.dumps(list(map(str, range(999)))))'",
       "sqlite3 :memory: 'with recursive n(i) as (select 1 union all select i + 1 from n) "
       "select max(hex(randomblob(8))) from n'",
       "xz -1 -c", "perl -e '$h{$i++ % 9999} = \"a$i\" =~ s/1/2/r while 1'"]
PROGRAMS = MIX + [
    "md5sum", "sha1sum", "sha224sum", "sha256sum", "sha384sum", "sha512sum", "b2sum", "cksum",
    "sum", "wc", "base32", "base64", "basenc --base16", "od", "tr a b", "cut -b1", "fold", "fmt",
    "expand", "unexpand", "nl", "uniq", "paste", "pr -t", "tee", "cat", "dd", "tail -n1",
    "head -n-1", "grep -a no.such.text", "sed s/a/b/", "awk '{n += NF}'", "gzip -cf", "strings",
    "yes",
    "seq inf", "shuf -r -i 1-99", "iconv -f latin1 -t utf-8", "cmp /dev/zero /dev/full",
    "join - /dev/null -v1 --nocheck-order", "openssl sha256",
    "bash -c 'while :; do :; done'", "dash -c 'while :; do :; done'",
    "node -e 'for (;;) JSON.stringify([Math.random()])'",
    "numfmt --invalid=ignore", "comm --nocheck-order - /dev/null"]


class Cgroup:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self.started: list["subprocess.Popen[bytes]"] = []

    def words(self, script: str) -> list[str]:
        """The command that runs a shell script here."""
        return ["sh", "-c", f"echo $$ >{shlex.quote(str(self.folder))}/cgroup.procs && {script}"]

    def start(self, command: str) -> "subprocess.Popen[bytes]":
        self.started.append(subprocess.Popen(
            self.words(f"exec {command} </dev/urandom"), env=ENVIRONMENT,
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        return self.started[-1]

    def cpu_seconds(self) -> float:
        return int((self.folder / "cpu.stat").read_text().split()[1]) / 1e6


@contextlib.contextmanager
def own_cgroup() -> Iterator[Cgroup]:
    [point, *_] = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()
                   if line.split()[2] == "cgroup2"]
    ours = Path("/proc/self/cgroup").read_text().split("0::")[1].splitlines()[0].rstrip("/")
    name = f"{ours}/ownperf-bench-{os.getpid()}"
    cgroup = Cgroup(Path(point + name), name)
    cgroup.folder.mkdir()
    try:
        yield cgroup
    finally:
        for process in cgroup.started:
            process.kill()
        for process in cgroup.started:
            process.wait()
        (cgroup.folder / "cgroup.kill").write_text("1")
        while "populated 1" in (cgroup.folder / "cgroup.events").read_text():
            time.sleep(0.01)
        cgroup.folder.rmdir()


@contextlib.contextmanager
def serving(cgroup: Cgroup) -> Iterator[Served]:
    with ending(subprocess.Popen([OWNPERF, "serve", "--listen", "0", "--cgroup", cgroup.name],
                                 stderr=subprocess.PIPE, text=True)) as serve:
        assert serve.stderr
        while not (port := re.search(r":(\d+)/metrics", line := serve.stderr.readline())):
            assert line, "ownperf serve did not start"
        yield Served(serve.pid, 0, int(port[1]))


def cpu() -> None:
    """The kernel copies each stack in the program's own time, so that cost is not counted."""
    shares, busy = [], []
    with own_cgroup() as cgroup:
        for i in range(max(CPUS, len(MIX))):
            cgroup.start(MIX[i % len(MIX)])
        for _ in range(ROUNDS):
            with serving(cgroup) as served:
                served.scrape(2)
                ours, theirs = cpu_seconds(served.ownperf), cgroup.cpu_seconds()
                start = time.monotonic()
                served.scrape(SECONDS)
                machine = (time.monotonic() - start) * CPUS
                shares.append(100 * (cpu_seconds(served.ownperf) - ours) / machine)
                busy.append(100 * (cgroup.cpu_seconds() - theirs) / machine)
    row("`serve --cgroup` with all CPUs busy: its share of the machine",
        f"Python, SQLite, xz and Perl had {number(median(busy))} %", shares, " %", at_most=0.3)


def megabytes_without_rings(pid: int) -> float:
    mappings = re.findall(r"^\w+-\w+ (.*)\n(?:\w+:.*\n)*?Rss: +(\d+)",
                          Path(f"/proc/{pid}/smaps").read_text(), re.M)
    return sum(int(size) for what, size in mappings if "[perf_event]" not in what) * 1024 / 1e6


def memory_while_scraping(served: Served, done: threading.Event) -> list[float]:
    """Ten readings a second, until a scrape ends with `done` set."""
    def scrape() -> None:
        while True:
            served.get(f"/debug/pprof/profile?seconds={SECONDS}")
            served.get("/metrics")
            if done.is_set():
                return

    readings = []
    with ThreadPoolExecutor() as pool:
        scraping = pool.submit(scrape)
        while not wait([scraping], 0.1).done:
            readings.append(megabytes_without_rings(served.ownperf))
        scraping.result()
    return readings


def memory() -> None:
    missing = [name for name in (command.split()[0] for command in PROGRAMS)
               if not shutil.which(name, path=ENVIRONMENT["PATH"])]
    assert not missing and len(PROGRAMS) == 50, f"these programs are needed: {missing}"
    with own_cgroup() as cgroup, serving(cgroup) as served:
        many = [cgroup.start(f"nice -n 19 {command}") for command in PROGRAMS * (1 if QUICK else 6)]
        done = threading.Event()
        threading.Timer(1.5 * SECONDS, done.set).start()
        readings = memory_while_scraping(served, done)
        ended = [process.args for process in many if process.poll() is not None]
        assert not ended, ended
        row(f"`serve --cgroup`: peak memory with {len(many)} processes of 50 programs",
            "", [max(readings)], " MB", at_most=64)

        for process in many:
            process.send_signal(signal.SIGSTOP)
        loops = [cgroup.start(f"perl -e 'system \"/bin/true\" for 1..{SHORT_PROCESSES // CPUS}'")
                 for _ in range(CPUS)]
        done.clear()

        def wait_for_loops() -> None:
            for loop in loops:
                loop.wait()
            done.set()

        threading.Thread(target=wait_for_loops).start()
        readings = memory_while_scraping(served, done)
        assert not any(loop.returncode for loop in loops)
    early, late = max(readings[:len(readings) // 2]), max(readings[len(readings) // 2:])
    row(f"`serve --cgroup`: peak memory while {SHORT_PROCESSES:,} short processes run too", "",
        [max(early, late)], " MB", at_most=64)
    ratio_row("`serve --cgroup`: peak memory in the second half of those, against the first",
              [late], [early], "MB", at_most=1.1)


@dataclass
class Profile:
    cpu: float  # the tool's own, from its start to a report
    samples: int
    whole: float  # percent


def finish(process: "subprocess.Popen[str]") -> float:
    """Waits for a process, and returns its own CPU time, without its children's."""
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    seconds = cpu_seconds(process.pid)
    assert process.wait() == 0, process.args
    return seconds


def at_home() -> dict[str, str]:
    """The environment of a user whose home, and so whose cache, is the working directory."""
    return {**ENVIRONMENT, "HOME": os.getcwd()}


def reading(*command: str) -> tuple[float, str]:
    """Its CPU time with its children's, and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=at_home())
    assert done.returncode == 0, f"{shlex.join(command)} failed: {done.stderr[-1000:]}"
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def with_ownperf(cgroup: Cgroup, build: list[str]) -> Profile:
    with subprocess.Popen([OWNPERF, "record", "-F", "999", "--cgroup", cgroup.name],
                          stderr=subprocess.PIPE, text=True, env=at_home()) as record:
        try:
            assert record.stderr
            while "Ctrl-C" not in (line := record.stderr.readline()):
                assert line, "ownperf record did not start"
            subprocess.run(cgroup.words(f"exec {shlex.join(build)}"), check=True,
                           env=ENVIRONMENT)
        finally:
            record.send_signal(signal.SIGINT)
        record.stderr.read()
        recording = finish(record)
    reporting, text = reading(OWNPERF, "report", "--json", "--no-debug-info")
    report = json.loads(text)
    taken = report["samples"] + report["lost"]
    return Profile(recording + reporting, report["samples"],
                   100 * (report["samples"] - report["truncated"]) / taken)


def with_perf(build: list[str]) -> Profile:
    """perf takes -G only with -a, under which it reads the mappings of every process on the host.
    So it follows the build as a command, which gives it the same samples with less work.
    With inlined frames, `perf script` takes minutes here, so neither tool is asked for them."""
    recording = finish(subprocess.Popen(
        ["perf", "record", "-q", "-N", "-e", "task-clock", "-F", "999", "--call-graph", "dwarf",
         "-o", "perf.data", "--", *build], text=True, env=at_home()))
    reporting, text = reading("perf", "script", "-i", "perf.data", "--no-inline")
    stacks = text.strip().split("\n\n")
    rooted = sum(bool(re.search(r"__libc_start_main|_dl_start", stack)) for stack in stacks)
    return Profile(recording + reporting, len(stacks), 100 * rooted / len(stacks))


def record() -> None:
    sources = sorted(ROOT.glob("src/analysis/*.c"))[:4 if QUICK else None]
    with own_cgroup() as cgroup, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("Makefile").write_text(
            f"VPATH = {ROOT}/src/analysis\n"
            f"CFLAGS = -O2 -D_GNU_SOURCE -I{ROOT}/include -I{ROOT}/src\n"
            f"all: {' '.join(source.stem + '.o' for source in sources)}\n")
        build = ["make", "-s", "-B", f"-j{CPUS}"]
        results = interleave(ROUNDS, {"ours": partial(with_ownperf, cgroup, build),
                                      "perf": partial(with_perf, build)})
    ours, theirs = ([profile.cpu for profile in results[who]] for who in ("ours", "perf"))
    samples = [median(profile.samples for profile in results[who]) for who in ("ours", "perf")]
    ratio_row("`record --cgroup` of a parallel build: CPU time to a report, against perf", ours,
              theirs, "s", at_most=0.1,
              details=f"{number(samples[0])} / {number(samples[1])} samples",
              why="A short build meets most of the compiler's code for the first time, and each "
                  "new address needs its unwind rule and its name.")
    row("`record --cgroup` of a parallel build: stacks that are whole, of all samples",
        f"perf: {number(median(profile.whole for profile in results['perf']))} %",
        [profile.whole for profile in results["ours"]], " %", at_least=99)


def top() -> None:
    def share() -> float:
        with ending(subprocess.Popen([OWNPERF, "top", "--cgroup", cgroup.name], text=True,
                                     stdout=subprocess.DEVNULL)) as process:
            time.sleep(2)
            before = cpu_seconds(process.pid)
            time.sleep(SECONDS / 2)
            return 100 * (cpu_seconds(process.pid) - before) / (SECONDS / 2 * CPUS)

    with own_cgroup() as cgroup:
        for i in range(max(CPUS, len(MIX))):
            cgroup.start(MIX[i % len(MIX)])
        row("`top --cgroup` with all CPUs busy: its share of the machine", "as plain tables",
            [share() for _ in range(ROUNDS)], " %", publish=True)


PARTS = {"cpu": cpu, "top": top, "memory": memory, "record": record}


def main() -> None:
    for name in os.environ.get("ONLY", ",".join(PARTS)).split(","):
        PARTS[name]()
