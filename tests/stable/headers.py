"""What the public headers define, and what a program therefore has compiled into it."""
import re
import shutil

import pytest
from support import ROOT, run

TEXT = re.sub(r"/\*.*?\*/", "", flags=re.S, string="".join(
    path.read_text() for path in sorted(ROOT.glob("include/ownperf/*.h"))))


def fields_in(body):
    body = re.sub(r"\(\*(\w+)\)\([^)]*\)", r" \1", body)  # a pointer to a function
    return re.findall(r"(\w+)(?:\[\w+\])?[,;]", body)


STRUCTS = {name: fields_in(body) for name, body in
           re.findall(r"^struct (ownperf_\w+) \{(.*?)^\};", TEXT, re.S | re.M)}
GROWING = {name for name, fields in STRUCTS.items() if fields[0] == "size"}
ENUMS = "".join(re.findall(r"^enum \w* ?\{.*?^\};", TEXT, re.S | re.M))
NUMBERS = [*re.findall(r"^ +(OWNPERF_\w+)", ENUMS, re.M),
           *re.findall(r"^#define (OWNPERF_\w+) (?:\d|U?INT)", TEXT, re.M)]
STRINGS = re.findall(r'^#define (OWNPERF_\w+) "', TEXT, re.M)

COMPILERS = ["cc", pytest.param("aarch64-linux-gnu-gcc", marks=pytest.mark.extra)]
PRELUDE = """
#include <ownperf/ownperf.h>
#define AT(type, field) offsetof(struct type, field)
#define WIDTH(type, field) sizeof(((struct type *)0)->field)
#define FIELD(type, field, at, width) (AT(type, field) == at && WIDTH(type, field) == width)
#define STRING(name, text) !__builtin_strcmp(name, text)
"""


def measure(scratch):
    """Conditions in C that hold for these headers."""
    prints = [f'"{name} == %lld\\n", (long long){name}' for name in NUMBERS]
    prints += [f'"STRING({name}, \\"%s\\")\\n", {name}' for name in STRINGS]
    for name, fields in STRUCTS.items():
        relation = ">=" if name in GROWING else "=="
        prints += [f'"sizeof(struct {name}) {relation} %zu\\n", sizeof(struct {name})']
        prints += [f'"FIELD({name}, {field}, %zu, %zu)\\n", AT({name}, {field}), '
                   f"WIDTH({name}, {field})" for field in fields]
    run("cc", f"-I{ROOT}/include", "-xc", "-", "-o", scratch / "measure", input=PRELUDE
        + "int main(void) {" + "".join(f"printf({each});\n" for each in prints) + "}")
    return run(scratch / "measure").stdout


def assert_in_c(compiler, conditions):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    assert conditions
    run(compiler, "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-", input=PRELUDE + "".join(
        f'_Static_assert({each}, "{each.replace(chr(34), "")}");\n' for each in conditions))
