"""The preloaded library harms no program, and says so where it has to stop sampling."""
import os
import platform
import re
import subprocess
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.profiler import Profiler, compile_split, needs_root, processes_in, wait_until


def reasons(profiler):
    return [entry["reason"] for entry in profiler.report("--no-debug-info")["unsampled"]]


def assert_work_is_sampled(profiler):
    assert not reasons(profiler)
    assert "work" in profiler.stacks().names()


def assert_stopped_for(profiler, cause):
    found = reasons(profiler)
    assert found and all(cause in reason for reason in found)


def need_ptrace():
    if run(*UNPRIVILEGED, "strace", "-o", "/dev/null", "true", status=None).returncode:
        pytest.skip("ptrace is denied here")


@pytest.mark.parametrize("kind", [
    "reset_through_syscall", "handles_urgent_data", "urgent_data_by_signalfd",
    "handlers_on_own_stack", "handler_on_small_stack", "threads_under_limit",
    "blocks_a_list", "mask_restored_unseen", "recycles_descriptors"])
def test_the_program_notices_nothing_and_is_sampled(timer, wary, kind):
    assert timer.record(wary, kind).stdout == "ok\n"
    assert_work_is_sampled(timer)


def test_a_program_that_resets_signals_without_libc_lives(preloading, wary):
    assert preloading.record(wary, "raw_reset").stdout == "ok\n"
    assert_stopped_for(preloading, "resets the sampler's signals")


def test_each_way_to_start_a_program_passes_on_the_signal_state(preloading, wary, inherited):
    command = [wary, "starts_with_signals_set", inherited]
    plain = run(*UNPRIVILEGED, *command).stdout
    assert "blocked:23 ignored:23" in plain
    assert preloading.record(*command).stdout == plain
    assert_work_is_sampled(preloading)


def test_a_thread_without_memory_for_the_sampler_runs_and_is_listed(timer, wary):
    assert timer.record(wary, "thread_without_memory").stdout == "begun\nok\n"
    assert_stopped_for(timer, "no memory")


@needs_root
@pytest.mark.parametrize("engine, size", [("auto", "100k"), ("timer", "700k")])
def test_rings_that_do_not_fit_in_shared_memory_fault_nobody(ownperf, scratch, wary, engine, size):
    script = f'mount -t tmpfs -o size={size},mode=1777 none /dev/shm && exec "$@"'
    cramped = Profiler(ownperf, engine, ["unshare", "-m", "sh", "-c", script, "sh", *UNPRIVILEGED])
    for kind in ("deep_stack", "recycles_descriptors"):
        assert cramped.record(wary, kind).stdout == "ok\n"


def test_a_program_under_strace_gets_no_signal(preloading, programs):
    need_ptrace()
    result = preloading.record("strace", "-f", "-e", "trace=none", "-o", "log",
                               programs / "split", 100)
    assert result.stdout == "done\n" and "SIG" not in Path("log").read_text()
    assert_stopped_for(preloading, "strace")


def with_tracer_attached(profiler, wary, tracer, body):
    """Calls `body` with a function that has the traced program work for some milliseconds."""
    need_ptrace()
    with profiler.start("--", wary, "waits_for_tracer", stdin=subprocess.PIPE) as recorder:
        pid = recorder.stdout.readline().strip()

        def work(ms):
            print(ms, file=recorder.stdin, flush=True)
            assert recorder.stdout.readline().strip() == pid

        with subprocess.Popen([*UNPRIVILEGED, *tracer, "-p", pid], text=True,
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT) as tracing:
            try:
                wait_until(lambda: "TracerPid:\t0\n" not in Path(f"/proc/{pid}/status").read_text())
                body(work)
            finally:
                output = recorder.communicate(timeout=60)[0]
            assert output == "ok\n"
            return tracing.communicate(timeout=60)[0]


def test_signals_stop_once_strace_has_attached(preloading, wary):
    def body(work):
        wait_until(lambda: work(100) or preloading.recorded_so_far().get("unsampled"))
        work(50)
        signals = Path("log").read_text().count("SIGURG")
        work(200)
        assert Path("log").read_text().count("SIGURG") == signals

    with_tracer_attached(preloading, wary, ["strace", "-e", "trace=none", "-o", "log"], body)
    assert_stopped_for(preloading, "strace")


def test_a_debugger_that_attaches_does_not_stop_at_our_signal(timer, wary):
    gdb = ["gdb", "-nx", "-batch", "-readnever", "-ex", "continue"]
    output = with_tracer_attached(timer, wary, gdb, lambda work: work(200))
    assert "exited normally" in output and "SIG" not in output


