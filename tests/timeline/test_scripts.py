"""How reports and `diff` show a script's functions, on composed recordings."""
import json
from pathlib import Path

import pytest
from support.composing import MS, Composition

pytestmark = pytest.mark.quick

START = "main;libvm.so!run_file;libvm.so!eval"
TOP = f"{START};<module>@app.py:1:20;libvm.so!call;libvm.so!eval"


def recording(built, work, directory="ownperf.data"):
    c, time = Composition(), 0
    for stack, length in work.items():
        c.work(time, length, stack)
        time += length
    return c.write(built, directory)


def folded(tool, *flags):
    tool("export", "-o", "out.folded", *flags)
    lines = Path("out.folded").read_text().splitlines()
    return {line.rpartition(" ")[0]: int(line.rpartition(" ")[2]) for line in lines}


def self_samples(tool):
    report = json.loads(tool("report", "--json").stdout)
    return {(row["name"], row["module"]): row["self"] // MS for row in report["functions"]
            if row["self"]}


MIXED = {
    f"{TOP};work@app.py:5:6;libvm.so!add;libvm.so!allocate": 40,
    f"{TOP};work@app.py:5:7": 20,
    f"{TOP};work@app.py:5:8;libvm.so!call;libext.so!sort;libvm.so!call;libvm.so!eval;"
    "key@app.py:2:3;libvm.so!copy;libc.so.6!memcpy": 30,
    "main;libvm.so!run_file;libvm.so!compile": 10,
}


def test_the_runtimes_frames_are_folded_into_the_script(tool, built):
    recording(built, MIXED)
    assert folded(tool) == {
        "main;<module>;work": 60,
        "main;<module>;work;sort;key;memcpy": 30,
        "main;run_file;compile": 10,
    }


def test_namesakes_in_scripts_stay_apart(tool, built):
    recording(built, {"<lambda>@app.py:3:3": 4, "<lambda>@app.py:9:9": 3,
                      "<module>@lib/a/__init__.py:1:1": 2, "<module>@lib/b/__init__.py:1:1": 1})
    assert self_samples(tool) == {
        ("<lambda> [app.py:3]", "app.py"): 4, ("<lambda> [app.py:9]", "app.py"): 3,
        ("<module>", "a/__init__.py"): 2, ("<module>", "b/__init__.py"): 1}


def changed(tool, old, new):
    report = json.loads(tool("diff", old, new, "--json").stdout)
    return {row["name"]: row["self"]["verdict"] for row in report["functions"]
            if row["self"]["verdict"] in ("faster", "slower")}


def test_diff_matches_by_name_and_file_when_lines_move(tool, built):
    def version(folder, shift, lengths):
        places = [("work", "app.js", 3), ("work", "util.js", 3), ("(anonymous)", "app.js", 8),
                  ("(anonymous)", "app.js", 12)]
        return recording(built, {
            f"{name}@/{folder}/{file}:{line + shift}:{line + shift}": length
            for (name, file, line), length in zip(places, lengths)}, folder)

    old = version("old", 0, [600, 300, 400, 200])
    assert changed(tool, old, version("moved", 1, [600, 300, 400, 200])) == {}
    assert changed(tool, old, version("slower", 1, [600, 900, 400, 200])) == {
        "work [util.js]": "slower"}


def test_diff_ignores_the_position_in_a_name_from_a_perf_map(tool, built):
    def version(line):
        return recording(built, {f"JS:*work app.js:{line}:14@[jit]:0:0": 600,
                                 f"JS:*rest app.js:{line + 9}:14@[jit]:0:0": 300}, f"at{line}")

    assert changed(tool, version(3), version(4)) == {}
