"""Different functions get different rows, and one function gets one."""
import re

import pytest
from small_programs import build, self_shares
from support.composing import MS, Composition
from support.profiler import Profiler

DEBUG = pytest.mark.parametrize("debug", ["-g0", "-g"])


def assert_rows(tool, expected):
    result = tool.record("./app")
    shares = self_shares(tool.report())
    assert shares == pytest.approx(expected, abs=10)
    rows = re.findall(r"^ *([\d.]+)% +[\d.]+%  (.*)  \((?:inlined, )?app\)$", result.stderr, re.M)
    summary = {name: float(share) for share, name in rows if name in shares}
    assert summary == pytest.approx(shares, abs=0.06), "record's summary differs from the report"


@DEBUG
def test_overloads(auto, debug):
    build("g++", {"app.cc": """
struct Row { APART void at(int) { BURN(20); } APART void at(int) const { BURN(40); } };
APART void put(long) { BURN(60); }
APART void put(double) { BURN(80); }
int main() { Row r; r.at(1); ((const Row &)r).at(1); put(1L); put(1.0); }
"""}, debug)
    auto.record("./app")
    shares = self_shares(auto.report())
    assert shares["put(long)"] == pytest.approx(30, abs=8)
    assert shares["put(double)"] == pytest.approx(40, abs=8)
    assert {"Row::at(int)", "Row::at(int) const"} <= auto.stacks().names()


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_local_overloads_that_one_macro_defines(auto, compiler):
    build(compiler, {"app.cc": """
#define BOTH(name) static APART void name(long) { BURN(150); } \\
                   static APART void name(double) { BURN(50); }
BOTH(put)
int main() { put(1L); put(1.0); }
"""}, "-g")
    assert_rows(auto, {"put(long)": 75, "put(double)": 25})


def test_a_function_without_a_sampled_namesake_keeps_its_plain_name(auto):
    build("g++", {"app.cc": """
APART void put(long) { BURN(250); }
APART void put(double) { BURN(1); }
int main() { put(1L); }
"""})
    assert_rows(auto, {"put": 100})


def test_long_parameters_that_all_share_are_left_out(auto):
    build("g++", {"app.cc": """
template <class, class> struct a_type_with_quite_a_long_name;
using Long = a_type_with_quite_a_long_name<unsigned long, unsigned long>;
APART void put(Long *, int) { BURN(150); }
APART void put(Long *, char) { BURN(50); }
int main() { put(nullptr, 1); put(nullptr, 'a'); }
"""})
    assert_rows(auto, {"put(..., int)": 75, "put(..., char)": 25})


def statics(first, second, how):
    return {
        first: f"static {how} void step(void) {{ BURN(150); }} void one(void) {{ step(); STAY; }}",
        second: f"static {how} void step(void) {{ BURN(50); }} void two(void) {{ step(); STAY; }}",
        "main.c": "void one(void), two(void); int main(void) { one(); two(); }"}


@pytest.mark.parametrize("compiler, how, flags", [
    ("gcc", "APART", ["-g0"]), ("gcc", "APART", ["-g"]), ("gcc", "INLINED", ["-g"]),
    ("gcc", "INLINED", ["-g", "-flto"]), ("clang", "INLINED", ["-g"]), ("g++", "APART", ["-g0"]),
    ("g++", "INLINED", ["-g"])])
def test_static_functions(auto, compiler, how, flags):
    build(compiler, statics("lex.c", "parse.c", how), *flags)
    assert_rows(auto, {"step [lex.c]": 75, "step [parse.c]": 25})


@pytest.mark.parametrize("debug, names", [
    ("-g", ["a/io.c", "b/io.c"]), ("-g0", ["io.c", "io.c#2"])])
