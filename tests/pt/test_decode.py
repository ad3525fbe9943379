"""Decoding software-encoded traces of a real execution, and traces from real hardware."""
import json
import os
import random
import re
import struct
from collections import Counter
from pathlib import Path

import pytest
from pt import fake_machine
from pt.truth import causes, check_honest, number_of, stretches
from support import ROOT, run

TRACE, TEXT = Path("ownperf.data/kernel/1.pt"), Path("ownperf.data/kernel/text")


def test_instructions_are_exactly_those_that_ran(replay, decode, execution):
    truth = replay(calls=12, interrupt=3, sleep=5)
    decoded = decode("--instructions")
    check_honest(decoded, truth)
    assert (decoded["whole"], decoded["instructions"]) == (12, sum(len(c.steps) for c in truth))
    for call, real in zip(decoded["calls"][:4], truth):
        for item, step in zip(call["trace"], real.steps):
            assert bytes.fromhex(item["bytes"]) == execution.byte_at(step.address, step.size)
            assert item["function"] == execution.function_at(step.address)
            assert item["kind"] == step.kind.rstrip("*").replace("leave", "far-return")


def test_tree_has_the_calls_that_were_made(replay, decode, execution):
    truth = replay(calls=8)
    calls = decode()["calls"]
    nest = [(depth, "nest") for depth in range(4, 11)]
    leaves = [(depth, "leaf") for depth in range(11, 4, -1)]
    assert [(f["depth"], f["function"]) for f in calls[0]["trace"]] == [
        (0, "entry_SYSCALL_64"), (1, "do_syscall_64"), (2, "dispatch"), (3, "sys_nest"),
        *nest, *leaves]

    for call, real in zip(calls, truth):
        assert call["instructions"] == call["trace"][0]["instructions"] == len(real.steps)
        called = Counter(execution.function_at(after.address)
                         for step, after in zip(real.steps, real.steps[1:])
                         if step.kind.startswith("call"))
        shown = Counter(f["function"] for f in call["trace"])
        assert all(shown[name] >= n for name, n in called.items() if "thunk" not in name)
        assert shown["compare"] == called["compare"]


def test_tree_is_timed_and_shows_sleeps_and_interrupts(replay, decode):
    truth = replay(calls=8, sleep=1, interrupt=1)
    for call, real in zip(decode()["calls"], truth):
        assert call["state"] == "whole" and call["instructions"] == len(real.steps)
        root = call["trace"][0]
        # The rig enters the kernel 60 ns before the call, and runs two instructions a nanosecond.
        assert root["start_ns"] == pytest.approx(call["start_ns"] - 60, abs=5)
        assert root["duration_ns"] == pytest.approx(50120 + len(real.steps) / 2, abs=20)
        (sleep,) = [f for f in call["trace"] if f["function"] == "[off the CPU]"]
        assert sleep["duration_ns"] == pytest.approx(50000, abs=5)
        assert [f["function"] for f in call["trace"] if "interrupt" in f] == ["asm_sysvec_timer"]
        open_until = []
        for f in call["trace"]:
            open_until[f["depth"]:] = [f["start_ns"] + f["duration_ns"]]
            assert open_until == sorted(open_until, reverse=True)
            if f["function"] == "compare" and f["duration_ns"] < 50000:
                assert f["duration_ns"] <= 60


@pytest.mark.parametrize("cpu", [(6, 0xcf, 2), (6, 0xb7, 1), (19, 1, 0), (21, 7, 0)])
def test_cpu_that_is_newer_than_libipt(replay, decode, machine, execution, cpu):
    fake_machine.build(machine, execution, cpu)
    truth = replay(calls=4)
    decoded = decode("--instructions")
    check_honest(decoded, truth)
    assert decoded["whole"] == 4


def test_thunks_that_have_no_symbol_are_saved(replay, decode, machine, execution):
    def functions(calls):
        return [[(f["depth"], f["function"]) for f in call["trace"]] for call in calls]

    replay(calls=4)
    plain = decode()["calls"]
    patched = fake_machine.with_its_thunk(execution)
    fake_machine.build(machine, patched)
    replay(calls=4)
    assert [stretches(call) for call in decode("--instructions")["calls"]] == [
        [[step.address for step in steps]] for steps in patched.runs[:4]]
    assert functions(decode()["calls"]) == functions(plain)


def test_time_in_user_mode_takes_little_trace(replay, decode):
    replay(calls=4)
    of_the_kernel = TRACE.stat().st_size
    replay(calls=4, user=25_000_000)
    assert 0 < TRACE.stat().st_size - of_the_kernel < 25_000  # in a tenth of a second
    for call in decode()["calls"]:
        assert call["state"] == "whole"
        assert call["trace"][0]["start_ns"] == pytest.approx(call["start_ns"] - 60, abs=5)


