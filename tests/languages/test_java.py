"""Java methods in HotSpot, with no option for the profiler's sake. java_staleness.c tests what
cannot be timed in a real JVM."""
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.languages import JAVA, OTHER_JAVAS
from support.profiler import Profiler, Stacks, assert_split, perf_allowed, wait_until

HERE = Path(__file__).parent
ONLY_WORK = ["-Xcomp", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,Work*::*"]
INLINED = [*ONLY_WORK, "-XX:CompileCommand=inline,Work::*", "-XX:+UseG1GC"]
TIERS = {"interpreted": ["-Xint"], "c1": [*INLINED, "-XX:TieredStopAtLevel=1"],
         "c2": [*INLINED, "-XX:-TieredCompilation"]}
# With this collector, the compiled loops have no safepoints.
SERIAL = ["-Xcomp", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,Work::*",
          "-XX:CompileCommand=exclude,Work::main", "-XX:CompileCommand=inline,Work::*",
          "-XX:-TieredCompilation", "-XX:+UseSerialGC"]
PARTS = ("Work.sixty", "Work.thirty", "Work.ten")

every_java = pytest.mark.parametrize("java", [JAVA, *OTHER_JAVAS])
system_java = pytest.mark.parametrize("java", [JAVA])


@pytest.fixture(scope="session")
def classes():
    """Work.java and its native library, where any user can read them."""
    home = Path(shutil.which("javac")).resolve().parents[1]
    with tempfile.TemporaryDirectory(prefix="ownperf-java-") as folder:
        os.chmod(folder, 0o755)
        run("javac", "-J-XX:TieredStopAtLevel=1", "--release", "17", "-d", folder,
            HERE / "Work.java")
        run("cc", "-O2", "-shared", "-fPIC", "-fomit-frame-pointer", f"-I{home}/include",
            f"-I{home}/include/linux", HERE / "java_native.c", "-o", f"{folder}/libwork.so")
        yield folder


@pytest.fixture
def work(java, classes, scratch):
    """Makes the command for one of Work's modes."""
    def command(mode, milliseconds, *options):
        return [java, "-cp", classes, f"-Djava.library.path={classes}",
                "--enable-native-access=ALL-UNNAMED", *options, "Work", mode, milliseconds]
    return command


def profiler_for(ownperf, engine, prefix=()):
    if engine == "perf" and not perf_allowed(ownperf, *prefix):
        pytest.skip("perf events are denied here")
    return Profiler(ownperf, engine, prefix)


@pytest.fixture
def perf(ownperf, scratch):
    """Small samples, so that a ring lasts on a busy machine."""
    profiler = profiler_for(ownperf, "perf")
    profiler.flags = ["--stack-size", "8K", "-F", "2999"]
    return profiler


def profile(profiler, command, *export_flags, prepare=lambda recorder: None):
    """Names are read from the JVM, so it stays until the recorder has read all its work."""
    start = time.monotonic()
    with profiler.start("--", *command, stdin=subprocess.PIPE) as recorder:
        prepare(recorder)
        assert recorder.stdout.readline() == "done\n"
        worked = time.monotonic() - start
        wait_until(lambda: profiler.recorded_so_far().get("elapsed_seconds", 0) > worked)
        errors = recorder.communicate()[1]
    assert recorder.returncode == 0, errors
    return profiler.stacks("--no-debug-info", *export_flags)


def within(stacks, name):
    """The stacks that have this function."""
    found = Stacks({stack: weight for stack, weight in stacks.items() if name in stack})
    assert found, f"no sample is in {name}: {stacks.most_common(5)}"
    return found


def ours(stack):
    return tuple(name for name in stack if name.startswith(("Work.", "Work$")))


def assert_whole(stacks, *callers):
    """Nearly all the time in Work.spin() is under exactly these callers, and one of PARTS."""
    spinning = within(stacks, "Work.spin")
    assert {ours(stack) for stack in spinning if stack[0] != "[truncated]"} == {
        (*callers, part, "Work.spin") for part in PARTS}
    assert spinning.share("[truncated]") < 2


def line_of(comment):
    lines = (HERE / "Work.java").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))