def test_sampling_goes_on_after_a_debugger_has_had_a_look(timer, wary):
    need_ptrace()
    with timer.start("--", wary, "waits_for_tracer", stdin=subprocess.PIPE) as recorder:
        pid = recorder.stdout.readline().strip()
        print(500, file=recorder.stdin, flush=True)
        run(*UNPRIVILEGED, "gdb", "-nx", "-batch", "-readnever", "-p", pid, "-ex", "shell sleep .2")
        recorder.communicate("200\n", timeout=60)
    assert_work_is_sampled(timer)


def test_on_an_old_kernel_no_timer_expires_inside_a_system_call(timer, programs):
    old = timer.under("setarch", "--uname-2.6")
    if run(*old.prefix, "true", status=None).returncode:
        pytest.skip("the kernel's version cannot be disguised here")
    old.record(programs / "stress", "in_kernel")
    assert old.stacks(rows=True).share("in_kernel") < 20
    old.record(programs / "split", 300)
    assert old.stacks().share("sixty") > 30


@pytest.mark.parametrize("kind", ["allowlist", "strict_mode"])
def test_sampling_stops_before_a_filter_that_allows_little(preloading, wary, kind):
    assert preloading.record(wary, kind).stdout == "ok\n"
    assert_stopped_for(preloading, "seccomp")


@pytest.mark.parametrize("how", ["timers", "unseen"])
def test_a_filter_that_kills_for_our_calls(timer, wary, programs, how):
    if how == "unseen" and "Seccomp:\t0" not in Path("/proc/self/status").read_text():
        pytest.skip("the tests run under a seccomp filter")
    assert timer.record(wary, "denylist", how, programs / "split", 20).stdout == "done\nok\n"
    assert_stopped_for(timer, "seccomp")


def test_sampling_goes_on_under_a_filter_that_spares_our_calls(timer, wary, programs):
    assert timer.record(wary, "denylist", "reboot", programs / "split", 200).stdout == "done\nok\n"
    assert_work_is_sampled(timer)
    assert "sixty" in timer.stacks().names()


def test_a_harmless_filter_does_not_vouch_for_a_later_one(timer, wary):
    script = f"{wary} denylist reboot /bin/true && {wary} denylist timers /bin/true"
    assert timer.record("sh", "-c", script).stdout == "ok\nok\n"


def test_a_filter_in_the_child_of_vfork_leaves_the_parent_sampled(timer, wary, programs):
    command = [wary, "filter_in_vfork_child", programs / "split", 20]
    assert timer.record(*command).stdout == "done\nok\n"
    assert "work" in timer.stacks().names()


def test_a_filter_that_ownperf_itself_inherits(timer, wary, programs):
    assert timer.under(wary, "under_filter").record(programs / "split", 20).stdout == "done\n"
    assert_stopped_for(timer, "seccomp")


def build_parent(kind):
    """A program that runs its arguments without our stand-ins."""
    if kind == "static":
        run("cc", "-static", "-o", "parent", "-xc", "-",
            input="#include <unistd.h>\nint main(int n, char **v) { return execv(v[1], v + 1); }")
    else:
        Path("main.go").write_text(
            'package main\nimport ("os"; "syscall")\n'
            "func main() { syscall.Exec(os.Args[1], os.Args[1:], os.Environ()) }")
        run("go", "build", "-o", "parent", "main.go", timeout=300)
    return Path("parent").resolve()


@pytest.mark.parametrize("kind", ["static", "go"])
def test_the_children_of_a_parent_that_we_are_not_in(timer, programs, kind):
    parent = build_parent(kind)
    run("musl-gcc", "-o", "musl", "-xc", "-", input='int puts(); int main() { puts("done"); }')
    children = [["./musl"], [parent, "./musl"]]
    if platform.machine() == "x86_64":
        run("cc", "-m32", "-nostdlib", "-fno-pie", "-no-pie", "-o", "narrow", "-xc", "-", "-xnone",
            "/lib32/libc.so.6",
            input='int puts(); void exit(int); void _start() { puts("done"); exit(0); }')
        children.append(["./narrow"])
    for child in children:
        for shell in ([], ["sh", "-c", '"$@"', "sh"]):
            result = timer.record(*shell, parent, *child, flags=["-q", "-F", "99"])
            assert (result.stdout, result.stderr) == ("done\n", "")

    timer.record(parent, "/bin/sh", "-c", f"{programs}/split 200; ./musl")
    assert "sixty" in timer.stacks().names()


