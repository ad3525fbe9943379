"""`record -p` on a program with OWNPERF_ATTACH=1, where perf events and ptrace are denied."""
import os
import re
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.profiler import Profiler, needs_root, wait_until

OTHER_USER = ["setpriv", "--reuid", "65533", "--regid", "65533", "--clear-groups"]


@pytest.fixture
def confined(programs):
    return [*UNPRIVILEGED, programs / "deny", "perf_event_open,ptrace,process_vm_readv"]


@pytest.fixture
def recorder(ownperf, confined, scratch):
    return Profiler(ownperf, "auto", confined)


@pytest.fixture
def start(confined, scratch):
    with ExitStack() as started:

        def process(*command, **options):
            options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
            words = [str(word) for word in (*confined, *command)]
            child = started.enter_context(subprocess.Popen(words, text=True, **options))
            started.callback(child.kill)
            return child

        yield process


@pytest.fixture
def service(start, built):
    def process(*mode, attach="1"):
        child = start("env", f"OWNPERF_ATTACH={attach}", built / "tests/live/attachable", *mode)
        pid = int(child.stdout.readline())
        wait_until(lambda: attach == "0" or "thread-exit" in mode or is_listening(pid))
        return child, pid

    return process


def record_until(recorder, pid, enough, *flags, ending=signal.SIGINT):
    """Each in a directory of its own, so that no earlier recording is taken for it."""
    name = f"{len(os.listdir())}.data"

    def so_far():
        assert process.poll() is None, process.communicate()
        result = recorder("report", "--json", "--no-debug-info", name, status=None)
        return result.returncode == 0 and enough(recorder.report("--no-debug-info", name))

    with recorder.start("-q", "-o", name, "-p", pid, *flags) as process:
        try:
            wait_until(so_far, 120)
        finally:
            process.send_signal(ending)
        assert process.wait() == (0 if ending == signal.SIGINT else -ending)
    return name


def traces_left(pid):
    timers = Path(f"/proc/{pid}/timers")
    return (timers.read_text() if timers.exists() else "") + "".join(
        line for line in Path(f"/proc/{pid}/maps").open() if "ownperf-samples" in line)


def is_listening(pid):
    sockets = Path("/proc/net/unix").read_text(errors="replace")
    return re.search(rf" 00010000 .* @ownperf-attach-\d+-{pid}$", sockets, re.MULTILINE)


def test_what_the_listening_thread_prints_reaches_no_file_of_ours(service):
    _, pid = service()
    listener, = (task for task in Path(f"/proc/{pid}/task").iterdir() if task.name != str(pid))
    standard = [os.readlink(listener / f"fd/{fd}") for fd in range(3)]
    assert standard == ["anon_inode:[eventfd]"] * 3


@pytest.mark.parametrize("words", ["record -q", "stat -I 10"])
def test_a_zombie_has_ended_without_pidfds_too(service, start, programs, ownperf, words):
    process, pid = service()
    tool = start(programs / "deny", "pidfd_open", ownperf, *words.split(), "-p", pid)
    wait_until(tool.stdout.readline if "stat" in words else Path("ownperf.data").exists)
    process.kill()
    assert tool.wait(60) == 0


def test_redis_twice(recorder, start, built, scratch):
    socket = scratch / "redis.sock"
    redis = start("env", "OWNPERF_ATTACH=1", f"LD_PRELOAD={built}/libownperf-core.so.0",
                  "redis-server", "--port", "0", "--unixsocket", socket, "--save", "",
                  stdout=subprocess.DEVNULL)
    wait_until(lambda: "PONG" in run("redis-cli", "-s", socket, "ping", status=None).stdout)
    wait_until(lambda: is_listening(redis.pid))
    descriptors = len(os.listdir(f"/proc/{redis.pid}/fd"))
    for command, function in ((["set", "key", "value"], "setGenericCommand"),
                              (["eval", "for i=1,20000 do end", "0"], "evalGenericCommand")):
        load = start("redis-benchmark", "-s", socket, "-l", "-q", "-P", "64", "-c", "2", *command,
                     stdout=subprocess.DEVNULL)
        name = record_until(recorder, redis.pid, lambda report: report["samples"] > 80)
        load.kill()
        stacks = recorder.stacks("--no-debug-info", name)
        assert recorder.report("--no-debug-info", name)["engine"] == "timer"
        assert stacks.share("main", "aeMain") > 80
        assert stacks.share("processCommand", function) > 0
        wait_until(lambda: not traces_left(redis.pid))
    wait_until(lambda: len(os.listdir(f"/proc/{redis.pid}/fd")) <= descriptors)
    assert "PONG" in run("redis-cli", "-s", socket, "ping").stdout