def test_any_number_of_cores_gives_the_same(replay, ownperf, decode):
    truth = replay(calls=1500, threads=2, interrupt=7, sleep=11, overflow=101)
    assert TRACE.stat().st_size > 2 * (128 << 10)  # so that a thread is divided
    one = run(ownperf, "decode", "--all", "-j1").stdout
    assert run(ownperf, "decode", "--all", "-j", " 5 ").stdout == one
    assert len(re.findall(r"\[outside a call\] .* whole", one)) == 1500 // 7
    assert "Calls: 1486 whole, 14 partial, 0 untraced." in one
    assert one.count("--- gap: the CPU's own buffer overflowed ---") >= 14
    for call in decode()["calls"]:
        if call["state"] == "whole":
            assert call["instructions"] == len(truth[number_of(call)].steps)


def test_filters(replay, decode, ownperf):
    replay(calls=16, threads=2, sleep=8)
    assert [number_of(c) for c in decode("--syscalls", " SORT, ne*")["calls"]] == [
        0, 4, 8, 12, 1, 5, 9, 13]
    assert [number_of(c) for c in decode("--syscall-min", "40us")["calls"]] == [7, 15]
    assert {(c["tid"], c["thread"]) for c in decode("--thread", "wor*")["calls"]} == {
        (1001, 'wor"ker')}
    assert decode("--syscalls", "none")["calls"] == []
    assert "1024" in run(ownperf, "decode", "-j0", status=2).stderr
    assert "only functions" in run(ownperf, "decode", "--instructions", "-o", "x.trace.json",
                                   status=1).stderr
    assert sorted(os.listdir()) == ["machine", "ownperf.data"]


def test_call_that_never_returns_is_whole(replay, decode):
    truth = replay(calls=3, exit=1)
    last = decode("--instructions")["calls"][-1]
    assert last["state"] == "whole"
    assert stretches(last) == [[step.address for step in truth[-1].steps[:truth[-1].slept_at]]]


@pytest.mark.parametrize("command", ["decode", "export"])
def test_timeline_nests_functions_in_calls(replay, ownperf, command):
    replay(calls=8, sleep=2, overflow=8)
    run(ownperf, command, "-o", "out.trace.json")
    events = json.loads(Path("out.trace.json").read_text())["traceEvents"]
    spans = {kind: [(round(e["ts"] * 1000), round((e["ts"] + e["dur"]) * 1000), e["name"])
                    for e in events if e.get("cat") == kind] for kind in ("syscall", "kernel")}
    assert len(spans["syscall"]) == 8
    assert {"sys_sort", "compare", "[off the CPU]"} <= {name for _, _, name in spans["kernel"]}
    assert all(any(a <= start and end <= b for a, b, _ in spans["syscall"])
               for start, end, _ in spans["kernel"])
    assert [e["args"]["cause"] for e in events if e["name"] == "kernel trace partial"] == [
        "the CPU's own buffer overflowed"]


def test_recording_stands_alone_and_is_its_owners(replay, decode, machine, ownperf):
    replay(calls=12, shift=1, latency=10**6)
    machine.rename("gone")
    Path("ownperf.data").rename("moved")
    assert decode("moved")["whole"] > 0
    run(ownperf, "decode", "moved", "-o", "out.json")
    for path in (Path("moved"), Path("out.json"), *Path("moved").glob("kernel/**/*")):
        assert path.stat().st_mode & 0o077 == 0, path
    events = run("babeltrace2", "moved").stdout
    for name in ("pt", "pt_clock", "pt_code", "pt_buffer", "pt_data", "lost"):
        assert f" ownperf:{name}: " in events


def test_recording_without_a_trace_is_refused(ownperf, scratch):
    run(ownperf, "record", "-q", "--", "true")
    result = run(ownperf, "decode", status=1)
    assert "--kernel-trace=pt" in result.stderr or "-Dlibipt=enabled" in result.stderr


def damage(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [lambda: damage(TRACE, 9000), lambda: os.truncate(TRACE, 20000)],
                         ids=["changed", "cut"])
def test_damaged_trace_is_an_error_and_the_rest_is_kept(replay, decode, harm):
    truth = replay(calls=32, shift=2)
    harm()
    decoded = decode("--instructions", status=1)
    check_honest(decoded, truth)
    assert decoded["whole"] > 4 and causes(decoded) == {"the trace's file is damaged"}
    assert "kernel/1.pt: the trace's file is damaged" in decoded["stderr"]


