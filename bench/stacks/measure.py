"""Debian's own programs are sampled unprivileged at 1 kHz. A stack is whole if it reaches its root
with no gap. The peer is the better of perf's `fp` and `dwarf,65528`. Inferred callers are judged by
unwinding each sample both with its call-frame rules and without.

perf's stacks count once they reach the code that calls `main` or a thread's function. The target is
99 % and never less than perf, or 99.5 % for the 64 threads. Each figure is of one run's samples.
Frames added beyond a stack's copy are judged by cutting each copy to 16 and to 32 KiB, and
comparing the result with the whole copy: on GMP, bash, and a recursion whose two callers alternate.

ONLY=name,name picks programs, and ROUNDS= repeats ownperf's runs."""
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from harness import interleave, row, with_unit
from profiler import tools
from profiler.tools import OWNPERF, run

ROUNDS = int(os.environ.get("ROUNDS", 1))
RATE = 1000
PERF_MODES = ("fp", "dwarf,65528")
JUDGE = "build/bench/stacks/judge"
QUERIES = ("create temp table t as select i, md5(i::text) m from generate_series(1, 300000) i;\n"
           "create index on t (m);\n"
           "select count(*), sum(sqrt(a.i::numeric)) from t a join t b on a.m = b.m;\n"
           "select left(m, 3), jsonb_agg(i) is null from t where m ~ 'a.*b' group by 1;\n")
CIPHERS = "sha256 sha512 aes-128-cbc ghash rsa2048 ecdhx25519"
CORPUS: dict[str, Sequence[object]] = {
    "openssl": ["openssl", "speed", "-seconds", 1, "-bytes", 8192, *CIPHERS.split()],
    "ffmpeg": ["ffmpeg", "-v", "error", "-i", "film.mkv", "-vf", "scale=854:480", "-c:v", "libx264",
               "-preset", "fast", "-c:a", "aac", "-f", "null", "-"],
    "GMP": ["./numbers", "gmp"],
    "OpenBLAS": ["./numbers", "blas"],
    "zstd": ["sh", "-c", "for level in 1 3 7 12 16; do zstd -T2 -$level < /usr/bin/python3 "
                         "| zstd -d > /dev/null; done"],
    "g++": ["g++", "-O2", "-c", "unit.cpp", "-o", "unit.o"],
    "PostgreSQL": ["sh", "database.sh"],
    "LuaJIT": ["luajit", "work.lua"],
    "Go": ["./gofmt", "-l", *["go/"] * 4],
    "Rust": ["rg", "-j2", "-c", "-i", r"\b\w+_\w+\s*\(.*\w{9}\)", "/usr/include/", "go/"],
    "64 threads": [f"{tools.PROGRAMS}/crowd", 64, 4000],
}
DEEP_PROGRAMS: list[Sequence[object]] = [CORPUS["GMP"], ["bash", "work.bash"], ["./turns", 48]]
CUTS_KIB = (16, 32)
OTHER_ENGINES = {"timer": "the timer engine", "perf": "perf events alone, as for root"}
WHY_PERF_MISSES = ("GMP keeps large numbers on the stack, which then outruns the 64 KiB that the "
                   "kernel copies. Nothing proves the callers beyond that, so they are left out.")
ROWS_WITHOUT_STACKS = ("[not sampled]", "[system time]", "[thread start]")
# Generous to perf: a stack counts if it gets as far as the code that calls main().
PERF_ROOTS = re.compile(r"__libc_start_|start_thread|_dl_start|runtime\.(goexit|mstart|mcall|rt0_go"
                        r"|morestack)")


def prepare_database() -> None:
    """The server has no network: it runs one session, on its standard input."""
    server = max(Path("/usr/lib/postgresql").glob("*/bin"))
    run(server / "initdb", "--no-sync", "-U", "bench", "-D", "database")
    Path("queries.sql").write_text(QUERIES)
    Path("database.sh").write_text(
        f"exec {server}/postgres --single -F -D database postgres < queries.sql\n")


def prepare(names: Sequence[str]) -> None:
    here = Path(__file__).parent
    for name in ("numbers.c", "work.lua", "work.bash"):
        shutil.copy(here / name, ".")
    run("cc", "-O2", "numbers.c", "-o", "numbers", "-lgmp", "-lopenblas")
    run("cc", "-O2", "-fomit-frame-pointer", here / "../../tests/stacks/turns.c", "-o", "turns")
    Path("unit.cpp").write_text('#include <regex>\nbool f(char *s) '
                                '{ return std::regex_match(s, std::regex("a+")); }\n')
    Path("go").symlink_to(Path(run("go", "env", "GOROOT").strip(), "src/net").resolve())
    if "ffmpeg" in names:
        run("ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc2=d=4:s=1280x720", "-f", "lavfi",
            "-i", "sine=d=4", "-c:v", "libx264", "-preset", "veryfast", "-c:a", "flac", "film.mkv")
    if "Go" in names:
        # Debian's own is stripped, and perf then names no frame by which a root could be told.
        run("env", f"GOCACHE={Path.cwd()}/cache", "go", "build", "-o", "gofmt", "cmd/gofmt")
    if "PostgreSQL" in names:
        prepare_database()


