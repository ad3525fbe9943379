"""What the libraries export and import."""
import re

import pytest
from installed import needed_by
from support import BUILD, ROOT, run

HEADERS = "".join(path.read_text() for path in ROOT.glob("include/ownperf/**/*.h"))


def exported_by(library):
    lines = run("nm", "--dynamic", "--defined-only", BUILD / library).stdout.splitlines()
    return [line.split()[2] for line in lines if line.split()[1] != "A"]


@pytest.mark.parametrize("library", ["libownperf-core.so", "libownperf-preload.so",
                                     "libownperf-locks.so", "libownperf-heap.so"])
def test_what_runs_in_any_program_needs_only_libc(library):
    assert [name for name in needed_by(BUILD / library)
            if not name.startswith("ld-linux")] == ["libc.so.6"]


@pytest.mark.parametrize("library", ["libownperf-core.so", "libownperf.so"])
def test_only_declared_and_versioned_names_are_exported(library):
    for symbol in exported_by(library):
        name, _, version = symbol.partition("@@")
        if name.startswith("ownperf_private_"):
            assert version == "OWNPERF_PRIVATE", symbol
        else:
            assert re.fullmatch(r"OWNPERF_\d+", version), symbol
            assert re.search(rf"OWNPERF_API\s[^;(]*\b{name}\b", HEADERS), symbol


def test_each_private_export_is_used_by_another_part():
    private = {symbol.partition("@")[0] for library in ("libownperf-core.so", "libownperf.so")
               for symbol in exported_by(library) if symbol.startswith("ownperf_private_")}
    imports = run("nm", "--dynamic", "--undefined-only", BUILD / "libownperf.so",
                  BUILD / "ownperf-writer").stdout
    # The heap's library exports two that the collector looks for.
    private |= {"ownperf_private_heap_host", "ownperf_private_heap_start"}
    assert private == set(re.findall(r"ownperf_private_\w+", imports))


def test_each_export_for_inline_code_is_used_by_it():
    names = re.findall(r"OWNPERF_API\s[^;(]*\b(ownperf_inline_\w+)(?:\(| __attribute__)", HEADERS)
    assert names and [name for name in names if len(re.findall(rf"\b{name}\b", HEADERS)) < 2] == []


def test_every_declared_function_is_exported():
    exported = {symbol.partition("@")[0] for library in ("libownperf-core.so", "libownperf.so")
                for symbol in exported_by(library)}
    declared = set(re.findall(r"OWNPERF_API\s[^;(]*\b(ownperf_\w+)\(", HEADERS))
    assert len(declared) > 30 and declared <= exported


@pytest.mark.parametrize("compiler, language, standard",
                         [("cc", "c", "c11"), ("clang++", "c++", "c++11")])
def test_each_header_compiles_alone(compiler, language, standard):
    headers = [path for path in ROOT.glob("include/ownperf/*.h")
               if not path.stem.endswith(("_inline", "_macros"))]
    run(compiler, "-fsyntax-only", f"-std={standard}", "-Wall", "-Wextra", "-Werror",
        "-Wno-unused-function", f"-I{ROOT}/include", "-x", language, *headers)


def test_the_command_starts_without_the_web_server_and_tls():
    assert not re.search("microhttpd|gnutls|curses|tinfo", run("ldd", BUILD / "ownperf").stdout)
