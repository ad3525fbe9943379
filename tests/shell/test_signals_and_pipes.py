"""To a shell, a command under `record` or `stat` ends and closes its pipes as it does alone."""
import contextlib
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from support import run
from support.profiler import wait_until
from support.serving import PATIENCE, Running, children, read_line

WRAPPERS = {"record": ["record", "-q"], "timer": ["record", "-q", "--engine", "timer"],
            "stat": ["stat", "-e", "task-clock"], "serve": ["serve", "--listen", "0"]}


@pytest.fixture(params=WRAPPERS)
def wrapper(request, ownperf, scratch):
    return [ownperf, *WRAPPERS[request.param], "--"]


def running(*command, **options):
    return contextlib.closing(Running(*command, **options))


def loop_of(*command):
    return running("bash", "-c", 'for round in 1 2; do "$@"; echo next; done', "bash", *command)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGPIPE, signal.SIGUSR1])
def test_it_dies_of_the_signal_that_the_command_died_of(wrapper, number):
    run(*wrapper, "sh", "-c", f"kill -{number.value} $$", status=-number)


def test_an_exit_status_is_not_taken_for_a_signal(wrapper):
    run(*wrapper, "sh", "-c", "exit 130", status=130)


def test_it_dumps_no_core_over_that_of_the_command(wrapper):
    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, 2 * resource.getrlimit(resource.RLIMIT_CORE)[1:])

    process = subprocess.Popen([*wrapper, "sh", "-c", "ulimit -c 0; kill -SEGV $$"],
                               preexec_fn=allow_cores)
    ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    process.wait()
    assert (ended.si_code, ended.si_status) == (os.CLD_KILLED, signal.SIGSEGV)


def test_ctrl_c_ends_a_loop(wrapper):
    with loop_of(*wrapper, "sh", "-c", "echo started; exec cat") as shell:
        assert read_line(shell.process.stdout) == "started\n"
        os.killpg(shell.process.pid, signal.SIGINT)
        assert read_line(shell.process.stdout) == ""
        assert shell.process.wait(PATIENCE) == -signal.SIGINT


def test_a_loop_goes_on_if_the_command_takes_ctrl_c_as_its_own(wrapper):
    with loop_of(*wrapper, "bash", "-c", "trap 'trap \"\" INT; exit' INT; echo started; "
                 "until read -t 0.05 || [ $? = 1 ]; do :; done") as shell:
        assert read_line(shell.process.stdout) == "started\n"
        os.killpg(shell.process.pid, signal.SIGINT)
        assert read_line(shell.process.stdout) == "next\n"
        shell.process.stdin.close()
        assert shell.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("subcommand", ["record", "stat"])
def test_ctrl_c_just_after_the_command_has_ended_counts_too(ownperf, scratch, subcommand):
    """The summary goes to a full pipe, which holds ownperf there."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, bytes(4096))
    os.set_blocking(writing, True)
    engine = ["--engine", "timer", "-F", "10"] if subcommand == "record" else []
    process = subprocess.Popen([ownperf, subcommand, *engine, "--", "true"], stderr=writing,
                               preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    os.close(writing)
    with open(reading, "rb") as pipe:
        wait_until(lambda: "pipe_write" in Path(f"/proc/{process.pid}/wchan").read_text())
        process.send_signal(signal.SIGINT)
        if subcommand == "stat":  # whose counts would be lost, unlike a recording
            pipe.read()
        assert process.wait(PATIENCE) == -signal.SIGINT


def test_a_reader_sees_the_end_when_the_command_closes_its_output(wrapper):
    with running("bash", "-c", 'exec "$@" 5>&1', "bash", *wrapper,
                 "sh", "-c", "echo all; exec >&- 5>&-; exec cat >/dev/null") as command:
        assert [read_line(command.process.stdout) for _ in range(2)] == ["all\n", ""]
        assert command.process.poll() is None


def test_a_writer_sees_the_command_close_its_input(wrapper):
    with running(*wrapper, "sh", "-c", "exec <&-; exec sleep 600") as command:
        def is_broken():
            try:
                command.process.stdin.write(b"x")
            except BrokenPipeError:
                return True

        wait_until(is_broken)
        assert children(command.process.pid)


def test_closed_standard_descriptors_stay_closed_and_cost_no_recording(ourselves):
    ourselves.under("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh")(
        "record", "--engine", "timer", "-d", "10ms", "sh", "-c",
        "sleep 0.2; for n in 0 1 2; do [ ! -e /proc/$$/fd/$n ] || exit 1; done")
    assert ourselves.report()["complete"]


def test_quiet_is_quiet(user, programs):
    denied = user.under(programs / "deny", "perf_event_open")
    for subcommand, flags in [(user, ["--engine", "timer", "-F", "9999"]), (denied, []),
                              (user, ["-d", "10ms"])]:
        assert subcommand("record", "-q", *flags, "sleep", "0.2").stderr == ""
    assert "timer engine" in denied("record", "true").stderr
    assert "not found" in user("record", "-q", "./absent", status=127).stderr
    assert user("serve", "-q", "--listen", "0", "true").stderr.count("\n") == 1  # the port