def test_wrong_image_is_an_error_and_the_rest_is_kept(replay, decode):
    truth = replay(calls=8)
    damage(TEXT, TEXT.stat().st_size // 4)
    decoded = decode("--instructions", status=1)
    check_honest(decoded, truth)
    assert decoded["whole"] and decoded["partial"]
    assert "kernel/text is missing, damaged or another kernel's" in decoded["stderr"]


@pytest.mark.parametrize("code", [b"\xeb\xfe", b"\x74\x00", b"\x66" * 16],
                         ids=["loop", "branch", "invalid"])
def test_code_that_is_not_what_ran_is_an_error(replay, decode, machine, execution, code):
    start = next(a for a, name in execution.code[0].symbols if name == "compare")
    with open(machine / "proc/kcore", "r+b") as core:
        core.seek(fake_machine.PAGE + start - fake_machine.KERNEL)
        core.write(code)
    truth = replay(calls=12)
    decoded = decode(status=1)
    assert "does not match the code" in decoded["stderr"] and "near byte" in decoded["stderr"]
    assert all(c["state"] == "partial" for c in decoded["calls"] if c["name"] == "sort")
    whole = [c for c in decoded["calls"] if c["state"] == "whole"]
    assert whole and all(c["instructions"] == len(truth[number_of(c)].steps) for c in whole)


def test_code_that_changed_meanwhile_is_not_trusted(replay, decode, execution):
    start = next(a for a, name in execution.code[0].symbols if name == "compare")
    truth = replay(calls=8, patch=fake_machine.PAGE + start - fake_machine.KERNEL)
    decoded = decode("--instructions", status=1)
    check_honest(decoded, truth)
    assert all("changed while" in c["cause"] for c in decoded["calls"] if c["name"] == "sort")


def hardware(name):
    path = ROOT.parent / "shared/data/intel-pt" / name
    if not path.exists():
        pytest.skip("the hardware traces are not in ../shared/data/intel-pt")
    return path.read_bytes()


def capture_raw(rig, *traces, **settings):
    """Each trace is a list of the parts in which the kernel hands it over."""
    for number, parts in enumerate(traces):
        Path(f"raw{number}").write_bytes(b"".join(struct.pack("<Q", len(p)) + p for p in parts))
    run(rig / "replay", "ownperf.data", *(f"raw{n}" for n in range(len(traces))),
        *(f"{name}={value}" for name, value in settings.items()))


def test_corrupt_packets_never_crash_or_hang(rig, replay, ownperf):
    replay(calls=12)
    clean, generator = TRACE.read_bytes(), random.Random(1)
    traces = []
    for _ in range(30):
        trace = bytearray(clean)
        for _ in range(generator.choice([1, 10, 300])):
            trace[generator.randrange(len(trace))] = generator.randrange(256)
        traces.append([trace])
    capture_raw(rig, *traces)
    for view in ([], ["--packets"]):
        result = run(ownperf, "decode", "--all", "--json", *view, status=0 if view else 1)
        assert json.loads(result.stdout)
        assert view or "All else was decoded" in result.stderr


def test_hardware_trace_of_a_program(rig, machine, decode):
    trace = hardware("hello/pt.bin")
    move, wide_move, syscall = b"\xb8\0\0\0\0", b"\x48\xbe" + bytes(8), b"\x0f\x05"
    text = move * 2 + wide_move + move + syscall + move * 2 + syscall
    code = fake_machine.Code(0x401000, text.ljust(4096, b"\xcc"), [(0x401000, "main")])
    fake_machine.build(machine, fake_machine.Execution([], [code]), (6, 85, 4), 37, "308:2", "9")
    capture_raw(rig, [trace], shift=1, tsc=int.from_bytes(trace[0x17:0x1e], "little"))
    decoded = decode("--all", "--instructions")
    steps = [step for call in decoded["calls"] for step in call["trace"]]
    assert [int(s["address"], 16) - 0x401000 for s in steps] == [0, 5, 10, 20, 25, 27, 32, 37]
    assert [s["kind"] for s in steps] == ["other"] * 4 + ["far-call"] + ["other"] * 2 + ["far-call"]
    assert decode("--all")["instructions"] == 8


def test_hardware_trace_with_kernel_code(rig, machine, execution, decode, report):
    data = hardware("chromeos/perf.data")
    at, size = struct.unpack_from("<QQ", data, 40)
    end, traces, handed_over = at + size, {}, []
    while at < end:
        kind, _, length = struct.unpack_from("<IHH", data, at)
        if kind == 71:  # PERF_RECORD_AUXTRACE
            (size,) = struct.unpack_from("<Q", data, at + 8)
            traces[at] = data[at + length:][:size]
            at += size
        elif kind == 11:  # PERF_RECORD_AUX
            handed_over.append(struct.unpack_from("<QQ", data, at + 8))
        at += length
    assert {at: len(trace) for at, trace in traces.items()} == {0x29c0: 0x2fd0, 0x7788: 0x21a00}
    assert len(handed_over) == 10

    cuts = sorted({0, 1 << 30, *(offset + size for offset, size in handed_over)})
    fake_machine.build(machine, execution, (6, 78, 3))
    capture_raw(rig, *([t[a:b] for a, b in zip(cuts, cuts[1:])] for t in traces.values()), shift=2)
    stored = [Path(f"ownperf.data/kernel/{n}.pt") for n in (1, 2)]
    assert [path.read_bytes() for path in stored] == list(traces.values())
    assert report()["intel_pt"]["shift_needed"] is None

    packets = sum((Counter(t["packets"]) for t in decode("--packets")["threads"]), Counter())
    expected = {"PSB": 10, "TNT": 69516, "TIP": 12039, "TIP.PGE": 10, "TIP.PGD": 10, "FUP": 149,
                "TSC": 24, "MTC": 2802, "invalid": 0}
    assert {name: packets[name] for name in expected} == expected
    assert sum(int(run(rig / "targets", path).stdout) for path in stored) == 5333