GO_LIBRARY = """package main
import "C"
import ("runtime"; "time")

//export Work
func Work() {
    done := make(chan int)
    for i := 0; i < 4; i++ {
        go func() {
            defer func() { recover(); done <- 1 }()
            var nowhere *int
            n := 0
            for j := 0; j < 1e8; j++ { n ^= j }
            *nowhere = n
        }()
    }
    for i := 0; i < 4; i++ { runtime.GC(); time.Sleep(time.Millisecond); <-done }
}
func main() {}
"""


def test_a_library_that_is_written_in_go(timer):
    """Go preempts by SIGURG, and takes whatever alternate stack the kernel says a thread has."""
    Path("main.go").write_text(GO_LIBRARY)
    run("go", "build", "-buildmode=c-shared", "-o", "work.so", "main.go", timeout=300)
    script = """import ctypes, threading
loaded = threading.Event()
earlier = threading.Thread(target=lambda: loaded.wait() and library.Work())
earlier.start()
library = ctypes.CDLL("./work.so")
loaded.set()
library.Work()
earlier.join()
print("ok")"""
    assert timer.record("/usr/bin/python3", "-c", script).stdout == "ok\n"
    assert not reasons(timer) and timer.report()["samples"] > 10


@pytest.mark.parametrize("older", [False, True])
def test_a_program_that_brings_its_own_glibc(timer, older):
    [loader] = re.findall(r"/\S*ld-linux\S*", run("ldd", "/bin/true").stdout)
    copy = Path("ld-linux-own.so").resolve()
    release = rb"release version 2.28" if older else rb"\g<0>"
    copy.write_bytes(re.sub(rb"release version 2\.\d\d", release, Path(loader).read_bytes()))
    copy.chmod(0o755)
    program = compile_split("program", f"-Wl,--dynamic-linker={copy}")
    assert timer.record("sh", "-c", f"{program} 100").stdout == "done\n"
    if older:
        assert_stopped_for(timer, "older glibc")
    else:
        assert "sixty" in timer.stacks().names()


def test_frames_larger_than_a_short_copy_are_passed(timer, wary):
    timer.record(wary, "deep_stack")
    assert timer.stacks().share("main", "deep_stack", "large_frames", "large_frames", "work") > 50
    assert timer.report()["lost"] == 0


# It keeps its caller's stack pointer below its own, as OpenSSL's hash functions do.
RED_ZONE = r"""
__asm__(".text; .type below, @function; below: .cfi_startproc;"
        "mov %rsp, %rax; sub $64, %rsp; mov %rax, -8(%rsp);"
        ".cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8;" /* the frame is at *(rsp - 8) + 8 */
        "mov $400000000, %ecx; 1: dec %ecx; jnz 1b;"
        "add $64, %rsp; ret; .cfi_endproc; .size below, . - below");
void below(void);
int main(void) { below(); return 0; }
"""


def test_rules_that_read_below_the_stack_pointer(timer):
    if platform.machine() != "x86_64":
        pytest.skip("only x86-64 has a red zone")
    run("cc", "-o", "program", "-xc", "-", input=RED_ZONE)
    timer.record("./program")
    stacks = timer.stacks()
    assert stacks.share("main", "below") == stacks.share("below") > 50


def test_short_threads_have_their_share_under_their_start_routine(timer, built):
    timer.record(built / "tests/harmless/periodic", "short-threads", 400)
    stacks = timer.stacks(rows=True)
    assert stacks.share("short_thread") == pytest.approx(stacks.share("long_work"), abs=15)


@pytest.mark.parametrize("kind", ["in-step", "out-of-step"])
def test_work_in_step_with_the_tick_is_told_of(timer, built, kind):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    # On a busy machine, this lets the thread and the collector run at the same time.
    if run("chrt", "--fifo", 1, "true", status=None).returncode == 0:
        timer.prefix[:0] = ["chrt", "--fifo", 1]
    result = timer.record(built / "tests/harmless/periodic", kind, 1500)
    topics = [warning["topic"] for warning in timer.report()["warnings"]]
    assert topics == (["in_step"] if kind == "in-step" else [])
    assert ("in step with the kernel's tick" in result.stderr) == (kind == "in-step")


@pytest.mark.parametrize("shell", ["sh", "bash"])  # one uses vfork, and the other fork
def test_short_processes_share_channels_and_stay_apart(timer, shell):
    script = 'for i in $(seq 600); do /bin/true $i; done; ls "$OWNPERF_SESSION"'
    files = timer.record(shell, "-c", script).stdout.split()
    assert max(int(name, 16) for name in files if re.fullmatch("[0-9a-f]{8}", name)) < 600
    commands = [row["command"] for row in processes_in(timer.report()) if row["name"] == "true"]
    assert commands == [f"/bin/true {i}" for i in range(1, 601)]
