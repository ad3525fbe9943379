"""Lines and inlined calls from each form of debug information, and the cause when it is unread."""
import os
import re
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from small_programs import build, build_id
from support import run

# The inlined calls have several ranges each, and the sampled unit is not the first.
SOURCES = {
    "shared.h": """
struct Ledger { long rows[4], total; const char *owner, *currency; };
extern volatile int rare;
void report_rare();
namespace books {
INLINED void add_rows(Ledger *l) {
    if (__builtin_expect(rare, 0)) report_rare();
    BURN(250);
    l->total++;
}
INLINED void settle(Ledger *l) { if (__builtin_expect(rare, 0)) report_rare(); add_rows(l); }
}
""",
    "first.cc": """#include "shared.h"
volatile int rare;
APART void report_rare() { rare = 0; }
APART void never(Ledger *l) { books::settle(l); STAY; }
""",
    "second.cc": """#include "shared.h"
APART void close_year(Ledger *l) { books::settle(l); STAY; }
int main() { Ledger l = {}; close_year(&l); STAY; }
""",
}
HOT_LINE = 8


def make(*flags, compiler="g++", output="app"):
    build(compiler, SOURCES, "-g", *flags, output=output)


def assert_whole(tool, *arguments, **options):
    stacks = tool.stacks(*arguments, **options)
    assert stacks.share("main", "close_year", "books::settle", "books::add_rows") > 90, stacks
    report = tool.report("-f", "books::add_rows", *arguments, **options)
    hottest = report["function"]["lines"][0]
    assert (Path(hottest["file"]).name, hottest["line"]) == ("shared.h", HOT_LINE)
    assert not report["warnings"]


def assert_explained(tool, *causes, **options):
    """Every way to read the recording tells the cause, and none invents a name."""
    assert "books::add_rows" not in tool.stacks(**options).names()
    for text in (tool("report", **options).stdout,
                 tool("export", "-o", "out.folded", **options).stderr,
                 str(tool.report(**options)["warnings"])):
        assert all(cause in text for cause in causes), text


@pytest.mark.parametrize("kind", ["zstd", "zlib-gnu"])
def test_compressed_sections(auto, kind):
    make()
    run("objcopy", f"--compress-debug-sections={kind}", "app")
    auto.record("./app")
    assert_whole(auto)


def test_sections_that_cannot_be_inflated(auto):
    make()
    run("objcopy", "--compress-debug-sections=zstd", "app")
    auto.record("./app")
    sound = Path("app").read_bytes()
    sections = run("readelf", "-SW", "app").stdout
    at = int(re.search(r"\.debug_info +\w+ +\w+ (\w+)", sections)[1], 16)
    for offset, change, cause in [(0, b"\x07", "neither zlib nor zstd"),
                                  (8, b"\xff" * 8, "is damaged"),
                                  (24, b"junk", "is damaged")]:
        damaged = bytearray(sound)
        damaged[at + offset:at + offset + len(change)] = change
        Path("app").write_bytes(damaged)
        assert_explained(auto, cause)


@pytest.mark.parametrize("compiler, version, packer", [
    ("g++", 4, "dwp"), ("g++", 5, "llvm-dwp"), ("clang++", 5, "llvm-dwp")])
def test_split_dwarf(auto, compiler, version, packer):
    for name, text in SOURCES.items():
        Path(name).write_text(text)
    for unit in ("first", "second"):
        build(compiler, {f"{unit}.cc": SOURCES[f"{unit}.cc"]}, "-c", "-gsplit-dwarf",
              f"-gdwarf-{version}", "-g", output=f"{unit}.o")
    run(compiler, "first.o", "second.o", "-o", "app")
    auto.record("./app")
    assert_whole(auto)

    run(packer, "first.dwo", "second.dwo", "-o", "package")
    os.rename("first.dwo", "second.dwo")
    assert_explained(auto, "second.dwo", "another build")
    os.unlink("second.dwo")
    assert_explained(auto, "second.dwo", "no .dwp")
    os.rename("package", "app.dwp")
    assert_whole(auto)


def test_a_program_that_was_rebuilt_since(auto):
    make()
    auto.record("./app")
    make("-O1")
    assert_explained(auto, "Another build", "--symbols DIR")


def share_with_dwz(*flags):
    """Leaves app, whose debug information is partly in common/shared.debug."""
    make()
    shutil.copy("app", "twin")
    os.mkdir("common")
    run("dwz", *flags, "-m", "common/shared.debug", "app", "twin")


@pytest.mark.parametrize("form, compression", [([], "zlib"), (["-5"], "none"), (["-5"], "zstd")])
def test_a_relative_link_to_what_dwz_shares(auto, form, compression):
    share_with_dwz("-r", *form)
    for path in ("app", "common/shared.debug"):
        run("objcopy", f"--compress-debug-sections={compression}", path)
    auto.record("./app")
    assert_whole(auto)

    os.renames("common/shared.debug", "symbols/deep/renamed")
    assert_explained(auto, "common/shared.debug", "dwz")
    shutil.copy("app", "symbols")
    assert_whole(auto, "--symbols", "symbols")


def test_a_shared_file_of_another_build_is_not_used(auto):
    share_with_dwz("-r")
    auto.record("./app")
    for name in ("one", "two"):
        make("-Dadd_rows=impostor", output=name)
    run("dwz", "-m", "common/shared.debug", "one", "two")
    assert_explained(auto, "another build")


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def debuginfod(scratch):
    """The protocol is a plain GET, so the directory `served` on loopback will do."""
    with HTTPServer(("127.0.0.1", 0), partial(Quiet, directory=scratch / "served")) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.02])
        thread.start()
        yield lambda cache: {"PATH": os.environ["PATH"],
                             "DEBUGINFOD_CACHE_PATH": str(scratch / cache),
                             "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()
        thread.join()


def serve(path):
    os.renames(path, f"served/buildid/{build_id(path)}/debuginfo")


def test_both_files_from_debuginfod(auto, debuginfod):
    share_with_dwz("-M", "/usr/lib/debug/.dwz/ownperf-test.debug")
    run("objcopy", "--only-keep-debug", "--compress-debug-sections", "app", "app.debug")
    run("strip", "app")
    auto.record("./app")
    assert "debuginfod does not have it" in auto("report", env=debuginfod("first")).stdout
    serve("app.debug")
    assert_explained(auto, "ownperf-test.debug", "debuginfod does not have it",
                     env=debuginfod("second"))
    serve("common/shared.debug")
    assert_whole(auto, env=debuginfod("third"))
