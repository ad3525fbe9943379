"""A program that records itself becomes a daemon, or ends abruptly, and keeps every event."""
import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from support import IS_ROOT, UNPRIVILEGED
from support.profiler import needs_root, wait_until, writers
from support.traces import Trace


def case(words):
    return pytest.param(words, marks=[needs_root] * ("setuid" in words or "chroot" in words))


def events_of(words):
    """By place: ten after each step that returns, and ten from each thread and worker."""
    counts = Counter()
    for place, word in enumerate(words.split()):
        name, _, value = word.partition("=")
        if name in ("_exit", "crash", "stop", "exec"):
            break
        counts[place] = 10 * (1 + (name == "thread") + (int(value) if name == "workers" else 0))
    return counts


def assert_whole(tool, words):
    report = tool.report()
    assert report["complete"] and report["lost"] == 0
    assert Counter(Trace().numbers("step", "place")) == events_of(words)
    return report


LIVES = [case(words) for words in [
    "daemon thread", "fork-twice thread workers=2", "chdir _exit", "thread crash",
    "daemon rest crash", "setuid thread workers=2", "chroot thread",
    "fork-twice close-all chroot setuid thread workers=3 _exit"]]


@pytest.mark.parametrize("words", LIVES)
def test_with_the_environment(steps, tool, traced, words):
    steps(f"no-child {words}", env=traced, status=None)
    assert_whole(tool, f"no-child {words}")


@pytest.mark.parametrize("words", LIVES)
def test_with_the_api(steps, tool, words):
    steps(f"start {words}", status=None)
    assert_whole(tool, f"start {words}")


@pytest.mark.parametrize("words", [LIVES[0], LIVES[2], LIVES[-1]])
def test_with_metrics(steps, tool, words):
    steps(f"start=metrics {words}", status=None)
    assert_whole(tool, f"start {words}")


def metric(output, name):
    [line] = [line for line in output.splitlines() if line.startswith(f"ownperf_{name} ")]
    return int(line.split()[-1])


@needs_root
@pytest.mark.parametrize("kind", ["metrics", "metrics+pieces", "metrics+nowhere", "metrics+perf"])
def test_metrics_outlast_a_change_of_user(steps, kind):
    output = steps(f"start={kind} chroot setuid thread rest metrics stop")
    assert metric(output, 'tracepoint_hits_total{tracepoint="step"}') == 60
    assert metric(output, "collecting") == 1 and "stop: ok" in output


def test_metrics_count_what_was_dropped_and_outlast_the_recording(steps, tool):
    output = steps("start=metrics+small+brief flood await-end metrics stop")
    report = tool.report()
    assert metric(output, "collecting") == 0 and "stop: ok" in output
    dropped = sum(int(count) for count in re.findall(r'"traced_events"} (\d+)', output))
    hits = sum(int(count) for count in re.findall(r"tracepoint_hits_total{.*} (\d+)", output))
    assert 0 < dropped <= report["lost"] and 0 < hits <= report["events"]


@needs_root
@pytest.mark.parametrize("kind", ["traced", "pieces", "plain"])
def test_a_kernel_trace_outlasts_a_change_of_user(steps, tool, kind):
    words = f"kernel-trace={kind} setuid thread rest stop"
    output = steps(words)
    if "refused" in output:
        pytest.skip("system calls cannot be traced here")
    report = tool.report()
    assert "stop: ok" in output and report["complete"] and report["syscalls"]["count"]
    if kind == "traced":
        assert Counter(Trace().numbers("step", "place")) == events_of(words)


@needs_root
@pytest.mark.parametrize("kind", ["plain", "pieces", "traced"])
@pytest.mark.parametrize("begin", ["spawn", "attach"])
def test_a_recording_of_another_process_outlasts_a_change_of_user(steps, tool, begin, kind):
    assert "stop: ok" in steps(f"{begin}={kind} setuid chdir rest release stop")
    assert tool.report()["complete"]
    if kind == "pieces":
        assert len(list(Path("ownperf.data").glob("piece-*"))) > 1
    if kind == "traced":
        places = Counter(Trace().numbers("step", "place"))
        assert (places[1], places[2]) == (10, 20)


@needs_root
def test_the_timer_engine_tells_of_processes_that_it_cannot_read_as_another_user(steps, tool):
    assert "stop: ok" in steps("spawn=timer,forks setuid release stop")
    assert "could not open the memory that some processes share" in tool("report").stdout


def test_a_signal_asks_the_writer_for_a_snapshot_of_a_command(steps, tool):
    assert "stop: ok" in steps("spawn=traced,flight snapshot release stop")
    assert len(Trace().named("ownperf:snapshot")) == 1


@pytest.mark.parametrize("begin", ["spawn", "attach"])
def test_a_recording_of_another_process_says_that_its_recorder_crashed(steps, tool, begin):
    steps(f"{begin} crash", status=-signal.SIGKILL)
    assert "sampling ended early" in tool("report").stdout
    assert not tool.report()["complete"]


def test_without_privilege(steps, tool, traced):
    steps("fork-twice chdir thread _exit", UNPRIVILEGED, env=traced)
    assert_whole(tool, "fork-twice chdir thread _exit")


def test_the_flight_recorder_has_all_after_a_crash(steps, tool):
    steps("start=flight thread crash", status=-signal.SIGKILL)
    assert_whole(tool, "start thread crash")


@needs_root
def test_samples_and_events_outlast_a_change_of_user(steps, tool, engine):
    words = f"start={engine} setuid work thread stop"
    assert "stop: ok" in steps(words)
    assert_whole(tool, words)
    assert any(row["name"] == "work" for row in tool.report()["functions"])