@needs_root
def test_another_user_cannot(ownperf, programs, service):
    _, pid = service()
    for prefix in (OTHER_USER, [*OTHER_USER, programs / "deny", "perf_event_open"]):
        for flags in ([], ["-F", "0", "--trace", "*"]):
            result = run(*prefix, ownperf, "record", "-d", "5", "-p", pid, *flags, status=125)
            assert "another user's" in result.stderr
    assert not traces_left(pid) and not Path("ownperf.data").exists()


@needs_root
@pytest.mark.parametrize("how", ["user", "thread", "keep", "child", "capabilities", "without-libc"])
def test_the_thread_gives_up_what_the_program_does(built, how):
    run("env", "OWNPERF_ATTACH=1", built / "tests/live/drops", how)


def test_a_non_dumpable_process_keeps_its_memory_to_itself(recorder, service):
    _, pid = service("private")
    assert "non-dumpable" in recorder("record", "-d", "5", "-p", pid, status=125).stderr


@pytest.mark.parametrize("flags", [[], ["--engine", "timer"], ["-F", "0", "--trace", "*"]])
def test_the_error_gives_the_recipe(recorder, service, built, flags):
    _, pid = service(attach="0")
    assert len(os.listdir(f"/proc/{pid}/task")) == 1
    errors = recorder("record", "-p", pid, *flags, status=125).stderr
    library = (built / "libownperf-core.so.0").resolve()
    assert f"OWNPERF_ATTACH=1 LD_PRELOAD={library} PROGRAM" in errors


def test_it_costs_nothing_until_then(service):
    _, pid = service()
    (listener,) = (task for task in Path(f"/proc/{pid}/task").iterdir() if task.name != str(pid))

    def switches(task):
        return int((task / "status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0])

    worker = listener.with_name(str(pid))
    wait_until(lambda: (listener / "comm").read_text() == "ownperf-attach\n")
    before = switches(worker), switches(listener)
    wait_until(lambda: switches(worker) > before[0] + 30)
    assert switches(listener) < before[1] + 5
    assert not traces_left(pid) and sorted(os.listdir(f"/proc/{pid}/fd")) == ["0", "1", "2"]


def test_a_daemon_is_traced_again_after_its_recorder_was_killed(recorder, service):
    process, pid = service("daemon", attach=" Yes\r\n")

    def has_both(report):
        return report["samples"] > 5 and any(span["count"] > 3 for span in report["spans"])

    record_until(recorder, pid, has_both, "--trace", "req*", ending=signal.SIGKILL)
    wait_until(lambda: not traces_left(pid))
    name = record_until(recorder, pid, has_both, "--trace", "req*")
    assert recorder.stacks("--no-debug-info", name).share("serve_request") > 50
    assert "request" in run("babeltrace2", name).stdout
    assert process.communicate(timeout=60)[0] == "served"


def test_a_stopped_program_does_not_hold_up_the_recorder(recorder, service):
    process, pid = service()
    with recorder.start("-q", "-d", "1", "-p", pid) as recording:
        wait_until(lambda: Path("ownperf.data").exists() or recording.poll() is not None)
        process.send_signal(signal.SIGSTOP)
        assert recording.wait(60) == 0
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: not traces_left(pid))
    assert process.communicate(timeout=60)[0] == "served"


def test_the_process_still_ends_with_its_last_thread(service):
    process, _ = service("thread-exit")
    assert process.communicate(timeout=60)[0] == "served" and process.returncode == 0
