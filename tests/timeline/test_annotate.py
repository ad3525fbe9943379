"""`ownperf annotate` and the page's view of code, on samples that are put at chosen instructions
of a library that is assembled here."""
import json
import os
import platform
import re
import shutil
import time
from pathlib import Path

import pytest
from support import run
from support.composing import Composition

pytestmark = pytest.mark.quick
SOURCE = ["int sum(int n) {", "\twhile (n--)", "\t\ttotal += helper(n); // </script><b>\x1b[2J",
          *["\tcold();"] * 20, "\treturn puts(name);", "}"]
BODIES = {
    "x86_64": ["nop", "call helper", "dec %edi", "jnz top", "call puts@PLT", "ret"],
    "aarch64": ["nop", "bl helper", "sub w0, w0, 1", "cbnz w0, top", "bl puts", "ret"]}
ASSEMBLY = """
    .file 1 "{folder}/sum.c"
    .text
    .type helper, %function
helper: .cfi_startproc; ret; .cfi_endproc
    .size helper, . - helper
    .type sum, %function
sum: .cfi_startproc
    .loc 1 1
    {0}
    .loc 1 3
top: {1}
    .loc 1 2
count: {2}
    {3}
    .loc 1 10
    .rept 40; nop; .endr
rare: nop
    .rept 40; nop; .endr
    .loc 1 24
last: {4}
    {5}
    .cfi_endproc
    .size sum, . - sum
    .type after, %function
after: .cfi_startproc; ret; .cfi_endproc
    .size after, . - after
"""


def assemble(machine=platform.machine(), build_id="sha1", extra=""):
    """Returns the addresses of libsum.so's labels, and its build ID."""
    compiler = f"{machine}-linux-gnu-gcc"
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    Path("src").mkdir(exist_ok=True)
    Path("src/sum.c").write_text("\r\n".join(SOURCE))
    os.utime("src/sum.c", (1, 1))
    folder = Path("src").resolve()
    Path("sum.s").write_text(ASSEMBLY.format(*BODIES[machine], folder=folder) + extra)
    run(compiler, "-shared", "-nostdlib", "-g", f"-Wl,--build-id={build_id}", "sum.s", "-o",
        "libsum.so")
    labels = {name: int(address, 16) for address, name
              in re.findall(r"^(\w+) . (\w+)$", run("nm", "libsum.so").stdout, re.M)}
    found = re.search(r"Build ID: (\w+)", run("readelf", "-n", "libsum.so").stdout)
    return labels, found[1] if found else ""


class Placed(Composition):
    """A frame is "function:place", where `places` has the address of each."""

    def __init__(self, path, places, build_id="", kind=0, named=True, **options):
        super().__init__(**options)
        self.definitions[0] = (*self.definitions[0][:-1], time.time_ns())
        self.places, self.named = places, named
        self.define("module", 1, kind, path, build_id)

    def frame(self, text):
        name, place = text.split(":")
        function = self.number("function", name, lambda n: self.define(
            "function", n, 1, self.places[name], name * self.named))
        return self.number("frame", text, lambda n: self.define(
            "frame", n, function, self.places[place]))


def record(built, labels, build_id, **options):
    """`sum` has 1,000 ms, or with `wall` 2,000."""
    c = Placed(Path("libsum.so").resolve(), labels, build_id, **options)
    c.sample(1, "sum:count", weight=195)
    c.sample(2, "sum:top;helper:helper", weight=100)
    c.sample(3, "sum:rare", weight=5)
    c.sample(4, "sum:last;sum:last;sum:last", tid=2, weight=700)
    if options.get("wall"):
        c.wait(5, 1000, "sum:top;helper:helper")
    c.write(built)


def shares(text, ending):
    """The self and total share of the one row that ends so."""
    [row] = [line for line in text.splitlines() if re.search(f"{ending}$", line)]
    return tuple(float(row[at:at + 6].strip() or 0) for at in (0, 7))


@pytest.mark.parametrize("machine", BODIES)
def test_lines_and_instructions_have_their_shares(tool, built, machine):
    if machine == "x86_64" != platform.machine():
        pytest.skip("reads x86-64 code")
    labels, build_id = assemble(machine)
    record(built, labels, build_id)
    text = tool("annotate", " SUM ").stdout
    assert text.startswith("sum: 90.0% self, 100.0% total\n")
    assert shares(text, r" 2      while \(n--\)") == (19.5, 19.5)
    assert shares(text, r"sum.c:2  while \(n--\)") == (19.5, 19.5)
    assert shares(text, r"/-> +(call|bl) helper") == (0, 10)
    assert shares(text, rf"\\-- +(jnz|cbnz w0,) {labels['top']:x}") == (0, 0)
    # The stubs of another kind of machine have no names.
    stub = "puts@plt" if machine == platform.machine() else r"libsum.so\+0x\w+"
    assert shares(text, f"(call|bl) {stub}") == (70, 70), "recursion counts once"
    assert re.findall(r"^(?:---|\.\.\.) ([\d.]+)%", text, re.M) == ["70.0", "29.5", "0.5"] * 2
    assert "\x1b" not in text and "\r" not in text

    whole = tool("annotate", "ownperf.data", "sum", "--all").stdout
    assert shares(whole, rf"{labels['rare']:x} +nop") == (0.5, 0.5)
    assert whole.count(" nop\n") == 82 and whole.count(" ret\n") == 1 and "other" not in whole


