import platform
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.profiler import Profiler, perf_allowed, wait_until
from support.syscalls import WITHOUT_TRACEFS, recorded_calls, timeline

PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())


def rows(report):
    return {row["name"]: row for row in report["syscalls"]["calls"]}


def named(calls, name):
    return [call for call in calls if call["name"] == name]


def test_times_are_on_the_recordings_clock(tracer, calls):
    printed = tracer.record(calls, "slow", 20, flags=["--syscalls"])
    before, after, _ = map(int, printed.stdout.split())
    assert "clock_nanosleep" in printed.stderr
    report = tracer.report()
    [nap] = named(report["syscalls"]["slowest"], "clock_nanosleep")
    events = run("babeltrace2", "--clock-cycles", "ownperf.data").stdout
    begun = int(re.search(r"\[(\d+)\].*ownperf:begin", events)[1])
    assert events.count("ownperf:syscall:") == report["syscalls"]["count"]

    assert before <= begun + nap["start_ns"] <= after - nap["duration_ns"]
    assert 0 < nap["off_cpu_ns"] < nap["duration_ns"] >= 49_000_000
    assert (nap["state"], nap["result"], nap["error"], nap["stack"]) == ("whole", 0, None, None)
    row = rows(report)["clock_nanosleep"]
    assert (row["count"], row["total_ns"], row["max_ns"], row["off_cpu_ns"]) == (
        1, nap["duration_ns"], nap["duration_ns"], nap["off_cpu_ns"])
    row = rows(report)["exit_group"]
    assert (row["count"], row["untimed"], row["max_ns"]) == (1, 1, None)
    durations = [call["duration_ns"] for call in report["syscalls"]["slowest"]]
    assert durations == sorted(durations, reverse=True)


def test_the_table_adds_up_the_calls_that_the_filters_keep(tracer, calls):
    tracer.record("sh", "-c", f"{calls} slow 1; cat nothing; true", flags=["-q", "--syscalls"])
    for filters in ([], ["--process", "cat"], ["--from", "20ms"]):
        each, table = recorded_calls(tracer, *filters), rows(tracer.report(*filters))
        assert Counter(call["name"] for call in each) == {n: r["count"] for n, r in table.items()}
        assert sum(" = E" in call["call"] for call in each) == sum(
            row["errors"] for row in table.values())
        assert ("clock_nanosleep" in table) == ("cat" not in filters)


@pytest.mark.parametrize("flags, names", [
    (["--syscalls= Close , OPENAT\r\n"], {"close", "openat"}),
    (["--syscalls=close", "--syscalls", "*sleep"], {"close", "clock_nanosleep"}),
    (["--syscalls=/^(memfd|exit)_.{1,9}$/,!exit*"], {"memfd_create"}),
])
def test_filter_by_name(tracer, calls, flags, names):
    tracer.record(calls, "slow", 1, flags=["-q", "-F", 0, *flags])
    assert {call["name"] for call in recorded_calls(tracer) if call["state"] == "whole"} == names
    assert set(rows(tracer.report())) == names


def test_filter_by_duration(tracer, calls):
    tracer.record(calls, "slow", 1, flags=["-q", "--syscall-min", " 40000 US"])
    kept = recorded_calls(tracer)
    assert named(kept, "clock_nanosleep") and all(call["dur"] >= 40000 for call in kept)
    assert "of at least 40000 µs" in tracer("report").stdout


def test_user_stacks(tracer, calls):
    tracer.record(calls, "slow", 1, flags=["-q", "-F", 0, "--syscall-stacks"])
    [nap] = named(tracer.report()["syscalls"]["slowest"], "clock_nanosleep")
    assert [name for name in nap["stack"] if name in ("nap", "slow", "main", "_start")] == [
        "nap", "slow", "main", "_start"]
    assert re.search(r"clock_nanosleep\(.*\) = 0\n +from .* < nap < slow < main",
                     tracer("report", "--syscalls", "-n", 100).stdout)
    assert "\ntoil\nslow\nmain\n" in named(recorded_calls(tracer), "read")[-1]["stack"]