def ours(engine: str, command: Sequence[object]) -> float:
    """A stack that reaches its root across a gap does not count."""
    tools.forget_recordings()
    run(OWNPERF, "record", "--engine", engine, "-F", RATE, "--", *command)
    run(OWNPERF, "export", "--no-debug-info", "-o", "out.folded")
    whole = cut = 0
    for line in Path("out.folded").read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        if "[truncated]" in stack or "[more frames]" in stack:
            cut += int(count)
        elif not any(name in stack for name in ROWS_WITHOUT_STACKS):
            whole += int(count)
    return 100 * whole / (whole + cut)


def perf(mode: str, command: Sequence[object]) -> float:
    run(*tools.PERF_RECORD, "-F", RATE, "--call-graph", mode, "--user-callchains", "--", *command)
    stacks = run("perf", "script", "--no-inline", "--max-stack", 4096).strip().split("\n\n")
    Path("perf.data").unlink()
    return 100 * sum(bool(PERF_ROOTS.search(stack)) for stack in stacks) / len(stacks)


def judge(flags: Sequence[object], command: Sequence[object]) -> Counter[str]:
    """See tests/stacks/judge.c."""
    shutil.rmtree("ownperf.data", ignore_errors=True)
    run(JUDGE, *flags, *command)
    return Counter(json.loads(Path("judged.json").read_text()))


def measure(name: str, judged: dict[str, Counter[str]]) -> tuple[dict[str, list[float]], float]:
    """Returns the shares of whole stacks for each engine and for perf, and adds to `judged`."""
    command = CORPUS[name]
    engines = ["auto"] if name == "Go" else ["auto", *OTHER_ENGINES]
    runs = interleave(ROUNDS, {engine: partial(ours, engine, command) for engine in engines})

    # The rest does not depend on timing, so it shares the machine. The database has one user only.
    with ThreadPoolExecutor(1) as pool:
        peer = pool.submit(lambda: max(perf(mode, command) for mode in PERF_MODES))
        if name == "PostgreSQL":
            peer.result()
        if name != "Go":
            judged["rules"] += judge([], command)
            judged["rules and symbols"] += judge(["--stripped"], command)
        return runs, peer.result()


def wrong_callers(case: str, totals: Counter[str]) -> None:
    row(f"wrong among inferred stacks, {case}",
        f"{totals['wrong']} of {totals['inferred']:,}; "
        f"{totals['whole']:,} whole of {totals['samples']:,} judged",
        [100 * totals["wrong"] / totals["inferred"]], " %", at_most=0.1)


def judge_cut_copies(kib: int) -> None:
    """Only stacks that were given frames beyond the cut count."""
    each = [judge(["--cut", kib], command) for command in DEEP_PROGRAMS]
    totals = sum(each, Counter[str]())
    row(f"wrong among stacks extended beyond a copy cut to {kib} KiB",
        "; ".join(f"{command[0]}: {counts['wrong']} of {counts['inferred']} extended, "
                  f"{counts['samples']} cut" for command, counts in zip(DEEP_PROGRAMS, each)),
        [100 * totals["wrong"] / totals["inferred"]], " %", at_most=0.1)


def main() -> None:
    names = os.environ.get("ONLY", ",".join(CORPUS)).split(",")
    judged: dict[str, Counter[str]] = {"rules": Counter(), "rules and symbols": Counter()}
    others: dict[str, dict[str, tuple[float, float]]] = {}  # by program, the figure and the target
    with tools.scratch_with_build():
        prepare(names)
        for name in names:
            runs, peer = measure(name, judged)
            least = 99.5 if name == "64 threads" else max(99, peer)
            row(f"whole stacks, {name}", "", runs.pop("auto"), " %", at_least=least,
                sides=("", with_unit(peer, "%")))
            for engine, shares in runs.items():
                others.setdefault(engine, {})[name] = median(shares), least
        for engine, results in others.items():
            _, worst = min((share - least, name) for name, (share, least) in results.items())
            row(f"by {OTHER_ENGINES[engine]}, at worst: {worst}", str(results), [results[worst][0]],
                " %", at_least=results[worst][1], why=WHY_PERF_MISSES if worst == "GMP" else "")
        if others:
            for hidden, totals in judged.items():
                wrong_callers(f"with all {hidden} hidden", totals)
        if "GMP" in names:
            for kib in CUTS_KIB:
                judge_cut_copies(kib)
