"""The capture code against the stand-in for the AUX buffer, and against hardware where there is."""
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from pt.fake_machine import PMU
from pt.truth import causes, check_honest, number_of
from support import UNPRIVILEGED, run

FULL, NO_PSB = "the buffer was full", "no PSB packet had come yet, from which to decode"


def cost(shift):
    return (1 + max(1, 2**shift // 16) + 2**shift) * 4096


def shifts(figures):
    return [thread["shift"] for thread in figures["threads"] if thread["shift"]]


def test_every_shift_is_honest_and_the_named_one_suffices(replay, decode, report):
    load = {"calls": 32, "latency": 12000, "interrupt": 5}
    named, lossless = [], []
    for shift in range(1, 19):
        truth = replay(shift=shift, memory=2 << 30, **load)
        figures = report()["intel_pt"]
        assert shifts(figures) == [shift]
        if figures["shift_needed"] or not lossless:
            decoded = decode("--instructions")
            check_honest(decoded, truth)
        else:
            decoded = decode()
            assert decoded["instructions"] == sum(len(call.steps) for call in truth)
        if figures["shift_needed"]:
            named.append(figures["shift_needed"])
            assert FULL in causes(decoded) <= {FULL, NO_PSB}
            assert 0 < figures["calls_cut"] <= decoded["partial"] < len(truth)
        else:
            lossless.append(shift)
            assert decoded["whole"] == figures["calls_captured"] == len(truth)
    assert named and set(named) <= set(lossless) and max(named) <= min(lossless) + 2


def test_wrapping_round_loses_nothing(replay, decode):
    truth = replay(calls=60, shift=2)
    assert Path("ownperf.data/kernel/1.pt").stat().st_size > 3 * 16384
    decoded = decode("--instructions")
    check_honest(decoded, truth)
    assert decoded["whole"] == 60


def test_trace_stops_at_half_of_the_free_space(replay, decode, ownperf):
    truth = replay(calls=120, shift=2, free=64 << 10)
    assert 32 << 10 <= Path("ownperf.data/kernel/1.pt").stat().st_size <= (32 + 16) << 10
    decoded = decode("--instructions")
    check_honest(decoded, truth)
    assert decoded["whole"] > 10 and decoded["untraced"] > 10 and not decoded["partial"]
    assert "reached its limit on disk" in run(ownperf, "report").stdout


def test_report_names_the_loss_and_the_shift(replay, ownperf):
    replay(shift=1, latency=12000)
    text = run(ownperf, "report").stdout
    assert "with shift 1" in text and f"because {FULL}" in text
    assert re.search(r"--kernel-trace-buffer-size-shift \d+ would have sufficed", text)


@pytest.mark.parametrize("settings, cause, recorded", [
    ({"overflow": 6}, "the CPU's own buffer overflowed", False),
    ({"skip_psb": 1}, NO_PSB, False),
    ({"silence": 0, "shift": 1, "latency": 3000}, FULL, True),
    ({"storm": 10, "shift": 4}, "the kernel's notes on the buffer were lost", True),
    ({"guest": 10, "sleep": 2}, "a virtual machine ran, which stops Intel PT on this CPU", True),
], ids=["overflow", "no PSB", "stopped in silence", "records lost", "partial"])
def test_each_fault_is_told_apart(replay, decode, report, settings, cause, recorded):
    truth = replay(calls=19, **settings)
    decoded = decode("--instructions")
    check_honest(decoded, truth)
    assert cause in causes(decoded) <= {cause, NO_PSB}
    assert decoded["calls"][-1]["state"] == "whole"
    losses = report()["intel_pt"]["threads"][0]["losses"]
    assert {loss["cause"] for loss in losses} == ({cause} if recorded else set())


def test_decoding_resumes_inside_a_call(replay, decode):
    truth = replay(calls=2, overflow=2)
    call = decode("--instructions")["calls"][1]
    assert len(truth[1].steps) - 100 < call["instructions"] < len(truth[1].steps)
    assert ["gap" in item for item in call["trace"]].count(True) == 1


def test_calls_before_the_buffer_opened_are_untraced(replay, decode, report):
    truth = replay(calls=8, late=3)
    decoded = decode("--instructions")
    check_honest(decoded, truth)
    assert sorted(number_of(c) for c in decoded["calls"] if c["state"] == "untraced") == [0, 1, 2]
    assert report()["intel_pt"]["calls_untraced"] == 3 and decoded["whole"] == 5


def test_thread_that_does_not_fit_waits_for_room(replay, decode, ownperf):
    replay(calls=12, threads=3, shift=6, memory=2 * cost(6), leave=7)
    third = {number_of(c): c["state"] for c in decode("--thread", "1002")["calls"]}
    assert third == {2: "untraced", 5: "untraced", 8: "whole", 11: "whole"}
    assert "1 thread untraced for some or all of the time: the buffer did not fit " \
           "--kernel-trace-memory" in run(ownperf, "report").stdout


@pytest.mark.parametrize("threads, memory, attach, first", [
    (1, 0, 0, 8), (1, 300 << 10, 0, 6), (1000, 0, 0, 8), (1000, 32 << 20, 0, 8),
    (1000, 64 << 20, 1, 3)])
def test_default_shift_fits_the_budget(replay, report, threads, memory, attach, first):
    replay(calls=0, threads=threads, memory=memory, attach=attach,
           prefix=["prlimit", "--nofile=4096:"])
    figures = report()["intel_pt"]
    assert sum(map(cost, shifts(figures))) <= figures["memory_bytes"] == (memory or 256 << 20)
    if not os.geteuid():  # others are also held to the memlock limit
        assert len(shifts(figures)) == threads and shifts(figures)[0] == first


def test_descriptors_are_left_for_the_recording(replay, decode):
    replay(calls=40, threads=40, prefix=["prlimit", "--nofile=48"])
    decoded = decode()
    assert decoded["whole"] > 10 and decoded["partial"] == 0
    assert causes(decoded) == {"too few descriptors were left; see `ulimit -n`"}


@pytest.mark.parametrize("shift", [0, 8])
def test_real_memlock_refusal(replay, decode, report, monkeypatch, shift):
    monkeypatch.setenv("FAKE_CHARGES", "1")
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 0:
        pytest.skip("perf_event_paranoid is -1, which lifts the memlock limit")
    allowance = int(Path("/proc/sys/kernel/perf_event_mlock_kb").read_text()) * 1024
    threads = allowance * os.cpu_count() // cost(shift or 1) + 3
    if threads > 900:
        pytest.skip("this machine allows more locked memory than the rig can use up")
    truth = replay(calls=8, threads=threads, shift=shift, memory=1 << 40,
                   prefix=[*UNPRIVILEGED, "prlimit", "--memlock=0"])
    figures = report()["intel_pt"]
    assert sum(map(cost, shifts(figures))) <= allowance * os.cpu_count()
    assert {thread["untraced"] for thread in figures["threads"]} - {None} == {
        "the buffer did not fit the memlock limit; see `ulimit -l`"}
    check_honest(decode("--instructions"), truth)


@pytest.mark.parametrize("option, value, words", [
    ("buffer-size-shift", "0", "from 1 to 18"), ("buffer-size-shift", "19", "from 1 to 18"),
    ("memory", "1K", "16")])
def test_sizes_out_of_range_are_refused(ownperf, scratch, option, value, words):
    result = run(ownperf, "record", f"--kernel-trace-{option}", value, "--", "true", status=125)
    assert words in result.stderr and not os.listdir()


def test_size_that_fits_no_thread_is_told_of(rig, machine, tracefs, decode):
    result = run(*tracefs, rig / "ownperf-with-pt", "record", "--kernel-trace-buffer-size-shift=18",
                 "--", "true")
    assert "no thread will be traced" in result.stderr
    assert {call["state"] for call in decode()["calls"]} == {"untraced"}


def test_nothing_is_left_if_the_command_cannot_run(rig, machine, tracefs):
    Path("empty").mkdir()
    Path("script").write_text("#!/absent\n")
    Path("script").chmod(0o755)
    run(*tracefs, rig / "ownperf-with-pt", "record", "-o", "empty", "--kernel-trace=pt", "--",
        "./script", status=127)
    assert not os.listdir("empty")


def test_rotation_is_refused(rig, machine, tracefs):
    assert "in pieces" in run(*tracefs, rig / "ownperf-with-pt", "record", "--kernel-trace=pt",
                              "--rotate=1s", "--", "true", status=125).stderr


def check_puppet(decoded, execution, threads):
    whole = [call for call in decoded["calls"] if call["state"] == "whole"]
    assert len(whole) == len(decoded["calls"]) == 4 * threads
    for call in whole:
        assert call["instructions"] == len(execution.runs[int(call["call"].split("=")[1][0])])


def test_record_joins_traces_with_real_calls(rig, machine, execution, tracefs, decode):
    result = run(*tracefs, rig / "ownperf-with-pt", "record", "--kernel-trace",
                 "--syscalls=getpgid", "--", rig / "puppet", "threads", 3)
    assert "has not been run on hardware" in result.stderr and "with shift 8" in result.stderr
    check_puppet(decode(), execution, 3)
    assert Path("ownperf.data").stat().st_mode & 0o777 == 0o700


def test_thousand_threads_run_on_within_the_budget(rig, machine, tracefs, report, monkeypatch):
    monkeypatch.setenv("PUPPET_NO_WAIT", "1")
    for threads in (1, 1, 1000):  # the third recording removes the first
        run(*tracefs, rig / "ownperf-with-pt", "record", "-F0", "--kernel-trace=PT",
            "--kernel-trace-buffer-size-shift", 8, "--kernel-trace-memory", "8M",
            "--syscalls=getpgid", "--", rig / "puppet", "threads", threads)
    figures = report()["intel_pt"]
    assert set(shifts(figures)) == {8} and figures["memory_bytes"] == 8 << 20
    assert sum(bool(thread["untraced"]) for thread in figures["threads"]) > 900
    assert figures["calls_untraced"] > 0


@pytest.mark.parametrize("drops_root", [False, True])
def test_region_of_the_calling_thread(rig, machine, execution, tracefs, decode, report, monkeypatch,
                                      drops_root):
    if drops_root:
        monkeypatch.setenv("PUPPET_DROPS_ROOT", "1")
        run("chmod", "-R", "a+rwX", machine)
    tid = int(run(*tracefs, rig / "puppet", "region", "ownperf.data").stdout)
    decoded = decode()
    check_puppet(decoded, execution, 1)
    assert {call["tid"] for call in decoded["calls"]} == {tid}
    assert [(t["tid"], t["shift"]) for t in report()["intel_pt"]["threads"]] == [(tid, 5)]


def test_region_is_sampled_where_there_is_no_intel_pt(rig, machine, tracefs, report, ownperf):
    (machine / PMU / "type").write_text("")
    run(*tracefs, rig / "puppet", "region", "ownperf.data")
    assert "intel_pt" not in report()
    assert "\n4 system calls" in run(ownperf, "report").stdout


def test_attaching_gives_each_thread_a_buffer(rig, machine, tracefs, report):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        run(*tracefs, rig / "ownperf-with-pt", "record", "--kernel-trace=pt", "-d", "10ms", "-p",
            cat.pid)
    assert [(t["tid"], t["shift"]) for t in report()["intel_pt"]["threads"]] == [(cat.pid, 8)]


@pytest.mark.parametrize("file, content, words", [
    (f"{PMU}/type", "", "no Intel PT"), (f"{PMU}/caps/psb_cyc", "0", "timing packets"),
    ("proc/kcore", "", "/proc/kcore"), ("proc/kallsyms", "0000 T _stext\n", "hides")])
def test_what_is_lacking_is_named(rig, machine, tracefs, file, content, words):
    (machine / file).write_text(content)
    record = [*tracefs, rig / "ownperf-with-pt", "record"]
    assert words in run(*record, "--kernel-trace=pt", "--", "true", status=125).stderr
    notice = run(*record, "--kernel-trace", "--", "true").stderr
    assert words in notice and "--kernel-trace=samples" in notice
    assert words in run(rig / "ownperf-with-pt", "doctor", status=None).stdout


def test_the_self_test_fails_on_a_cpu_that_writes_no_trace(rig, machine, tracefs):
    # Under its own name it would pass for one of the library's threads, which are left out.
    Path("command").symlink_to(rig / "ownperf-with-pt")
    printed = run(*tracefs, "./command", "doctor", "--test", status=1).stdout
    assert re.search(r"^FAIL +Intel PT +call 1 is not whole", printed, re.MULTILINE)


def test_doctor_says_that_hardware_is_untried(rig, machine, ownperf):
    for command in (ownperf, rig / "ownperf-with-pt"):
        assert "has not been run on hardware" in " ".join(
            run(command, "doctor", status=None).stdout.split())


def test_real_hardware(ownperf, scratch, request):
    if not Path("/", PMU).exists():
        pytest.skip("this machine has no Intel PT")
    run(*request.getfixturevalue("tracefs"), ownperf, "record", "-F0", "--kernel-trace=pt",
        "--kernel-trace-buffer-size-shift", 12, "--", "dd", "if=/dev/zero", "of=/dev/null",
        "count=200", "status=none")
    result = run(ownperf, "decode", "--json", "--syscalls", "read", status=None)
    if "built without libipt" in result.stderr:
        pytest.skip("ownperf was built without libipt")
    decoded = json.loads(result.stdout)
    reads = [call for call in decoded["calls"] if call["call"].endswith("= 512")]
    whole = [call for call in reads if call["state"] == "whole"]
    assert len(reads) >= 200 and len(whole) > len(reads) / 2
    for call in whole:
        names = [item["function"] for item in call["trace"]]
        assert names[0].startswith("entry_SYSCALL_64") and any("read_zero" in n for n in names)
