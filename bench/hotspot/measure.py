"""Java on each JDK, with no option for ownperf's sake. `javac` compiles the XSLT compiler from the
JDK's sources, once. Flight Recorder samples that same run, and a method agrees if its two shares
are within three standard errors.

Flight Recorder samples only threads that are running Java code, so the comparison takes only those
of ownperf's samples. It leaves out the methods that carry out lambdas, as both tools' reports do.
A call, from one method to another, is frequent if it is in 1 % of either tool's stacks.

The split runs with long loops that are called, and with short ones that are inlined into one
method. It uses the serial collector, whose loops have no safepoints.

The sources and JDK 21 and 25 come from scripts/fetch-runtimes."""
import math
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from harness import BUILD, not_measured, row

FETCHED = BUILD.parent / "build-runtimes"
SOURCES = FETCHED / "jdk21/lib/jvm/lib/src.zip"
PACKAGES = ("java.xml/com/sun/org/apache/bcel/",
            "java.xml/com/sun/org/apache/xalan/internal/xsltc/compiler/")
JAVA_NAME = re.compile(r"[\w$]+(\.[\w$]+)+\.[\w$<>]+( \[.*\])?")
GLUE = re.compile(r"\$\$Lambda|\.LambdaForm\$|^java\.lang\.invoke\..*\$Holder\.")
KERNEL_ENTRY = re.compile(r"asm_(exc|sysvec|common_interrupt)|el0t_64_|\[kernel\]")
WHY_THEY_DIFFER = (
    "Flight Recorder is asked for the same rate and gets fewer samples, before JDK 25 only about "
    "half as many. It samples by the wall clock and drops the stacks that it cannot walk, so "
    "its gaps are uneven between methods and between the compiler's phases.")
Stacks = Counter[tuple[str, ...]]


def run(folder: Path, *command: object) -> str:
    return subprocess.run([str(word) for word in command], cwd=folder, check=True,
                          capture_output=True, text=True).stdout


def jdks() -> Iterator[tuple[str, Path]]:
    """Each JDK's name, and its folder of programs."""
    system = [Path(path).resolve().parent for path in [shutil.which("javac")] if path]
    seen = set()
    for programs in [*system, *sorted(FETCHED.glob("jdk*/lib/jvm/bin"))]:
        version = run(programs, programs / "javac", "--version").split()[1].partition(".")[0]
        if version not in seen:
            seen.add(version)
            yield f"JDK {version}", programs


def record(folder: Path, *command: object) -> tuple[Stacks, float]:
    """The stacks, and the percentage of samples whose stack is whole."""
    run(folder, BUILD / "ownperf", "record", "-q", "--", *command)
    run(folder, BUILD / "ownperf", "export", "--internals", "--no-debug-info", "-o", "out.folded")
    stacks = Stacks()
    for line in (folder / "out.folded").read_text().splitlines():
        stack, weight = line.rsplit(" ", 1)
        if not stack.endswith(("[not sampled]", "[system time]")):
            stacks[tuple(stack.split(";"))] += int(weight)
    whole = sum(weight for stack, weight in stacks.items() if stack[0] != "[truncated]")
    return stacks, 100 * whole / sum(stacks.values())


