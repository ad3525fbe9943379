"""The cache only ever saves time: it is private and bounded, and may be damaged or missing."""
import os

import pytest
from small_programs import build
from support import run
from support.profiler import Profiler

# Enough debug information for a section of it to be cached.
SOURCE = ("enum many {" + ",".join(f"a_name_that_takes_up_room_{n}" for n in range(25000))
          + """} many;
static INLINED void inner(void) { BURN(250); }
int main(void) { inner(); }
""")
OTHER_UNIT = "static INLINED void step(void) { BURN(1); }\nvoid other(void) { step(); step(); }\n"


@pytest.fixture
def cache(scratch, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(scratch))
    return scratch / "ownperf"


@pytest.fixture
def tool(ownperf, cache):
    return Profiler(ownperf, "auto").shallow()


def test_inflated_sections(tool, cache):
    build("gcc", {"app.c": SOURCE}, "-g", "-gz")
    tool.record("./app", flags=["-q"])
    expected = tool.stacks()
    assert expected.share("main", "inner") > 90
    entries = {path: path.read_bytes() for path in cache.glob("*.section")}
    assert entries and not any(path.stat().st_mode & 0o077 for path in [cache, *entries])

    for path in entries:
        os.utime(path, (0, 0))
    inodes = [path.stat().st_ino for path in entries]
    assert tool.stacks() == expected
    assert all(path.stat().st_mtime for path in entries), "the entries were not used"
    assert [path.stat().st_ino for path in entries] == inodes

    for damage in (lambda data: data.replace(b"inner", b"wrong"), lambda data: data[:2]):
        for path, data in entries.items():
            path.write_bytes(damage(data))
        assert tool.stacks() == expected
        assert {path: path.read_bytes() for path in entries} == entries

    # What was used longest ago makes room.
    for path in entries:
        path.unlink()
    for age, name in enumerate(["older", "newer"]):
        (cache / name).touch()
        os.truncate(cache / name, 64 << 20)
        os.utime(cache / name, (age, age))
    assert tool.stacks() == expected
    assert not (cache / "older").exists() and (cache / "newer").exists()

    # A folder that others can reach is left alone.
    run("rm", "-r", cache)
    cache.mkdir()
    cache.chmod(0o777)
    assert tool.stacks() == expected
    assert not list(cache.iterdir())


@pytest.mark.parametrize("flags, way", [("-gdwarf-5", "one at a time"),
                                        ("-gdwarf-4 -gz", "one at a time"),
                                        ("-flto -rdynamic", "all at once")])
def test_large_debug_information_is_read_by_units(built, cache, flags, way):
    build("gcc", {"app.c": SOURCE, "other.c": OTHER_UNIT}, "-g", *flags.split())
    for _ in ("the cache is filled", "and is used"):
        assert run(built / "tests/names/single-units", "app").stdout.strip() == way

    # Damage is noticed in the part that is read.
    for path in cache.glob("*.section"):
        sound = path.read_bytes()
        middle = len(sound) // 2
        path.write_bytes(sound[:middle] + bytes(100) + sound[middle + 100:])
        assert run(built / "tests/names/single-units", "app").stdout.strip() == way
        assert path.read_bytes() == sound
