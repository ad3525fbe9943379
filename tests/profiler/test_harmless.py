"""The program runs as it would have, and the recording survives what happens to either."""
import os
import platform
import pty
import shutil
import signal
from pathlib import Path

import pytest
from support import run
from support.profiler import (Profiler, assert_split, compile_split, needs_root, processes_in,
                              wait_until)


def test_streams_and_status_pass_through(profiler):
    result = profiler.record(
        "sh",
        "-c",
        "cat; echo oops >&2; ls /proc/$$/fd; exit 42",
        flags=["-q", "-F", "99"],
        input="in\n",
        status=42,
    )
    assert (result.stdout, result.stderr) == ("in\n0\n1\n2\n", "oops\n")
    profiler.record("sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


def test_signal_state_and_limits_are_inherited(profiler):
    command = ["grep", "-hE", "^Sig(Ign|Blk)|open files", "/proc/self/status", "/proc/self/limits"]
    before = ["env", "--ignore-signal=INT,CHLD", "--block-signal=USR1", "prlimit", "--nofile=500:"]
    assert profiler.under(*before).record(*command).stdout == run(*before, *command).stdout


@pytest.mark.parametrize(
    "kind",
    [
        "loading",
        "allocating",
        "forking",
        "sleeping",
        "own_profiling_timer",
        "resets_all_signals",
        "small_alternate_stack",
        "handler_that_execs",
        "forking_while_loading",
    ],
)
def test_stress(profiler, programs, kind):
    assert profiler.record(programs / "stress", kind).stdout == "ok\n"
    report = profiler.report()
    assert report["samples"] > 20 and not report["unsampled"]
    assert report["truncated"] <= 2 + 0.05 * report["samples"]


def test_exceptions(profiler, programs):
    assert profiler.record(programs / "exceptions").stdout == "ok\n"
    assert profiler.stacks().share("shop::serve", "shop::Cart<int>::checkout", "__cxa_throw") > 50


@pytest.mark.parametrize("kind", ["same_address", "silent_library"])
def test_a_library_in_the_place_of_another(profiler, programs, kind):
    profiler.shallow().record(programs / "stress", kind)
    stacks = profiler.stacks()
    assert stacks.share("via_red", "blue") == stacks.share("via_blue", "red") == 0
    assert stacks.share("via_red", "red") > 30 and stacks.share("via_blue", "blue") > 30


def build_unsampleable(kind):
    """Returns a command that prints "done" after using some CPU time, and why it is not sampled."""
    if kind == "static":
        return compile_split("program", "-static"), "statically linked"
    if kind == "asan":
        return compile_split("program", "-fsanitize=address"), "ASan"
    if kind == "setuid":
        if os.geteuid():
            pytest.skip("needs root")
        compile_split("program").chmod(0o4755)
        return Path("program").resolve(), "setuid"
    if kind == "32-bit":
        if platform.machine() != "x86_64":
            pytest.skip("32-bit programs are tested on x86-64 only")
        run(
            "cc",
            "-m32",
            "-nostdlib",
            "-fno-pie",
            "-no-pie",
            "-o",
            "program",
            "-xc",
            "-",
            "-xnone",
            "/lib32/libc.so.6",
            input="int puts(const char *); void exit(int);"
            'void _start(void) { puts("done"); exit(0); }',
        )
        return Path("program").resolve(), "32-bit"
    Path("main.go").write_text(
        "package main\n"
        + ('import "C"\n' if kind == "cgo" else "")
        + 'import "os"\nfunc main() { n := 0\n'
        'for i := 0; i < 2e8; i++ { n ^= i }\nos.Stdout.WriteString("done\\n") }\n'
    )
    run("go", "build", "-o", "program", "main.go", timeout=300)
    return Path("program").resolve(), "written in Go, so it needs the perf engine"


@pytest.mark.parametrize("kind", ["static", "setuid", "32-bit", "go", "cgo", "asan"])
def test_what_the_timer_cannot_sample_runs_unchanged_and_is_listed(timer, programs, kind):
    program, reason = build_unsampleable(kind)
    spawn = f"import os; os.waitpid(os.posix_spawn('{program}', ['program', '50'], os.environ), 0)"
    for command in (
        [program, 50],
        ["sh", "-c", f"{program} 50; true"],
        ["/usr/bin/python3", "-c", spawn],
    ):
        result = timer.record(*command, flags=["-q", "-F", "99"])
        assert (result.stdout, result.stderr) == ("done\n", "")
        [entry] = timer.report()["unsampled"]
        assert entry["name"] == "program" and reason in entry["reason"]
        assert reason in timer("report").stdout


@pytest.mark.parametrize("kind", ["static", "go"])
def test_perf_samples_static_and_go_programs(perf, kind):
    perf.record(build_unsampleable(kind)[0], 300)
    stacks = perf.stacks()
    assert stacks.share("main.main" if kind == "go" else "main") > 80
    assert stacks.share("[truncated]") < 10


@pytest.mark.parametrize("kind", ["handles_our_signal", "waits_for_our_signal"])
def test_a_program_that_uses_the_same_signal(timer, programs, kind):
    assert timer.record(programs / "stress", kind).stdout == "ok\n"
    [entry] = timer.report()["unsampled"]
    assert "SIGURG" in entry["reason"]


def test_other_preloads_stay(timer, programs):
    plugin = str(programs / "libred.so")
    result = timer.under("env", f"LD_PRELOAD={plugin}").record("sh", "-c", "cat /proc/self/maps")
    assert plugin in result.stdout


SETS_ITS_HANDLER = """
#define _GNU_SOURCE
#include <signal.h>
#include <time.h>
static volatile int calls;
static void count(int number) { calls++; }
int main(void)
{
    if (sigset(SIGURG, count) != SIG_DFL)
        return 1;
    while (clock() < CLOCKS_PER_SEC / 10)
        for (volatile int i = 0; i < 1000000; i++)
            continue;
    if (calls || sigset(SIGURG, SIG_HOLD) != count || raise(SIGURG) || calls)
        return 2;
    return sigset(SIGURG, count) == SIG_HOLD && calls == 1 ? 0 : 3;
}
"""


def test_a_handler_set_by_sigset_gets_only_the_programs_signals(timer):
    run("cc", "-w", "-xc", "-", "-o", "program", input=SETS_ITS_HANDLER)
    run("./program")
    timer.record("./program")


def test_a_program_may_preload_libc_itself(timer, programs):
    assert timer.record("env", "LD_PRELOAD=libc.so.6", programs / "split", 20).stdout == "done\n"


def test_a_file_size_limit_does_not_kill_the_child(timer, programs):
    result = timer.record("sh", "-c", f"ulimit -f 8; {programs}/split 20; true")
    assert result.stdout == "done\n"
    assert "File too large" in timer.report()["unsampled"][0]["reason"]


@needs_root
def test_a_child_that_changes_user(ownperf, scratch, programs):
    root = Profiler(ownperf, "timer")
    result = root.record(
        "setpriv", "--reuid=65534", programs / "split", 20, flags=["-q", "-F", "99"]
    )
    assert (result.stdout, result.stderr) == ("done\n", "")
    assert root.report()["unsampled"][0]["name"] == "split"


def test_works_from_a_path_with_spaces(timer, built, programs):
    shutil.copytree(built, "my tools", symlinks=True, ignore=shutil.ignore_patterns("tests"))
    moved = Profiler(Path("my tools/ownperf").resolve(), "timer", timer.prefix)
    moved.record(programs / "split", 1000)
    assert_split(moved.stacks())


def test_a_crash_keeps_the_recording(profiler, programs):
    profiler.under("prlimit", "--core=0").record(
        programs / "stress", "crash", status=-signal.SIGSEGV
    )
    assert profiler.report()["weight"] > 1.3e9
    assert profiler.stacks().share("main", "crash") > 95


def start_busy(profiler, programs, *flags, **options):
    recorder = profiler.start(*flags, "--", programs / "split", 60000, **options)
    wait_until(lambda: profiler.recorded_so_far()["weight"] > 0.3e9)
    return recorder, profiler.recorded_so_far()["processes"][0]["pid"]


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


@pytest.mark.timing
def test_killing_the_program(profiler, programs):
    recorder, pid = start_busy(profiler, programs)
    used = cpu_seconds(pid)
    os.kill(pid, signal.SIGKILL)
    recorder.communicate(timeout=30)
    assert recorder.returncode == -signal.SIGKILL
    assert profiler.report()["weight"] / 1e9 > 0.85 * used


def test_killing_ownperf(profiler, programs):
    recorder, pid = start_busy(profiler, programs)
    try:
        wait_until(lambda: cpu_seconds(pid) > 2)
        used = cpu_seconds(pid)
        recorder.kill()
        recorder.wait()
        wait_until(lambda: cpu_seconds(pid) > used + 0.3)
    finally:
        os.kill(pid, signal.SIGKILL)
        recorder.communicate()

    report = profiler.report()
    assert not report["complete"] and report["weight"] / 1e9 > used - 1
    assert "cut off" in profiler("report").stdout
    assert "ownperf:sample" in run("babeltrace2", "ownperf.data").stdout
    if profiler.engine == "timer":
        left = set(Path("/dev/shm").glob("ownperf-session-*"))
        profiler.record("true")
        assert not left <= set(Path("/dev/shm").glob("ownperf-session-*"))


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["to the group", "to ownperf"])
def test_interrupt_ends_cleanly(profiler, programs, send):
    recorder, _ = start_busy(
        profiler.under("env", "--default-signal=INT"), programs, start_new_session=True
    )
    send(recorder.pid, signal.SIGINT)
    errors = recorder.communicate(timeout=30)[1]
    assert recorder.returncode == -signal.SIGINT
    assert "sixty" in errors and "Next: ownperf report" in errors
    assert profiler.report()["complete"]