def test_measures_and_filters(tool, built):
    record(built, *assemble(), wall=True)
    call = r"(call|bl) helper"
    assert shares(tool("annotate", "sum").stdout, call) == (0, 55)
    assert shares(tool("annotate", "sum", "--measure", "off_cpu").stdout, call) == (0, 100)
    text = tool("annotate", "sum", "--measure", "cpu", "--thread", "t1").stdout
    assert shares(text, call) == (0, 33.3)


def test_stripped_code_has_instructions_alone(tool, built):
    labels, build_id = assemble()
    run("strip", "libsum.so")
    record(built, labels, build_id, named=False)
    text = tool("annotate", f"libsum.so+{labels['sum']:#x}", "--all").stdout
    assert shares(text, rf"(call|bl) libsum.so\+{labels['helper']:#x}") == (0, 10)
    assert "It was stripped" in text and "sum.c" not in text and text.count(" ret\n") == 1


@pytest.mark.parametrize("style", ["sha1", "none"])
def test_another_build_is_never_shown(tool, built, style):
    record(built, *assemble(build_id=style))
    Path("kept").mkdir()
    shutil.copy("libsum.so", "kept")
    time.sleep(0.02)  # files' times are only as fine as the kernel's tick
    assemble(build_id=style, extra="nop\n")
    refused = tool("annotate", "sum", status=1)
    assert "Record again" in refused.stderr and not refused.stdout
    if style == "sha1":
        text = tool("annotate", "sum", "--symbols", "kept").stdout
        assert shares(text, r"(call|bl) helper") == (0, 10) and "while (n--)" in text


def test_newer_and_moved_source(tool, built):
    record(built, *assemble())
    assert "newer" not in tool("annotate", "sum").stdout
    os.utime("src/sum.c", (time.time() + 5,) * 2)
    assert "sum.c is newer than libsum.so" in tool("annotate", "sum").stdout

    old = Path("src").resolve()
    old.rename("moved")
    for missing in [], ["--source-map", f"{str(old)[:-1]}=moved"]:
        text = tool("annotate", "sum", *missing).stdout
        assert "--source-map" in text and shares(text, "sum.c:2") == (19.5, 19.5)
    assert "while (n--)" in tool("annotate", "sum", "--source-map", "/no=where", "--source-map",
                                 f"{old}/ = moved").stdout
    assert "OLD=NEW" in tool("annotate", "sum", "--source-map", "moved", status=1).stderr

    old.mkdir()
    os.mkfifo(old / "sum.c")
    assert "not a regular file" in tool("annotate", "sum").stdout


def test_inlined_calls(tool, built):
    build_id = "ab" * 20
    Path("mix.c").write_text("static inline int stir(volatile int *p) { return *p * 77; }\n"
                             "int mix(volatile int *p) {\n    return stir(p) ^ 5;\n}\n")
    run("cc", "-O2", "-g", "-fcf-protection=none", "-shared", f"-Wl,--build-id=0x{build_id}",
        "mix.c", "-o", "libmix.so")
    start = int(re.search(r"(\w+) T mix", run("nm", "libmix.so").stdout)[1], 16)
    c = Placed(Path("libmix.so").resolve(), {"mix": start}, build_id)
    c.sample(1, "mix:mix")
    c.write(built)
    text = tool("annotate", "mix").stdout
    assert shares(text, r" 3      return stir\(p\) \^ 5;") == (0, 100)
    assert shares(text, r"mix.c:1 \(inlined stir\)  static inline.*") == (100, 100)
    text = tool("annotate", "stir").stdout
    assert "Instructions inlined in mix (libmix.so)" in text
    assert shares(text, r"mix.c:1  static inline.*") == (100, 100)


def test_a_script_has_source_alone(tool, built):
    Path("fib.lua").write_text("function fib(n)\n  return fib(n - 1)\nend\n")
    c = Placed("fib.lua", {"fib": 0}, kind=3)
    c.sample(1, "fib:fib;fib:fib")
    c.define("frame_source", 1, 1, 2, "fib.lua")
    c.write(built)
    text = tool("annotate", "fib").stdout
    assert shares(text, r"2    return fib\(n - 1\)") == (100, 100) and "nstructions" not in text