def test_the_report_says_that_sampling_ended_with_the_first_process(steps, tool):
    words = "start=timer work rest daemon thread"
    steps(words)
    report = assert_whole(tool, words)
    assert report["samples"] and "sampling ended early" in " ".join(report["summary"])


def test_the_report_says_whose_cpu_time_it_has(steps, tool):
    steps("start daemon work")
    assert "CPU time is only that of the process that started" in tool("report").stdout


def test_pieces_go_on(steps, tool):
    words = "start=timer+pieces work thread rest daemon rest thread"
    steps(words)
    report = tool.report()
    assert report["complete"] and report["events"] == sum(events_of(words).values())
    assert len(os.listdir("ownperf.data")) > 4 and report["lost"] == 0
    assert sum(row["total"] for row in report["functions"] if row["name"] == "work") > 80e6


@needs_root
def test_a_library_that_is_loaded_after_a_change_of_user(steps, built, traced):
    steps(f"setuid plugin={built}/tests/trace/libplugin-c.so", env=traced)
    assert Trace().numbers("plugin.call", "round") == [7]


@needs_root
def test_the_buffers_of_ended_workers_are_used_again(steps, tool, traced):
    words = "setuid" + " workers=2 rest rest" * 2
    steps(words, env={**traced, "OWNPERF_TRACE_BUFFER": "4K", "OWNPERF_TRACE_MEMORY": "36K"})
    assert_whole(tool, words)


@needs_root
def test_under_record_threads_begin_after_a_change_of_user(program, tool):
    words = "chroot setuid thread workers=2"
    tool.record(program, *words.split(), flags=["--trace", "*"])
    assert_whole(tool, words)


@needs_root
def test_record_tells_of_a_program_that_cannot_join(program, tool):
    summary = tool.record(*UNPRIVILEGED, program, "thread", flags=["--trace", "*"]).stderr
    assert "the tracepoints of steps" in summary and "started as another user" in summary


def test_the_daemon_can_stop_the_recording(program, tool):
    words = "start fork-twice await-input stop"
    with subprocess.Popen([program, *words.split(), "close-output", "rest", "rest"], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.wait() == 0
        process.stdin.close()
        assert process.stdout.read() == "stop: ok\n"
    assert len(Trace().named("ownperf:end")) == 1
    assert_whole(tool, words)


def test_the_writer_holds_nothing_of_the_programs(program, tool, traced):
    with subprocess.Popen([program, "daemon", "close-output", "await-input"], env=traced,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT) as process:
        assert process.stdout.read() == b""
        [writer] = writers()
        assert os.readlink(writer / "cwd") == "/" and os.getsid(int(writer.name)) != os.getsid(0)
        assert "CapPrm:\t000000000000000" in (writer / "status").read_text()
        assert not tool.report()["complete"]
    wait_until(lambda: not writer.exists() or "zombie" in (writer / "status").read_text())
    assert_whole(tool, "daemon close-output await-input")


def test_without_tracepoints_the_writer_does_not_poll_for_them(program, scratch):
    def sleeps():
        status = (writer / "status").read_text()
        return int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", status)[1])

    # The step `spawn` takes over the standard input, so a signal ends the wait.
    with subprocess.Popen([program, "spawn", "await-input"]) as process:
        try:
            wait_until(writers)
            [writer] = writers()
            began, before = time.monotonic(), sleeps()
            time.sleep(1)
            assert sleeps() - before < 120 * (time.monotonic() - began)  # polling makes over 200
        finally:
            process.kill()
    wait_until(lambda: not writers())


@pytest.mark.parametrize("kind", ["plain", "subreaper", "init"])
def test_the_program_sees_no_child(steps, tool, kind):
    if kind == "init" and not IS_ROOT:
        pytest.skip("needs root")
    first = "subreaper" if kind == "subreaper" else "block-sigchld"
    under = ["unshare", "--pid", "--fork", "--mount-proc"] * (kind == "init")
    assert "stop: ok" in steps(f"{first} block-sigchld start no-child stop rest no-child", under)
    assert tool.report()["events"] == 20


def test_a_restart_after_a_crash_finds_the_directory_free(steps, tool, traced):
    for _ in range(5):
        steps("thread crash", env=traced, status=-signal.SIGKILL)
    steps("thread exec no-child", env=traced)
    assert tool.report()["events"] == 10 and tool.report("ownperf.data.old")["events"] == 20
    assert not Path("ownperf.data.error").exists()


def test_a_process_ends_with_its_last_thread(steps, tool, traced):
    assert steps("pthread_exit", env=traced) == "last thread\n"
    assert_whole(tool, "pthread_exit")


def test_a_killed_writer_harms_no_program(program, scratch):
    with subprocess.Popen([program, "start", "await-input", "thread", "stop"], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        wait_until(lambda: Path("ownperf.data/trace-0").exists())
        os.kill(int(writers()[0].name), signal.SIGKILL)
        assert "ownperf-writer, has ended" in process.communicate()[0]
    assert process.returncode == 0


def test_without_the_writer_a_thread_does_and_says_so(built, steps, tool, traced):
    for library in built.glob("libownperf*.so.0"):
        shutil.copy(library, ".")
    if list(Path("/usr/local/lib").rglob("ownperf-writer")):
        pytest.skip("an installed ownperf-writer would be found")
    preloaded = " ".join(str(library) for library in Path.cwd().glob("libownperf*.so.0"))
    steps("thread", env={**traced, "LD_PRELOAD": preloaded})
    assert "ownperf-writer did not start" in Path("ownperf.data.error").read_text()
    assert_whole(tool, "thread")