def test_a_duration_ends_the_recording_and_not_the_program(profiler, programs):
    result = profiler.record(
        "sh", "-c", f"{programs}/split 1500; {programs}/split 10 5", flags=["-d", "0.3"], status=5
    )
    assert result.stdout == "done\ndone\n" and "runs on" in result.stderr
    assert "LD_PRELOAD" not in result.stderr
    report = profiler.report()
    assert report["complete"] and 0.3 <= report["elapsed_seconds"] < 0.9


@needs_root
def test_a_full_disk_leaves_the_program_running(profiler, programs):
    os.mkdir("small")
    # Three pages for the metadata, and one for events.
    script = 'mount -t tmpfs -o size=16k,mode=777 none small && "$@"; echo status $?;'
    command = [*profiler.prefix, profiler.ownperf, "record", "--engine", profiler.engine]
    command += ["-o", "small/data", "--", programs / "split", 2000]
    result = run("unshare", "-m", "sh", "-c", script + "cp -a small/data kept", "sh", *command)
    assert result.stdout == "done\nstatus 125\n"
    assert "No space left on device" in result.stderr
    assert not profiler.report("kept")["complete"]
    run("babeltrace2", "kept")


def test_a_signal_that_the_program_sends_to_its_group(auto):
    script = "trap 'echo caught' USR1; kill -USR1 0; sleep 0.2; exit 3"
    assert auto.record("sh", "-c", script, status=3, start_new_session=True).stdout == "caught\n"
    assert auto.report()["elapsed_seconds"] > 0.2


