"""Building the small programs whose names are tested."""
import re
from pathlib import Path

from support import ROOT, run

HERE = ROOT / "tests/names"


def build(compiler, sources, *flags, output="app"):
    """`sources` has each file's text by its name. They can all use burn.h."""
    for name, text in sources.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    compiled = [name for name in sources if not name.endswith(".h")]
    run(compiler, "-O2", "-D_GNU_SOURCE", "-include", HERE / "burn.h", *compiled, "-o", output,
        *flags)


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", path).stdout)[1]


def self_shares(report):
    """The self percentage of each function in a report that has much of it."""
    return {row["name"]: row["self_percent"] for row in report["functions"]
            if row["self_percent"] >= 10}
