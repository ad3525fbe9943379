"""Stacks are whole and right where call-frame rules are missing or the copy is too short."""
import json
import platform
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import ROOT, run
from support.profiler import Profiler, wait_until

HERE = ROOT / "tests/stacks"
NO_RULES = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
WITH_FP, WITHOUT_FP = "-fno-omit-frame-pointer", "-fomit-frame-pointer"

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86-64 code")


@pytest.fixture(scope="module")
def decoder(built):
    if run(built / "tests/stacks/test-derived-rules", status=None).returncode == 77:
        pytest.skip("built without a decoder of instructions")


def build(*flags, compiler="gcc", sources=("shapes.c",)):
    run(compiler, "-O2", "-pthread", *flags, *(HERE / name for name in sources), "-o", "program")
    return Path("program").resolve()


def callers_of(stacks, function):
    """Each way in which the function was seen to be reached, as "root;...;caller"."""
    return {";".join(stack[:stack.index(function)]) for stack in stacks if function in stack}


def assert_reached(stacks, function, pattern):
    """It was sampled, and only ever under a whole stack that ends so."""
    ways = callers_of(stacks, function)
    assert ways
    assert not [way for way in ways if not re.fullmatch(rf"(?!\[truncated)(.*;)?{pattern}", way)]


@pytest.mark.parametrize("flags", [[], ["-gz"]], ids=["plain", "compressed"])
def test_debug_frame(profiler, flags):
    profiler.record(build("-g", WITHOUT_FP, *NO_RULES, *flags), "plain")
    assert_reached(profiler.stacks(), "leaf", "main;middle")
    # Only the start-up code of a library has no rules at all.
    assert profiler.report()["inferred"] < 5


def test_debug_frame_of_dropped_code_hides_no_rules(perf):
    """The linker leaves the rules of a function that it drops, as if that began at address 0."""
    Path("dropped.c").write_text('void dropped(void) { __asm__(".skip 65536"); }')
    perf.record(build("-g", WITHOUT_FP, *NO_RULES, "-ffunction-sections", "-Wl,--gc-sections",
                      "dropped.c"), "plain")
    assert_reached(perf.stacks(), "leaf", "main;middle")
    assert perf.report()["inferred"] < 5


@pytest.mark.parametrize("shape, callers", [("plain", "main;middle"),
                                            ("medium", "main;medium_frame;grows_frame")])
def test_compiled_code_without_rules(profiler, decoder, shape, callers):
    profiler.record(build(WITHOUT_FP, *NO_RULES), shape)
    assert_reached(profiler.stacks(), "leaf", callers)
    report = profiler.report()
    assert report["inferred"] > 0.8 * report["samples"]


@pytest.mark.parametrize("level", ["-O0", "-O2", "-Os"])
def test_stripped_code_without_rules_has_a_row_for_each_function(perf, decoder, level):
    program = build(level, WITHOUT_FP, *NO_RULES)
    names = {f"program+{int(line.split()[0], 16):#x}": line.split()[2]
             for line in run("nm", "--defined-only", program).stdout.splitlines()}
    run("strip", program)
    perf.record(program, "huge")
    stack = max(perf.stacks().items(), key=lambda item: item[1])[0]
    assert [names.get(frame) for frame in stack[-2:]] == ["huge_frame", "leaf"]
    assert len({other[-1] for other in perf.stacks() if other[:-1] == stack[:-1]}) == 1


@x86_only
def test_generated_code_is_whole_from_its_first_sample(profiler, decoder):
    def has_read_all_samples():
        return profiler.recorded_so_far()["samples"] and "finish" in profiler.stacks().names()

    program = build(WITHOUT_FP, sources=("jit.c",))
    with profiler.start("-q", program, stdin=subprocess.PIPE) as record:
        wait_until(has_read_all_samples)
        record.communicate()
    assert_reached(profiler.stacks(), "helper", r"main;run;\[generated code\]")


def test_a_hole_in_one_stack_is_filled_in_the_other_threads(perf):
    perf.record(build(WITHOUT_FP), "holes")
    assert_reached(perf.stacks(), "late_leaf", "late_thread;has_hole")