def test_static_functions_in_files_of_one_name(auto, debug, names):
    build("gcc", statics("a/io.c", "b/io.c", "APART"), debug)
    assert_rows(auto, {f"step [{names[0]}]": 75, f"step [{names[1]}]": 25})


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", ["-g"]), ("g++", ["-g"]), ("clang", ["-g"]), ("clang", ["-gline-tables-only"])])
def test_a_function_is_one_row_wherever_it_is_inlined_or_not(auto, compiler, flags):
    build(compiler, {
        "step.h": "static INLINED void step(void) { BURN(50); }",
        "a/one.c": '#include "../step.h"\nvoid one(void) { step(); }',
        "main.c": """#include "step.h"
void one(void);
void (*volatile apart)(void) = step;
int main(void) { one(); step(); apart(); }"""}, *flags)
    assert_rows(auto, {"step": 100})


def test_inlined_lambdas(auto):
    build("g++", {"app.cc": """int main() {
    [&]() __attribute__((always_inline)) { BURN(150); }();
    [&]() __attribute__((always_inline)) { BURN(50); }();
}"""}, "-g")
    name = "main::{lambda}::operator()"
    assert_rows(auto, {f"{name} [app.cc:2]": 75, f"{name} [app.cc:3]": 25})


@DEBUG
def test_outlined_regions(auto, debug):
    build("g++", {"app.cc": """
APART void solve(int) {
#pragma omp parallel num_threads(1)
    { BURN(150); }
#pragma omp parallel num_threads(1)
    { BURN(50); }
}
int main() { solve(1); }
"""}, "-fopenmp", debug)
    assert_rows(auto, {"solve._omp_fn.0": 75, "solve._omp_fn.1": 25})


def test_rust_functions_that_differ_only_in_their_hashes(auto):
    closure = "_ZN3app4main28_$u7b$$u7b$closure$u7d$$u7d$17h{}E".format
    build("gcc", {"app.c": f"""
APART void one(void) __asm__("{closure('0123456789abcdef')}");
APART void two(void) __asm__("{closure('fedcba9876543210')}");
void one(void) {{ BURN(150); }}
void two(void) {{ BURN(50); }}
int main(void) {{ one(); two(); }}
"""})
    name = "app::main::{{closure}}"
    assert_rows(auto, {f"{name} [h0123]": 75, f"{name} [hfedc]": 25})


@pytest.mark.parametrize("compiler, linker", [("clang", "lld"), ("g++", "gold")])
def test_folded_code_names_every_function(auto, compiler, linker):
    build(compiler, {"app.c": """
APART void apples(void) { BURN(250); }
APART void pears(void) { BURN(250); }
APART void plums(void) { BURN(250); }
int main(int count, char **words) { if (count > 7) apples(); pears(); if (count > 8) plums(); }
"""}, "-g", "-ffunction-sections", f"-fuse-ld={linker}", "-Wl,--icf=all")
    assert_rows(auto, {"apples | pears | plums": 100})


def test_second_names_are_not_taken_for_folded_functions(auto):
    build("gcc", {"app.c": """
APART void work(void) { BURN(250); }
void __work(void) __attribute__((alias("work")));
void work64(void) __attribute__((weak, alias("work")));
int main(void) { work(); }
"""})
    assert_rows(auto, {"work": 100})


def test_static_functions_of_the_kernel(ownperf, scratch, built):
    recording = Composition()
    recording.define("module", 1, 2, "[kernel]", "")
    functions = [("type_show", 0x1f00, 50), ("type_show", 0x2a00, 30), ("vfs_read", 0x3000, 20)]
    for number, (name, start, ms) in enumerate(functions, 1):
        recording.define("function", number, 1, start, name)
        recording.define("frame", number, number, start)
        recording.define("stack", number, 0, number)
        recording.cpu_time += ms * MS
        recording.add(number, "sample", recording.thread(1), number, ms * MS)
    recording.write(built)
    assert self_shares(Profiler(ownperf, "auto").report()) == {
        "type_show [#1f00]": 50, "type_show [#2a00]": 30, "vfs_read": 20}