def test_kernel_samples(tracer, calls):
    has_pt = Path("/sys/bus/event_source/devices/intel_pt").exists()
    flag = "--kernel-trace=samples" if has_pt else "--kernel-trace"
    printed = tracer.record(calls, "slow", 200, flags=["-F", 0, flag])
    assert has_pt or "the kernel's stacks are sampled instead" in printed.stderr
    report = tracer.report()
    assert report["syscalls"]["kernel_trace"] == "samples"

    running = [entry for entry in rows(report)["read"]["kernel"] if not entry["waiting"]]
    reading = sum(entry["ns"] for entry in running if "vfs_read" in entry["stack"])
    assert 0.4 < reading / int(printed.stdout.split()[2]) < 2.5
    [nap] = named(report["syscalls"]["slowest"], "clock_nanosleep")
    waits = [entry for entry in nap["kernel"] if entry["waiting"]]
    assert sum(entry["ns"] for entry in waits) == nap["off_cpu_ns"]
    assert any("nanosleep" in name for entry in waits for name in entry["stack"])
    assert re.search(r"waiting in \w*nanosleep", tracer("report").stdout)

    call = None
    events = [event for event in timeline(tracer) if event.get("cat") in ("syscall", "kernel")]
    assert any(event["cat"] == "kernel" for event in events)
    for event in events:
        call = event if event["cat"] == "syscall" else call
        assert call["ts"] <= event["ts"] <= call["ts"] + call.get("dur", 0) + 0.001


def test_attaching(tracer, calls):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([calls, "served"], **pipes) as program:
        assert program.stdout.readline() == "ready\n"
        with tracer.start("--syscalls", "-p", program.pid) as recorder:
            assert "recording process" in recorder.stderr.readline()
            print(end="x", file=program.stdin, flush=True)
            assert program.stdout.readline() == "done\n"
            recorder.send_signal(signal.SIGINT)
            recorder.communicate()
            assert recorder.returncode == 0 and program.poll() is None
    each = recorded_calls(tracer)
    seeks = [call for call in named(each, "lseek") if call["state"] != "no_start"]
    assert all(call["result"] == call["arguments"]["offset"] for call in seeks)
    assert [call["result"] for call in seeks if call["result"] < 1000] == list(range(20))
    [stuck] = [call for call in named(each, "read") if call["arguments"].get("count") == 7]
    assert stuck["state"] == "unfinished" and "result" not in stuck and stuck["off_cpu_ns"] > 0


@pytest.mark.parametrize("name", ["itself", "ownperf-demo"])
def test_the_calling_process(tracer, built, name):
    Path(name).symlink_to(built / "tests/syscalls/itself")
    run(*tracer.prefix, f"./{name}", "ownperf.data")
    each = recorded_calls(tracer)
    seeks = named(each, "lseek")
    assert sorted(call["result"] for call in seeks) == list(range(300))
    assert all("seek_hundred" in call["stack"] for call in seeks)
    # The recorder's own thread is left out.
    assert len({call["tid"] for call in each}) == 3


def test_no_call_is_paired_across_a_loss(tracer, calls):
    tracer.record(calls, "trap", 60000, flags=["-q", "-F", 0, "--syscalls=read,lseek"])
    reads = [call for call in named(recorded_calls(tracer), "read")
             if call["arguments"].get("count") in (1, 2)]
    assert [(call["state"], call.get("result")) for call in reads] == [("end_lost", None)]
    report = tracer.report()
    assert report["lost"] == report["syscalls"]["records_lost"] > 0
    assert "could not be followed to their ends" in tracer("report").stdout


@pytest.mark.parametrize("count, flags", [(24000, []), (8000, ["--syscall-stacks"])])
def test_every_lost_record_is_counted(tracer, calls, count, flags):
    switches = int(tracer.record(calls, "flood", count,
                                 flags=["-q", "-F", 0, "--syscalls=lseek", *flags]).stdout)
    each, report = recorded_calls(tracer), tracer.report()
    whole = [call for call in each if call["state"] == "whole"]
    assert all(call["result"] == call["arguments"]["offset"] for call in whole)
    assert len({call["result"] for call in whole}) == len(whole) > 0

    # A call is two records, and so is a switch. Of a call that is not whole, one or both came.
    lost = report["syscalls"]["records_lost"]
    assert 2 * (4 * count - len(each)) <= lost <= 2 * (4 * count - len(whole) + switches) + 1000
    assert lost > 0 or not flags
    warnings = run("babeltrace2", "-o", "dummy", "ownperf.data").stderr
    assert lost == report["lost"] and (warnings == "" or "discarded" in warnings)


def test_each_piece_of_a_rotated_recording_is_whole(tracer, calls):
    flags = ["-q", "--syscall-stacks", "--kernel-trace=samples", "--rotate", "100ms",
             "--syscalls=clock_nanosleep,read,exit_group"]
    tracer.record(calls, "slow", 250, flags=flags)
    pieces = sorted(path.parent for path in Path("ownperf.data").glob("*/metadata"))
    each = [call for piece in pieces for call in recorded_calls(tracer, piece)]
    assert [(call["name"], call["state"]) for call in each if call["name"] != "read"] == [
        ("clock_nanosleep", "whole"), ("exit_group", "no_return")]
    assert "\ntoil\n" in each[-2]["stack"] and each[-2]["name"] == "read"