def test_a_frame_that_a_jit_named_late_keeps_its_place(tool, built):
    c = Placed("[jit]", {"made": 0}, kind=3)
    c.sample(1, "made:made")
    machine, size, words, offset = {"x86_64": (62, 2, [0xc390], 1),
                                    "aarch64": (183, 8, [0xd503201f, 0xd65f03c0], 4)}[
                                        platform.machine()]
    c.define("machine_code", 1, machine, size, ",".join(map(str, words)))
    c.define("frame_source", 1, 1, 0, "", offset)
    c.write(built)
    text = tool("annotate", "made").stdout
    assert shares(text, "nop") == (0, 0) and shares(text, "ret") == (100, 100)


def test_mistakes_are_explained(tool, built):
    assert "needs a function" in tool("annotate", status=2).stderr
    record(built, *assemble())
    assert "no sampled function" in tool("annotate", "absent", status=1).stderr
    assert "quotation marks" in tool("annotate", ".", "operator", "new", status=2).stderr


def test_the_page_has_source_text_only_if_asked(open_page, built):
    record(built, *assemble())
    page = open_page()
    assert not re.search(r"while \(n--|src/sum\.c", Path("report.html").read_text())
    page.press("o")
    page.frames("#code .link")["sum"].click()
    assert [row[:2] for row in page.rows("#code") if row[3].endswith("puts@plt")] == [
        ["70.0 %", "70.0 %"]]

    page = open_page("--source")
    page.frames()["sum"].click()
    page["show-code"].click()
    assert ["", "10.0 %", "3", "        total += helper(n); // </script><b>\ufffd[2J"] in page.rows(
        "#code")
    assert not page.texts("#code b")


def record_namesakes(built, labels, build_id, copy, copys_id=None):
    """libsum.so's `sum` has 700 ms under `top`, and that of a copy 300 ms at `last`."""
    Path(copy).parent.mkdir(exist_ok=True)
    if copy != "libsum.so":
        shutil.copy("libsum.so", copy)
    c = Placed(Path("libsum.so").resolve(), labels, build_id)
    c.sample(1, "sum:top;helper:helper", weight=700)
    c.define("module", 2, 0, Path(copy).resolve(), copys_id or build_id)
    function = c.number("function", "copy", lambda n: c.define(
        "function", n, 2, labels["sum"], "sum"))
    c.number("frame", "sum:copy", lambda n: c.define("frame", n, function, labels["last"]))
    c.places = {**labels, "copy": labels["last"]}
    c.sample(2, "sum:copy", weight=300)
    c.write(built)


@pytest.mark.parametrize("copy", ["libcopy.so", "old/libsum.so"])
def test_namesakes_in_two_modules_stay_apart(ownperf, built, scratch, copy):
    """Modules of one name are told apart by their paths."""
    record_namesakes(built, *assemble(), copy)
    first, second = (Path(path).resolve() if "/" in copy else path for path in ("libsum.so", copy))
    for verb in ["annotate"], ["report", "-f"]:
        text = run(ownperf, *verb, "sum").stdout
        assert f"sum ({first}): 0.0% self, 70.0% total" in text
        assert f'give "sum ({second})", with 30.0%.' in text
        text = run(ownperf, *verb, f"sum  ({second})").stdout
        assert f"sum ({second}): 30.0% self, 30.0% total" in text
    assert shares(run(ownperf, "annotate", f"SU ({second})").stdout, "puts@plt") == (100, 100)

    def focus(name):
        found = json.loads(run(ownperf, "report", "--json", "-f", name).stdout)["function"]
        return found["total"], [row["name"] for row in found["callees"]], found["other_modules"]

    assert focus("sum") == (700e6, ["helper"], [{"module": str(second), "total": 300e6}])
    assert focus(f"sum ({second})") == (300e6, [], [{"module": str(first), "total": 700e6}])
    said = run(ownperf, "annotate", f"helper ({second})", status=1).stderr
    assert f'no sampled function of {second} is called "helper"' in said


def test_two_builds_at_one_path_are_told_apart_by_their_ids(ownperf, built, scratch):
    labels, build_id = assemble()
    record_namesakes(built, labels, build_id, "libsum.so", "ab" * 20)
    for name in "sum", "sum ()":
        assert f'give "sum ({"ab" * 20})", with 30.0%.' in run(ownperf, "report", "-f", name).stdout
    assert "30.0% self, 30.0% total" in run(ownperf, "report", "-f", f"sum ({'ab' * 20})").stdout


def test_the_page_has_each_namesakes_own_code(open_page, built):
    record_namesakes(built, *assemble(), "libcopy.so")
    page = open_page()
    page.press("o")
    assert page.texts("#code li") == ["helper (libsum.so)", "sum (libcopy.so)"]
    page.frames("#code .link")["sum"].click()
    assert "that sum (libcopy.so) has" in page.texts("#code p")[0]
    assert [row[:2] for row in page.rows("#code") if row[3].endswith("puts@plt")] == [
        ["100.0 %", "100.0 %"]]
