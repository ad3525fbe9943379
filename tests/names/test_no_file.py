"""Code that has no file to open by its path, and advice that fits what is missing."""
import os
import shutil
import subprocess

import pytest
from small_programs import build
from support import run
from support.profiler import Profiler, Stacks, perf_allowed

LIBRARY = {"lib.c": """
static APART void inner(void) { for (int i = 0; i < 3000000; i++) STAY; }
void entry(void) { inner(); STAY; }
"""}
LAYOUTS = {"usual": [], "lld": ["-fuse-ld=lld"], "one segment": ["-Wl,-z,noseparate-code"]}


def build_library(*flags):
    build("gcc", LIBRARY, "-g", "-shared", "-fPIC", *flags, output="lib.so")


def after_loading(profiler, *arguments):
    """The stacks, less those of copying the library, which takes as long as the disk does."""
    return Stacks({stack: weight for stack, weight in profiler.stacks(*arguments).items()
                   if "load_copy" not in stack})


@pytest.fixture
def loader(built):
    return built / "tests/names/no-file"


@pytest.mark.parametrize("kind, identity", [("memfd", "none"), ("deleted", "sha1")])
def test_a_file_that_is_still_open(profiler, loader, kind, identity):
    build_library(f"-Wl,--build-id={identity}")
    profiler.record(loader, kind, "keep", "lib.so")
    assert after_loading(profiler).share("main", "entry", "inner") > 90
    modules = {row["name"]: row["module"] for row in profiler.report()["functions"]}
    assert modules["inner"] == {"memfd": "memfd:plugin", "deleted": "copy.so"}[kind]


@pytest.mark.parametrize("profiler", ["auto", "timer"], indirect=True)
@pytest.mark.parametrize("kind", ["memfd", "deleted"])
def test_a_file_that_the_program_lets_go_of(profiler, loader, kind):
    build_library()
    profiler.record(loader, kind, "close", "lib.so")
    assert after_loading(profiler).share("main", "entry", "inner") > 90


@pytest.mark.parametrize("kind, layout", [("memfd", "usual"), ("deleted", "lld")])
def test_a_file_that_is_left_only_in_memory(profiler, loader, kind, layout):
    build_library(*LAYOUTS[layout])
    os.truncate("lib.so", 17 << 20)  # too large to be copied
    profiler.record(loader, kind, "close", "lib.so")
    assert after_loading(profiler).share("main", "entry") > 90
    text = profiler("report").stdout
    assert "--symbols DIR with a copy" in text and "package" not in text and "JIT" not in text

    os.mkdir("symbols")
    shutil.copy("lib.so", "symbols")
    assert after_loading(profiler, "--symbols", "symbols").share("main", "entry", "inner") > 90


@pytest.mark.parametrize("profiler, layout", [
    *[("perf", layout) for layout in LAYOUTS], ("timer", "usual")], indirect=["profiler"])
def test_code_moved_to_anonymous_memory(profiler, loader, layout):
    build_library(*LAYOUTS[layout])
    profiler.record(loader, "moved", "./lib.so")
    assert after_loading(profiler).share("main", "entry", "inner") > 90


@pytest.mark.parametrize("profiler", ["perf"], indirect=True)
def test_code_moved_before_attaching(profiler, loader):
    build_library()
    command = [*profiler.prefix, loader, "moved", "./lib.so", "60000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            profiler("record", "-p", process.pid, "-d", "0.5")
        finally:
            process.kill()
    assert after_loading(profiler).share("main", "entry", "inner") > 90


def test_generated_code_in_the_place_of_an_unloaded_library_is_not_named(profiler, loader):
    build_library()
    profiler.record(loader, "reused", "./lib.so")
    assert not {"entry", "inner"} & profiler.stacks().names()


def test_advice_for_generated_code_fits_the_runtime(ownperf, scratch, loader):
    if not perf_allowed(ownperf):
        pytest.skip("perf events are denied here")
    build_library()
    shutil.copy(loader, "java")
    tool = Profiler(ownperf, "perf")
    tool.record("./java", "reused", "./lib.so")
    text = tool("report").stdout
    assert "DumpPerfMapAtExit" in text and "--perf-basic-prof" not in text


def test_advice_for_a_program_of_the_users_own(auto):
    build("gcc", {"app.c": "APART void work(void) { BURN(100); } int main(void) { work(); }"})
    auto.record("./app")
    assert "built without -g" in auto("report", "-f", "work").stdout
    run("strip", "app")
    auto.record("./app")
    text = auto("report").stdout
    assert "It was stripped" in text and "--symbols DIR" in text and "package" not in text
    os.unlink("app")
    assert "deleted or replaced" in auto("report").stdout