def test_a_killed_recorder_leaves_the_calls_so_far(tracer):
    with tracer.start("-q", "--syscalls", "--", "cat", stdin=subprocess.PIPE) as recorder:
        wait_until(lambda: (tracer.recorded_so_far().get("syscalls") or {}).get("count"))
        recorder.kill()
    assert not tracer.report()["complete"] and "execve" in rows(tracer.report())


def test_errors_give_the_remedy(tracer, ownperf):
    def refusal(*prefix):
        return run(*prefix, ownperf, "record", "--syscalls", "--", "touch", "ran",
                   status=125).stderr

    cannot_mount = [*WITHOUT_TRACEFS, "setpriv", "--bounding-set=-sys_admin"]
    if PARANOID <= 2:
        assert "sudo mount -t tracefs nodev /sys/kernel/tracing" in refusal(*cannot_mount)
        assert "mount -t tracefs" in run(*cannot_mount, ownperf, "doctor").stdout
    if PARANOID > 2:
        assert "Run as root, or allow it to all" in refusal(*tracer.prefix, *UNPRIVILEGED)
    elif PARANOID == 2:
        assert "Run as root or with CAP_PERFMON" in refusal(*tracer.prefix, *UNPRIVILEGED)
        assert re.search("CAP_PERFMON.*mount -t", refusal(*WITHOUT_TRACEFS, *UNPRIVILEGED))
    assert not list(Path().iterdir())
    assert re.search(r"^ok +system calls", tracer("doctor").stdout, re.MULTILINE)


def test_root_needs_no_mount_and_leaves_none_to_see(tracer):
    bare = Profiler(tracer.ownperf, "auto", WITHOUT_TRACEFS)
    script = "cat /proc/self/mounts /proc/$PPID/mounts; ls -l /proc/self/fd/"
    printed = bare.record("sh", "-c", script, flags=["-q", "-F", 0, "--syscalls=close"]).stdout
    assert "proc" in printed and "tracefs" not in printed and "-> /\n" not in printed
    assert all(list(call["arguments"]) == ["fd"] for call in recorded_calls(bare))
    assert rows(bare.report())["close"]["count"] > 0
    assert re.search(r"^ok +system calls", bare("doctor").stdout, re.MULTILINE)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has int $0x80")
@pytest.mark.parametrize("flags, expected", [
    ([], ["getpid", "dup2", "fork", "writev"]),
    (["--syscall-stacks"], ["getpid", "dup2", "fork", "writev"]),
    (["--syscalls=writev,uname,open"], ["writev"]),
    (["--syscalls=getpid,dup2"], ["getpid", "dup2"]),
])
def test_int80_has_the_names_of_32_bits(tracer, calls, flags, expected):
    if run(calls, "int80", status=None).returncode == -signal.SIGSEGV:
        pytest.skip("this kernel runs no 32-bit system calls")
    tracer.record(calls, "int80", flags=["-q", "-F", 0, *(flags or ["--syscalls"])])
    each = [call for call in recorded_calls(tracer)
            if call["name"] in ("getpid", "writev", "dup2", "uname", "fork", "open")]
    assert [(call["name"], call["state"]) for call in each] == [(n, "whole") for n in expected]
    for call in named(each, "dup2"):
        assert (call["arguments"]["arg1"], call["arguments"]["arg2"]) == (99, 98)
        assert call["call"].endswith("= EBADF")


def test_capabilities_do_instead_of_root(tracer, calls):
    capabilities = "+perfmon,+dac_read_search"
    user = tracer.under("prlimit", f"--memlock={8 << 20}", *UNPRIVILEGED,
                        "--inh-caps", capabilities, "--ambient-caps", capabilities)
    if PARANOID > 2 and not perf_allowed(user.ownperf, *user.prefix):
        pytest.skip("at this paranoid level, perf events need CAP_SYS_ADMIN")
    user.record(calls, "slow", 1, flags=["--syscall-stacks"])
    assert rows(user.report())["clock_nanosleep"]["count"] == 1


@pytest.mark.parametrize("flags, words", [
    (["--syscalls=read,wirte"], 'matches "wirte"'),
    (["--syscalls="], "empty"),
    (["--syscalls=!*"], "leaves out every system call"),
    (["--syscalls=/(/"], "not a regular expression"),
    (["--syscall-min", "soon"], "takes a time"),
    (["--kernel-trace=lbr"], "takes pt or samples"),
    (["--kernel-trace-rate", "0"], "above zero"),
    (["--syscalls", "--engine", "timer"], "only the perf engine"),
])
def test_bad_options(ownperf, scratch, flags, words):
    assert words in run(ownperf, "record", *flags, "--", "true", status=125).stderr


def test_a_recording_without_them_says_so(ownperf, scratch):
    profiler = Profiler(ownperf, "auto")
    profiler.record("true")
    assert profiler.report()["syscalls"] is None
    assert "recorded without --syscalls" in profiler("report", "--syscalls").stdout
