"""How many stacks are whole on Debian's own programs, and how many inferred callers are wrong.
ONLY=name,name picks programs."""
import json
import os
import re
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

from harness import interleave, row, spread
from profiler import tools
from profiler.tools import OWNPERF, run

ROUNDS = int(os.environ.get("ROUNDS", 3))
RATE = 1000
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
ROWS_WITHOUT_STACKS = ("[not sampled]", "[system time]", "[thread start]")
# Generous to perf: a stack counts if it gets as far as the code that calls main().
PERF_ROOTS = re.compile(r"__libc_start_|start_thread|_dl_start|runtime\.(goexit|mstart|mcall|rt0_go"
                        r"|morestack)")


def prepare() -> None:
    here = Path(__file__).parent
    for name in ("numbers.c", "work.lua"):
        shutil.copy(here / name, ".")
    run("cc", "-O2", "numbers.c", "-o", "numbers", "-lgmp", "-lopenblas")
    run("ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc2=d=4:s=1280x720", "-f", "lavfi",
        "-i", "sine=d=4", "-c:v", "libx264", "-preset", "veryfast", "-c:a", "flac", "film.mkv")
    Path("unit.cpp").write_text('#include <regex>\nbool f(char *s) '
                                '{ return std::regex_match(s, std::regex("a+")); }\n')
    # Debian's own is stripped, and perf then names no frame by which a root could be told.
    run("env", f"GOCACHE={Path.cwd()}/cache", "go", "build", "-o", "gofmt", "cmd/gofmt")
    Path("go").symlink_to(Path(run("go", "env", "GOROOT").strip(), "src/net").resolve())

    # The server has no network: it runs one session, on its standard input.
    server = max(Path("/usr/lib/postgresql").glob("*/bin"))
    run(server / "initdb", "--no-sync", "-U", "bench", "-D", "database")
    Path("queries.sql").write_text(QUERIES)
    Path("database.sh").write_text(
        f"exec {server}/postgres --single -F -D database postgres < queries.sql\n")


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
    tools.forget_recordings()
    run(*tools.PERF_RECORD, "-F", RATE, "--call-graph", mode, "--user-callchains", "--", *command)
    stacks = run("perf", "script", "--no-inline", "--max-stack", 4096).strip().split("\n\n")
    return 100 * sum(bool(PERF_ROOTS.search(stack)) for stack in stacks) / len(stacks)


def whole_stacks(name: str) -> None:
    command = CORPUS[name]
    engines = ["perf"] if name == "Go" else ["perf", "timer"]
    runs = interleave(ROUNDS, {
        **{engine: partial(ours, engine, command) for engine in engines},
        **{mode: partial(perf, mode, command) for mode in ("fp", "dwarf,65528")}})
    better = max("fp", "dwarf,65528", key=lambda mode: median(runs[mode]))
    least = max(99.5 if name == "64 threads" else 99, median(runs[better]))
    for engine in engines:
        row(f"{name}, {engine} engine: whole stacks",
            f"perf {better}: {spread(runs[better], ' %')}", runs[engine], " %", at_least=least)


def wrong_callers(names: Sequence[str], stripped: bool) -> None:
    """Each sample is unwound with its rules and without: see tests/stacks/judge.c."""
    totals = dict.fromkeys(("samples", "inferred", "whole", "wrong"), 0)
    for name in names:
        tools.forget_recordings()
        run(JUDGE, *["--stripped"] * stripped, *CORPUS[name])
        for key, count in json.loads(Path("judged.json").read_text()).items():
            totals[key] += count
    row(f"wrong among inferred stacks, with all rules{' and symbols' * stripped} hidden",
        f"{totals['wrong']} of {totals['inferred']:,}; "
        f"{100 * totals['whole'] / totals['samples']:.1f} % whole",
        [100 * totals["wrong"] / totals["inferred"]], " %", at_most=0.1)


def main() -> None:
    names = os.environ.get("ONLY", ",".join(CORPUS)).split(",")
    with tools.scratch_with_build():
        prepare()
        for name in names:
            whole_stacks(name)
        for stripped in (False, True):
            wrong_callers([name for name in names if name != "Go"], stripped)