@every_java
@pytest.mark.parametrize("tier", TIERS)
def test_names_lines_and_shares(perf, work, tier):
    stacks = profile(perf, work("split", 400, *TIERS[tier]))
    assert_whole(stacks, "Work.main", "Work.split")
    assert_split(within(stacks, "Work.spin"), PARTS, within=8)
    assert within(stacks, "Work.spin").share("JavaMain", "Work.main") > 98
    assert "JavaCalls::call_helper" not in within(stacks, "Work.spin").names()

    for function, comment in ("Work.spin", "the loop"), ("Work.sixty", "in sixty"):
        text = perf("report", "--no-debug-info", "-f", function).stdout
        assert f"Work.java:{line_of(comment)}" in text


def profile_once_followed(perf, command):
    """The work is compiled only after the recording has begun to name Java methods."""
    def has_java_frames():
        return any(name.startswith("java.") for name in perf.stacks("--no-debug-info").names())

    def wait_for_names(recorder):
        assert recorder.stdout.readline() == "ready\n"
        wait_until(lambda: perf.recorded_so_far()["samples"] and has_java_frames())
        print(end="g", file=recorder.stdin, flush=True)

    return profile(perf, command, prepare=wait_for_names)


def assert_shown_as_doubtful(stacks):
    splitting = within(stacks, "Work.split")
    assert splitting.share("Work.main", "Work.split", "Work.split [or inlined]") > 90


@every_java
def test_inlined_loops_without_safepoints(perf, work):
    stacks = profile_once_followed(perf, work("later", 400, *SERIAL))
    assert within(stacks, "Work.split").share("Work.spin") > 90
    assert_whole(stacks, "Work.main", "Work.split")
    assert_split(within(stacks, "Work.spin"), PARTS, within=8)


@system_java
def test_the_users_own_flag_is_kept(perf, work):
    options = [*SERIAL, "-XX:+UnlockDiagnosticVMOptions", "-XX:-DebugNonSafepoints"]
    assert_shown_as_doubtful(profile_once_followed(perf, work("later", 150, *options)))


@every_java
@pytest.mark.parametrize("options", [
    ["-XX:-Inline"],
    ["-XX:-Inline", "-XX:TieredStopAtLevel=1", "-XX:CompileCommand=quiet",
     "-XX:CompileCommand=exclude,*::area"]], ids=["compiled", "mixed"])
def test_no_caller_is_skipped_or_invented_between_frames(perf, work, options):
    stacks = profile(perf, work("calls", 400, *options), "--internals")
    chains = [("Work.main", "Work.calls", "Work.visit", f"Work${shape}.area",
               f"Work${shape}.under{shape}") for shape in ("Square", "Circle", "Line")]
    possible = {chain[:length] for chain in chains for length in (3, 4, 5)}
    called = Stacks({stack: weight for stack, weight in stacks.items() if stack[0] != "[truncated]"
                     and any(name in stack for chain in chains for name in chain[2:])})
    assert {ours(stack) for stack in called} <= possible
    assert {chain[:4] for chain in chains} <= {ours(stack)[:4] for stack in called}
    # A frame that is skipped at the leaf would leave its time to Work.calls().
    skipped = sum(weight for stack, weight in stacks.items() if stack[-1] == "Work.calls")
    assert max(skipped, sum(stacks.values()) * stacks.share("[truncated]") / 100) \
        < 0.05 * sum(called.values())


@every_java
@pytest.mark.parametrize("options", [["-Xint"], ONLY_WORK], ids=["interpreted", "compiled"])
def test_through_jni_in_both_directions(perf, work, options):
    stacks = profile(perf, work("native", 150, *options))
    into_c = ("JavaMain", "Work.main", "Work.intoC", "Java_Work_intoC")
    assert within(stacks, "spin_in_c").share(*into_c, "spin_in_c") > 98
    assert within(stacks, "Work.spin").share(*into_c, "Work.fromC", "Work.spin") > 98


@every_java
def test_a_caller_whose_code_was_discarded(perf, work):
    options = ["-Xbatch", "-XX:CompileCommand=quiet",
               "-XX:CompileCommand=dontinline,Work::beneathDiscarded"]
    assert_whole(profile(perf, work("discarded", 150, *options)),
                 "Work.main", "Work.discarded", "Work.beneathDiscarded", "Work.split")


@system_java
def test_the_glue_of_method_handles_is_folded(perf, work):
    spinning = within(profile(perf, work("handle", 150)), "Work.spin")
    assert not [name for name in spinning.names() if name.startswith("java.")]
    everything = within(perf.stacks("--no-debug-info", "--internals"), "Work.spin")
    assert [name for name in everything.names() if name.startswith("java.lang.invoke.")]