def test_a_hangup_reaches_the_program(auto):
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvp("env", ["env", "--default-signal=HUP", auto.ownperf, "record", "sleep", "20"])
    wait_until(Path("ownperf.data").exists)
    os.close(terminal)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGHUP


def test_news_of_children_that_does_not_fit_the_ring_is_counted(timer):
    program = build_unsampleable("static")[0]
    script = f"""import os, signal
os.kill(os.getppid(), signal.SIGSTOP)
for _ in range(100):
    os.waitpid(os.posix_spawn('{program}', ['program', '0', '0', 'x' * 4000], os.environ), 0)
os.kill(os.getppid(), signal.SIGCONT)"""
    timer.record("/usr/bin/python3", "-c", script, flags=["-F", "0"])
    report = timer.report()
    assert report["lost"] > 0 and len(report["unsampled"]) + report["lost"] in (100, 101)


def test_a_process_whose_exit_is_lost_still_ends(perf):
    script = """import os, signal, subprocess, threading, time
child = subprocess.Popen(["sleep", "100"])
time.sleep(0.3)
os.kill(os.getppid(), signal.SIGSTOP)
start = time.process_time()
while time.process_time() < start + 1:
    sum(range(10000))
for _ in range(3000):
    thread = threading.Thread()
    thread.start()
    thread.join()
child.kill()
child.wait()
os.kill(os.getppid(), signal.SIGCONT)
time.sleep(2.5)"""
    perf.record("/usr/bin/python3", "-c", script)
    report = perf.report("--no-debug-info")
    assert report["lost"] > 0 and len(processes_in(report)) == 2
    assert all(process["ended"] for process in processes_in(report))


def test_time_after_a_failed_exec_stays_with_the_caller(timer):
    program = build_unsampleable("static")[0]
    script = f"""import os, time
try:
    os.execv('{program}', ['program', 'x' * (1 << 20)])
except OSError:
    while time.process_time() < 0.4:
        sum(range(100000))"""
    timer.record("/usr/bin/python3", "-c", script)
    busiest = max(processes_in(timer.report()), key=lambda process: process["samples"])
    assert busiest["name"] == "python3"


def test_a_program_that_is_run_from_a_descriptor_is_inspected(timer):
    program, reason = build_unsampleable("static")
    timer.record("/usr/bin/python3", "-c", f"""import os
os.execve(os.dup2(os.open('{program}', os.O_RDONLY), 120), ['program', '1'], os.environ)""")
    assert reason in timer.report()["unsampled"][0]["reason"]
