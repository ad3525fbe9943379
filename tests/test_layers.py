"""scripts/check_layers.py, on small made-up trees."""
import sys

import pytest
from support import ROOT, run

pytestmark = pytest.mark.quick

# What each file includes. None of this is a fault.
SOUND = {
    "base/vec.h": ["<stdlib.h>"],
    "os/clock.h": ['"base/vec.h"'],
    "unwind/walk.h": ['"symbols/table.h"'],
    "symbols/table.h": ['"os/clock.h"'],
    "sources/source.h": ['"unwind/walk.h"'],
    "sources/perf/ring.h": ['"sources/source.h"'],
    "sources/perf/perf.c": ['"ring.h"'],
    "sources/wall/wall.c": ['"sources/source.h"'],
    "cli/cli.h": ["<ownperf/ownperf.h>"],
    "cli/main.c": ['"cli/cli.h"'],
}


def check(folder, files, status):
    for name, headers in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("".join(f"#include {header}\n" for header in headers))
    result = run(sys.executable, ROOT / "scripts/check_layers.py", folder, status=status)
    return result.stderr.splitlines()


def test_a_sound_tree_passes(tmp_path):
    assert check(tmp_path, SOUND, status=0) == []


@pytest.mark.parametrize("name, header, said", [
    ("base/vec.c", '"os/clock.h"', "os/clock.h, which is in a higher layer"),
    ("base/vec.c", "<os/clock.h>", "os/clock.h, which is in a higher layer"),
    ("base/vec.c", '"../os/clock.h"', "os/clock.h, which is in a higher layer"),
    ("cli/list.c", '"base/vec.h"', "base/vec.h, but the command uses only the public API"),
    ("sources/wall/waits.c", '"sources/perf/ring.h"',
     "sources/perf/ring.h, but no source may name another"),
    ("misc/odds.c", '"base/vec.h"', "base/vec.h, but one of their folders has no layer"),
])
def test_a_forbidden_include_is_named(tmp_path, name, header, said):
    [line] = check(tmp_path, {**SOUND, name: ["<stdio.h>", header]}, status=1)
    assert line.startswith(f"src/{name}:2: includes {said}")


def test_a_circle_within_a_layer_is_named_whole(tmp_path):
    lines = check(tmp_path, {**SOUND, "symbols/table.c": ['"unwind/walk.h"']}, status=1)
    assert lines == ["src/symbols/table.c:1: includes unwind/walk.h, which is part of a circle",
                     "src/unwind/walk.h:1: includes symbols/table.h, which is part of a circle"]
