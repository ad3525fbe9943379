"""Go programs, whose names and unwind rules are in a table of their own."""
import platform
import re
import subprocess
from pathlib import Path

import pytest
from support import run
from support.profiler import wait_until

SOURCE = """package main
import "syscall"
var sink uint64
//go:noinline
func leaf() { x := sink; for i := 0; i < 1e8; i++ { x = x*6364136223846793005 + 1 }; sink = x }
//go:noinline
func caller() { leaf(); sink++ }
//go:noinline
func wait() { syscall.Read(0, make([]byte, 1)); sink++ }
func main() { caller(); wait() }
"""
MAIN = ("runtime.goexit", "runtime.main", "main.main")


def build(*flags, cgo=False):
    Path("main.go").write_text(SOURCE.replace("import", 'import "C"\nimport') if cgo else SOURCE)
    run("go", "build", *flags, "-o", "program", "main.go", timeout=300)
    return Path("program").resolve()


def begins_with(stacks, *names):
    return any(tuple(name.removesuffix(".abi0") for name in stack[:len(names)]) == names
               for stack in stacks)


@pytest.mark.parametrize("flags, cgo", [
    ([], False), (["-ldflags=-s -w"], False), (["-ldflags=-s -w"], True)],
    ids=["plain", "stripped", "stripped cgo"])
def test_stacks_are_whole_and_named(perf, flags, cgo):
    """`leaf` makes no frame record, so frame pointers would skip its caller."""
    def has_seen_the_wait():
        return perf.recorded_so_far()["samples"] and begins_with(
            (stack for stack in perf.stacks() if stack[-1] == "[off-cpu]"), *MAIN, "main.wait")

    with perf.start("--wall", "-q", build(*flags, cgo=cgo), stdin=subprocess.PIPE) as record:
        wait_until(has_seen_the_wait)
        record.communicate()
    stacks = perf.stacks()
    assert begins_with(stacks, *MAIN, "main.caller", "main.leaf")
    assert not begins_with(stacks, *MAIN, "main.leaf")


def test_a_table_is_found_among_other_data(perf):
    """That is where a C linker puts it in a position-independent program."""
    program = build("-ldflags=-s -w")
    image = program.read_bytes()
    assert b".gopclntab\0.s" in image
    program.write_bytes(image.replace(b".gopclntab\0.s", b".data.rel.ro\0"))
    perf.record(program, input="")
    assert "main.caller" in perf.stacks().names()


SWITCHES = """package main
// static void in_c(void) { for (volatile long i = 0; i < 100000000; i++) {} }
import "C"
import ("runtime"; "time")
//go:noinline
func walks() { for i := 0; i < 200000; i++ { runtime.Callers(0, make([]uintptr, 8)) } }
//go:noinline
func asksTime() { for i := 0; i < 2000000; i++ { time.Now() } }
//go:noinline
func callsC() { C.in_c() }
func main() { walks(); asksTime(); callsC() }
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86-64 code")
def test_stacks_cross_to_the_threads_own(perf):
    Path("main.go").write_text(SWITCHES)
    run("go", "build", "-o", "program", "main.go", timeout=300)
    perf.shallow().record(Path("program").resolve())
    stacks = perf.stacks("--no-debug-info")
    lines = [";".join(stack).replace(".abi0", "") for stack in stacks]
    for way in ("main.walks;runtime.callers;runtime.systemstack;runtime.callers.func1",
                "main.asksTime;time.Now;time.now;[^r]", "main.callsC;.*;runtime.asmcgocall;.*in_c"):
        assert any(re.match(";".join(MAIN) + ";" + way, line) for line in lines), way
    assert stacks.share("[truncated]") < 2
