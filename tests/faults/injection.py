"""Running something once for each place at which a call can fail, and judging each run."""
import errno
import os
import re
import shutil
import signal
import struct
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from support import run
from support.sanitizers import SANITIZED

# "sites": each call site once, by its caller. "stacks": once for each whole stack.
# "all": every call.
DEPTH = os.environ.get("FAULTS", "sites")
IS_LONG = DEPTH != "sites"
PLAN = struct.Struct("iiiI1000s")
FILES = {"k": "libownperf-core.so", "l": "libownperf.so", "p": "libownperf-preload.so",
         "w": "tests/pt/libwith-pt.so", "x": "ownperf"}
AGAIN = "\n== again\n"
HUNG = "it hung, or left a child"
NO_CAUSE = "the message does not name the cause"
# The product's own words for an error, beside strerror()'s.
OWN_WORDS = {
    errno.ENOMEM: r"(?i)memory",
    errno.EMFILE: r"(out of|too few) (file )?descriptors",
    errno.EAGAIN: r"thread-specific keys",
}
# The cause as far as it can be known: neither libbpf nor a peer says more.
RELAYED_CAUSES = r"libbpf: failed|it hung up|has closed the connection"


def is_leaky(place):
    """libdw, libpfm and libbpf leak when they run short."""
    return re.search(" [-,*]", place)


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    injected: int
    places: list
    files: dict
    left: list
    wrong: list

    def is_in_libdw(self):
        """It uses some of its hash tables without a check that it got them."""
        return any(" -" in place for place in self.places)

    def may_leak(self):
        return any(map(is_leaky, self.places))


@dataclass
class Scenario:
    """`is_exact`: it prints and writes the same each time. `copies` are put in its directory.
    `has_cache`: it keeps what its samples fell in, so only LeakSanitizer can tell its leaks."""
    command: list
    is_exact: bool = False
    copies: list = field(default_factory=list)
    has_cache: bool = False

    def accompany(self, process):
        """Runs beside it. Returns what it has read of the standard error, and what was wrong."""
        return b"", []

    def spares(self, built, place):
        return False

    def inspect(self, built, home, outcome):
        """Yields what is wrong with the files that it wrote, and may remove them."""
        yield from ()

    def run(self, built, target="", skips=0, may_leak=False):
        with tempfile.TemporaryDirectory(prefix="ownperf-faults-", dir="/dev/shm") as folder:
            plan, home = Path(folder, "plan"), Path(folder, "home")
            home.mkdir()
            Path(folder, "kallsyms").write_text("ffffffff81000000 T _stext\n")
            for source in self.copies:
                shutil.copytree(source, home / source.name)
            plan.write_bytes(PLAN.pack(skips, 0, 0, 0, target.encode()))
            os.truncate(plan, 256 << 20)  # for the log of calls; it is sparse
            status, out, err, wrong = self.execute(built, plan, home, may_leak)
            with plan.open("rb") as file:
                *_, injected, used, _ = PLAN.unpack(file.read(PLAN.size))
                log = file.read(used).decode().splitlines()
            left = [line for line in log if line.startswith("/") and os.path.exists(line)
                    and not line.startswith(folder)]
            got = Outcome(status, out, err, injected, [line for line in log if "|" in line], {},
                          left, wrong)
            got.wrong += self.inspect(built, home, got)
            got.files = {str(path.relative_to(home)): (self.is_exact or path.name == "out.json")
                         and path.is_file() and path.read_bytes() for path in home.rglob("*")}
        return got

    def execute(self, built, plan, home, may_leak):
        """The pipes end only when all its children have."""
        environment = {
            **os.environ, "FAULTS_PLAN": str(plan), "LC_ALL": "C", "FAULTS": DEPTH,
            "LSAN_OPTIONS": f"detect_leaks={int(not may_leak)}",
            "LD_PRELOAD": str(built / "tests/faults/libinterposer.so"),
            "GLIBC_TUNABLES": "glibc.pthread.stack_cache_size=0:glibc.malloc.arena_max=1:"
                              "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x10000000"}
        with subprocess.Popen([str(word) for word in self.command], cwd=home, env=environment,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
                              stderr=subprocess.PIPE, start_new_session=True) as process:
            early, wrong = self.accompany(process)
            try:
                out, err = process.communicate(timeout=120)
            except subprocess.TimeoutExpired as hung:
                os.killpg(process.pid, signal.SIGKILL)
                out, err = b"", hung.stderr or b""
                wrong.append(HUNG)
        return process.returncode, out.decode("latin-1"), (early + err).decode("latin-1"), wrong


def site_of(place):
    function, *frames = place.split(" |")[0].split()
    return " ".join([function, *frames[:2]]) + " "


def targets_in(places):
    if DEPTH == "all":
        return {(place, n) for place, count in Counter(places).items() for n in range(count)}
    return {(place if DEPTH == "stacks" else site_of(place), 0) for place in places}


def names_cause(text, code):
    """Whether the text tells of this error. It is 0 if nothing was made to fail."""
    if not code:
        return False
    if code in OWN_WORDS and re.search(OWN_WORDS[code], text):
        return True
    return os.strerror(code) in text or bool(re.search(RELAYED_CAUSES, text))