@pytest.mark.parametrize("java", OTHER_JAVAS)
def test_a_virtual_thread_that_has_resumed(perf, work):
    spinning = within(profile(perf, work("virtual", 150)), "Work.spin")
    assert spinning.share("start_thread", "jdk.internal.vm.Continuation.run", "[more frames]",
                          "Work.resumed", "Work.split") > 98


@system_java
def test_the_collectors_threads_are_native_code(perf, work):
    stacks = profile(perf, work("litter", 30, "-XX:+UseSerialGC"))
    collecting = within(stacks, "VMThread::run")
    assert collecting.share("VMThread::run", "VM_Operation::evaluate") > 50
    assert not any(map(ours, collecting))


@system_java
@pytest.mark.parametrize("engine", ["perf", "timer"])
def test_unprivileged(ownperf, work, engine):
    profiler = profiler_for(ownperf, engine, UNPRIVILEGED).shallow()
    stacks = profile(profiler, work("native", 400, "-XX:-UsePerfData"))
    assert within(stacks, "Work.spin").share("JavaMain", "Work.main", "Java_Work_intoC") > 95


@system_java
def test_a_stack_that_outruns_the_copy(ownperf, perf, work):
    cut = within(profile(perf, work("deep", 150)), "Work.spin")
    assert cut.share("Work.deep", "Work.split") > 98
    for stack in cut:
        assert stack[0] == "[truncated]" or "[more frames]" in stack or \
            stack.count("Work.deep") == 2001
    whole = within(profile(profiler_for(ownperf, "timer"), work("deep", 150)), "Work.spin")
    assert whole.most_common(1)[0][0].count("Work.deep") == 2001


def profile_running(perf, command):
    with subprocess.Popen(map(str, command), stdout=subprocess.PIPE) as jvm:
        try:
            assert jvm.stdout.readline() == b"ready\n"
            with perf.start("-p", jvm.pid) as recorder:
                try:
                    wait_until(lambda: perf.recorded_so_far()["samples"] > 300)
                finally:
                    recorder.terminate()
            assert jvm.poll() is None
        finally:
            jvm.kill()
    return perf.stacks("--no-debug-info")


@every_java
def test_a_running_jvm(perf, work):
    stacks = profile_running(perf, work("serve", 600_000, "-XX:+UseG1GC"))
    assert_whole(stacks, "Work.main", "Work.split")


@every_java
def test_a_running_jvm_whose_loops_have_no_safepoints(perf, work):
    assert_shown_as_doubtful(profile_running(perf, work("serve", 600_000, *SERIAL)))


@every_java
@pytest.mark.parametrize("options", [[], ONLY_WORK], ids=["interpreted", "compiled"])
def test_where_threads_wait(ownperf, work, options):
    profiler = Profiler(ownperf, "auto")
    reading = ("JavaMain", "Work.main", "Work.awaitInput", "java.io.FileInputStream.readBytes",
               "[off-cpu]")

    def stacks():
        return profiler.stacks("--no-debug-info", "--measure", "wall")

    with profiler.start("--wall", "--", *work("wait", 300, *options),
                        stdin=subprocess.PIPE) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        wait_until(lambda: profiler.recorded_so_far()["samples"] and stacks().share(*reading))
        recorder.communicate("\n")
    assert stacks().share("JavaMain", "Work.main", "Work.nap", "java.lang.Thread.sleep")


@system_java
@pytest.mark.parametrize("engine", ["perf", "timer"])
def test_the_jvm_notices_nothing(ownperf, work, scratch, engine):
    result = profiler_for(ownperf, engine).record(*work("exit", 0), flags=["-q"], status=7)
    assert (result.stdout, result.stderr) == ("", "")
    assert [path.name for path in scratch.iterdir()] == ["ownperf.data"]


def test_another_jvm_has_native_stacks_and_one_line(perf):
    Path("jvm.c").write_text("""
        #include <time.h>
        void other_jvm(void) { while (clock() < CLOCKS_PER_SEC / 10); }""")
    Path("main.c").write_text("void other_jvm(void); int main(void) { other_jvm(); return 0; }")
    run("cc", "-shared", "-fPIC", "jvm.c", "-o", "libjvm.so")
    run("cc", "main.c", "-L.", "-ljvm", f"-Wl,-rpath,{Path.cwd()}")
    assert perf.record("./a.out").stderr.count("its JVM is not HotSpot") == 1
    assert within(perf.stacks(), "other_jvm").share("main", "other_jvm") == 100