def split_error(folder: Path, programs: Path, steps: int) -> float:
    stacks, _ = record(folder, programs / "java", "-XX:+UseSerialGC", "Split", steps,
                       100_000_000 // steps)
    total = sum(weight for stack, weight in stacks.items() if "Split.main" in stack)
    return max(abs(100 * sum(weight for stack, weight in stacks.items() if name in stack) / total
                   - share)
               for name, share in (("Split.sixty", 60), ("Split.thirty", 30), ("Split.ten", 10)))


def java_part(stacks: Stacks) -> Stacks:
    """The Java frames of the samples that were in Java code, or in a stub that it had called.
    Flight Recorder cannot tell that a page fault or an interrupt was being handled there."""
    found = Stacks()
    for stack, weight in stacks.items():
        java = [i for i, name in enumerate(stack) if JAVA_NAME.fullmatch(name)]
        beneath = stack[java[-1] + 1:] if java else ("native",)
        in_user_mode = takewhile(lambda name: not KERNEL_ENTRY.match(name), beneath)
        if all(re.match("StubRoutines|vtable chunks|I2C/C2I", name) for name in in_user_mode):
            names = (stack[i].partition(" ")[0] for i in java)
            found[tuple(name for name in names if not GLUE.search(name))] += weight
    return found


def flight_stacks(folder: Path, programs: Path) -> Stacks:
    text = run(folder, programs / "jfr", "print", "--events", "jdk.ExecutionSample",
               "--stack-depth", 4096, "flight.jfr")
    stacks = Stacks()
    for trace in re.findall(r"stackTrace = \[\n(.*?)\n  \]", text, re.DOTALL):
        names = [line.strip().partition("(")[0] for line in reversed(trace.splitlines())]
        stacks[tuple(name for name in names if not GLUE.search(name))] += 1
    return stacks


def by_method(stacks: Stacks, is_self: bool) -> Counter[str]:
    weights: Counter[str] = Counter()
    for stack, weight in stacks.items():
        for name in stack[-1:] if is_self else set(stack):
            weights[name] += weight
    return weights


def agreement(ours: Stacks, theirs: Stacks, is_self: bool) -> tuple[int, str]:
    """How many of Flight Recorder's top ten agree, and those that do not."""
    our_count, their_count = sum(ours.values()), sum(theirs.values())
    our_weights = by_method(ours, is_self)
    differing = []
    for name, weight in by_method(theirs, is_self).most_common(10):
        mine, peer = our_weights[name] / our_count, weight / their_count
        pooled = (our_weights[name] + weight) / (our_count + their_count)
        if abs(mine - peer) > 3 * math.sqrt(pooled * (1 - pooled)
                                            * (1 / our_count + 1 / their_count)):
            differing.append(f"{name} {mine:.1%} against {peer:.1%}")
    return 10 - len(differing), "; ".join([f"{our_count} and {their_count} samples", *differing])


def shared_calls(ours: Stacks, theirs: Stacks) -> tuple[float, str]:
    """The percentage of the frequent calls that both tools have seen, and how many there are."""
    seen, frequent = [], set()
    for stacks in ours, theirs:
        calls: Counter[tuple[str, str]] = Counter()
        for stack, weight in stacks.items():
            for call in set(zip(stack, stack[1:])):
                calls[call] += weight
        least = sum(stacks.values()) / 100
        frequent |= {call for call, weight in calls.items() if weight >= least}
        seen.append(set(calls))
    return 100 * len(frequent.intersection(*seen)) / len(frequent), f"{len(frequent)} calls"


def unpack_sources(folder: Path) -> list[str]:
    with zipfile.ZipFile(SOURCES) as archive:
        names = [name for name in archive.namelist()
                 if name.startswith("java.xml/") and not name.endswith("module-info.java")]
        archive.extractall(folder, names)
    return [name for name in names if name.startswith(PACKAGES) and name.endswith(".java")]


def measure_javac(folder: Path, name: str, programs: Path, sources: Sequence[str]) -> None:
    javac = [programs / "javac", "-nowarn", "-proc:none", "-implicit:none", "-d", "classes",
             "--patch-module", "java.xml=java.xml", *sources]
    flight = ["-J-XX:FlightRecorderOptions:stackdepth=2048",
              "-J-XX:StartFlightRecording:filename=flight.jfr,settings=none,"
              "+jdk.ExecutionSample#enabled=true,+jdk.ExecutionSample#period=1ms"]
    stacks, whole = record(folder, *javac, *flight)
    row(f"whole stacks of `javac`, {name}", "", [whole], "%", at_least=99)

    ours, theirs = java_part(stacks), flight_stacks(folder, programs)
    # Flight Recorder begins after the JVM has started, and its own threads run Java code too.
    ours, theirs = (Stacks({stack: weight for stack, weight in side.items()
                            if "com.sun.tools.javac.Main.main" in stack})
                    for side in (ours, theirs))
    shared, details = shared_calls(ours, theirs)
    row(f"frequent calls in `javac` that Flight Recorder and ownperf both see, {name}", details,
        [shared], "%", publish=True)
    for kind in "self", "total":
        count, details = agreement(ours, theirs, kind == "self")
        row(f"Flight Recorder's top ten by {kind} time that agree, {name}", details, [count],
            at_least=10, why=WHY_THEY_DIFFER)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        sources = unpack_sources(folder) if SOURCES.exists() else []
        for name, programs in jdks():
            run(folder, programs / "javac", "-d", folder, Path(__file__).with_name("Split.java"))
            errors = [split_error(folder, programs, steps) for steps in (10_000, 100)]
            row(f"largest error in a 60/30/10 split, {name}",
                "called {:.1f}, inlined {:.1f}".format(*errors), [max(errors)], "points", at_most=3)
            if sources:
                measure_javac(folder, name, programs, sources)
            else:
                not_measured(f"`javac`, {name}", "scripts/fetch-runtimes has not been run.")