def judge_api(scenario, good, got):
    """Yields what is wrong with a run of the scenario program."""
    if got.status:
        yield f"exited with {got.status}"
        return
    (out, out_again), (err, err_again) = got.out.split(AGAIN), got.err.split(AGAIN)
    good_err, good_again = good.err.split(AGAIN)
    said = [line for line in err.splitlines() if line not in good_err.splitlines()]
    failures = [line for line in said if line.startswith("failed: ")]
    if failures and not names_cause("".join(said), got.injected):
        yield NO_CAUSE
    if not said and out != good.out.split(AGAIN)[0]:
        yield "the output is silently different"
    if "failed: " in err_again or out_again not in ("left out", good.out.split(AGAIN)[1]):
        yield "it does not work again"
    unchecked = (["blocks", "pages"] if SANITIZED
                 else ["blocks"] * (scenario.has_cache or got.may_leak()))
    held, allowed = (re.findall(r"(\w+) (-?\d+)", text.split("holds:")[1])
                     for text in (err_again, good_again))
    for (what, count), (_, most) in zip(held, allowed):
        if int(count) > int(most) and what not in unchecked:
            yield f"it holds {count} {what}, not {most}"


def keys_of(outcome):
    return re.findall(rb'"(\w+)":', outcome.files.get("out.json") or b"")


def judge_command(scenario, good, got):
    if got.status not in (0, 1, 2, 125, 126):
        yield f"exited with {got.status}"
    elif re.search(r"^\S+\.[ch]:\d+: ", got.err, re.M):
        yield "the program was harmed"
    elif re.search(r"^ownperf: (ownperf: |$)", got.err, re.M):
        yield "a message is empty"
    elif not got.status and keys_of(got) != keys_of(good):
        yield "the JSON silently lacks keys"
    elif got.status and not names_cause(got.err, got.injected):
        yield NO_CAUSE
    elif (not got.status and scenario.is_exact and got.err == good.err
          and not names_cause(got.out, got.injected)
          and (got.out, got.files) != (good.out, good.files)):
        yield "the output is silently different"


def problems(scenario, good, got):
    if got.is_in_libdw() and got.status in (-signal.SIGABRT, -signal.SIGSEGV):
        return
    # libbpf takes a probe that failed for a feature that the kernel lacks, and remembers it.
    if got.status >= 0 and re.match(r"bpf .*\| \*", "".join(got.places[:1])) and (
            "the kernel refuses the BPF program" in got.err):
        return
    yield from got.wrong
    yield from (judge_api if AGAIN in good.err else judge_command)(scenario, good, got)
    stray = got.left + [name for name in got.files if name not in good.files
                        and not name.startswith("recording")]
    # Only a leader that holds the lock may remove its file.
    if stray == ["socket.lock"] and "cannot lock" in got.err:
        return
    if stray:
        yield f"it left {stray}"


def source_of(built, frame, *options):
    return run("addr2line", *options, "-e", built / FILES[frame[0]],
               hex(int(frame[1:], 16) - 1)).stdout.split(" (")[0].strip()


def in_words(built, place):
    function, *frames = place.split(" |")[0].split()
    lines = [source_of(built, frame, "-fsp") for frame in frames[:3]]
    return " < ".join([function, *lines]) + " |" + place.split("|")[1]


class Campaign:
    """Remembers the sites that have failed, which later scenarios then leave out."""

    def __init__(self, built):
        self.built, self.done, self.failed = built, set(), []

    def fail_each(self, scenario):
        good = scenario.run(self.built)
        assert good.status == 0 and "failed: " not in good.err and good.places, good.err
        assert not good.wrong
        targets = targets_in(good.places)
        if not IS_LONG:
            # What only some runs reach is left to the longer modes.
            targets &= targets_in(scenario.run(self.built).places)
        targets = {target for target in targets - self.done
                   if not scenario.spares(self.built, target[0])}
        with ThreadPoolExecutor(2) as pool:
            found = list(pool.map(lambda target: self.fail(scenario, good, target),
                                  sorted(targets)))
        assert not any(found), "\n" + "\n".join(filter(None, found))

    def fail(self, scenario, good, target):
        # glibc leaks too, if a tree is closed before it was ever read.
        may_leak = any(place.startswith(target[0]) and (is_leaky(place) or "fts64_read" in place)
                       for place in good.places)
        got = scenario.run(self.built, *target, may_leak)
        if got.injected:
            self.done.add(target)
            self.failed += got.places
        found = list(problems(scenario, good, got))
        wrong = "; ".join(found)
        where = wrong and (in_words(self.built, got.places[0]) if got.places else "nothing failed")
        # A program that cannot join has no way to say so: see src/agent/trace/join.c.
        if re.search("map_session|tracer_join", where):
            wrong *= 'silently lacks "count"' not in got.err
        # Nor has one that cannot listen for recorders, which can say only that it does not.
        if found == [NO_CAUSE] and "listen" in where and "does not listen" in got.err:
            return ""
        return wrong and f"* {wrong}: {where}\n    {got.err.split(AGAIN)[0][:300]!r}"