@pytest.mark.parametrize("link", ["-static", "-pie"])
@pytest.mark.parametrize("shape, pattern", [
    ("plain", "_start;[^;]+;main;middle"),
    ("thread", "[^;]+;[^;]+;in_thread;middle"),
    ("signal", r"main;raises;raise;[^;]+;\[signal\];on_signal;middle")])
def test_musl(perf, decoder, link, shape, pattern):
    perf.record(build(link, compiler="musl-gcc"), shape)
    assert_reached(perf.stacks(), "leaf", pattern)


@pytest.mark.parametrize("fp", [WITH_FP, WITHOUT_FP])
def test_assembly(profiler, decoder, fp):
    profiler.record(build(fp, sources=("calls_assembly.c", "assembly.S")))
    stacks = profiler.stacks()
    for name in ("saves_registers", "aligns_by_register", "aligns_by_memory", "jumps_by_table",
                 "calls_subroutine", "has_wrong_rules"):
        assert_reached(stacks, name, "main;outer;caller")
    assert stacks.share("main", "outer", "caller", "uses_red_zone") > 5
    assert stacks.share("decoy", "uses_red_zone") < 1
    assert stacks.share("[generated code]") > 5
    assert not [way for way in callers_of(stacks, "[generated code]")
                if not way.endswith(("main;outer;caller", "[truncated]"))]


def test_two_callers_take_turns_at_a_function_that_reads_below_its_stack_pointer(perf, decoder):
    """With AVX2, SHA-512 has such rules, and each caller leaves a return address in its frame."""
    perf.record("openssl", "speed", "-seconds", 1, "-bytes", 256, "sha512")
    assert perf.stacks().share("[truncated]") < 3


def test_a_sleeper_in_code_without_rules(perf, decoder):
    Path("sleeper.c").write_text(
        "#include <stdio.h>\n__attribute__((noinline)) int waits(void) { return getchar() + 1; }\n"
        "int main(void) { return waits() != 0; }\n")
    program = build("-static", "sleeper.c", compiler="musl-gcc", sources=())
    with perf.start("--wall", "-q", program, stdin=subprocess.PIPE) as record:
        wait_until(lambda: (perf.recorded_so_far().get("wall") or {}).get("waits"))
        record.communicate()
    assert_reached(perf.stacks(), "waits", "_start;[^;]+;main")


def test_frame_pointers_lead_past_a_frame_larger_than_the_copy(profiler):
    profiler.record(build(WITH_FP), "huge")
    stacks = profiler.stacks()
    assert [stacks.share("main", caller, "huge_frame", "leaf")
            for caller in ("first_caller", "second_caller")] == pytest.approx([50, 50], abs=15)


def without_lateness(stacks):
    """A thread's base is read from the process, which may have ended before its first samples are
    read. Such a stack has all its other frames."""
    return [stack[1:] if stack[0] == "[truncated]" else stack for stack in stacks]


@x86_only
@pytest.mark.parametrize("shape, pattern", [
    ("huge", r"main;\[more frames\];huge_frame"),
    ("huge-thread", "huge_thread"),
    ("recursion", r"main;starts_recursion;recurse;\[more frames\](;recurse)+"),
    ("mutual", r"main;even;\[more frames\](;odd|;even)+")])
def test_the_call_graph_proves_outer_frames(perf, shape, pattern):
    perf.record(build(WITHOUT_FP), shape)
    stacks = perf.stacks()
    assert_reached(without_lateness(stacks), "leaf", pattern)
    assert stacks.share("[truncated]", "leaf") < stacks.share("leaf") / 2


def test_the_only_direct_caller_is_not_assumed(perf):
    result = perf.record(build(WITHOUT_FP), "pointer")
    assert callers_of(perf.stacks(), "leaf") == {"[truncated];pointed_at"}
    assert "deeper than" in result.stderr


@pytest.mark.parametrize("ballast", [1, 9 << 20], ids=["small file", "too large to search"])
def test_a_function_that_starts_one_thread_may_have_a_caller_in_another(perf, ballast):
    Path("ballast.c").write_text(f"const char ballast[{ballast}] = {{1}};")
    perf.record(build(WITHOUT_FP, "ballast.c"), "two-roles")
    assert callers_of(perf.stacks(), "leaf") == {"[truncated];has_two_roles"}


@x86_only
@pytest.mark.parametrize("worker", ["large_worker", "deep_worker"])
def test_a_function_that_starts_one_thread_may_be_called_by_pointer_in_another(perf, worker):
    perf.record(build(WITHOUT_FP), worker)
    ways = callers_of(perf.stacks(), "second_leaf")
    assert ways and all(way.startswith(f"[truncated];{worker}") for way in ways)


def test_callers_that_take_turns_at_a_deep_recursion_are_not_guessed(perf):
    perf.record(build(WITHOUT_FP, sources=("turns.c",)), 100)
    stacks = perf.stacks()
    for leaf in ("first_leaf", "second_leaf"):
        ways = callers_of(stacks, leaf)
        assert ways and all(re.match(r"\[truncated\];(enter|descend);", way) for way in ways)


@pytest.mark.parametrize("kib", [100, 600], ids=["at each period", "at the ticks"])
def test_by_default_a_deep_thread_copies_its_own_stack(auto, perf, kib):
    auto.record(build(WITHOUT_FP, sources=("turns.c",)), kib, 10)
    stacks = auto.stacks()
    whole = Counter()
    for stack, count in stacks.items():
        for side in ("first", "second"):
            if f"{side}_leaf" in stack and stack[0] != "[truncated]":
                assert f"{side}_caller" in stack and "main" in stack, stack
                whole[side] += count
    assert sum(whole.values()) > sum(stacks.values()) / 2 and len(whole) == 2


def test_frames_added_to_a_shortened_copy_agree_with_the_whole_copy(perf, decoder, built):
    result = run(*perf.prefix, built / "tests/stacks/judge", "--cut", 16,
                 build(WITHOUT_FP, sources=("turns.c",)), 48)
    totals = json.loads(Path("judged.json").read_text())
    assert totals["samples"] and totals["wrong"] == 0, result.stderr


def test_the_timer_engine_copies_deep_stacks_whole(timer):
    timer.record(build(WITHOUT_FP), "recursion")
    assert ";".join(max(timer.stacks().items(), key=lambda item: item[1])[0]).endswith(
        "main;starts_recursion" + ";recurse" * 1001 + ";leaf")


@pytest.mark.parametrize("flags", [[], ["--stripped"]], ids=["with symbols", "stripped"])
def test_inference_agrees_with_the_rules(perf, decoder, built, flags):
    script = ("import json, decimal, time\nwhile time.process_time() < 0.7: "
              "sorted(json.loads(json.dumps([str(decimal.Decimal(i) / 7) for i in range(99)])))")
    result = run(*perf.prefix, built / "tests/stacks/judge", *flags, "/usr/bin/python3", "-c",
                 script)
    totals = json.loads(Path("judged.json").read_text())
    assert totals["inferred"] > 200 and totals["wrong"] == 0, result.stderr
    assert totals["whole"] > 0.97 * totals["samples"], result.stderr


def record_go(perf, shape):
    run("go", "build", "-o", "program", HERE / "corners.go", timeout=300)
    perf.record(Path("program").resolve(), shape)
    return perf.stacks()


@x86_only
def test_frame_pointers_lead_out_of_the_copying_routine_of_go(perf):
    assert_reached(record_go(perf, "copies"), "runtime.duffcopy",
                   r"(main\.main;main\.hugeFrame;main\.copies|runtime\.[^;]+)")


@x86_only
def test_go_is_unwound_while_it_starts_a_thread(perf, ownperf):
    """Without dropping privileges, since the time is the kernel's."""
    stacks = record_go(Profiler(ownperf, perf.engine, ()), "threads")
    if not any("kernel_clone" in stack for stack in stacks):
        pytest.skip("the kernel is not sampled, or its names are hidden")
    assert_reached(stacks, "kernel_clone", r"runtime\.newosproc;runtime\.clone[^;]*;.*")
